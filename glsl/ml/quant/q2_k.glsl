// Q2_K: a byte for each run, with its scale in the low half and its minimum in the high one; 64 bytes of 2-bit codes;
// and two f16 factors. A weight is `first factor · scale · code − second factor · minimum`.

const QuantLayout Q2_K_LAYOUT = QuantLayout(6u, 2u, 2, 2u, HAS_OFFSET);

uint q2_k_source(QuantBits bits, uint i) {
    return block_word(bits, i < 4u ? 4u + crumbs_word(bits) + i : i == 4u ? bits.pair / 2u : 20u);
}

QuantRun q2_k_decode(QuantBits bits, uint run) {
    uint both = bits.words[4] >> bits.pair % 2u * 8u >> 16u * run;
    vec2 factors = unpackHalf2x16(bits.words[5]) * vec2(uvec2(both) >> uvec2(0, 4) & 0xfu);
    return QuantRun(crumbs(bits, quant_words(bits, 0u), run), factors.x, -factors.y);
}
