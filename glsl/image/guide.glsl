// The planes that guide an edit. Their filters carry each value far, and keep sums in f16, so they are bounded.
#ifndef GUIDE_GLSL
#define GUIDE_GLSL

// The most of any axis of OKLab, which is the lightness of a light of 2^24. No fit to it overflows f16.
const float MAX_LAB = 256.0;
// The most lightness that guides another plane, which is that of a light of 64. Beyond it the rounding of moments
// to f16 would swamp a filter's epsilon.
const float MAX_GUIDE = 4.0;

// By the bits, since a compiler may assume that no float is NaN.
bool is_finite(float value) {
    return (floatBitsToUint(value) & 0x7f800000u) != 0x7f800000u;
}

// A color in OKLab as the planes hold it. One that is not finite counts as black.
vec3 bounded(vec3 lab) {
    return is_finite(lab.x) ? clamp(lab, vec3(-MAX_GUIDE, -MAX_LAB, -MAX_LAB), vec3(MAX_LAB)) : vec3(0);
}

// A bounded lightness as the guide of another plane.
float as_guide(float lightness) {
    return min(lightness, MAX_GUIDE);
}

// A guided filter's result, from the slope and the offset that it fitted and from its guide.
float fitted(vec4 fit, float guide) {
    return fit.x * guide + fit.y;
}

#endif
