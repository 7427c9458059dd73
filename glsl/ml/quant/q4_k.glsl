// Q4_K: 8 groups of 32 weights. A header of 16 bytes holds two f16 factors, and a 6-bit scale and minimum for each
// group. Then each 32 bytes hold one group in their low halves and the next in their high ones.
// A weight is `first factor · scale · code − second factor · minimum`.

const QuantLayout Q4_K_LAYOUT = QuantLayout(8u, 2u, 8, 8u, HAS_OFFSET);

uint q4_k_source(QuantBits bits, uint i) {
    return bits.block / 16u + (i == 0u ? 0u : 1u + bits.pair);
}

// Gives codes the scale and offset of their group.
QuantRun q4_k_scale(QuantBits bits, uint run, uvec4 codes) {
    // Groups 0 to 3 have their scales in the low 6 bits of the bytes of word 1, and their minima in word 2. The others
    // have their top 2 bits above those, and their low 4 in word 3. Both runs' bytes are computed together. The two
    // cases differ only in shifts and masks, which a loop over blocks can hoist.
    bool is_late = (bits.pair & 4u) != 0u;
    uint shift = (bits.pair & 2u) * 8u, low_mask = is_late ? 0x0f0fu : 0u;
    uvec2 high = uvec2(bits.words[1], bits.words[2]) >> (is_late ? shift + 2u : shift);
    uvec2 low = uvec2(bits.words[3]) >> shift + uvec2(0, 4);
    uvec2 both = high & (0x3f3fu ^ low_mask) | low & low_mask;
    vec2 factors = unpackHalf2x16(bits.words[0]) * vec2(both >> 8u * run & 0xffu);
    return QuantRun(codes, factors.x, -factors.y);
}

QuantRun q4_k_decode(QuantBits bits, uint run) {
    return q4_k_scale(bits, run, nibbles(quant_words(bits, 4u), run));
}
