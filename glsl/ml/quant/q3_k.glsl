// Q3_K: 32 bytes of third bits, 64 bytes of low 2 bits, 12 bytes of 6-bit scales for the runs, and an f16 factor.
// Bit `j` of byte `i` is the third bit of weight `32 j + i`. Run `r` has the low 4 bits of its scale in half `r / 8` of
// scale byte `r % 8`, and the high 2 in quarter `r / 4` of scale byte `8 + r % 4`.
// A weight is `factor · (scale − 32) · (code − 4)`.

const QuantLayout Q3_K_LAYOUT = QuantLayout(14u, 2u, 4, 4u, SYMMETRIC);

uint q3_k_source(QuantBits bits, uint i) {
    if (i < 5u) return block_word(bits, bits.pair % 2u * 4u + i);
    if (i < 10u) return block_word(bits, 8u + crumbs_word(bits) + (i - 5u));
    return block_word(bits, i < 12u ? 24u + bits.pair / 2u % 2u + (i - 10u) : 26u + (i - 12u));
}

QuantRun q3_k_decode(QuantBits bits, uint run) {
    uvec4 third = shifted_words(bits, 0u) >> (bits.pair & 6u) << 2u - run & 0x04040404u;
    uint byte_shift = bits.pair % 2u * 8u + 16u * run;
    uint low = shifted_word(bits, 40u) >> byte_shift + (bits.pair & 4u) & 0xfu;
    uint high = shifted_word(bits, 48u) >> byte_shift + (bits.pair & 6u) & 3u;
    float scale = shifted_f16(bits, 52u) * (float(low | high << 4) - 32.0);
    return QuantRun(crumbs(bits, shifted_words(bits, 20u), run) | third, scale, 0.0);
}
