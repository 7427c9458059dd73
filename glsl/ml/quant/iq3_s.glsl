// IQ3_S: an f16 factor, and four arrays: the low 8 bits of the index of each group of 4, the ninth bit of each index, a
// sign bit for each weight, and a 4-bit scale for each 32 weights.

#include "common/lattice.glsl"

const QuantLayout IQ3_S_LAYOUT = QuantLayout(8u, 1u, 0, 15u, SYMMETRIC);

uint iq3_s_source(QuantBits bits, uint i) {
    if (i >= 6u) return word_of_byte(bits, i == 6u ? 66u + bits.pair : 106u + bits.pair / 2u);
    return block_word(bits, i == 0u ? 0u : i < 4u ? 2u * bits.pair + i - 1u : 18u + bits.pair + (i - 4u));
}

QuantRun iq3_s_decode(QuantBits bits, uint run) {
    uint low = run == 0u ? shifted_word(bits, 6u) : shifted_word(bits, 10u);
    uint high = loaded_byte(bits, 6u, 66u + bits.pair) >> 4u * run;
    uvec4 groups = uvec4(low) >> uvec4(0, 8, 16, 24) & 0xffu | uvec4(high) << uvec4(8, 7, 6, 5) & 0x100u;
    uint scale = loaded_byte(bits, 7u, 106u + bits.pair / 2u) >> bits.pair % 2u * 4u & 0xfu;
    uvec4 codes = with_signs(iq3_magnitudes(groups), shifted_word(bits, 18u) >> 16u * run);
    return QuantRun(codes, shifted_f16(bits, 0u) * odd(scale), 0.0);
}

// The magnitudes are `1 + 2 · level`.
uint iq3_s_codebook(uint i) {
    return 0x01010101u + 2u * iq3_levels(IQ3_S_GRID[i / 2u], i);
}
