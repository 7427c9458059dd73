// What the formats of `quant.glsl` share.

struct QuantLayout {
    uint block_len;
    uint block_bytes;
    // The words that are loaded for a pair of runs.
    uint words;
    // How many runs the second of a pair starts after the first.
    uint distance;
};

// A pair of runs as it was loaded.
struct QuantBits {
    // The byte of the binding at which the block starts, and which of its pairs this is.
    uint block;
    uint pair;
    uint words[13];
};
#define NO_WORDS uint[](0u, 0u, 0u, 0u, 0u, 0u, 0u, 0u, 0u, 0u, 0u, 0u, 0u)

// 16 weights, each `scale · code + offset`. The codes are signed bytes, the first lowest.
struct QuantRun {
    uvec4 codes;
    float scale;
    float offset;
};

uvec4 quant_words(QuantBits bits, uint first) {
    return uvec4(bits.words[first], bits.words[first + 1u], bits.words[first + 2u], bits.words[first + 3u]);
}

// A block whose size is no multiple of 4 may start in the middle of a word. The next three functions read from such a
// block. `byte` is even, and counts from where the block would be in `bits.words` if it started on a word.
bool starts_mid_word(QuantBits bits) {
    return (bits.block & 2u) != 0u;
}

uint shifted_word(QuantBits bits, uint byte) {
    uint low = bits.words[byte / 4u], high = bits.words[byte / 4u + 1u], across = low >> 16 | high << 16;
    if (byte % 4u == 0u) return starts_mid_word(bits) ? across : low;
    return starts_mid_word(bits) ? high : across;
}

uvec4 shifted_words(QuantBits bits, uint byte) {
    return uvec4(shifted_word(bits, byte), shifted_word(bits, byte + 4u), shifted_word(bits, byte + 8u),
                 shifted_word(bits, byte + 12u));
}

// The f16 at a `byte` that is a multiple of 4.
float shifted_f16(QuantBits bits, uint byte) {
    return unpackHalf2x16(bits.words[byte / 4u] >> (bits.block & 2u) * 8u).x;
}

// The low halves of 16 bytes for run 0, and the high ones for run 1.
uvec4 nibbles(uvec4 bytes, uint run) {
    return bytes >> 4u * run & 0x0f0f0f0fu;
}

// Each of a run's 16 bits in `high`, as the fifth bit of a byte. The product lays four bits out 7 apart.
uvec4 fifth_bits(uint high, uint run) {
    return (uvec4(high >> 16u * run) >> uvec4(0, 4, 8, 12) & 0xfu) * 0x02040810u & 0x10101010u;
}
