// What the decoders of all formats share.

#include "../../format.glsl"

// The kinds of format. In this one, every weight is `scale · code + offset`.
const uint HAS_OFFSET = 0u;
// Every weight is `scale · (code − center)`.
const uint SYMMETRIC = 1u;
// As SYMMETRIC, with scales that may be too small for f16. All other formats' scales are multiples of 2^-27.
const uint WIDE_RANGE = 2u;

struct QuantLayout {
    // The words that are loaded for a pair of runs.
    uint words;
    // The distance between the two runs of a pair, in runs: 1, 2 or 4.
    uint distance;
    // No code is farther from `center` than `reach`.
    int center;
    uint reach;
    uint kind;
};

// A pair of runs as it was loaded.
struct QuantBits {
    // The byte of the binding at which the block starts, and which of its pairs this is.
    uint block;
    uint pair;
    uint words[14];
};
#define NO_WORDS uint[](0u, 0u, 0u, 0u, 0u, 0u, 0u, 0u, 0u, 0u, 0u, 0u, 0u, 0u)

// 16 weights. The codes are signed bytes, the first lowest. Only a format that HAS_OFFSET sets `offset`.
struct QuantRun {
    uvec4 codes;
    float scale;
    float offset;
};

// The index in the binding of a word of the block. Word 0 holds the block's first byte.
uint block_word(QuantBits bits, uint word) {
    return bits.block / 4u + word;
}

// The index in the binding of the word that holds a byte of the block.
uint word_of_byte(QuantBits bits, uint byte) {
    return (bits.block + byte) / 4u;
}

// Shifts a byte of the block, loaded in `bits.words[word]`, to the low bits. If `byte` is even, the next follows it.
uint loaded_byte(QuantBits bits, uint word, uint byte) {
    return bits.words[word] >> (bits.block + byte) % 4u * 8u;
}

uvec4 quant_words(QuantBits bits, uint first) {
    return uvec4(bits.words[first], bits.words[first + 1u], bits.words[first + 2u], bits.words[first + 3u]);
}

// A block whose size is even, but not a multiple of 4, may start in the middle of a word. The next three functions read
// from such a block. `byte` is an even offset into `bits.words`, as if the block started on a word boundary.
uint shifted_word(QuantBits bits, uint byte) {
    bool starts_mid_word = (bits.block & 2u) != 0u;
    uint low = bits.words[byte / 4u], high = bits.words[byte / 4u + 1u], across = low >> 16 | high << 16;
    if (byte % 4u == 0u) return starts_mid_word ? across : low;
    return starts_mid_word ? high : across;
}

uvec4 shifted_words(QuantBits bits, uint byte) {
    return uvec4(shifted_word(bits, byte), shifted_word(bits, byte + 4u), shifted_word(bits, byte + 8u),
                 shifted_word(bits, byte + 12u));
}

// The f16 at a `byte` that is a multiple of 4.
float shifted_f16(QuantBits bits, uint byte) {
    return unpackHalf2x16(bits.words[byte / 4u] >> (bits.block & 2u) * 8u).x;
}

// The low nibbles of 16 bytes for run 0, and the high ones for run 1.
uvec4 nibbles(uvec4 bytes, uint run) {
    return bytes >> 4u * run & 0x0f0f0f0fu;
}

// Moves each of the low 16 bits to bit `place` of its own byte. The multiplication shifts four bits by multiples of 7.
uvec4 spread_bits(uint bits, uint place) {
    return (uvec4(bits) >> uvec4(0, 4, 8, 12) & 0xfu) * (0x00204081u << place) & 0x01010101u << place;
}

// Moves each 2-bit field of the low byte to its own byte.
uint spread_crumbs(uint bits) {
    bits &= 0xffu;
    bits |= bits << 12;
    return (bits | bits << 6) & 0x03030303u;
}

// Formats of 2 bits keep 128 weights in 32 bytes, with weight `32 j + i` in bits `2 j` of byte `i`. These give the word
// of that array at which a pair's 16 bytes start, and a run's codes.
uint crumbs_word(QuantBits bits) {
    return bits.pair / 4u * 8u + bits.pair % 2u * 4u;
}

uvec4 crumbs(QuantBits bits, uvec4 bytes, uint run) {
    return bytes >> (bits.pair & 2u) * 2u >> 2u * run & 0x03030303u;
}
