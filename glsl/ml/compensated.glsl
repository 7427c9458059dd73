// Compensated (Kahan) summation.
//
// On data that is constant or has one sign, the rounding errors of a plain f32 sum all have the same sign, and reach
// 2e-8 of the sum for each term. A long sum therefore adds at most a few dozen terms to a `partial` sum, and then folds
// that into a `total`. The result is `total + partial`.
#ifndef COMPENSATED_GLSL
#define COMPENSATED_GLSL

#include "format.glsl"

// Adds `partial` to `total`, and leaves the rounding error of that addition in `partial`. If the sum is not finite,
// `partial` becomes zero.
void fold(inout float total, inout float partial) {
    precise float sum = total + partial;
    precise float lost = partial - (sum - total);
    total = sum;
    partial = abs(sum) <= -LOWEST ? lost : 0.0;
}

void fold(inout vec4 total, inout vec4 partial) {
    precise vec4 sum = total + partial;
    precise vec4 lost = partial - (sum - total);
    total = sum;
    partial = mix(vec4(0), lost, lessThanEqual(abs(sum), vec4(-LOWEST)));
}

#endif
