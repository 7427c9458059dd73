#version 460
// y = factor * x + y + bias
// @variants ROUNDING: fused separate

#include <lapilli.glsl>

layout(local_size_x = WORKGROUP) in;
layout(constant_id = 0) const bool RELU = false;

layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer OptionalBias { float bias[]; };
layout(binding = 2) buffer Y { float y[]; };

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint len;
    float factor;
} push;

// The index of a view's first element in its binding.
#define FIRST(binding) (lapilli_offset(push.launch, binding) / 4u)

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint i = group.x * WORKGROUP + gl_LocalInvocationID.x;
    if (i >= push.len) return;

#ifdef ROUNDING_FUSED
    precise float sum = fma(push.factor, x[FIRST(0) + i], y[FIRST(2) + i]);
#else
    precise float sum = push.factor * x[FIRST(0) + i] + y[FIRST(2) + i];
#endif
    if (lapilli_bound(push.launch, 1)) sum += bias[FIRST(1) + i];
    y[FIRST(2) + i] = RELU ? max(sum, 0.0) : sum;
}
