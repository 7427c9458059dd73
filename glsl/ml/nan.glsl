// Comparisons that keep NaN. GLSL leaves NaN in `min` and `max` to the driver, and NVIDIA's compiler turns a
// choice between two compared floats into one of those. So NaN is told by its bits.
#ifndef NAN_GLSL
#define NAN_GLSL

bvec4 is_nan(vec4 x) {
    return greaterThan(floatBitsToUint(x) & 0x7fffffffu, uvec4(0x7f800000u));
}

// `result`, but `x` where that is NaN.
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
