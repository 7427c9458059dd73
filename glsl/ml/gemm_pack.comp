#version 460
// Copies a tensor of floats into contiguous runs of whole octets, which zeros complete. The grid is the
// octets of the last two axes, by the second axis, by the first.
// @element source: u8
// @element target: u8

#include <lapilli.glsl>

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 shape;
    uvec4 strides;
} push;

#include "gemm/packed.glsl"
#include "gemm/source.glsl"

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint octets = (push.shape.w + 7u) / 8u, index = group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    uint run = index / octets;
    if (run >= push.shape.z) return;

    uint start = group.z * push.strides.x + group.y * push.strides.y + run * push.strides.z;
    mat2x4 octet = load_octet(start, push.strides.w, 8u * (index - run * octets), push.shape.w);
    store_octet((group.z * push.shape.y + group.y) * push.shape.z * octets + index, octet);
}
