// The element-wise functions in f32.
#ifndef ELEMENTWISE_FLOAT_FUNCTIONS_GLSL
#define ELEMENTWISE_FLOAT_FUNCTIONS_GLSL

#include "elements.glsl"
#include "special.glsl"
#include "../activation.glsl"
#include "../circle.glsl"

#define Values vec4

vec4 to_values(uint format, Elements vec) {
    if (is_float(format)) return widen_vec4(format, vec.low);
    [[unroll]] for (uint i = 0u; i < 4u; i++) vec.low[i] = float_bits_of(widen_integer(format, vec.low[i], vec.high[i]), false);
    return uintBitsToFloat(vec.low);
}

Elements from_values(uint format, vec4 values) {
    Elements vec = Elements(floatBitsToUint(values), uvec4(0));
    if (is_float(format)) return Elements(narrow_vec4(format, values), uvec4(0));
    if (format == BOOL) return Elements(uvec4(are_nonzero(F32, vec)), uvec4(0));
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        Int64 value = saturated(format, truncated(values[i]));
        vec.low[i] = value.x & mask_of(format);
        vec.high[i] = value.y;
    }
    return vec;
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

float tangent(float radians) {
    vec2 direction = direction_of_radians(radians);
    return direction.y / direction.x;
}

// The functions that branch on their arguments, and so are computed for one element at a time.
float apply(Function function, float a, float b) {
    switch (function.operation) {
        ON(FLOOR_DIV, floor_quotient(a, b));
        ON(REM, exact_remainder(a, b));
        ON(MOD, floor_remainder(a, b));
        ON(POW, real_power(a, b));
        ON(SIN, direction_of_radians(a).y);
        ON(COS, direction_of_radians(a).x);
        ON(TAN, tangent(a));
    }
    return a;
}

vec4 apply(Function function, vec4 a, vec4 b) {
    vec2 parameters = function.parameters;
    switch (function.operation) {
        ON(COPY, a);
        ON_ROUNDED(ADD, a + b);
        ON_ROUNDED(SUB, a - b);
        ON_ROUNDED(MUL, a * b);
        ON(DIV, rounded_quotient(a, b));
        ON(MINIMUM, minimum(a, b));
        ON(MAXIMUM, maximum(a, b));
        ON(ATAN2, angle(a, b));
        ON(EQUAL, vec4(equal(a, b)));
        ON(NOT_EQUAL, vec4(not(equal(a, b))));
        ON(LESS, vec4(lessThan(a, b)));
        ON(LESS_OR_EQUAL, vec4(lessThanEqual(a, b)));
        ON(GREATER, vec4(greaterThan(a, b)));
        ON(GREATER_OR_EQUAL, vec4(greaterThanEqual(a, b)));
        ON_ROUNDED(GATE, activate(function.activation, a) * b);
        ON(CLAMPED_GATE, clamped_gate(function.activation, parameters.x, parameters.y, a, b));
        ON(ACTIVATE, activate(function.activation, a));
        ON_ROUNDED(SCALE, a * parameters.x + parameters.y);
        ON(DIVIDE_BY, rounded_quotient(a, vec4(parameters.x)));
        ON(CLAMP, clamped(a, parameters.x, parameters.y));
        ON(LEAKY_RELU, where_negative(a, parameters.x * a));
        ON(ELU, where_negative(a, parameters.x * exp_minus_one(a)));
        ON(HARD_SIGMOID, clamped(a * parameters.x + parameters.y, 0.0, 1.0));
        ON(HARD_SWISH, hard_swish(a));
        ON(SOFTPLUS, softplus(a));
        ON(MISH, a * finite_tanh(softplus(a)));
        ON(NEG, -a);
        ON(ABS, abs(a));
        ON_ROUNDED(SQUARE, a * a);
        ON(SQRT, square_root(a));
        ON(RSQRT, 1.0 / square_root(a));
        ON(RECIPROCAL, rounded_quotient(vec4(1), a));
        ON(EXP, exp(a));
        ON(EXPM1, exp_minus_one(a));
        ON(LOG, logarithm(a));
        ON(LOG1P, log_of_one_plus(a));
        ON(ERF, error_function(a));
        ON(ASIN, angle(a, square_root((1.0 - a) * (1.0 + a))));
        ON(ACOS, angle(square_root((1.0 - a) * (1.0 + a)), a));
        ON(ATAN, angle(a, vec4(1)));
        ON(SINH, hyperbolic_sine(a));
        ON(COSH, hyperbolic_cosine(a));
        ON(ASINH, inverse_hyperbolic_sine(a));
        ON(ACOSH, inverse_hyperbolic_cosine(a));
        ON(ATANH, inverse_hyperbolic_tangent(a));
        ON(SIGN, keep_nan(a, vec4(greaterThan(a, vec4(0))) - vec4(lessThan(a, vec4(0)))));
        ON(FLOOR, floor(a));
        ON(CEIL, ceil(a));
        ON(ROUND, roundEven(a));
        ON(TRUNC, trunc(a));
        ON(IS_NAN, vec4(is_nan(a)));
        ON(IS_INFINITE, vec4(equal(floatBitsToUint(a) & MAGNITUDE_BITS, uvec4(INFINITY_BITS))));
        // A chain in f32 uses these only for BOOL values, which are 0 or 1.
        ON(NOT, 1.0 - a);
        ON(AND, a * b);
        ON(OR, max(a, b));
        ON(XOR, abs(a - b));
    }
    [[unroll]] for (uint i = 0u; i < 4u; i++) a[i] = apply(function, a[i], b[i]);
    return a;
}

#endif
