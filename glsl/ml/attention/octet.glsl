// Loads of a query or a cache, an *octet* of eight elements of a row at a time.
//
// An octet keeps its words as they were loaded, so a kernel can have it in flight and decode it later. The decoders of
// `quant.glsl` do not serve here: they load whole blocks, and allow a kernel only one format.
#ifndef ATTENTION_OCTET_GLSL
#define ATTENTION_OCTET_GLSL

#include "../packet.glsl"
#include "../quant/common/bits.glsl"

// The levels of IQ4_NL.
shared uint codebook[16];
#include "../quant/common/levels.glsl"

// Floats lie as in memory, and a 16-bit type needs only `first`. For a quantized type, `first` has the three words that
// hold the codes and the word with the scale. `second` has the word with the fifth bits, the byte at which the block
// starts, and the octet's index in the block.
struct Octet {
    uvec4 first, second;
};
#define ZERO_OCTET Octet(uvec4(0), uvec4(0))

#define LOAD_OCTET(packet, format, start, column, width) \
    Octet(packet(start, column, width), format == F32 ? packet(start, (column) + 4u, width) : uvec4(0))

// The quantized formats of a cache have blocks of 32 elements: an f16 scale, perhaps an f16 minimum, perhaps the fifth
// bit of each code, and the codes. Those of 4 bits hold elements 0 to 15 in the low halves of their bytes.
#define IS_QUANTIZED(format) (format != F32 && format != F16 && format != BF16)
#define HAS_MINIMUM(format) (format == Q4_1 || format == Q5_1)
#define HAS_FIFTH_BITS(format) (format == Q5_0 || format == Q5_1)
#define FIFTH_BITS_AT(format) (HAS_MINIMUM(format) ? 4u : 2u)
#define CODES_AT(format) (FIFTH_BITS_AT(format) + (HAS_FIFTH_BITS(format) ? 4u : 0u))
#define BLOCK_BYTES(format) (CODES_AT(format) + (format == Q8_0 ? 32u : 16u))

// Declares `Octet name(start, column, width)` for a PACKET_INPUT of any of those types. `start` counts blocks if the
// type is quantized. Elements past `width` are not read, and are zero. No word is read that lies wholly outside a block.
#define CACHE_OCTETS(slot, name, packet, format)                                                   \
    Octet name(uint start, uint column, uint width) {                                              \
        if (!IS_QUANTIZED(format)) return LOAD_OCTET(packet, format, start, column, width);        \
        uint block = lapilli_offset(push.launch, slot) + (start + column / 32u) * BLOCK_BYTES(format); \
        uint index = column / 8u % 4u;                                                             \
        uint codes = block + CODES_AT(format) + 8u * (format == Q8_0 ? index : index % 2u);        \
        Octet octet = Octet(uvec4(0), uvec4(0u, block, index, 0u));                                \
        if (column < width) {                                                                      \
            octet.first.x = packet##_words[codes / 4u];                                            \
            octet.first.y = packet##_words[codes / 4u + 1u];                                       \
            if (!HAS_MINIMUM(format)) octet.first.z = packet##_words[(codes + 6u) / 4u];           \
            octet.first.w = packet##_words[block / 4u];                                            \
            if (HAS_FIFTH_BITS(format)) octet.second.x = packet##_words[(block + FIFTH_BITS_AT(format) + index) / 4u]; \
        }                                                                                          \
        return octet;                                                                              \
    }

// Quad 0 or 1 of an octet of floats.
vec4 quad_of(uint format, Octet octet, uint quad) {
    return unpack_quad(format, format == F32 && quad == 1u ? octet.second : octet.first, quad);
}

// The same for a quantized octet. The elements are exactly what ggml decodes.
vec4 decoded_quad(uint format, Octet octet, uint quad) {
    uint block = octet.second.y, index = octet.second.z;
    // A block with a minimum is whole words. Any other may start in the middle of one, and its codes then start on one.
    bool starts_mid_word = !HAS_MINIMUM(format) && (block & 2u) != 0u;
    uvec2 words = quad == 0u ? octet.first.xy : octet.first.yz;
    uint codes = HAS_MINIMUM(format) || starts_mid_word ? words.x : words.x >> 16 | words.y << 16;
    if (format != Q8_0) codes = nibbles(uvec4(codes), index / 2u).x;
    if (HAS_FIFTH_BITS(format)) {
        uint byte = (block + FIFTH_BITS_AT(format) + index) % 4u;
        codes |= spread_bits(octet.second.x >> 8u * byte + 4u * quad, 4u).x;
    }
    if (format == IQ4_NL) codes = look_up(uvec4(codes)).x;

    // An unsigned code in the low bits of 2^23 becomes a float by a subtraction, which is faster than a conversion.
    bool is_signed = format == Q8_0 || format == IQ4_NL;
    float center = is_signed ? 128.0 : format == Q4_0 ? 8.0 : format == Q5_0 ? 16.0 : 0.0;
    uvec4 bytes = uvec4(is_signed ? codes ^ 0x80808080u : codes) >> uvec4(0, 8, 16, 24) & 0xffu;
    precise vec4 centered = uintBitsToFloat(bytes | 0x4b000000u) - (8388608.0 + center);
    vec2 factors = unpackHalf2x16(starts_mid_word ? octet.first.w >> 16 : octet.first.w);
    return HAS_MINIMUM(format) ? factors.x * centered + factors.y : factors.x * centered;
}

// Quad 0 or 1 of an octet of a cache. A macro, so that a driver drops the decoder before it inlines anything.
#define CACHED_QUAD(format, octet, quad) \
    (IS_QUANTIZED(format) ? decoded_quad(format, octet, quad) : quad_of(format, octet, quad))

#endif
