// IQ3_XXS: an f16 factor, the index of each group of 4, and a word for each 32 weights with signs and a scale as in
// IQ2_XXS.

#include "common/lattice.glsl"

const QuantLayout IQ3_XXS_LAYOUT = QuantLayout(6u, 1u, 0, 62u, SYMMETRIC);

uint iq3_xxs_source(QuantBits bits, uint i) {
    return block_word(bits, i == 0u ? 0u : i < 4u ? 2u * bits.pair + i - 1u : 16u + bits.pair + (i - 4u));
}

QuantRun iq3_xxs_decode(QuantBits bits, uint run) {
    uint groups = run == 0u ? shifted_word(bits, 6u) : shifted_word(bits, 10u);
    uint rest = shifted_word(bits, 18u), signs = rest >> 14u * run;
    uvec4 magnitudes = iq3_magnitudes(uvec4(groups) >> uvec4(0, 8, 16, 24) & 0xffu);
    return QuantRun(with_signs(magnitudes, even_signs(signs, signs >> 7)), 0.25 * shifted_f16(bits, 0u) * odd(rest >> 28), 0.0);
}

// The magnitudes are `4 + 8 · level`, but 62 for level 7.
uint iq3_xxs_codebook(uint i) {
    uint levels = iq3_levels(IQ3_XXS_GRID[i / 2u], i);
    return 0x04040404u + 8u * levels + ((levels + 0x01010101u) >> 2 & 0x02020202u);
}
