// IQ2_XXS: an f16 factor, and 8 bytes for each 32 weights: the indices of four groups of 8, then 7 sign bits for each
// group and a 4-bit scale.

#include "common/lattice.glsl"

const QuantLayout IQ2_XXS_LAYOUT = QuantLayout(4u, 1u, 0, 43u, SYMMETRIC);

uint iq2_xxs_source(QuantBits bits, uint i) {
    return block_word(bits, i == 0u ? 0u : 2u * bits.pair + i - 1u);
}

QuantRun iq2_xxs_decode(QuantBits bits, uint run) {
    uint groups = shifted_word(bits, 6u) >> 16u * run, rest = shifted_word(bits, 10u), signs = rest >> 14u * run;
    uvec4 codes = with_signs(iq2_magnitudes(groups & 0xffu, groups >> 8 & 0xffu), even_signs(signs, signs >> 7));
    return QuantRun(codes, 0.125 * shifted_f16(bits, 0u) * odd(rest >> 28), 0.0);
}

uint iq2_xxs_codebook(uint i) {
    return iq2_codebook(IQ2_XXS_GRID[i / 4u], i);
}
