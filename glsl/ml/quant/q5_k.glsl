// Q5_K: Q4_K with 32 more bytes after the header. Bit `g` of byte `i` is the fifth bit of weight `i` of group `g`.

const QuantLayout Q5_K_LAYOUT = QuantLayout(12u, 2u, 16, 16u, HAS_OFFSET);

uint q5_k_source(QuantBits bits, uint i) {
    return bits.block / 16u + (i == 0u ? 0u : i == 1u ? 1u + bits.pair % 2u : 3u + bits.pair);
}

QuantRun q5_k_decode(QuantBits bits, uint run) {
    uvec4 high = quant_words(bits, 4u) >> (bits.pair & 6u) << 4u - run & 0x10101010u;
    return q4_k_scale(bits, run, nibbles(quant_words(bits, 8u), run) | high);
}
