// IEEE 754 behaviour that Vulkan leaves to the driver unless a shader asks for it.
//
// A kernel that runs only on devices with f16 arithmetic enables that extension and defines `NATIVE_F16` before
// including this file.
#ifndef IEEE_GLSL
#define IEEE_GLSL

#extension GL_EXT_spirv_intrinsics : require

// SignedZeroInfNanPreserve for f32. Without it a driver may assume that no value is infinite or NaN, as MoltenVK does
// through Metal's fast math, and a mask of minus infinity is then undefined.
spirv_execution_mode(capabilities = [4466], 4461, 32);

#ifdef NATIVE_F16
// RoundingModeRTE for f16. Without it a conversion from f32 may truncate.
spirv_execution_mode(capabilities = [4467], 4462, 16);
#endif

const uint INFINITY_BITS = 0x7f800000u, MAGNITUDE_BITS = 0x7fffffffu;

// `value` must be from -126 to 127.
float power_of_two(int value) {
    return uintBitsToFloat(uint(value + 127) << 23);
}

// Drops the low `count` bits, where `count` is from 1 to 31, and rounds to nearest even.
uint round_off(uint bits, uint count) {
    return (bits + (1u << (count - 1u)) - 1u + (bits >> count & 1u)) >> count;
}

// The conversions below round to nearest even. No other code may call `packHalf2x16`, because it truncates on RADV.

uint to_bf16(float value) {
    uint bits = floatBitsToUint(value);
    return (bits & MAGNITUDE_BITS) > INFINITY_BITS ? 0x7fc0u : round_off(bits, 16u);
}

uint to_f16(float value) {
#ifdef NATIVE_F16
    return packFloat2x16(f16vec2(value, 0.0));
#else
    uint bits = floatBitsToUint(value), sign = bits >> 16 & 0x8000u, magnitude = bits & MAGNITUDE_BITS;
    if (magnitude > INFINITY_BITS) return 0x7e00u;
    // The exponent biases of f32 and f16 differ by 112. A value that rounds up from the largest finite f16 becomes
    // infinity.
    uint exponent = magnitude >> 23;
    if (exponent > 112u) return sign | min(round_off(magnitude - (112u << 23), 13u), 0x7c00u);
    return sign | round_off(magnitude & 0x7fffffu | 0x800000u, min(126u - exponent, 31u));
#endif
}

uint to_bf16_pair(vec2 pair) {
    return to_bf16(pair.x) | to_bf16(pair.y) << 16;
}

uint to_f16_pair(vec2 pair) {
#ifdef NATIVE_F16
    return packFloat2x16(f16vec2(pair));
#else
    return to_f16(pair.x) | to_f16(pair.y) << 16;
#endif
}

// Like `to_f16_pair` in a third of the instructions, but each value must have a magnitude below 65,520 or be
// non-finite.
uint to_f16_pair_in_range(vec2 pair) {
#ifdef NATIVE_F16
    return packFloat2x16(f16vec2(pair));
#else
    // Adding and then subtracting 1.5 * 2^13 times the value's binade rounds it to f16's precision. The packing is then
    // exact, whatever the driver's rounding mode.
    const uint LEAST_BINADE = 113u << 23, LARGEST_BINADE = 142u << 23;
    vec2 binade = uintBitsToFloat(clamp(floatBitsToUint(pair) & INFINITY_BITS, LEAST_BINADE, LARGEST_BINADE));
    precise vec2 rounded = fma(binade, vec2(-12288.0), fma(binade, vec2(12288.0), pair));
    return packHalf2x16(rounded);
#endif
}

#endif
