// Q4_1: an f16 scale, an f16 offset, and 16 bytes as in Q4_0.

const QuantLayout Q4_1_LAYOUT = QuantLayout(32u, 20u, 5u, 1u);

QuantRun q4_1_decode(QuantBits bits, uint run) {
    vec2 factors = unpackHalf2x16(bits.words[0]);
    return QuantRun(nibbles(quant_words(bits, 1u), run), factors.x, factors.y);
}
