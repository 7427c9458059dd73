#version 460
// The col2im step of a transposed convolution: each output sums only the pairs of a tap and an input pixel that reach
// it. The source is a matmul's products for all such pairs, or for groups of few channels, the input itself. An
// invocation computes four outputs that are adjacent in memory: channels of a pixel, or pixels of an image row.
// @element source: u8
// @element filters: u8

#include "matmul/elements.glsl"
#include "compensated.glsl"

layout(local_size_x_id = 0) in;

// The axes are z, y, x and channels.
layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 out_shape;
    uvec4 out_strides;
    uvec4 strides;
    // The input's size.
    uvec3 size;
    uint images;
    // The place of the first output, counted from the first tap of the first input pixel.
    ivec3 origin;
    uint group_outputs;
    uint out_image_stride;
    uint image_stride;
    uint group_stride;
    // The stride between taps' products, or if the source is the input, between input channels' filters.
    uint term_stride;
} push;

layout(constant_id = 2) const uint SOURCE_FORMAT = F32;
// The filters are bound only if the source is the input. The filters of each input channel are then contiguous.
layout(constant_id = 4) const uint FILTER_FORMAT = ABSENT;
layout(constant_id = 5) const uint GROUP_INPUTS = 1u;
layout(constant_id = 6) const bool CHANNELS_LAST = false;

// The taps that reach one output along an axis are a *period* apart: `stride / gcd(stride, dilation)`. The *inverse* is
// that of `dilation / gcd` modulo the period.
layout(constant_id = 10) const uint TAPS_Z = 1u;
layout(constant_id = 11) const uint TAPS_Y = 1u;
layout(constant_id = 12) const uint TAPS_X = 1u;
layout(constant_id = 13) const uint STRIDE_Z = 1u;
layout(constant_id = 14) const uint STRIDE_Y = 1u;
layout(constant_id = 15) const uint STRIDE_X = 1u;
layout(constant_id = 16) const uint DILATION_Z = 1u;
layout(constant_id = 17) const uint DILATION_Y = 1u;
layout(constant_id = 18) const uint DILATION_X = 1u;
layout(constant_id = 19) const uint PERIOD_Z = 1u;
layout(constant_id = 20) const uint PERIOD_Y = 1u;
layout(constant_id = 21) const uint PERIOD_X = 1u;
layout(constant_id = 22) const uint INVERSE_Z = 0u;
layout(constant_id = 23) const uint INVERSE_Y = 0u;
layout(constant_id = 24) const uint INVERSE_X = 0u;

#include "conv/finish.glsl"
#include "gemm/source.glsl"
ELEMENT_INPUT(1, OptionalFilters, filter_at, FILTER_FORMAT)

// The contribution of one tap and the pixel at `start` to one output channel.
float term_of(uint start, uint tap, uint channel) {
    uint group = channel / push.group_outputs, own = channel % push.group_outputs;
    start += group * push.group_stride;
    if (FILTER_FORMAT == ABSENT) return source_at(start + own * push.strides.w + tap * push.term_stride);
    float sum = 0.0;
    [[unroll]] for (uint i = 0u; i < GROUP_INPUTS; i++) {
        float weight = filter_at((group * GROUP_INPUTS + i) * push.term_stride + own * TAPS_Z * TAPS_Y * TAPS_X + tap);
        sum = fma(source_at(start + i * push.strides.w), weight, sum);
    }
    return sum;
}

// The sums of one pixel: four channels if CHANNELS_LAST, and otherwise one channel, in `x`.
vec4 sums_at(uint image, uvec3 pixel, uvec4 channels) {
    uvec3 taps = uvec3(TAPS_Z, TAPS_Y, TAPS_X), stride = uvec3(STRIDE_Z, STRIDE_Y, STRIDE_X);
    uvec3 period = uvec3(PERIOD_Z, PERIOD_Y, PERIOD_X), gcd = stride / period, place = pixel + uvec3(push.origin);
    if (any(lessThan(ivec3(place), ivec3(0))) || place % gcd != uvec3(0)) return vec4(0);
    uvec3 first = place / gcd % period * uvec3(INVERSE_Z, INVERSE_Y, INVERSE_X) % period, counts = (taps + period - 1u) / period;

    vec4 sums = vec4(0), totals = vec4(0);
    for (uint i = 0u; i < counts.x * counts.y * counts.z; i++) {
        uvec3 tap = first + uvec3(i / counts.z / counts.y, i / counts.z % counts.y, i % counts.z) * period;
        uvec3 reach = tap * uvec3(DILATION_Z, DILATION_Y, DILATION_X), from = (place - reach) / stride;
        if (any(greaterThanEqual(tap, taps)) || any(greaterThan(reach, place)) || any(greaterThanEqual(from, push.size))) continue;
        uint start = image * push.image_stride + index_of(uvec4(from, 0u), push.strides);
        uint number = (tap.x * TAPS_Y + tap.y) * TAPS_X + tap.z;
        if (ALIGNED) {
            start += channels.x / push.group_outputs * push.group_stride + channels.x % push.group_outputs;
            sums += unpack_vec4(SOURCE_FORMAT, source_vec4(start + number * push.term_stride), 0u);
        } else {
            [[unroll]] for (uint j = 0u; j < (CHANNELS_LAST ? 4u : 1u); j++) sums[j] += term_of(start, number, channels[j]);
        }
        fold(totals, sums);
    }
    return totals + sums;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    // From the innermost axis out.
    uvec4 sides = CHANNELS_LAST ? push.out_shape.wzyx : push.out_shape.zyxw, at;
    uint rest = group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    [[unroll]] for (uint axis = 0u; axis < 4u; axis++) {
        uint len = axis == 0u ? (sides.x + 3u) / 4u : sides[axis];
        at[axis] = rest % len;
        rest /= len;
    }
    if (rest >= push.images) return;
    at.x *= 4u;
    // Outputs past the edge are clamped, and are not stored.
    uvec4 first = CHANNELS_LAST ? at.wzyx : at.zyxw, inner = min(at.x + uvec4(0, 1, 2, 3), sides.x - 1u);
    uvec4 channels = CHANNELS_LAST ? inner : first.wwww;

    vec4 sums;
    if (CHANNELS_LAST) sums = sums_at(rest, first.xyz, channels);
    else [[unroll]] for (uint i = 0u; i < 4u; i++) sums[i] = sums_at(rest, uvec3(first.xy, inner[i]), channels).x;
    uint index = rest * push.out_image_stride + index_of(first, push.out_strides);
    finish(index, CHANNELS_LAST ? push.out_strides.w : push.out_strides.z, sides.x - at.x, sums + biases_of(channels));
}
