// MXFP4: a byte `e`, and 16 bytes of E2M1 floats laid out as in Q4_0. A weight is `2^(e − 127) · float`.

#include "common/e2m1.glsl"

const QuantLayout MXFP4_LAYOUT = QuantLayout(5u, 1u, E2M1_CENTER, 12u, WIDE_RANGE);

uint mxfp4_source(QuantBits bits, uint i) {
    return block_word(bits, i);
}

QuantRun mxfp4_decode(QuantBits bits, uint run) {
    // A block may start at any byte.
    uint shift = bits.block % 4u * 8u, exponent = bits.words[0] >> shift & 0xffu;
    // The multiplication is a left shift. It runs on the multiplier, while the rest of the decoder keeps the ALU busy.
    uvec4 bytes = (quant_words(bits, 0u) >> 8 >> shift) + quant_words(bits, 1u) * (0x1000000u >> shift);
    // The codes are doubled, so the scale is halved. The two smallest scales are then subnormal.
    float scale = uintBitsToFloat(exponent < 2u ? 0x00200000u << exponent : exponent - 1u << 23);
    return QuantRun(e2m1_codes(bytes, run), scale, 0.0);
}
