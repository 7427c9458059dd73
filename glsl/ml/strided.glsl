// Loads and stores of strided tensors, four consecutive elements of a row at a time. Those four are called a *vec4*,
// whatever their type. Elements of 8 and 16 bits are accessed inside 32-bit words, so that no device needs narrower
// storage.
//
// A shape or a set of strides is a uvec4, with the axis along a row last. A row's *place* is its coordinates along the
// other three axes. The host's side is `strided.rs`.
#ifndef STRIDED_GLSL
#define STRIDED_GLSL

#include "format.glsl"
#include "narrow.glsl"
#include "workgroup.glsl"

// Each tensor has an *access constant*: a specialization constant that is its format, plus ALIGNED_VEC4 if every vec4
// is one aligned load. For an optional tensor that is not given, it is ABSENT.
uint format_of(uint access) {
    return access % ALIGNED_VEC4;
}

uint bytes_of(uint access) {
    uint format = format_of(access);
    return format == F16 || format == BF16 ? 2u : format == BOOL || format == U8 || format == I8 ? 1u : format == I64 ? 8u : 4u;
}

// A mask of all the bits of an element, or of its low word if it has 64 bits.
uint mask_of(uint access) {
    return ~0u >> 32u - 8u * min(bytes_of(access), 4u);
}

// A row's first element, stride and length. Elements past `width` are never accessed, and are read as zero.
struct Row {
    uint start;
    uint step;
    uint width;
};

// The place of a row, given its index. Past the last row, `place.x` is `shape.x` or more.
uvec3 place_of(uint row, uvec4 shape) {
    if (row < shape.z) return uvec3(0, 0, row);
    uint plane = row / shape.z;
    return uvec3(plane / shape.y, plane % shape.y, row % shape.z);
}

// The place and the first column of an item, when each row is split into items of `item_len` elements. Past the last
// row, the column is the row's length.
uvec4 find_item(uint item, uint item_len, uvec4 shape) {
    uint per_row = (shape.w + item_len - 1u) / item_len;
    uvec3 place = place_of(item / per_row, shape);
    return uvec4(place, place.x < shape.x ? item % per_row * item_len : shape.w);
}

// The row at a place. A row past the last is empty.
Row row_at(uvec3 place, uvec4 shape, uvec4 strides) {
    uvec3 terms = place * strides.xyz;
    return Row(terms.x + terms.y + terms.z, strides.w, place.x < shape.x ? shape.w : 0u);
}

// Which elements of the vec4 at `column` lie in the row.
bvec4 in_row(uint access, Row row, uint column) {
    if (access >= ALIGNED_VEC4) return bvec4(column < row.width);
    return lessThan(column + uvec4(0, 1, 2, 3), uvec4(row.width));
}

// Conversions between four floats and the bits of four elements. A 16-bit element is in the low half of its word.
vec4 widen_vec4(uint format, uvec4 bits) {
    if (format != F16) return uintBitsToFloat(format == F32 ? bits : bits << 16);
    return vec4(unpackHalf2x16(bits.x).x, unpackHalf2x16(bits.y).x, unpackHalf2x16(bits.z).x, unpackHalf2x16(bits.w).x);
}

uvec4 narrow_vec4(uint format, vec4 vec) {
    if (format == F32) return floatBitsToUint(vec);
    if (format == F16) return uvec2(to_f16_pair(vec.xy), to_f16_pair(vec.zw)).xxyy >> uvec4(0, 16, 0, 16) & 0xffffu;
    return uvec4(to_bf16(vec.x), to_bf16(vec.y), to_bf16(vec.z), to_bf16(vec.w));
}

// Converts a vec4 between two tensors. If they have the same format, every bit is kept. Otherwise both must be floats.
uvec4 convert_vec4(uint from_access, uint to_access, uvec4 bits) {
    uint from = format_of(from_access), to = format_of(to_access);
    return from == to ? bits : narrow_vec4(to, widen_vec4(from, bits));
}

#define STRIDED_BINDING(slot, qualifier, Block, name)                                              \
    layout(binding = slot) qualifier buffer Block { uint name##_words[]; };                        \
    layout(binding = slot) qualifier buffer Block##Pairs { uvec2 name##_pairs[]; };                \
    layout(binding = slot) qualifier buffer Block##Packets { uvec4 name##_packets[]; };

// The index of a row's first element in its binding.
#define ROW_START(slot, access, row) (lapilli_offset(push.launch, slot) / bytes_of(access) + row.start)

// Declares an input binding, `uvec4 name_bits(row, column)` for elements of up to 32 bits, and `vec4 name(row, column)`
// for floats. `column` must be a multiple of 4.
#define STRIDED_INPUT(slot, Block, name, access)                                                   \
    STRIDED_BINDING(slot, readonly, Block, name)                                                   \
    uvec4 name##_bits(Row row, uint column) {                                                      \
        uint bytes = bytes_of(access), start = ROW_START(slot, access, row);                       \
        uvec4 bits = uvec4(0);                                                                     \
        if (access >= ALIGNED_VEC4) {                                                              \
            if (column < row.width) {                                                              \
                if (bytes == 4u) bits = name##_packets[(start + column) / 4u];                     \
                else if (bytes == 2u) bits = name##_pairs[(start + column) / 4u].xxyy;             \
                else bits = uvec4(name##_words[(start + column) / 4u]);                            \
            }                                                                                      \
            return bits >> uvec4(0, 1, 2, 3) * bytes % 4u * 8u & mask_of(access);                  \
        }                                                                                          \
        uvec4 indices = start + (column + uvec4(0, 1, 2, 3)) * row.step;                           \
        uint in_word = max(4u / bytes, 1u);                                                        \
        [[unroll]] for (uint i = 0u; i < 4u; i++) {                                                \
            if (column + i < row.width) bits[i] = name##_words[indices[i] / in_word];              \
        }                                                                                          \
        return bits >> indices % in_word * bytes * 8u & mask_of(access);                           \
    }                                                                                              \
    vec4 name(Row row, uint column) {                                                              \
        return widen_vec4(format_of(access), name##_bits(row, column));                            \
    }

// Declares an output binding, `name_bits(row, column, uvec4)` for elements of up to 32 bits, and
// `name(row, column, vec4)` for floats.
//
// A word is stored whole only if the vec4 covers all of it. Otherwise the rest of the word may belong to another
// invocation, or lie outside the tensor, so atomics are used to leave it unchanged.
#define STRIDED_OUTPUT(slot, Block, name, access)                                                  \
    STRIDED_BINDING(slot, , Block, name)                                                           \
    void name##_bits(Row row, uint column, uvec4 bits) {                                           \
        uint bytes = bytes_of(access), start = ROW_START(slot, access, row);                       \
        if (access >= ALIGNED_VEC4) {                                                              \
            if (column >= row.width) return;                                                       \
            if (bytes == 4u) name##_packets[(start + column) / 4u] = bits;                         \
            else if (bytes == 2u) name##_pairs[(start + column) / 4u] = bits.xz | bits.yw << 16;   \
            else name##_words[(start + column) / 4u] = bits.x | bits.y << 8 | bits.z << 16 | bits.w << 24; \
            return;                                                                                \
        }                                                                                          \
        uint in_word = max(4u / bytes, 1u), word = 0u, mask = 0u;                                  \
        [[unroll]] for (uint i = 0u; i < 4u; i++) {                                                \
            if (column + i >= row.width) continue;                                                 \
            uint index = start + (column + i) * row.step, shift = index % in_word * bytes * 8u;    \
            word |= bits[i] << shift;                                                              \
            mask |= mask_of(access) << shift;                                                      \
            bool has_next = in_word > 1u && i < 3u && column + i + 1u < row.width;                 \
            if (has_next && index % in_word + row.step < in_word) continue;                        \
            if (in_word == 1u || mask == ~0u) {                                                    \
                name##_words[index / in_word] = word;                                              \
            } else {                                                                               \
                atomicAnd(name##_words[index / in_word], ~mask);                                   \
                atomicOr(name##_words[index / in_word], word);                                     \
            }                                                                                      \
            word = mask = 0u;                                                                      \
        }                                                                                          \
    }                                                                                              \
    void name(Row row, uint column, vec4 vec) {                                                    \
        name##_bits(row, column, narrow_vec4(format_of(access), vec));                             \
    }

#endif
