// Q8_0: an f16 scale, and 32 signed bytes.

const QuantLayout Q8_0_LAYOUT = QuantLayout(32u, 34u, 9u, 1u);

QuantRun q8_0_decode(QuantBits bits, uint run) {
    return QuantRun(run == 0u ? shifted_words(bits, 2u) : shifted_words(bits, 18u), shifted_f16(bits, 0u), 0.0);
}
