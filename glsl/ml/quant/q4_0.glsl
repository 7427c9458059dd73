// Q4_0: an f16 scale, and 16 bytes that hold weights 0 to 15 in their low halves and 16 to 31 in their high ones.
// A weight is `scale · (code − 8)`.

const QuantLayout Q4_0_LAYOUT = QuantLayout(32u, 18u, 5u, 1u);

QuantRun q4_0_decode(QuantBits bits, uint run) {
    float scale = shifted_f16(bits, 0u);
    return QuantRun(nibbles(shifted_words(bits, 2u), run), scale, -8.0 * scale);
}
