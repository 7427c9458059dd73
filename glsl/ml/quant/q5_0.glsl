// Q5_0: an f16 scale, the fifth bit of each of the 32 weights, and 16 bytes as in Q4_0.
// A weight is `scale · (code − 16)`.

const QuantLayout Q5_0_LAYOUT = QuantLayout(32u, 22u, 6u, 1u);

QuantRun q5_0_decode(QuantBits bits, uint run) {
    float scale = shifted_f16(bits, 0u);
    uvec4 codes = nibbles(shifted_words(bits, 6u), run) | fifth_bits(shifted_word(bits, 2u), run);
    return QuantRun(codes, scale, -16.0 * scale);
}
