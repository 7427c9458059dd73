// Loads and stores of strided tensors in f32, f16 and bf16, a quad of four elements of a row at a time.
//
// A shape or a set of strides is a uvec4, with the row's axis last. The host's side is `strided.rs`.
#ifndef STRIDED_GLSL
#define STRIDED_GLSL

#include "format.glsl"
#include "narrow.glsl"
#include "workgroup.glsl"

// Each tensor has an *access*: a specialization constant that is its format, plus WHOLE_QUADS if every quad is one
// aligned load. An optional tensor that is left out is ABSENT.
const uint WHOLE_QUADS = 4u;

uint format_of(uint access) {
    return access % WHOLE_QUADS;
}

// Elements past `width` are never touched, and are read as zero.
struct Row {
    uint start;
    uint step;
    uint width;
};

// The place along the outer axes of a row, by its number. `place.x` is `shape.x` or more past the last row.
uvec3 place_of(uint row, uvec4 shape) {
    if (row < shape.z) return uvec3(0, 0, row);
    uint plane = row / shape.z;
    return uvec3(plane / shape.y, plane % shape.y, row % shape.z);
}

// The place and column of one of the items into which rows are cut. Past the last row, the column is past its end.
uvec4 find_item(uint item, uint item_len, uvec4 shape) {
    uint per_row = (shape.w + item_len - 1u) / item_len;
    uvec3 place = place_of(item / per_row, shape);
    return uvec4(place, place.x < shape.x ? item % per_row * item_len : shape.w);
}

// A row past the last is empty.
Row row_at(uvec3 place, uvec4 shape, uvec4 strides) {
    uvec3 terms = place * strides.xyz;
    return Row(terms.x + terms.y + terms.z, strides.w, place.x < shape.x ? shape.w : 0u);
}

// Which elements of the quad at `column` lie in the row.
bvec4 in_row(uint access, Row row, uint column) {
    if (access >= WHOLE_QUADS) return bvec4(column < row.width);
    return lessThan(column + uvec4(0, 1, 2, 3), uvec4(row.width));
}

// Between floats and the bits of four elements, which are in the low half of each word for the 16-bit types.
vec4 widen_quad(uint format, uvec4 bits) {
    if (format != F16) return uintBitsToFloat(format == F32 ? bits : bits << 16);
    return vec4(unpackHalf2x16(bits.x).x, unpackHalf2x16(bits.y).x, unpackHalf2x16(bits.z).x, unpackHalf2x16(bits.w).x);
}

uvec4 narrow_quad(uint format, vec4 quad) {
    if (format == F32) return floatBitsToUint(quad);
    if (format == F16) return uvec4(to_f16(quad.x), to_f16(quad.y), to_f16(quad.z), to_f16(quad.w));
    return uvec4(to_bf16(quad.x), to_bf16(quad.y), to_bf16(quad.z), to_bf16(quad.w));
}

// Between two tensors of one format every bit is kept, so u32 can travel as f32.
uvec4 convert_quad(uint from_access, uint to_access, uvec4 bits) {
    uint from = format_of(from_access), to = format_of(to_access);
    return from == to ? bits : narrow_quad(to, widen_quad(from, bits));
}

#define STRIDED_BINDING(slot, qualifier, Block, name)                                              \
    layout(binding = slot) qualifier buffer Block { uint name##_words[]; };                        \
    layout(binding = slot) qualifier buffer Block##Pairs { uvec2 name##_pairs[]; };                \
    layout(binding = slot) qualifier buffer Block##Packets { uvec4 name##_packets[]; };

// Declares a binding, `vec4 name(row, column)`, and `uvec4 name_bits(row, column)`. A column is a multiple of 4.
#define STRIDED_INPUT(slot, Block, name, access)                                                   \
    STRIDED_BINDING(slot, readonly, Block, name)                                                   \
    uvec4 name##_bits(Row row, uint column) {                                                      \
        uint format = format_of(access), start = FIRST(slot, format) + row.start;                  \
        uvec4 bits = uvec4(0);                                                                     \
        if (access == WHOLE_QUADS + F32) {                                                         \
            if (column < row.width) bits = name##_packets[(start + column) / 4u];                  \
            return bits;                                                                           \
        }                                                                                          \
        if (access > WHOLE_QUADS) {                                                                \
            if (column < row.width) bits.xz = name##_pairs[(start + column) / 4u];                 \
            return bits.xxzz >> uvec4(0, 16, 0, 16) & 0xffffu;                                     \
        }                                                                                          \
        uvec4 indices = start + (column + uvec4(0, 1, 2, 3)) * row.step;                           \
        uvec4 words = format == F32 ? indices : indices / 2u;                                      \
        [[unroll]] for (uint i = 0u; i < 4u; i++) {                                                \
            if (column + i < row.width) bits[i] = name##_words[words[i]];                          \
        }                                                                                          \
        return format == F32 ? bits : bits >> indices % 2u * 16u & 0xffffu;                        \
    }                                                                                              \
    vec4 name(Row row, uint column) {                                                              \
        return widen_quad(format_of(access), name##_bits(row, column));                            \
    }

// Declares a binding, `name(row, column, vec4)`, and `name_bits(row, column, uvec4)`.
//
// A word of a 16-bit type is stored whole only where both its halves are in the quad.
#define STRIDED_OUTPUT(slot, Block, name, access)                                                  \
    STRIDED_BINDING(slot, , Block, name)                                                           \
    void name##_bits(Row row, uint column, uvec4 bits) {                                           \
        uint format = format_of(access), start = FIRST(slot, format) + row.start;                  \
        if (access >= WHOLE_QUADS) {                                                               \
            if (column >= row.width) return;                                                       \
            if (format == F32) name##_packets[(start + column) / 4u] = bits;                       \
            else name##_pairs[(start + column) / 4u] = bits.xz | bits.yw << 16;                    \
            return;                                                                                \
        }                                                                                          \
        [[unroll]] for (uint i = 0u; i < 4u; i++) {                                                \
            if (column + i >= row.width) continue;                                                 \
            uint index = start + (column + i) * row.step, shift = index % 2u * 16u;                \
            bool has_next = i < 3u && column + i + 1u < row.width;                                 \
            if (format == F32) {                                                                   \
                name##_words[index] = bits[i];                                                     \
            } else if (row.step != 1u || (shift == 0u ? !has_next : i == 0u)) {                    \
                STORE_HALF(name##_words, index, bits[i])                                           \
            } else if (shift == 0u) {                                                              \
                name##_words[index / 2u] = bits[i] | bits[(i + 1u) % 4u] << 16;                    \
            }                                                                                      \
        }                                                                                          \
    }                                                                                              \
    void name(Row row, uint column, vec4 quad) {                                                   \
        name##_bits(row, column, narrow_quad(format_of(access), quad));                            \
    }

#endif
