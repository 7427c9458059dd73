// IQ1_M: the low 8 bits of the index of each group of 8; 4 bits for each group, with the rest of its index and the sign
// of its ±1/8 shift; and four 16-bit fields. Each field has the 3-bit scales of four runs, and then a quarter of the
// f16 factor. The codebook is that of IQ1_S.

#include "common/lattice.glsl"

const QuantLayout IQ1_M_LAYOUT = QuantLayout(6u, 1u, 9, 9u, SYMMETRIC);

uint iq1_m_source(QuantBits bits, uint i) {
    return bits.block / 8u + (i == 0u ? bits.pair / 2u : i == 1u ? 4u + bits.pair / 4u : 6u);
}

QuantRun iq1_m_decode(QuantBits bits, uint run) {
    uint low = (bits.pair % 2u == 0u ? bits.words[0] : bits.words[1]) >> 16u * run;
    uint high = ((bits.pair & 2u) == 0u ? bits.words[2] : bits.words[3]) >> bits.pair % 2u * 16u >> 8u * run;
    uvec2 groups = uvec2(low) >> uvec2(0, 8) & 0xffu | uvec2(high) << uvec2(8, 4) & 0x700u;

    uint quarters = bits.words[4] >> 12 & 0x000f000fu | bits.words[5] >> 4 & 0x0f000f00u;
    uint scales = (bits.pair < 4u ? bits.words[4] : bits.words[5]) >> (bits.pair & 2u) * 8u + bits.pair % 2u * 6u;
    float scale = 0.125 * unpackHalf2x16(quarters | quarters >> 12).x * odd(scales >> 3u * run & 7u);
    uvec4 codes = uvec4(iq1_codes(groups.x, (high & 0x08u) != 0u), iq1_codes(groups.y, (high & 0x80u) != 0u));
    return QuantRun(codes, scale, 0.0);
}

uint iq1_m_codebook(uint i) {
    return iq1_codebook(i);
}
