// Bounds for the planes that guide an edit. Their filters spread each value over a wide window and store sums in f16,
// so one huge or non-finite value would spoil many pixels.
#ifndef GUIDE_GLSL
#define GUIDE_GLSL

// The bound on each OKLab axis. It is the lightness of a linear value of 2^24, and no filter coefficient then overflows
// f16.
const float MAX_LAB = 256.0;
// The bound on a lightness that guides another plane, which is that of a linear value of 64. Above it, rounding the
// moments to f16 would swamp the filter's epsilon.
const float MAX_GUIDE = 4.0;

// Tests the bits, because a compiler may assume that no float is NaN.
bool is_finite(float value) {
    return (floatBitsToUint(value) & 0x7f800000u) != 0x7f800000u;
}

// Clamps an OKLab color to the range that the planes hold. A non-finite color becomes black.
vec3 bounded(vec3 lab) {
    return is_finite(lab.x) ? clamp(lab, vec3(-MAX_GUIDE, -MAX_LAB, -MAX_LAB), vec3(MAX_LAB)) : vec3(0);
}

// Clamps a bounded lightness further, for use as the guide of another plane.
float as_guide(float lightness) {
    return min(lightness, MAX_GUIDE);
}

// The output of a guided filter, from its *fit* (a slope and an offset) and the guide's value.
float fitted(vec4 fit, float guide) {
    return fit.x * guide + fit.y;
}

#endif
