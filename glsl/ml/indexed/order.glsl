// Unsigned sort keys that have the same order as floats. Comparing the floats would leave NaN and subnormal numbers to
// the driver.
#ifndef INDEXED_ORDER_GLSL
#define INDEXED_ORDER_GLSL

#include "../format.glsl"

const uint SIGN_BIT = 0x80000000u;

// Both zeros have the same key, and every NaN has the largest. No key is 0.
uint float_key(uint format, uint bits) {
    if (format != F32) bits <<= 16;
    uint size = bits & MAGNITUDE_BITS;
    if (size > (format == F16 ? 0x7c000000u : INFINITY_BITS)) return ~0u;
    return bits >= SIGN_BIT ? SIGN_BIT - size : SIGN_BIT + size;
}

#endif
