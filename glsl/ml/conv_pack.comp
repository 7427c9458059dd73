#version 460
// Copies a convolution's input to contiguous memory with its channels last. Each group's channels are padded with zeros
// to whole vec8s. The grid is (vec8s, groups).
// @element source: u8
// @element target: u8

#include <lapilli.glsl>

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // Images, height, width, and the channels of a group.
    uvec4 shape;
    uvec4 strides;
} push;

#include "gemm/packed.glsl"
#include "gemm/source.glsl"
#include "row_scale.glsl"

// The vec8s of one group in one pixel.
layout(constant_id = 4) const uint GROUP_VEC8_COUNT = 1u;

// The peak of each image, if the input is rounded to f16. The binding has no offset.
layout(binding = 2) readonly buffer OptionalPeaks { uint peaks[]; };

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint index = group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x, pixels = push.shape.x * push.shape.y * push.shape.z;
    if (index >= pixels * GROUP_VEC8_COUNT) return;
    // Neighbours read along the axis that is likely to be contiguous.
    uint pixel = ALIGNED ? index / GROUP_VEC8_COUNT : index % pixels, vec8 = ALIGNED ? index % GROUP_VEC8_COUNT : index / pixels;

    uint image_row = pixel / push.shape.z, image = image_row / push.shape.y;
    uvec4 terms = uvec4(image, image_row % push.shape.y, pixel % push.shape.z, group.y * push.shape.w) * push.strides;
    mat2x4 values = load_vec8(terms.x + terms.y + terms.z + terms.w, push.strides.w, 8u * vec8, push.shape.w);
    if (TARGET_FORMAT == F16 && SOURCE_FORMAT != F16) values *= row_scale(peaks[image]);
    store_vec8((pixel * lapilli_grid(push.launch).y + group.y) * GROUP_VEC8_COUNT + vec8, values);
}
