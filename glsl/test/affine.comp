#version 460
// result = MULTIPLIER * source + addend + bias, at any offsets and on a grid of any size.

#include <lapilli.glsl>

layout(local_size_x_id = 0, local_size_x = 64) in;
layout(constant_id = 1) const uint MULTIPLIER = 1u;

layout(binding = 0) readonly buffer Source { uint source[]; };
layout(binding = 2) readonly buffer OptionalBias { uint bias[]; };
layout(binding = 5) writeonly buffer Result { uint result[]; };

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint len;
    uint addend;
} push;

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint i = group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    if (i >= push.len) return;
    uint value = MULTIPLIER * source[lapilli_offset(push.launch, 0u) / 4u + i] + push.addend;
    if (lapilli_bound(push.launch, 2u)) value += bias[lapilli_offset(push.launch, 2u) / 4u + i];
    result[lapilli_offset(push.launch, 5u) / 4u + i] = value;
}
