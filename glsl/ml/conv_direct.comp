#version 460
// A convolution whose groups have too few channels for a matrix product, such as a depthwise one. An
// invocation sums four outputs that are neighbours in memory: channels of a pixel, or pixels of a line.
// @element source: u8
// @element filters: u8
// @element bias: u8
// @element out: u8

#include "matmul/elements.glsl"
#include "activation.glsl"
#include "compensated.glsl"

layout(local_size_x_id = 0) in;

// Tensors' axes are images, y, x and channels, and those of the filters are filters, y, x and channels.
layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 out_shape;
    uvec4 out_strides;
    uvec4 strides;
    uvec4 filter_strides;
    // These are y and then x.
    uvec2 size;
    uvec2 stride;
    uvec2 padding;
    uvec2 dilation;
} push;

#include "matmul/output.glsl"

layout(constant_id = 2) const uint SOURCE_FORMAT = F32;
layout(constant_id = 4) const uint FILTER_FORMAT = F32;
layout(constant_id = 5) const uint BIAS_FORMAT = ABSENT;
layout(constant_id = 6) const uint ACTIVATION = ACTIVATION_IDENTITY;
layout(constant_id = 7) const uint TAPS_Y = 1u;
layout(constant_id = 8) const uint TAPS_X = 1u;
// The channels that a group reads and writes.
layout(constant_id = 9) const uint GROUP_INPUTS = 1u;
layout(constant_id = 10) const uint GROUP_OUTPUTS = 1u;
// Whether the four outputs are channels, and whether they always make a whole, aligned quad.
layout(constant_id = 11) const bool CHANNELS_LAST = false;
layout(constant_id = 12) const bool OUT_ALIGNED = false;

#include "gemm/source.glsl"
ELEMENT_INPUT(1, Filters, filter_at, FILTER_FORMAT)
ELEMENT_INPUT(2, OptionalBias, bias_at, BIAS_FORMAT)

// From one of an invocation's outputs to the next.
const uvec4 NEXT = uvec4(0u, 0u, CHANNELS_LAST ? 0u : 1u, CHANNELS_LAST ? 1u : 0u);

uint index_of(uvec4 at, uvec4 strides) {
    uvec4 terms = at * strides;
    return terms.x + terms.y + terms.z + terms.w;
}

// An invocation's first output. Neighbouring invocations take neighbouring quads.
uvec4 first_output(uint index) {
    uvec3 sides = CHANNELS_LAST ? push.out_shape.wzy : push.out_shape.zyw;
    sides.x = (sides.x + 3u) / 4u;
    uvec4 at = uvec4(index % sides.x * 4u, index / sides.x % sides.y, index / sides.x / sides.y, 0u);
    at.zw = uvec2(at.z % sides.z, at.z / sides.z);
    return CHANNELS_LAST ? at.wzyx : at.wyxz;
}

// One of the four. Outputs past the edge repeat the last, and are not stored.
uvec4 output_at(uvec4 first, uint i) {
    return min(first + i * NEXT, push.out_shape - 1u);
}

// What a tap meets in one of a group's channels, for each output.
vec4 inputs_under(uvec4 first, uvec2 tap, uint channel) {
    vec4 inputs = vec4(0);
    [[unroll]] for (uint i = 0u; i < (ALIGNED ? 1u : 4u); i++) {
        uvec4 at = output_at(first, i);
        // In the padding before an image, this wraps to a large number.
        at.yz = at.yz * push.stride + tap * push.dilation - push.padding;
        at.w = at.w / GROUP_OUTPUTS * GROUP_INPUTS + channel;
        if (any(greaterThanEqual(at.yz, push.size))) continue;
        // The host sets `ALIGNED` only where each of the four outputs reads its own channel.
        if (ALIGNED) inputs = unpack_quad(SOURCE_FORMAT, source_quad(index_of(at, push.strides)), 0u);
        else inputs[i] = source_at(index_of(at, push.strides));
    }
    return inputs;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec4 first = first_output(group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x);
    if (first.x >= push.out_shape.x) return;

    const uint TERMS = TAPS_Y * TAPS_X * GROUP_INPUTS, TERMS_PER_FOLD = 64u;
    vec4 totals = vec4(0), sums = vec4(0);
    for (uint tap = 0u; tap < TERMS; tap++) {
        uvec3 at = uvec3(tap / GROUP_INPUTS / TAPS_X, tap / GROUP_INPUTS % TAPS_X, tap % GROUP_INPUTS);
        vec4 weights;
        [[unroll]] for (uint i = 0u; i < 4u; i++) {
            weights[i] = filter_at(index_of(uvec4(output_at(first, i).w, at), push.filter_strides));
        }
        sums = fma(inputs_under(first, at.xy, at.z), weights, sums);
        if (TERMS > TERMS_PER_FOLD && (tap + 1u) % TERMS_PER_FOLD == 0u) fold(totals, sums);
    }
    if (TERMS > TERMS_PER_FOLD) sums += totals;
    if (BIAS_FORMAT != ABSENT) {
        [[unroll]] for (uint i = 0u; i < 4u; i++) sums[i] += bias_at(output_at(first, i).w);
    }
    sums = activate(ACTIVATION, sums);

    if (OUT_ALIGNED) {
        store_quad(index_of(first, push.out_strides), sums);
        return;
    }
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        uvec4 at = first + i * NEXT;
        if (all(lessThan(at, push.out_shape))) store_element(index_of(at, push.out_strides), sums[i]);
    }
}
