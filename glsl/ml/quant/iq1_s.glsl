// IQ1_S: an f16 factor, the low 8 bits of the index of each group of 8, and 16 bits for each 32 weights. Those hold the
// high 3 bits of its four indices, a 3-bit scale, and whether its weights are lowered by an eighth or raised.

#include "common/lattice.glsl"

const QuantLayout IQ1_S_LAYOUT = QuantLayout(4u, 1u, 9, 9u, SYMMETRIC);

uint iq1_s_source(QuantBits bits, uint i) {
    return i == 3u ? word_of_byte(bits, 34u + 2u * bits.pair) : block_word(bits, i == 0u ? 0u : bits.pair + i - 1u);
}

QuantRun iq1_s_decode(QuantBits bits, uint run) {
    uint low = shifted_word(bits, 6u) >> 16u * run, high = loaded_byte(bits, 3u, 34u + 2u * bits.pair);
    uvec2 groups = uvec2(low) >> uvec2(0, 8) & 0xffu | (uvec2(high >> 6u * run) >> uvec2(0, 3) & 7u) << 8;
    bool is_lowered = (high & 0x8000u) != 0u;
    float scale = 0.125 * shifted_f16(bits, 0u) * odd(high >> 12 & 7u);
    return QuantRun(uvec4(iq1_codes(groups.x, is_lowered), iq1_codes(groups.y, is_lowered)), scale, 0.0);
}

uint iq1_s_codebook(uint i) {
    return iq1_codebook(i);
}
