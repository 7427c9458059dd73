// Activation functions, for kernels that apply one to their results. Pass a specialization constant as
// `kind`, so that the other functions are compiled away. Every finite argument gives a finite result.
#ifndef ACTIVATION_GLSL
#define ACTIVATION_GLSL

#include "format.glsl"
#include "nan.glsl"

// The exponent is never positive, so nothing overflows.
vec4 sigmoid(vec4 x) {
    vec4 small = exp(-abs(x));
    return mix(vec4(1), small, lessThan(x, vec4(0))) / (1.0 + small);
}

// Some drivers' `tanh` gives NaN for large arguments. Near zero the exponential form cancels, so a Taylor series is
// used there.
vec4 finite_tanh(vec4 x) {
    vec4 small = exp(-2.0 * abs(x)), far = (1.0 - small) / (1.0 + small), xx = x * x;
    vec4 near = x * (1.0 + xx * (-1.0 / 3.0 + xx * (2.0 / 15.0 + xx * (-17.0 / 315.0 + xx * (62.0 / 2835.0)))));
    return mix(mix(far, -far, lessThan(x, vec4(0))), near, lessThan(abs(x), vec4(0.3)));
}

// The cumulative distribution function of the standard normal, to within 1e-7: formula 26.2.17 of Abramowitz and
// Stegun.
vec4 normal_cdf(vec4 x) {
    vec4 t = 1.0 / (1.0 + 0.2316419 * abs(x));
    vec4 series = t * (0.319381530 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))));
    vec4 tail = 0.3989422804 * exp(-0.5 * x * x) * series;
    return mix(1.0 - tail, tail, lessThan(x, vec4(0)));
}

// The order of the operations matters. Otherwise the product would overflow for large arguments, or the sum would lose
// its precision near -3.
vec4 hard_swish(vec4 x) {
    precise vec4 ramp = (x + 3.0) * (1.0 / 6.0);
    return x * clamp(ramp, 0.0, 1.0);
}

vec4 activate(uint kind, vec4 x) {
    if (kind == ACTIVATION_RELU) return keep_nan(x, max(x, 0.0));
    if (kind == ACTIVATION_SIGMOID) return sigmoid(x);
    if (kind == ACTIVATION_TANH) return finite_tanh(x);
    if (kind == ACTIVATION_SILU) return x * sigmoid(x);
    // (1 + tanh(u)) / 2 equals sigmoid(2u). The first constant is 2·sqrt(2/pi).
    if (kind == ACTIVATION_GELU) return x * sigmoid(1.5957691216 * x * (1.0 + 0.044715 * x * x));
    if (kind == ACTIVATION_GELU_ERF) return x * normal_cdf(x);
    if (kind == ACTIVATION_GELU_QUICK) return x * sigmoid(1.702 * x);
    if (kind == ACTIVATION_RELU6) return keep_nan(x, clamp(x, 0.0, 6.0));
    if (kind == ACTIVATION_HARD_SWISH) return hard_swish(x);
    return x;
}

float activate(uint kind, float x) {
    return activate(kind, vec4(x)).x;
}

// The formula of `Gating::clamped`.
vec4 clamped_gate(uint kind, float limit, float offset, vec4 gate, vec4 up) {
    return activate(kind, keep_nan(gate, min(gate, limit))) * (keep_nan(up, min(max(up, -limit), limit)) + offset);
}

#endif
