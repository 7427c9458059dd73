#version 460
// Lays the input of a convolution out as *planes*, in which each tap of a filter is a plain matrix.
//
// A plane holds every image, with its padding, as one long list of *places*, each with the channels of one
// group. With a stride there is a plane for each *phase*: the pixels with one remainder. So the pixels that a
// tap meets are a fixed number of places from the outputs' own, in one plane. Places that are no output pixel
// give sums that are dropped. The grid is octets by phases by groups.
// @element source: u8
// @element target: u8

#include <lapilli.glsl>

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // Images, height, width, and the channels of a group.
    uvec4 shape;
    uvec4 strides;
    // These are y and then x.
    uvec2 stride;
    uvec2 padding;
    uvec2 phases;
    // The places from one line to the next, from one image to the next, and in all.
    uint pitch;
    uint image_pitch;
    uint plane_len;
} push;

#include "gemm/packed.glsl"
#include "gemm/source.glsl"
#include "row_scale.glsl"

// Those of one place.
layout(constant_id = 4) const uint OCTETS = 1u;

// For an input that is rounded to f16, one for each image. They start their buffer.
layout(binding = 2) readonly buffer OptionalPeaks { uint peaks[]; };

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint index = group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    if (index >= push.plane_len * OCTETS) return;
    // Neighbours read along the axis that is likely to be contiguous.
    uint place = ALIGNED ? index / OCTETS : index % push.plane_len, octet = ALIGNED ? index % OCTETS : index / push.plane_len;

    uint image = place / push.image_pitch, within = place % push.image_pitch;
    uvec2 phase = uvec2(group.y / push.phases.y, group.y % push.phases.y);
    // In the padding before an image, this wraps to a large number.
    uvec2 pixel = uvec2(within / push.pitch, within % push.pitch) * push.stride + phase - push.padding;
    bool exists = all(lessThan(uvec3(image, pixel), push.shape.xyz));

    uvec4 terms = uvec4(image, pixel, group.z * push.shape.w) * push.strides;
    mat2x4 values = load_octet(terms.x + terms.y + terms.z + terms.w, push.strides.w, 8u * octet, exists ? push.shape.w : 0u);
    if (TARGET_FORMAT == F16 && SOURCE_FORMAT != F16 && exists) values *= row_scale(peaks[image]);
    uint plane = group.z * push.phases.x * push.phases.y + group.y;
    store_octet((plane * push.plane_len + place) * OCTETS + octet, values);
}
