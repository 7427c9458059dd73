// Q4_0: an f16 scale, and 16 bytes that hold weights 0 to 15 in their low halves and 16 to 31 in their high ones.
// A weight is `scale · (code − 8)`.

const QuantLayout Q4_0_LAYOUT = QuantLayout(5u, 1u, 8, 8u, SYMMETRIC);

uint q4_0_source(QuantBits bits, uint i) {
    return block_word(bits, i);
}

QuantRun q4_0_decode(QuantBits bits, uint run) {
    float scale = shifted_f16(bits, 0u);
    return QuantRun(nibbles(shifted_words(bits, 2u), run), scale, 0.0);
}

EncodedBlock q4_0_encode(Block block) {
    float scale = extreme_of(block) / -8.0;
    return EncodedBlock(to_f16(scale), uvec4[](packed_nibbles(nearest_codes(block, scale, 0.0, 8.0, 15u)), uvec4(0)));
}
