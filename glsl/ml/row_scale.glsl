// Keeps f32's range in operands that are rounded to f16. Each row is multiplied by a power of two that brings its
// largest finite magnitude, the *peak*, just below 2^15, and the results are divided by it.
//
// A peak is stored as the bits of a float, so that integer maxima and atomics can find it. An upper bound also works.
#ifndef ROW_SCALE_GLSL
#define ROW_SCALE_GLSL

#include <ieee.glsl>

// Infinities and NaN do not count, since no scale changes them.
uint peak_of(vec4 values) {
    uvec4 bits = floatBitsToUint(values) & MAGNITUDE_BITS;
    bits = mix(uvec4(0), bits, lessThan(bits, uvec4(INFINITY_BITS)));
    return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

// The exponent of a row's scale: from -113 to 126.
int scale_exponent(uint peak) {
    return min(127 + 14 - int(peak >> 23), 126);
}

float row_scale(uint peak) {
    return power_of_two(scale_exponent(peak));
}

float inverse_row_scale(uint peak) {
    return power_of_two(-scale_exponent(peak));
}

// Undoes the scales of both operands. The product of the two may be outside f32's range, so it takes two steps.
float unscaled(float sum, uint a_peak, uint b_peak) {
    int exponent = -scale_exponent(a_peak) - scale_exponent(b_peak);
    precise float result = sum * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
    return result;
}

#endif
