// Q2_0: an f16 scale, and 2 bits for each of 64 weights, in order. A weight is `scale · (code − 1)`.

const QuantLayout Q2_0_LAYOUT = QuantLayout(4u, 1u, 1, 2u, SYMMETRIC);

uint q2_0_source(QuantBits bits, uint i) {
    return block_word(bits, i == 0u ? 0u : 2u * bits.pair + i - 1u);
}

QuantRun q2_0_decode(QuantBits bits, uint run) {
    uint word = run == 0u ? shifted_word(bits, 6u) : shifted_word(bits, 10u);
    uvec4 codes;
    [[unroll]] for (uint i = 0u; i < 4u; i++) codes[i] = spread_crumbs(word >> 8u * i);
    float scale = shifted_f16(bits, 0u);
    return QuantRun(codes, scale, 0.0);
}
