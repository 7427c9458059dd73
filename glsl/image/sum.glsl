// Compensated summation. If the terms of a plain running sum are similar, as in a flat part of an image, every addition
// rounds in the same direction, and the error grows linearly with the number of terms.
#ifndef SUM_GLSL
#define SUM_GLSL

// Adds a short partial sum to the total, by Kahan's method. The rounding error stays in `partial`, and so enters the
// next addition.
void carry(inout vec4 total, inout vec4 partial) {
    precise vec4 sum = total + partial;
    precise vec4 lost = partial - (sum - total);
    total = sum;
    // An infinite sum must stay infinite, so its rounding error, which is NaN, is dropped.
    bvec4 is_finite = notEqual(floatBitsToUint(sum) & 0x7f800000u, uvec4(0x7f800000u));
    partial = mix(vec4(0), lost, is_finite);
}

#endif
