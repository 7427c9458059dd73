// Converts between elements of any type and the types in which reductions and cumulative sums compute: f32 and 64-bit
// integers.
#ifndef REDUCE_NUMBERS_GLSL
#define REDUCE_NUMBERS_GLSL

#include "../elementwise/elements.glsl"

Elements integers_of(uint format, Elements vec) {
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        Int64 value = widen_integer(format, vec.low[i], vec.high[i]);
        vec.low[i] = value.x;
        vec.high[i] = value.y;
    }
    return vec;
}

vec4 floats_of(uint format, Elements vec) {
    if (is_float(format)) return widen_vec4(format, vec.low);
    vec = integers_of(format, vec);
    if (format != I64) return format == U32 ? vec4(vec.low) : vec4(ivec4(vec.low));
    [[unroll]] for (uint i = 0u; i < 4u; i++) vec.low[i] = float_bits_of(Int64(vec.low[i], vec.high[i]), false);
    return uintBitsToFloat(vec.low);
}

// Converts results to an output's type: the bits of f32 to a float type, or integers to an integer type, which wraps.
Elements narrowed(uint format, Elements numbers) {
    if (is_float(format)) numbers.low = narrow_vec4(format, uintBitsToFloat(numbers.low));
    else if (format == BOOL) numbers.low = uvec4(are_nonzero(I64, numbers));
    else numbers.low &= mask_of(format);
    return numbers;
}

float sum_of(vec4 terms) {
    return (terms.x + terms.y) + (terms.z + terms.w);
}

#endif
