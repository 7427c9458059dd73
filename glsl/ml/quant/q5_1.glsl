// Q5_1: an f16 scale, an f16 offset, the fifth bit of each of the 32 weights, and 16 bytes as in Q4_0.

const QuantLayout Q5_1_LAYOUT = QuantLayout(32u, 24u, 6u, 1u);

QuantRun q5_1_decode(QuantBits bits, uint run) {
    vec2 factors = unpackHalf2x16(bits.words[0]);
    return QuantRun(nibbles(quant_words(bits, 2u), run) | fifth_bits(bits.words[1], run), factors.x, factors.y);
}
