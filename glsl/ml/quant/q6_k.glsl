// Q6_K: 128 bytes of low 4 bits, 64 bytes of high 2 bits, a signed byte for the scale of each run, and an f16 factor.
// For each half of the block, 64 bytes hold weights 0 to 63 in their low halves and 64 to 127 in their high ones, and
// 32 bytes hold the high bits of weights `i`, `i + 32`, `i + 64` and `i + 96`.
// A weight is `factor · scale · (code − 32)`.

const QuantLayout Q6_K_LAYOUT = QuantLayout(13u, 4u, 32, 32u, SYMMETRIC);

// The byte of the binding that holds the first run's scale. The second's is 4 further on.
uint q6_k_scale_byte(QuantBits bits) {
    return bits.block + 192u + bits.pair + (bits.pair & 4u);
}

uint q6_k_source(QuantBits bits, uint i) {
    if (i < 5u) return word_of_byte(bits, 16u * bits.pair + 4u * i);
    if (i < 10u) return word_of_byte(bits, 128u + bits.pair / 4u * 32u + bits.pair % 2u * 16u + 4u * (i - 5u));
    return (i < 12u ? q6_k_scale_byte(bits) + 4u * (i - 10u) : bits.block + 208u) / 4u;
}

QuantRun q6_k_decode(QuantBits bits, uint run) {
    uvec4 high = shifted_words(bits, 20u) >> (bits.pair & 2u) << 4u - 4u * run & 0x30303030u;
    int scales = int(run == 0u ? bits.words[10] : bits.words[11]);
    float scale = shifted_f16(bits, 48u) * float(bitfieldExtract(scales, int(q6_k_scale_byte(bits) % 4u * 8u), 8));
    return QuantRun(nibbles(shifted_words(bits, 0u), run) | high, scale, 0.0);
}
