// The parameters of the direct and depthwise convolutions. Pairs are (y, x).
// @shares conv: Buffers Constants Push
// @element source: u8
// @element filters: u8
#ifndef CONV_OPERANDS_GLSL
#define CONV_OPERANDS_GLSL

#include "../matmul/elements.glsl"
#include "../compensated.glsl"

layout(local_size_x_id = 0) in;

// The axes of the input and output are (images, y, x, channels). Those of the filters are (filters, y, x, channels).
layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 out_shape;
    uvec4 out_strides;
    uvec4 strides;
    uvec4 filter_strides;
    uvec2 size;
    uvec2 stride;
    uvec2 padding;
    uvec2 dilation;
} push;

layout(constant_id = 2) const uint SOURCE_FORMAT = F32;
layout(constant_id = 4) const uint FILTER_FORMAT = F32;
layout(constant_id = 7) const uint TAPS_Y = 1u;
layout(constant_id = 8) const uint TAPS_X = 1u;

#include "finish.glsl"
#include "../gemm/source.glsl"
ELEMENT_INPUT(1, Filters, filter_at, FILTER_FORMAT)

// Longer sums are compensated.
const uint TERMS_PER_FOLD = 64u;

#endif
