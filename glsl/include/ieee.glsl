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

// The runtime sets this where the device table says that `packHalf2x16` rounds to nearest even.
layout(constant_id = 2045) const bool LAPILLI_PACK_ROUNDS = false;

const uint INFINITY_BITS = 0x7f800000u, MAGNITUDE_BITS = 0x7fffffffu;
// The least and the largest power of two that are normal in f16, as the bits of an f32.
const uint LEAST_F16_BINADE = 113u << 23, LARGEST_F16_BINADE = 142u << 23;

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
    if (LAPILLI_PACK_ROUNDS) return packHalf2x16(vec2(value, 0.0));
    // Everything from 2^16 up is clamped to 2^16, whose encoding is that of infinity.
    uint bits = floatBitsToUint(value), magnitude = bits & MAGNITUDE_BITS, clamped = min(magnitude, 143u << 23);
    // `addend` has the same ulp as the f16 result, so the addition rounds, and leaves the significand in the low bits
    // of the sum. The significand's leading bit, and any carry, then add to the exponent.
    uint binade = max(clamped & INFINITY_BITS, LEAST_F16_BINADE), addend = binade + (13u << 23);
    precise float sum = uintBitsToFloat(clamped) + uintBitsToFloat(addend);
    uint rounded = floatBitsToUint(sum) - addend + (binade - LEAST_F16_BINADE >> 13);
    return magnitude > INFINITY_BITS ? 0x7e00u : bits >> 16 & 0x8000u | rounded;
#endif
}

uint to_bf16_pair(vec2 pair) {
    return to_bf16(pair.x) | to_bf16(pair.y) << 16;
}

uint to_f16_pair(vec2 pair) {
#ifdef NATIVE_F16
    return packFloat2x16(f16vec2(pair));
#else
    return LAPILLI_PACK_ROUNDS ? packHalf2x16(pair) : to_f16(pair.x) | to_f16(pair.y) << 16;
#endif
}

// Like `to_f16_pair` in half the instructions, but each value must have a magnitude below 65,520 or be
// non-finite.
uint to_f16_pair_in_range(vec2 pair) {
#ifdef NATIVE_F16
    return packFloat2x16(f16vec2(pair));
#else
    if (LAPILLI_PACK_ROUNDS) return packHalf2x16(pair);
    // Adding and then subtracting 1.5 * 2^13 times the value's binade rounds it to f16's precision. The packing is then
    // exact, whatever the driver's rounding mode.
    vec2 binade = uintBitsToFloat(clamp(floatBitsToUint(pair) & INFINITY_BITS, LEAST_F16_BINADE, LARGEST_F16_BINADE));
    precise vec2 rounded = fma(binade, vec2(-12288.0), fma(binade, vec2(12288.0), pair));
    return packHalf2x16(rounded);
#endif
}

#endif
