// Cosines and sines with an error of at most 4e-7 at any angle. Vulkan allows `sin` and `cos` an error of 2^-11 between
// -pi and pi, and guarantees nothing outside that range. A *turn* is a full rotation, 2pi radians.
#ifndef CIRCLE_GLSL
#define CIRCLE_GLSL

// The cosine and sine of an angle of at most pi/4 radians, by Taylor series.
vec2 direction_near_zero(float x) {
    float xx = x * x;
    float cosine = 1.0 + xx * (-1.0 / 2.0 + xx * (1.0 / 24.0 + xx * (-1.0 / 720.0 + xx * (1.0 / 40320.0))));
    return vec2(cosine, x * (1.0 + xx * (-1.0 / 6.0 + xx * (1.0 / 120.0 + xx * (-1.0 / 5040.0)))));
}

// The cosine and sine of a *phase*, which is a 32-bit fraction of a turn.
vec2 direction(uint phase) {
    uint quarter = (phase + (1u << 29)) >> 30;
    vec2 near = direction_near_zero(float(int(phase - (quarter << 30))) * (6.283185307179586 / 4294967296.0));
    if (quarter % 2u == 1u) near = vec2(-near.y, near.x);
    return quarter < 2u ? near : -near;
}

// The phase of `count` times a 64-bit fraction of a turn, whose low word comes first. Whole turns drop out because the
// product wraps.
uint phase_of(uvec2 fraction, uint count) {
    uint carry, low;
    umulExtended(fraction.x, count, carry, low);
    return fraction.y * count + carry;
}

// The cosine and sine of any number of radians.
vec2 direction_of_radians(float x) {
    if (abs(x) < 0.75) return direction_near_zero(x);
    if (isnan(x) || isinf(x)) return vec2(uintBitsToFloat(0x7fc00000u));

    // Payne-Hanek range reduction. x is an integer times a power of two, and that power selects the bits of 1 / 2pi
    // which do not contribute whole turns. The table's first word is the 32 bits before the binary point, and an x with
    // the biased exponent 118 reads from the start of that word.
    const uint TURNS[] = {0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u};
    uint bits = floatBitsToUint(abs(x)), skipped = (bits >> 23) - 118u, word = skipped / 32u, shift = skipped % 32u;
    uvec3 words = uvec3(TURNS[word + 2u], TURNS[word + 1u], TURNS[word]);
    uvec2 fraction = words.yz << shift | words.xy >> 1 >> (31u - shift);
    uint phase = phase_of(fraction, bits & 0x7fffffu | 0x800000u);
    return direction(x < 0.0 ? -phase : phase);
}

#endif
