// IQ4_XS: an f16 factor; the high 2 bits and then the low 4 of a scale for each 32 weights; and for each of those, 16
// bytes as in IQ4_NL. A weight is `factor · (scale − 32) · level`.

#include "common/levels.glsl"

const QuantLayout IQ4_XS_LAYOUT = QuantLayout(6u, 1u, 0, 127u, SYMMETRIC);

uint iq4_xs_source(QuantBits bits, uint i) {
    return bits.block / 8u + (i == 0u ? 0u : 2u * bits.pair + i);
}

QuantRun iq4_xs_decode(QuantBits bits, uint run) {
    uint scale = bits.words[1] >> 4u * bits.pair & 0xfu | bits.words[0] >> 12u + 2u * bits.pair & 0x30u;
    float factor = unpackHalf2x16(bits.words[0]).x;
    return QuantRun(look_up(nibbles(quant_words(bits, 2u), run)), factor * (float(scale) - 32.0), 0.0);
}

uint iq4_xs_codebook(uint i) {
    return byte_of(IQ4_LEVELS, i);
}
