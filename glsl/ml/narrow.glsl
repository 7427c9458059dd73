// From f32 to the bits of the 16-bit types, rounding to the nearest even. `packHalf2x16` leaves the
// rounding to the driver.
#ifndef NARROW_GLSL
#define NARROW_GLSL

// Drops the low `count` bits: from 1 to 31.
uint round_off(uint bits, uint count) {
    return (bits + (1u << (count - 1u)) - 1u + (bits >> count & 1u)) >> count;
}

uint to_bf16(float value) {
    uint bits = floatBitsToUint(value);
    return (bits & 0x7fffffffu) > 0x7f800000u ? 0x7fc0u : round_off(bits, 16u);
}

uint to_f16(float value) {
    uint bits = floatBitsToUint(value), sign = bits >> 16 & 0x8000u, magnitude = bits & 0x7fffffffu;
    if (magnitude > 0x7f800000u) return 0x7e00u;
    // The exponents' biases differ by 112. A carry out of the largest number gives infinity.
    uint exponent = magnitude >> 23;
    if (exponent > 112u) return sign | min(round_off(magnitude - (112u << 23), 13u), 0x7c00u);
    return sign | round_off(magnitude & 0x7fffffu | 0x800000u, min(126u - exponent, 31u));
}

#endif
