// Q5_0: an f16 scale, the fifth bit of each of the 32 weights, and 16 bytes as in Q4_0.
// A weight is `scale · (code − 16)`.

const QuantLayout Q5_0_LAYOUT = QuantLayout(6u, 1u, 16, 16u, SYMMETRIC);

uint q5_0_source(QuantBits bits, uint i) {
    return block_word(bits, i);
}

QuantRun q5_0_decode(QuantBits bits, uint run) {
    float scale = shifted_f16(bits, 0u);
    uvec4 codes = nibbles(shifted_words(bits, 6u), run) | spread_bits(shifted_word(bits, 2u) >> 16u * run, 4u);
    return QuantRun(codes, scale, 0.0);
}

EncodedBlock q5_0_encode(Block block) {
    float scale = extreme_of(block) / -16.0;
    return EncodedBlock(to_f16(scale), packed_five_bits(nearest_codes(block, scale, 0.0, 16.0, 31u)));
}
