// Loads and stores of strided tensors of floats, QUADS quads at a time, so that a 16-bit type moves 16 bytes at once.
//
// The host sets `FORMAT` to a 16-bit type, which makes QUADS 2, only if the rows of every 16-bit tensor start and end on
// multiples of 16 bytes. See `packet_type` in `strided.rs`. With one quad, the second column of a `mat2x4` is unused.
#ifndef STRIDED_PACKETS_GLSL
#define STRIDED_PACKETS_GLSL

#include "packet.glsl"
#include "strided.glsl"

#define FOR_EACH_QUAD(quad) [[unroll]] for (uint quad = 0u; quad < QUADS; quad++)

uvec2 pack_quad(uint format, vec4 quad) {
    if (format == F16) return uvec2(to_f16_pair(quad.xy), to_f16_pair(quad.zw));
    return uvec2(to_bf16_pair(quad.xy), to_bf16_pair(quad.zw));
}

// Like STRIDED_INPUT, and also declares `mat2x4 name_quads(row, column)`. `column` must be a multiple of PACKET_LEN.
#define QUADS_INPUT(slot, Block, name, access)                                                     \
    STRIDED_INPUT(slot, Block, name, access)                                                       \
    mat2x4 name##_quads(Row row, uint column) {                                                    \
        uint format = format_of(access);                                                           \
        if (QUADS == 2u && format != F32) {                                                        \
            uvec4 words = uvec4(0);                                                                \
            if (column < row.width) words = name##_packets[ROW_START(slot, access, row) / 8u + column / 8u]; \
            return mat2x4(unpack_quad(format, words, 0u), unpack_quad(format, words, 1u));         \
        }                                                                                          \
        mat2x4 quads = mat2x4(0);                                                                  \
        FOR_EACH_QUAD(quad) quads[quad] = name(row, column + 4u * quad);                           \
        return quads;                                                                              \
    }

// Like STRIDED_OUTPUT, and also declares `name_quads(row, column, mat2x4)`.
#define QUADS_OUTPUT(slot, Block, name, access)                                                    \
    STRIDED_OUTPUT(slot, Block, name, access)                                                      \
    void name##_quads(Row row, uint column, mat2x4 quads) {                                        \
        uint format = format_of(access);                                                           \
        if (QUADS == 2u && format != F32) {                                                        \
            uvec4 words = uvec4(pack_quad(format, quads[0]), pack_quad(format, quads[1]));         \
            if (column < row.width) name##_packets[ROW_START(slot, access, row) / 8u + column / 8u] = words; \
            return;                                                                                \
        }                                                                                          \
        FOR_EACH_QUAD(quad) name(row, column + 4u * quad, quads[quad]);                            \
    }

#endif
