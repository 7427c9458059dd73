// Loads of a query or a cache. Each takes a *vec8*, which is eight consecutive elements of a row.
//
// A vec8 keeps its words as they were loaded, so a kernel can have it in flight and decode it later. The decoders of
// `quant.glsl` are unsuitable here: they load whole blocks, and allow only one format in a kernel.
#ifndef ATTENTION_VEC8_GLSL
#define ATTENTION_VEC8_GLSL

#include "../packet.glsl"
#include "../quant/common/bits.glsl"

// The levels of IQ4_NL.
shared uint codebook[16];
#include "../quant/common/levels.glsl"

// Floats are kept as they are in memory, and a 16-bit type needs only `first`. For a quantized type, `first` has the
// three words that hold the codes and the word with the scale. `second` has the word with the fifth bits, the byte at
// which the block starts, and the vec8's index in the block.
struct Vec8 {
    uvec4 first, second;
};
#define ZERO_VEC8 Vec8(uvec4(0), uvec4(0))

#define LOAD_VEC8(packet, format, start, column, width)  \
    Vec8(packet(start, column, width), format == F32 ? packet(start, (column) + 4u, width) : uvec4(0))

// The quantized formats of a cache have blocks of 32 elements: an f16 scale, perhaps an f16 minimum, perhaps the fifth
// bit of each code, and the codes. Those of 4 bits hold elements 0 to 15 in the low halves of their bytes.
#define IS_QUANTIZED(format) (format != F32 && format != F16 && format != BF16)
#define HAS_MINIMUM(format) (format == Q4_1 || format == Q5_1)
#define HAS_FIFTH_BITS(format) (format == Q5_0 || format == Q5_1)
#define FIFTH_BITS_AT(format) (HAS_MINIMUM(format) ? 4u : 2u)
#define CODES_AT(format) (FIFTH_BITS_AT(format) + (HAS_FIFTH_BITS(format) ? 4u : 0u))
#define BLOCK_BYTES(format) (CODES_AT(format) + (format == Q8_0 ? 32u : 16u))

// Declares `Vec8 name(start, column, width)` for a PACKET_INPUT of any of those types. `start` counts blocks if the
// type is quantized. Elements past `width` are not read, and are zero. Every word that is read overlaps the block.
#define CACHE_VEC8S(slot, name, packet, format)                                                    \
    Vec8 name(uint start, uint column, uint width) {                                               \
        if (!IS_QUANTIZED(format)) return LOAD_VEC8(packet, format, start, column, width);         \
        uint block = lapilli_offset(push.launch, slot) + (start + column / 32u) * BLOCK_BYTES(format); \
        uint index = column / 8u % 4u;                                                             \
        uint codes = block + CODES_AT(format) + 8u * (format == Q8_0 ? index : index % 2u);        \
        Vec8 vec8 = Vec8(uvec4(0), uvec4(0u, block, index, 0u));                                   \
        if (column < width) {                                                                      \
            vec8.first.x = packet##_words[codes / 4u];                                             \
            vec8.first.y = packet##_words[codes / 4u + 1u];                                        \
            if (!HAS_MINIMUM(format)) vec8.first.z = packet##_words[(codes + 6u) / 4u];            \
            vec8.first.w = packet##_words[block / 4u];                                             \
            if (HAS_FIFTH_BITS(format)) vec8.second.x = packet##_words[(block + FIFTH_BITS_AT(format) + index) / 4u];  \
        }                                                                                          \
        return vec8;                                                                               \
    }

// Vec4 0 or 1 of a vec8 of floats.
vec4 vec4_of(uint format, Vec8 vec8, uint vec) {
    return unpack_vec4(format, format == F32 && vec == 1u ? vec8.second : vec8.first, vec);
}

// A block with a minimum is word-aligned. Any other may start in the middle of a word, and its codes are then aligned.
bool starts_mid_word(uint format, Vec8 vec8) {
    return !HAS_MINIMUM(format) && (vec8.second.y & 2u) != 0u;
}

// The scale and the minimum of a quantized vec8's block.
vec2 factors_of(uint format, Vec8 vec8) {
    vec2 factors = unpackHalf2x16(starts_mid_word(format, vec8) ? vec8.first.w >> 16 : vec8.first.w);
    return vec2(factors.x, HAS_MINIMUM(format) ? factors.y : 0.0);
}

// No element of a block with these factors has a larger magnitude.
float bound_of(uint format, vec2 factors) {
    return abs(factors.x) * (format == Q8_0 || format == IQ4_NL ? 128.0 : 32.0) + abs(factors.y);
}

// Vec4 0 or 1 of a quantized vec8. With the block's unscaled factors, the result is exactly what ggml dequantizes.
vec4 decoded_vec4(uint format, Vec8 vec8, uint vec, vec2 factors) {
    uint block = vec8.second.y, index = vec8.second.z;
    uvec2 words = vec == 0u ? vec8.first.xy : vec8.first.yz;
    uint codes = HAS_MINIMUM(format) || starts_mid_word(format, vec8) ? words.x : words.x >> 16 | words.y << 16;
    if (format != Q8_0) codes = nibbles(uvec4(codes), index / 2u).x;
    if (HAS_FIFTH_BITS(format)) {
        uint byte = (block + FIFTH_BITS_AT(format) + index) % 4u;
        codes |= spread_bits(vec8.second.x >> 8u * byte + 4u * vec, 4u).x;
    }
    if (format == IQ4_NL) codes = look_up(uvec4(codes)).x;

    // An unsigned code in the low bits of 2^23 becomes a float by a subtraction, which is faster than a conversion.
    bool is_signed = format == Q8_0 || format == IQ4_NL;
    float center = is_signed ? 128.0 : format == Q4_0 ? 8.0 : format == Q5_0 ? 16.0 : 0.0;
    uvec4 bytes = uvec4(is_signed ? codes ^ 0x80808080u : codes) >> uvec4(0, 8, 16, 24) & 0xffu;
    precise vec4 centered = uintBitsToFloat(bytes | 0x4b000000u) - (8388608.0 + center);
    return HAS_MINIMUM(format) ? factors.x * centered + factors.y : factors.x * centered;
}

// Vec4 0 or 1 of a vec8 of a cache. A macro, so that a driver drops the decoder before it inlines anything.
#define CACHED_VEC4(format, vec8, vec)   \
    (IS_QUANTIZED(format) ? decoded_vec4(format, vec8, vec, factors_of(format, vec8)) : vec4_of(format, vec8, vec))

#endif
