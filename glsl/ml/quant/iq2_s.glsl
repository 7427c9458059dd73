// IQ2_S: an f16 factor, and four arrays: the low 8 bits of the index of each group of 8, a sign bit for each weight,
// the high 2 bits of each index, and a 4-bit scale for each run.

#include "common/lattice.glsl"

const QuantLayout IQ2_S_LAYOUT = QuantLayout(7u, 1u, 0, 43u, SYMMETRIC);

uint iq2_s_source(QuantBits bits, uint i) {
    if (i >= 5u) return word_of_byte(bits, (i == 5u ? 66u : 74u) + bits.pair);
    return block_word(bits, i == 0u ? 0u : bits.pair + (i < 3u ? i - 1u : i + 5u));
}

QuantRun iq2_s_decode(QuantBits bits, uint run) {
    uint low = shifted_word(bits, 6u) >> 16u * run, high = loaded_byte(bits, 5u, 66u + bits.pair) >> 4u * run;
    uvec2 groups = uvec2(low) >> uvec2(0, 8) & 0xffu | uvec2(high) << uvec2(8, 6) & 0x300u;
    uvec4 codes = with_signs(iq2_magnitudes(groups.x, groups.y), shifted_word(bits, 14u) >> 16u * run);
    uint scale = loaded_byte(bits, 6u, 74u + bits.pair) >> 4u * run & 0xfu;
    return QuantRun(codes, 0.125 * shifted_f16(bits, 0u) * odd(scale), 0.0);
}

uint iq2_s_codebook(uint i) {
    return iq2_codebook(IQ2_S_GRID[i / 4u], i);
}
