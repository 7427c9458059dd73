// Loads of contiguous rows, a packet at a time. A packet is 16 bytes: one vec4 of f32, or two vec4s of a 16-bit type.
#ifndef PACKET_GLSL
#define PACKET_GLSL

#include "format.glsl"

// Whether every row starts and ends on a 16-byte boundary. If not, packets are assembled from single elements.
layout(constant_id = 2) const bool ALIGNED = false;

// The type of the kernel's matrix, table or cache.
layout(constant_id = 3) const uint FORMAT = F32;
const uint VEC4S = FORMAT == F32 ? 1u : 2u;
const uint PACKET_LEN = 4u * VEC4S;

// Declares a binding, and `uvec4 name(start, column, width)`: the packet at `column` of the row that
// starts at element `start`. Elements past `width` are not read, and are zero.
#define PACKET_INPUT(slot, Block, name, format)                                                    \
    layout(binding = slot) readonly buffer Block { uint name##_words[]; };                         \
    layout(binding = slot) readonly buffer Block##Packets { uvec4 name##_packets[]; };             \
    uvec4 name(uint start, uint column, uint width) {                                              \
        uint size = ELEMENT_BYTES(format), per_word = 4u / size;                                   \
        uint first = FIRST(slot, format) + start + column;                                         \
        uvec4 packet = uvec4(0);                                                                   \
        if (ALIGNED) {                                                                             \
            if (column < width) packet = name##_packets[first / (4u * per_word)];                  \
            return packet;                                                                         \
        }                                                                                          \
        [[unroll]] for (uint i = 0u; i < 8u; i++) {                                                \
            if (i < 4u * per_word && column + i < width) {                                         \
                uint word = name##_words[(first + i) / per_word];                                  \
                if (size == 2u) word = (word >> (first + i) % 2u * 16u & 0xffffu) << i % 2u * 16u; \
                packet[i / per_word % 4u] |= word;                                                 \
            }                                                                                      \
        }                                                                                          \
        return packet;                                                                             \
    }

// As PACKET_INPUT, but declares `vec4 name(start, column, width)`, which returns the four floats at `column`.
#define FLOAT_INPUT(slot, Block, name, format)                                                     \
    layout(binding = slot) readonly buffer Block { uint name##_words[]; };                         \
    layout(binding = slot) readonly buffer Block##Doubles { uvec2 name##_doubles[]; };             \
    layout(binding = slot) readonly buffer Block##Packets { uvec4 name##_packets[]; };             \
    vec4 name(uint start, uint column, uint width) {                                               \
        uint first = FIRST(slot, format) + start + column;                                         \
        uvec4 words = uvec4(0);                                                                    \
        if (ALIGNED) {                                                                             \
            if (column < width && format == F32) words = name##_packets[first / 4u];               \
            if (column < width && format != F32) words.xy = name##_doubles[first / 4u];            \
            return unpack_vec4(format, words, 0u);                                                 \
        }                                                                                          \
        vec4 vec;                                                                                  \
        [[unroll]] for (uint i = 0u; i < 4u; i++) {                                                \
            uint at = first + i;                                                                   \
            if (column + i < width) words[i] = name##_words[format == F32 ? at : at / 2u];         \
            vec[i] = format == F32 ? uintBitsToFloat(words[i]) : unpack_pair(format, words[i] >> at % 2u * 16u).x;  \
        }                                                                                          \
        return vec;                                                                                \
    }

#endif
