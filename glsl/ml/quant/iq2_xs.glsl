// IQ2_XS: an f16 factor, a 9-bit index and 7 sign bits for each group of 8, and a 4-bit scale for each run.

#include "common/lattice.glsl"

const QuantLayout IQ2_XS_LAYOUT = QuantLayout(5u, 1u, 0, 43u, SYMMETRIC);

uint iq2_xs_source(QuantBits bits, uint i) {
    return i == 4u ? word_of_byte(bits, 66u + bits.pair) : block_word(bits, i == 0u ? 0u : 2u * bits.pair + i - 1u);
}

QuantRun iq2_xs_decode(QuantBits bits, uint run) {
    uint groups = run == 0u ? shifted_word(bits, 6u) : shifted_word(bits, 10u);
    uvec4 codes = with_signs(iq2_magnitudes(groups & 511u, groups >> 16 & 511u), even_signs(groups >> 9, groups >> 25));
    uint scale = loaded_byte(bits, 4u, 66u + bits.pair) >> 4u * run & 0xfu;
    return QuantRun(codes, 0.125 * shifted_f16(bits, 0u) * odd(scale), 0.0);
}

uint iq2_xs_codebook(uint i) {
    return iq2_codebook(IQ2_XS_GRID[i / 4u], i);
}
