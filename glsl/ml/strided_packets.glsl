// Loads and stores of strided tensors of floats, VEC4S vec4s at a time, so that a 16-bit type moves 16 bytes at once.
//
// The host sets `FORMAT` to a 16-bit type, which makes VEC4S 2, only if the rows of every 16-bit tensor start and end
// on multiples of 16 bytes. See `packet_type` in `strided.rs`. With one vec4, the second column of a `mat2x4` is
// unused.
#ifndef STRIDED_PACKETS_GLSL
#define STRIDED_PACKETS_GLSL

#include "packet.glsl"
#include "strided.glsl"

#define FOR_EACH_VEC4(vec) [[unroll]] for (uint vec = 0u; vec < VEC4S; vec++)

uvec2 pack_vec4(uint format, vec4 vec) {
    if (format == F16) return uvec2(to_f16_pair(vec.xy), to_f16_pair(vec.zw));
    return uvec2(to_bf16_pair(vec.xy), to_bf16_pair(vec.zw));
}

// Like STRIDED_INPUT, and also declares `mat2x4 name_vec4s(row, column)`. `column` must be a multiple of PACKET_LEN.
#define VEC4S_INPUT(slot, Block, name, access)                                                     \
    STRIDED_INPUT(slot, Block, name, access)                                                       \
    mat2x4 name##_vec4s(Row row, uint column) {                                                    \
        uint format = format_of(access);                                                           \
        if (VEC4S == 2u && format != F32) {                                                        \
            uvec4 words = uvec4(0);                                                                \
            if (column < row.width) words = name##_packets[ROW_START(slot, access, row) / 8u + column / 8u]; \
            return mat2x4(unpack_vec4(format, words, 0u), unpack_vec4(format, words, 1u));         \
        }                                                                                          \
        mat2x4 vec4s = mat2x4(0);                                                                  \
        FOR_EACH_VEC4(vec) vec4s[vec] = name(row, column + 4u * vec);                              \
        return vec4s;                                                                              \
    }

// Like STRIDED_OUTPUT, and also declares `name_vec4s(row, column, mat2x4)`.
#define VEC4S_OUTPUT(slot, Block, name, access)                                                    \
    STRIDED_OUTPUT(slot, Block, name, access)                                                      \
    void name##_vec4s(Row row, uint column, mat2x4 vec4s) {                                        \
        uint format = format_of(access);                                                           \
        if (VEC4S == 2u && format != F32) {                                                        \
            uvec4 words = uvec4(pack_vec4(format, vec4s[0]), pack_vec4(format, vec4s[1]));         \
            if (column < row.width) name##_packets[ROW_START(slot, access, row) / 8u + column / 8u] = words; \
            return;                                                                                \
        }                                                                                          \
        FOR_EACH_VEC4(vec) name(row, column + 4u * vec, vec4s[vec]);                               \
    }

#endif
