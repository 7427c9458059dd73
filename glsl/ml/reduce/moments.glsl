// The MOMENTS state of `states.glsl`: the mean as a sum of two floats, the variance, and the count.
//
// The squares of huge deviations would overflow. Such values are multiplied by SHRINK first, and their variance is
// stored at that scale, negated to mark it as scaled. The mean is always stored unscaled.
#ifndef REDUCE_MOMENTS_GLSL
#define REDUCE_MOMENTS_GLSL

// 2^50 and 2^-66. The variance of any finite values is then within f32's range, and keeps its precision.
const float HUGE_VALUE = 1125899906842624.0, SHRINK = 1.0 / 73786976294838206464.0;

// The moments of the same values multiplied by `scale`. `scale` is 1 or SHRINK, and must be SHRINK if the stored
// variance is negative.
vec4 scaled_moments(vec4 moments, float scale) {
    precise float variance = moments.z < 0.0 ? -moments.z : moments.z * scale * scale;
    return vec4(moments.xy * scale, variance, moments.w);
}

// The inverse of `scaled_moments`.
vec4 stored_moments(vec4 moments, float scale) {
    return scale == 1.0 ? moments : vec4(moments.xy / SHRINK, -moments.z, moments.w);
}

// The variance times a factor.
float variance_of(vec4 moments, float factor) {
    precise float huge = -moments.z * factor / SHRINK / SHRINK;
    return moments.z < 0.0 ? huge : abs(moments.z) * factor;
}

#endif
