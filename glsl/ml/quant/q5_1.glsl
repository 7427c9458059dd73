// Q5_1: an f16 scale, an f16 offset, the fifth bit of each of the 32 weights, and 16 bytes as in Q4_0.

const QuantLayout Q5_1_LAYOUT = QuantLayout(6u, 1u, 16, 16u, HAS_OFFSET);

uint q5_1_source(QuantBits bits, uint i) {
    return bits.block / 8u + i;
}

QuantRun q5_1_decode(QuantBits bits, uint run) {
    vec2 factors = unpackHalf2x16(bits.words[0]);
    uvec4 codes = nibbles(quant_words(bits, 2u), run) | spread_bits(bits.words[1] >> 16u * run, 4u);
    return QuantRun(codes, factors.x, factors.y);
}

EncodedBlock q5_1_encode(Block block) {
    vec2 factors = range_of(block, 31.0);
    return EncodedBlock(to_f16_pair(factors), packed_five_bits(nearest_codes(block, factors.x, factors.y, 0.0, 31u)));
}
