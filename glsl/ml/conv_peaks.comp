#version 460
// Finds the peak of each image of a convolution's input: see `row_scale.glsl`. The peaks start at zero. The grid is
// (groups of elements, images), and an invocation takes STEPS elements.
// @element source: u8

#include "matmul/elements.glsl"
#include "row_scale.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SOURCE_FORMAT = F32;
layout(constant_id = 2) const uint STEPS = 16u;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // Images, and then the other axes in order of decreasing stride.
    uvec4 shape;
    uvec4 strides;
} push;

ELEMENT_INPUT(0, Source, source_at, SOURCE_FORMAT)
// The binding has no offset.
layout(binding = 1) buffer Peaks { uint peaks[]; };

shared uint group_peak;

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    if (gl_LocalInvocationID.x == 0u) group_peak = 0u;
    barrier();

    uint peak = 0u, last = push.shape.y * push.shape.z * push.shape.w - 1u;
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        uint index = min((group.x * STEPS + step) * gl_WorkGroupSize.x + gl_LocalInvocationID.x, last);
        uint row = index / push.shape.w;
        uvec4 terms = uvec4(group.y, row / push.shape.z, row % push.shape.z, index % push.shape.w) * push.strides;
        peak = max(peak, peak_of(vec4(source_at(terms.x + terms.y + terms.z + terms.w))));
    }
    atomicMax(group_peak, peak);
    barrier();
    // The store is never reached. Without it, validation layer 1.4.341 treats the atomics as read-only accesses.
    if (gl_LocalInvocationID.x == 0u && atomicMax(peaks[group.y], group_peak) > INFINITY_BITS) peaks[group.y] = 0u;
}
