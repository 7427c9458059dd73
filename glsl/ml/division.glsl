// Division whose result is bit-identical to the CPU's.
#ifndef DIVISION_GLSL
#define DIVISION_GLSL

// `a / b`, correctly rounded if both operands and the quotient are normal numbers. Vulkan allows an error of 2.5 ulp,
// so a quotient that should be an integer can fall just below it. An estimate of the mantissa is therefore corrected by
// its remainder, which fits in 32 bits.
vec4 rounded_quotient(vec4 a, vec4 b) {
    ivec4 a_bits = floatBitsToInt(a), b_bits = floatBitsToInt(b);
    ivec4 dividend = a_bits & 0x7fffff | 0x800000, divisor = b_bits & 0x7fffff | 0x800000;
    // This is −1 where the quotient of the mantissas is below 1.
    ivec4 borrow = dividend - divisor >> 31;
    dividend += dividend & borrow;
    vec4 inverse = 1.0 / vec4(divisor);
    ivec4 mantissa = ivec4(vec4(dividend) * 8388608.0 * inverse), rest = (dividend << 23) - mantissa * divisor;
    // After this correction the mantissa is the nearest one or the one below. A quotient of two mantissas is never a
    // rounding tie.
    ivec4 steps = ivec4(vec4(rest) * inverse + 16.25) - 16;
    mantissa += steps - (divisor - 2 * (rest - steps * divisor) >> 31);

    ivec4 a_field = (a_bits >> 23 & 0xff) - 1, b_field = (b_bits >> 23 & 0xff) - 1, field = a_field - b_field + borrow + 126;
    bvec4 are_normal = lessThan(max(max(uvec4(a_field), uvec4(b_field)), uvec4(field)), uvec4(254));
    return mix(a / b, intBitsToFloat((field << 23) + mantissa | (a_bits ^ b_bits) & int(0x80000000u)), are_normal);
}

float rounded_quotient(float a, float b) {
    return rounded_quotient(vec4(a), vec4(b)).x;
}

#endif
