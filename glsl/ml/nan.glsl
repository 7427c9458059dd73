// Minimum and maximum that propagate NaN. GLSL leaves the result of `min` and `max` for NaN to the driver, and NVIDIA's
// compiler turns a selection between two compared floats into one of those functions. NaN is therefore detected by its
// bits.
#ifndef NAN_GLSL
#define NAN_GLSL

bvec4 is_nan(vec4 x) {
    return greaterThan(floatBitsToUint(x) & 0x7fffffffu, uvec4(0x7f800000u));
}

// `x` where it is NaN, and `result` elsewhere.
vec4 keep_nan(vec4 x, vec4 result) {
    return uintBitsToFloat(mix(floatBitsToUint(result), floatBitsToUint(x), is_nan(x)));
}

vec4 minimum(vec4 a, vec4 b) {
    return keep_nan(a, keep_nan(b, min(a, b)));
}

vec4 maximum(vec4 a, vec4 b) {
    return keep_nan(a, keep_nan(b, max(a, b)));
}

#endif
