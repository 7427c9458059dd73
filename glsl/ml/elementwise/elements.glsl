// Loads, stores and conversions of vec4s of any type that is not quantized.
#ifndef ELEMENTWISE_ELEMENTS_GLSL
#define ELEMENTWISE_ELEMENTS_GLSL

#include "../strided.glsl"
#include "../nan.glsl"
#include "int64.glsl"

// The bits of four elements. Only I64 uses `high`.
struct Elements {
    uvec4 low;
    uvec4 high;
};

// As STRIDED_INPUT, and also declares `Elements name_elements(row, column)`.
#define ELEMENTS_INPUT(slot, Block, name, access)                                                  \
    STRIDED_INPUT(slot, Block, name, access)                                                       \
    Elements name##_elements(Row row, uint column) {                                               \
        if (format_of(access) != I64) return Elements(name##_bits(row, column), uvec4(0));         \
        uint first = ROW_START(slot, access, row) + column * row.step;                             \
        uvec4 pairs[2] = uvec4[](uvec4(0), uvec4(0));                                              \
        [[unroll]] for (uint i = 0u; i < 2u; i++) {                                                \
            if (access >= ALIGNED_VEC4) {                                                           \
                if (column < row.width) pairs[i] = name##_packets[first / 2u + i];                 \
                continue;                                                                          \
            }                                                                                      \
            if (column + 2u * i < row.width) pairs[i].xy = name##_pairs[first + 2u * i * row.step]; \
            if (column + 2u * i + 1u < row.width) pairs[i].zw = name##_pairs[first + (2u * i + 1u) * row.step]; \
        }                                                                                          \
        return Elements(uvec4(pairs[0].xz, pairs[1].xz), uvec4(pairs[0].yw, pairs[1].yw));         \
    }

// As STRIDED_OUTPUT, and also declares `name_elements(row, column, Elements)`.
#define ELEMENTS_OUTPUT(slot, Block, name, access)                                                 \
    STRIDED_OUTPUT(slot, Block, name, access)                                                      \
    void name##_elements(Row row, uint column, Elements vec) {                                     \
        if (format_of(access) != I64) {                                                            \
            name##_bits(row, column, vec.low);                                                     \
            return;                                                                                \
        }                                                                                          \
        uint first = ROW_START(slot, access, row) + column * row.step;                             \
        [[unroll]] for (uint i = 0u; i < 4u; i++) {                                                \
            uvec2 element = uvec2(vec.low[i], vec.high[i]), next = uvec2(vec.low[i | 1u], vec.high[i | 1u]);     \
            if (column + i >= row.width) continue;                                                 \
            if (access < ALIGNED_VEC4) name##_pairs[first + i * row.step] = element;                \
            else if (i % 2u == 0u) name##_packets[(first + i) / 2u] = uvec4(element, next);        \
        }                                                                                          \
    }

// Returns `vec`, with an artificial dependency on `loaded`. A compiler assumes that two bindings do not alias, and
// NVIDIA's moves a store ahead of a load of the same address unless the stored value depends on the load. `zero` must
// be 0, and unknown to the compiler.
Elements after_load(Elements vec, Elements loaded, uint zero) {
    return Elements(vec.low | (loaded.low | loaded.high) & zero, vec.high | (loaded.low | loaded.high) & zero);
}

bool is_float(uint format) {
    return format == F32 || format == F16 || format == BF16;
}

// Which elements are not zero. NaN and subnormal numbers count as nonzero.
bvec4 are_nonzero(uint format, Elements vec) {
    return notEqual((vec.low | vec.high) & (is_float(format) ? mask_of(format) >> 1 : ~0u), uvec4(0));
}

// Widens an element of any integer type to 64 bits.
Int64 widen_integer(uint format, uint low, uint high) {
    if (format == I64) return Int64(low, high);
    if (format == BOOL) return Int64(min(low, 1u), 0u);
    if (format == I8) return int64_of(int(low << 24) >> 24);
    return format == I32 ? int64_of(int(low)) : Int64(low, 0u);
}

// The bits of the nearest f32. With `to_odd` it rounds to odd instead: the last bit is set unless the result is exact,
// so that a second rounding to a narrower type gives the same result as a single one. GLSL's own conversion cannot be
// used, since Vulkan leaves its rounding mode to the driver.
uint float_bits_of(Int64 value, bool to_odd) {
    Int64 size = magnitude(value);
    if (size == Int64(0)) return 0u;
    uint top = size.y != 0u ? 32u + findMSB(size.y) : findMSB(size.x);
    size = shift_left(size, 63u - top);
    // The leading bit adds one to the exponent, and so does a carry out of the mantissa.
    uint bits = size.y >> 1 | min(size.y & 1u | size.x, 1u);
    uint mantissa = to_odd ? bits >> 7 | min(bits & 0x7fu, 1u) : round_off(bits, 7u);
    return value.y & ~MAGNITUDE_BITS | (126u + top << 23) + mantissa;
}

// Rounds towards zero and saturates. NaN gives 0.
Int64 truncated(float value) {
    uint bits = floatBitsToUint(value), exponent = bits >> 23 & 0xffu;
    if ((bits & MAGNITUDE_BITS) > INFINITY_BITS || exponent < 127u) return Int64(0);
    bool is_below_zero = bits > MAGNITUDE_BITS;
    if (exponent >= 127u + 63u) return is_below_zero ? INT64_LEAST : ~INT64_LEAST;
    Int64 size = shift_right(Int64(0u, bits << 7 & 0x3fffffffu | 0x40000000u), 127u + 62u - exponent);
    return is_below_zero ? negated(size) : size;
}

// Clamps a value to the range of an integer type.
Int64 saturated(uint format, Int64 value) {
    if (format == I64) return value;
    bool is_signed = format == I8 || format == I32;
    Int64 most = Int64(mask_of(format) >> (is_signed ? 1 : 0), 0u), least = is_signed ? ~most : Int64(0);
    return is_less(value, least) ? least : is_less(most, value) ? most : value;
}

#endif
