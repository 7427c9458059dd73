// Functions of f32 that GLSL lacks, leaves undefined outside their domains, or allows to be far less accurate than a C
// library's. Most use a Taylor series near zero, where the usual formulas suffer from cancellation.
#ifndef ELEMENTWISE_SPECIAL_GLSL
#define ELEMENTWISE_SPECIAL_GLSL

#include "../activation.glsl"
#include "../division.glsl"

#define QUIET_NAN uintBitsToFloat(0x7fc00000u)
#define PLUS_INFINITY uintBitsToFloat(INFINITY_BITS)
const float PI = 3.14159265358979, LN_2 = 0.693147180559945, ROOT_OF_2 = 1.41421356237310;

// Above this, `x² ± 1` rounds to `x²` in f32.
const float FAR_FROM_ONE = 1e9;

vec4 nan_if_negative(vec4 x, vec4 result) {
    return mix(vec4(QUIET_NAN), result, greaterThanEqual(x, vec4(0)));
}

vec4 with_sign_of(vec4 x, vec4 size) {
    return uintBitsToFloat(floatBitsToUint(size) & MAGNITUDE_BITS | floatBitsToUint(x) & ~MAGNITUDE_BITS);
}

vec4 square_root(vec4 x) {
    return nan_if_negative(x, sqrt(x));
}

vec4 logarithm(vec4 x) {
    return nan_if_negative(x, mix(log(x), vec4(MINUS_INFINITY), equal(x, vec4(0))));
}

// `log(1 + x)` for `|x|` up to 1/2, by the series of `2 · atanh(s)`.
vec4 log_of_one_plus_little(vec4 x) {
    vec4 s = x / (2.0 + x), series = vec4(0);
    [[unroll]] for (int power = 13; power > 0; power -= 2) series = series * (s * s) + 2.0 / power;
    return s * series;
}

vec4 log_of_one_plus(vec4 x) {
    return mix(logarithm(1.0 + x), log_of_one_plus_little(x), lessThan(abs(x), vec4(0.5)));
}

vec4 exp_minus_one(vec4 x) {
    vec4 series = vec4(1);
    [[unroll]] for (int power = 8; power > 1; power--) series = 1.0 + series * x * (1.0 / power);
    return mix(exp(x) - 1.0, x * series, lessThan(abs(x), vec4(0.5)));
}

vec4 softplus(vec4 x) {
    return keep_nan(x, max(x, 0.0) + log_of_one_plus(exp(-abs(x))));
}

vec4 error_function(vec4 x) {
    vec4 series = vec4(1.0 / 19.0);
    [[unroll]] for (int n = 9; n > 0; n--) series = 1.0 / (2 * n - 1) - series * (x * x) * (1.0 / n);
    vec4 far = with_sign_of(x, 1.0 - 2.0 * normal_cdf(-ROOT_OF_2 * abs(x)));
    return mix(far, 2.0 / sqrt(PI) * x * series, lessThan(abs(x), vec4(1)));
}

// `exp(|x|) / 2`, which stays finite for slightly larger arguments than `exp(|x|)` does.
vec4 half_exp(vec4 x) {
    // `exp` rounds its argument times log2(e), which causes an error of up to 3e-6 near the end of the range. So whole
    // powers of two are factored out first. ln(2) is split into a high and a low part, and products with the high part
    // are exact.
    const float LN_2_HIGH = 0.693145751953125, LN_2_LOW = 1.42860682e-6, OVERFLOWS = 90.0;
    vec4 size = min(abs(x), OVERFLOWS), whole = roundEven(size * (1.0 / LN_2));
    precise vec4 rest = size - whole * LN_2_HIGH - whole * LN_2_LOW;
    // The power of two is applied as two factors, since it may itself be out of range.
    precise vec4 result = exp(rest) * uintBitsToFloat(uvec4(whole) + 127u - 4u << 23) * 8.0;
    return keep_nan(x, result);
}

vec4 hyperbolic_sine(vec4 x) {
    vec4 growth = exp_minus_one(abs(x));
    return with_sign_of(x, mix(half_exp(x), 0.5 * (growth + growth / (growth + 1.0)), lessThan(abs(x), vec4(20))));
}

vec4 hyperbolic_cosine(vec4 x) {
    return half_exp(x) + 0.5 * exp(-abs(x));
}

vec4 inverse_hyperbolic_sine(vec4 x) {
    vec4 near = log_of_one_plus(abs(x) + x * x / (1.0 + sqrt(1.0 + x * x)));
    return with_sign_of(x, mix(logarithm(abs(x)) + LN_2, near, lessThan(abs(x), vec4(FAR_FROM_ONE))));
}

// The domain is tested separately, since a driver may give 0 for a quotient whose divisor exceeds 2^126.
vec4 inverse_hyperbolic_tangent(vec4 x) {
    precise vec4 gap = 1.0 - abs(x);
    return nan_if_negative(gap, with_sign_of(x, 0.5 * log_of_one_plus(2.0 * abs(x) / gap)));
}

vec4 inverse_hyperbolic_cosine(vec4 x) {
    precise vec4 excess = x - 1.0;
    vec4 near = log_of_one_plus(excess + sqrt(excess * (excess + 2.0)));
    return nan_if_negative(excess, mix(log(x) + LN_2, near, lessThan(x, vec4(FAR_FROM_ONE))));
}

// C's `atan2`.
vec4 angle(vec4 y, vec4 x) {
    vec4 least = min(abs(x), abs(y)), most = max(abs(x), abs(y));
    // Vulkan leaves a division by more than 2^126 undefined.
    vec4 scale = mix(vec4(1), vec4(0.25), greaterThan(most, vec4(FAR_FROM_ONE)));
    precise vec4 slope = least * scale / (most * scale);
    slope = mix(slope, vec4(greaterThan(most, vec4(0))), equal(least, most));

    bvec4 is_steep = greaterThan(slope, vec4(ROOT_OF_2 - 1.0));
    vec4 t = mix(slope, (slope - 1.0) / (slope + 1.0), is_steep), series = vec4(0);
    [[unroll]] for (int power = 17; power > 0; power -= 2) series = 1.0 / power - series * (t * t);
    vec4 result = t * series + mix(vec4(0), vec4(PI / 4.0), is_steep);
    result = mix(result, PI / 2.0 - result, greaterThan(abs(y), abs(x)));
    result = mix(result, PI - result, greaterThan(floatBitsToUint(x), uvec4(MAGNITUDE_BITS)));
    return keep_nan(x, keep_nan(y, with_sign_of(y, result)));
}

// The magnitude of a finite, nonzero float, as `mantissa · 2^exponent` with a mantissa of exactly 24 bits.
struct Decomposed {
    uint mantissa;
    int exponent;
};

Decomposed decomposed(float x) {
    uint bits = floatBitsToUint(x) & MAGNITUDE_BITS;
    if (bits >= 0x800000u) return Decomposed(bits & 0x7fffffu | 0x800000u, int(bits >> 23) - 150);
    int shift = 23 - findMSB(bits);
    return Decomposed(bits << shift, -149 - shift);
}

// `x · 2^exponent`, for an `exponent` from -252 to 254.
float times_power_of_two(float x, int exponent) {
    precise float result = x * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
    return result;
}

// C's `fmod`, by long division of the mantissas.
float exact_remainder(float a, float b) {
    uint a_size = floatBitsToUint(a) & MAGNITUDE_BITS, b_size = floatBitsToUint(b) & MAGNITUDE_BITS;
    if (a_size >= INFINITY_BITS || b_size > INFINITY_BITS || b_size == 0u) return QUIET_NAN;
    if (a_size < b_size) return a;
    Decomposed dividend = decomposed(a), divisor = decomposed(b);
    uint rest = dividend.mantissa % divisor.mantissa;
    [[dont_unroll]] for (int bits = dividend.exponent - divisor.exponent; bits > 0; bits -= 8) {
        rest = (rest << min(bits, 8)) % divisor.mantissa;
    }
    return with_sign_of(vec4(a), vec4(times_power_of_two(float(rest), divisor.exponent))).x;
}

// Python's `%` and `//`.
float floor_remainder(float a, float b) {
    float rest = exact_remainder(a, b);
    return rest != 0.0 && rest < 0.0 != b < 0.0 ? rest + b : rest;
}

float floor_quotient(float a, float b) {
    if (b == 0.0) return a / b;
    precise float rest = exact_remainder(a, b), quotient = roundEven((a - rest) / b);
    return rest != 0.0 && rest < 0.0 != b < 0.0 ? quotient - 1.0 : quotient;
}

// Integer powers up to this one are computed by multiplication, so that powers of small integers are exact.
const float MOST_BY_SQUARING = 16.0;

// `pow` for a finite base above zero and a finite exponent. The integer part of the result's logarithm is kept
// separate, so that the fractional part loses no precision.
float positive_power(float base, float exponent) {
    Decomposed parts = decomposed(base);
    bool is_high = float(parts.mantissa) > ROOT_OF_2 * 8388608.0;
    precise float near_one = float(parts.mantissa) * (is_high ? 0.5 : 1.0) * (1.0 / 8388608.0) - 1.0;
    float whole_log = float(parts.exponent + (is_high ? 24 : 23)), small_log = log_of_one_plus_little(vec4(near_one)).x / LN_2;
    float estimate = exponent * (whole_log + small_log);
    if (abs(estimate) > 200.0) return estimate > 0.0 ? PLUS_INFINITY : 0.0;

    // The product of the exponent's leading 16 bits and the 8 bits of `whole_log` is exact.
    precise float leading = uintBitsToFloat(floatBitsToUint(exponent) & 0xffffff00u), whole = roundEven(estimate);
    precise float fraction = leading * whole_log - whole + exponent * small_log + (exponent - leading) * whole_log;
    return times_power_of_two(exp2(fraction), int(whole));
}

// C's `pow`.
float real_power(float base, float exponent) {
    if (exponent == 0.0 || base == 1.0) return 1.0;
    if (any(is_nan(vec4(base, exponent, 0, 0)))) return QUIET_NAN;
    bool is_whole = trunc(exponent) == exponent, is_odd = is_whole && trunc(0.5 * exponent) != 0.5 * exponent;
    float size = abs(base), result = 1.0;
    if (size == 0.0 || isinf(size) || isinf(exponent)) {
        result = size == 1.0 ? 1.0 : size > 1.0 == exponent > 0.0 ? PLUS_INFINITY : 0.0;
    } else if (base < 0.0 && !is_whole) {
        return QUIET_NAN;
    } else if (is_whole && exponent > 0.0 && exponent <= MOST_BY_SQUARING) {
        [[unroll]] for (uint bit = 1u; bit <= uint(MOST_BY_SQUARING); bit *= 2u, size *= size) {
            if ((uint(exponent) & bit) != 0u) result *= size;
        }
    } else {
        result = positive_power(size, exponent);
    }
    return is_odd ? with_sign_of(vec4(base), vec4(result)).x : result;
}

#endif
