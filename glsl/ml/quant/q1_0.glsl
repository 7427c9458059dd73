// Q1_0: an f16 scale, and a bit for each of 128 weights. A weight is `scale` if its bit is set, and else `−scale`.

const QuantLayout Q1_0_LAYOUT = QuantLayout(3u, 1u, 1, 1u, SYMMETRIC);

uint q1_0_source(QuantBits bits, uint i) {
    return block_word(bits, i == 0u ? 0u : bits.pair + i - 1u);
}

QuantRun q1_0_decode(QuantBits bits, uint run) {
    float scale = shifted_f16(bits, 0u);
    return QuantRun(spread_bits(shifted_word(bits, 6u) >> 16u * run, 1u), scale, 0.0);
}
