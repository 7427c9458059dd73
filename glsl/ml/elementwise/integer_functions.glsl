// `elementwise.comp` on integers. Every type is widened to 64 bits, and the compiler drops the words that no result needs.
#ifndef ELEMENTWISE_INTEGER_FUNCTIONS_GLSL
#define ELEMENTWISE_INTEGER_FUNCTIONS_GLSL

#include "elements.glsl"

struct Values {
    Int64 at[4];
};

#define EACH_OF_FOUR(i) [[unroll]] for (uint i = 0u; i < 4u; i++)

Values to_values(uint format, Elements quad) {
    Values values;
    EACH_OF_FOUR(i) values.at[i] = widen_integer(format, quad.low[i], quad.high[i]);
    return values;
}

Elements from_values(uint format, Values values) {
    Elements quad;
    EACH_OF_FOUR(i) {
        Int64 value = values.at[i];
        if (is_float(format)) quad.low[i] = float_bits_of(value, format != F32);
        else quad.low[i] = format == BOOL ? uint(value != Int64(0)) : value.x & mask_of(format);
        quad.high[i] = value.y;
    }
    if (is_float(format)) quad.low = narrow_quad(format, uintBitsToFloat(quad.low));
    return quad;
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

Int64 apply(Int64 a, Int64 b) {
    bool is_shifted_out = b.y != 0u || b.x > 63u;
    switch (OPERATION) {
        case ELEMENTWISE_ADD: return sum(a, b);
        case ELEMENTWISE_SUB: return difference(a, b);
        case ELEMENTWISE_MUL: return product(a, b);
        case ELEMENTWISE_DIV: return divided(a, b).quotient;
        case ELEMENTWISE_FLOOR_DIV: return floor_divided(a, b).quotient;
        case ELEMENTWISE_REM: return divided(a, b).remainder;
        case ELEMENTWISE_MOD: return floor_divided(a, b).remainder;
        case ELEMENTWISE_POW: return power(a, b);
        case ELEMENTWISE_MINIMUM: return smaller(a, b);
        case ELEMENTWISE_MAXIMUM: return larger(a, b);
        case ELEMENTWISE_EQUAL: return Int64(a == b, 0u);
        case ELEMENTWISE_NOT_EQUAL: return Int64(a != b, 0u);
        case ELEMENTWISE_LESS: return Int64(is_less(a, b), 0u);
        case ELEMENTWISE_LESS_OR_EQUAL: return Int64(!is_less(b, a), 0u);
        case ELEMENTWISE_GREATER: return Int64(is_less(b, a), 0u);
        case ELEMENTWISE_GREATER_OR_EQUAL: return Int64(!is_less(a, b), 0u);
        case ELEMENTWISE_AND: return a & b;
        case ELEMENTWISE_OR: return a | b;
        case ELEMENTWISE_XOR: return a ^ b;
        case ELEMENTWISE_SHIFT_LEFT: return is_shifted_out ? Int64(0) : shift_left(a, b.x);
        case ELEMENTWISE_SHIFT_RIGHT: return shift_right(a, is_shifted_out ? 63u : b.x);
        case ELEMENTWISE_NOT: return format_of(A_ACCESS) == BOOL ? a ^ Int64(1, 0) : ~a;
        case ELEMENTWISE_NEG: return negated(a);
        case ELEMENTWISE_ABS: return magnitude(a);
        case ELEMENTWISE_SQUARE: return product(a, a);
        case ELEMENTWISE_SIGN: return is_negative(a) ? int64_of(-1) : Int64(a != Int64(0), 0u);
        case ELEMENTWISE_CLAMP: return smaller(larger(a, truncated(push.parameters.x)), truncated(push.parameters.y));
        case ELEMENTWISE_ACTIVATE: return ACTIVATION == ACTIVATION_RELU ? larger(a, Int64(0)) : a;
    }
    // A copy, or one of the roundings.
    return a;
}

Values apply(Values a, Values b) {
    EACH_OF_FOUR(i) a.at[i] = apply(a.at[i], b.at[i]);
    return a;
}

#endif
