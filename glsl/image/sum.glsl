// Sums of many terms. A plain running sum rounds the same way at each step when its terms are alike, as in a flat part
// of an image, so its error grows in proportion to their number.
#ifndef SUM_GLSL
#define SUM_GLSL

// Moves a short partial sum into the total. What the total's rounding loses stays in `partial`, and so goes into the
// next addition: this is Kahan's compensated summation.
void carry(inout vec4 total, inout vec4 partial) {
    precise vec4 sum = total + partial;
    precise vec4 lost = partial - (sum - total);
    total = sum;
    // An infinite sum must stay infinite, and its remainder is NaN.
    bvec4 is_finite = notEqual(floatBitsToUint(sum) & 0x7f800000u, uvec4(0x7f800000u));
    partial = mix(vec4(0), lost, is_finite);
}

#endif
