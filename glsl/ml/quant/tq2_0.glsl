// TQ2_0: 64 bytes of 2-bit codes, laid out as in Q2_K, and an f16 scale. A weight is `scale · (code − 1)`.

const QuantLayout TQ2_0_LAYOUT = QuantLayout(6u, 2u, 1, 2u, SYMMETRIC);

uint tq2_0_source(QuantBits bits, uint i) {
    return block_word(bits, i < 5u ? crumbs_word(bits) + i : 16u);
}

QuantRun tq2_0_decode(QuantBits bits, uint run) {
    float scale = shifted_f16(bits, 20u);
    return QuantRun(crumbs(bits, shifted_words(bits, 0u), run), scale, 0.0);
}
