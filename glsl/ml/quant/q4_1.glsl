// Q4_1: an f16 scale, an f16 offset, and 16 bytes as in Q4_0.

const QuantLayout Q4_1_LAYOUT = QuantLayout(5u, 1u, 8, 8u, HAS_OFFSET);

uint q4_1_source(QuantBits bits, uint i) {
    return block_word(bits, i);
}

QuantRun q4_1_decode(QuantBits bits, uint run) {
    vec2 factors = unpackHalf2x16(bits.words[0]);
    return QuantRun(nibbles(quant_words(bits, 1u), run), factors.x, factors.y);
}

EncodedBlock q4_1_encode(Block block) {
    vec2 factors = range_of(block, 15.0);
    uvec4 bytes = packed_nibbles(nearest_codes(block, factors.x, factors.y, 0.0, 15u));
    return EncodedBlock(to_f16_pair(factors), uvec4[](bytes, uvec4(0)));
}
