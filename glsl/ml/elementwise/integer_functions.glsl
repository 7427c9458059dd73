// The element-wise functions on integers. Every type is widened to 64 bits, and the compiler removes the high words
// where no result needs them.
#ifndef ELEMENTWISE_INTEGER_FUNCTIONS_GLSL
#define ELEMENTWISE_INTEGER_FUNCTIONS_GLSL

#include "elements.glsl"

struct Values {
    Int64 at[4];
};

#define EACH_OF_FOUR(i) [[unroll]] for (uint i = 0u; i < 4u; i++)

Values to_values(uint format, Elements vec) {
    Values values;
    EACH_OF_FOUR(i) values.at[i] = widen_integer(format, vec.low[i], vec.high[i]);
    return values;
}

Elements from_values(uint format, Values values) {
    Elements vec;
    EACH_OF_FOUR(i) {
        Int64 value = values.at[i];
        if (is_float(format)) vec.low[i] = float_bits_of(value, format != F32);
        else vec.low[i] = format == BOOL ? uint(value != Int64(0)) : value.x & mask_of(format);
        vec.high[i] = value.y;
    }
    if (is_float(format)) vec.low = narrow_vec4(format, uintBitsToFloat(vec.low));
    return vec;
}

Values choose(bvec4 condition, Values a, Values b) {
    EACH_OF_FOUR(i) if (!condition[i]) a.at[i] = b.at[i];
    return a;
}

Int64 smaller(Int64 a, Int64 b) {
    return is_less(a, b) ? a : b;
}

Int64 larger(Int64 a, Int64 b) {
    return is_less(a, b) ? b : a;
}

Int64 apply(Function function, Int64 a, Int64 b) {
    bool is_shifted_out = b.y != 0u || b.x > 63u;
    switch (function.operation) {
        ON(ADD, sum(a, b));
        ON(SUB, difference(a, b));
        ON(MUL, product(a, b));
        ON(DIV, divided(a, b).quotient);
        ON(FLOOR_DIV, floor_divided(a, b).quotient);
        ON(REM, divided(a, b).remainder);
        ON(MOD, floor_divided(a, b).remainder);
        ON(POW, power(a, b));
        ON(MINIMUM, smaller(a, b));
        ON(MAXIMUM, larger(a, b));
        ON(EQUAL, Int64(a == b, 0u));
        ON(NOT_EQUAL, Int64(a != b, 0u));
        ON(LESS, Int64(is_less(a, b), 0u));
        ON(LESS_OR_EQUAL, Int64(!is_less(b, a), 0u));
        ON(GREATER, Int64(is_less(b, a), 0u));
        ON(GREATER_OR_EQUAL, Int64(!is_less(a, b), 0u));
        ON(AND, a & b);
        ON(OR, a | b);
        ON(XOR, a ^ b);
        ON(SHIFT_LEFT, is_shifted_out ? Int64(0) : shift_left(a, b.x));
        ON(SHIFT_RIGHT, shift_right(a, is_shifted_out ? 63u : b.x));
        ON(NOT, function.parameters.x != 0.0 ? a ^ Int64(1, 0) : ~a);
        ON(NEG, negated(a));
        ON(ABS, magnitude(a));
        ON(SQUARE, product(a, a));
        ON(SIGN, is_negative(a) ? int64_of(-1) : Int64(a != Int64(0), 0u));
        ON(CLAMP, smaller(larger(a, truncated(function.parameters.x)), truncated(function.parameters.y)));
        ON(ACTIVATE, function.activation == ACTIVATION_RELU ? larger(a, Int64(0)) : a);
    }
    // The remaining operations are copies and roundings, which leave an integer unchanged.
    return a;
}

Values apply(Function function, Values a, Values b) {
    EACH_OF_FOUR(i) a.at[i] = apply(function, a.at[i], b.at[i]);
    return a;
}

#endif
