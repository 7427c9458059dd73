#version 460
// Copies a tensor of floats into contiguous rows, which are padded with zeros to whole vec8s. The grid is (vec8s of the
// last two axes, axis 1, axis 0).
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
    uint vec8s = (push.shape.w + 7u) / 8u, index = group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    uint row = index / vec8s;
    if (row >= push.shape.z) return;

    uint start = group.z * push.strides.x + group.y * push.strides.y + row * push.strides.z;
    mat2x4 vec8 = load_vec8(start, push.strides.w, 8u * (index - row * vec8s), push.shape.w);
    store_vec8((group.z * push.shape.y + group.y) * push.shape.z * vec8s + index, vec8);
}
