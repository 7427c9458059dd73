// IQ4_NL: an f16 scale, and 16 bytes of indices laid out as in Q4_0. A weight is `scale · level`.

#include "common/levels.glsl"

const QuantLayout IQ4_NL_LAYOUT = QuantLayout(5u, 1u, 0, 127u, SYMMETRIC);

uint iq4_nl_source(QuantBits bits, uint i) {
    return block_word(bits, i);
}

QuantRun iq4_nl_decode(QuantBits bits, uint run) {
    return QuantRun(look_up(nibbles(shifted_words(bits, 2u), run)), shifted_f16(bits, 0u), 0.0);
}

uint iq4_nl_codebook(uint i) {
    return byte_of(IQ4_LEVELS, i);
}

float iq4_nl_level(uint i) {
    return float(bitfieldExtract(int(iq4_nl_codebook(i)), 0, 8));
}

// The extreme value takes the lowest level. The scale is then fitted by least squares, weighted by the values' squares.
EncodedBlock iq4_nl_encode(Block block) {
    float scale = rounded_quotient(extreme_of(block), iq4_nl_level(0u));
    uvec4 indices[2];
    vec2 fit = vec2(0);
    [[unroll]] for (uint i = 0u; i < 8u; i++) {
        vec4 values = block.vec4s[i] * reciprocal_or_zero(scale), levels = vec4(iq4_nl_level(0u));
        uvec4 nearest = uvec4(0);
        [[dont_unroll]] for (uint next = 1u; next < 16u; next++) {
            bvec4 is_nearer = greaterThanEqual(values, vec4(0.5 * (iq4_nl_level(next - 1u) + iq4_nl_level(next))));
            nearest += uvec4(is_nearer);
            levels = mix(levels, vec4(iq4_nl_level(next)), is_nearer);
        }
        indices[i / 4u][i % 4u] = as_bytes(nearest);
        vec4 weighted = values * values * levels;
        fit += vec2(dot(weighted, values), dot(weighted, levels));
    }
    if (abs(scale) > 1e-20) scale *= rounded_quotient(fit.x, fit.y);
    return EncodedBlock(to_f16(scale), uvec4[](packed_nibbles(indices), uvec4(0)));
}
