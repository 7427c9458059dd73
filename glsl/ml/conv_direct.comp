#version 460
// A convolution whose groups have too few channels for a GEMM, such as a depthwise one. An invocation sums four outputs
// that are neighbours in memory: channels of a pixel, or pixels of an image row.

#include "conv/operands.glsl"

// The channels that a group reads and writes.
layout(constant_id = 9) const uint GROUP_INPUTS = 1u;
layout(constant_id = 10) const uint GROUP_OUTPUTS = 1u;
// Whether the four outputs are channels.
layout(constant_id = 11) const bool CHANNELS_LAST = false;

// The step from one of an invocation's outputs to the next.
const uvec4 NEXT = uvec4(0u, 0u, CHANNELS_LAST ? 0u : 1u, CHANNELS_LAST ? 1u : 0u);

// An invocation's first output. Neighbouring invocations take neighbouring vec4s.
uvec4 first_output(uint index) {
    uvec3 sides = CHANNELS_LAST ? push.out_shape.wzy : push.out_shape.zyw;
    sides.x = (sides.x + 3u) / 4u;
    uvec4 at = uvec4(index % sides.x * 4u, index / sides.x % sides.y, index / sides.x / sides.y, 0u);
    at.zw = uvec2(at.z % sides.z, at.z / sides.z);
    return CHANNELS_LAST ? at.wzyx : at.wyxz;
}

// Output `i` of the four. Outputs past the edge are clamped, and are not stored.
uvec4 output_at(uvec4 first, uint i) {
    return min(first + i * NEXT, push.out_shape - 1u);
}

// For each output, the input under a tap in one of its group's channels.
vec4 inputs_under(uvec4 first, uvec2 tap, uint channel) {
    vec4 inputs = vec4(0);
    [[unroll]] for (uint i = 0u; i < (ALIGNED ? 1u : 4u); i++) {
        uvec4 at = output_at(first, i);
        // In the padding before an image, this wraps to a large number.
        at.yz = at.yz * push.stride + tap * push.dilation - push.padding;
        at.w = at.w / GROUP_OUTPUTS * GROUP_INPUTS + channel;
        if (any(greaterThanEqual(at.yz, push.size))) continue;
        // The host sets `ALIGNED` only where each of the four outputs reads its own channel.
        if (ALIGNED) inputs = unpack_vec4(SOURCE_FORMAT, source_vec4(index_of(at, push.strides)), 0u);
        else inputs[i] = source_at(index_of(at, push.strides));
    }
    return inputs;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec4 first = first_output(group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x);
    if (first.x >= push.out_shape.x) return;

    const uint TERMS = TAPS_Y * TAPS_X * GROUP_INPUTS;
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
    sums += biases_of(min(first.w + uvec4(0, 1, 2, 3) * NEXT.w, push.out_shape.w - 1u));
    finish(index_of(first, push.out_strides), index_of(NEXT, push.out_strides), index_of(NEXT, push.out_shape - first), sums);
}
