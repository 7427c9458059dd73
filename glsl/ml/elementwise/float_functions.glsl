// `elementwise.comp` in f32.
#ifndef ELEMENTWISE_FLOAT_FUNCTIONS_GLSL
#define ELEMENTWISE_FLOAT_FUNCTIONS_GLSL

#include "elements.glsl"
#include "special.glsl"
#include "../activation.glsl"
#include "../circle.glsl"

#define Values vec4

vec4 to_values(uint format, Elements quad) {
    if (is_float(format)) return widen_quad(format, quad.low);
    [[unroll]] for (uint i = 0u; i < 4u; i++) quad.low[i] = float_bits_of(widen_integer(format, quad.low[i], quad.high[i]), false);
    return uintBitsToFloat(quad.low);
}

Elements from_values(uint format, vec4 values) {
    Elements quad = Elements(floatBitsToUint(values), uvec4(0));
    if (is_float(format)) return Elements(narrow_quad(format, values), uvec4(0));
    if (format == BOOL) return Elements(uvec4(are_nonzero(F32, quad)), uvec4(0));
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        Int64 value = saturated(format, truncated(values[i]));
        quad.low[i] = value.x & mask_of(format);
        quad.high[i] = value.y;
    }
    return quad;
}

vec4 choose(bvec4 condition, vec4 a, vec4 b) {
    return mix(b, a, condition);
}

vec4 clamped(vec4 x, float least, float most) {
    return minimum(maximum(x, vec4(least)), vec4(most));
}

vec4 where_negative(vec4 x, vec4 result) {
    return mix(x, result, lessThan(x, vec4(0)));
}

// The functions that branch on their arguments.
float apply(float a, float b) {
    switch (OPERATION) {
        case ELEMENTWISE_FLOOR_DIV: return floor_quotient(a, b);
        case ELEMENTWISE_REM: return exact_remainder(a, b);
        case ELEMENTWISE_MOD: return floor_remainder(a, b);
        case ELEMENTWISE_POW: return real_power(a, b);
    }
    vec2 direction = direction_of_radians(a);
    if (OPERATION == ELEMENTWISE_TAN) return direction.y / direction.x;
    return OPERATION == ELEMENTWISE_COS ? direction.x : direction.y;
}

vec4 apply(vec4 a, vec4 b) {
    vec2 parameters = push.parameters;
    switch (OPERATION) {
        case ELEMENTWISE_COPY: return a;
        case ELEMENTWISE_ADD: return a + b;
        case ELEMENTWISE_SUB: return a - b;
        case ELEMENTWISE_MUL: return a * b;
        case ELEMENTWISE_DIV: return a / b;
        case ELEMENTWISE_MINIMUM: return minimum(a, b);
        case ELEMENTWISE_MAXIMUM: return maximum(a, b);
        case ELEMENTWISE_ATAN2: return angle(a, b);
        case ELEMENTWISE_EQUAL: return vec4(equal(a, b));
        case ELEMENTWISE_NOT_EQUAL: return vec4(not(equal(a, b)));
        case ELEMENTWISE_LESS: return vec4(lessThan(a, b));
        case ELEMENTWISE_LESS_OR_EQUAL: return vec4(lessThanEqual(a, b));
        case ELEMENTWISE_GREATER: return vec4(greaterThan(a, b));
        case ELEMENTWISE_GREATER_OR_EQUAL: return vec4(greaterThanEqual(a, b));
        case ELEMENTWISE_GATE: return activate(ACTIVATION, a) * b;
        case ELEMENTWISE_ACTIVATE: return activate(ACTIVATION, a);
        case ELEMENTWISE_SCALE: return a * parameters.x + parameters.y;
        case ELEMENTWISE_CLAMP: return clamped(a, parameters.x, parameters.y);
        case ELEMENTWISE_LEAKY_RELU: return where_negative(a, parameters.x * a);
        case ELEMENTWISE_ELU: return where_negative(a, parameters.x * exp_minus_one(a));
        case ELEMENTWISE_HARD_SIGMOID: return clamped(a * parameters.x + parameters.y, 0.0, 1.0);
        case ELEMENTWISE_HARD_SWISH: return a * (clamped(a + 3.0, 0.0, 6.0) * (1.0 / 6.0));
        case ELEMENTWISE_SOFTPLUS: return softplus(a);
        case ELEMENTWISE_MISH: return a * finite_tanh(softplus(a));
        case ELEMENTWISE_NEG: return -a;
        case ELEMENTWISE_ABS: return abs(a);
        case ELEMENTWISE_SQUARE: return a * a;
        case ELEMENTWISE_SQRT: return square_root(a);
        case ELEMENTWISE_RSQRT: return 1.0 / square_root(a);
        case ELEMENTWISE_RECIPROCAL: return 1.0 / a;
        case ELEMENTWISE_EXP: return exp(a);
        case ELEMENTWISE_EXPM1: return exp_minus_one(a);
        case ELEMENTWISE_LOG: return logarithm(a);
        case ELEMENTWISE_LOG1P: return log_of_one_plus(a);
        case ELEMENTWISE_ERF: return error_function(a);
        case ELEMENTWISE_ASIN: return angle(a, square_root((1.0 - a) * (1.0 + a)));
        case ELEMENTWISE_ACOS: return angle(square_root((1.0 - a) * (1.0 + a)), a);
        case ELEMENTWISE_ATAN: return angle(a, vec4(1));
        case ELEMENTWISE_SINH: return hyperbolic_sine(a);
        case ELEMENTWISE_COSH: return hyperbolic_cosine(a);
        case ELEMENTWISE_ASINH: return inverse_hyperbolic_sine(a);
        case ELEMENTWISE_ACOSH: return inverse_hyperbolic_cosine(a);
        case ELEMENTWISE_ATANH: return with_sign_of(a, 0.5 * log_of_one_plus(2.0 * abs(a) / (1.0 - abs(a))));
        case ELEMENTWISE_SIGN: return keep_nan(a, vec4(greaterThan(a, vec4(0))) - vec4(lessThan(a, vec4(0))));
        case ELEMENTWISE_FLOOR: return floor(a);
        case ELEMENTWISE_CEIL: return ceil(a);
        case ELEMENTWISE_ROUND: return roundEven(a);
        case ELEMENTWISE_TRUNC: return trunc(a);
        case ELEMENTWISE_IS_NAN: return vec4(is_nan(a));
        case ELEMENTWISE_IS_INFINITE: return vec4(equal(floatBitsToUint(a) & MAGNITUDE_BITS, uvec4(INFINITY_BITS)));
    }
    [[unroll]] for (uint i = 0u; i < 4u; i++) a[i] = apply(a[i], b[i]);
    return a;
}

#endif
