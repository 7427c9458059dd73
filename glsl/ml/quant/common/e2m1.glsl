// For formats whose weights are E2M1 floats. Their codes are those values doubled: 0, 1, 2, 3, 4, 6, 8, 12, and the negatives.
#ifndef QUANT_E2M1_GLSL
#define QUANT_E2M1_GLSL

// The codes of the floats in the low halves of the bytes if `half_index` is 0, and of those in the high halves if it is 1.
// It works out all eight magnitudes of a word at once, which takes fewer instructions than a table does.
uvec4 e2m1_codes(uvec4 bytes, uint half_index) {
    // From 4 on, a magnitude's low two bits count twice. 7 then still lacks 2.
    uvec4 again = bytes & (bytes >> 2 & 0x11111111u) * 3u;
    uvec4 magnitudes = (bytes & 0x77777777u) + again + (again & again << 1 & 0x22222222u);
    uvec4 negated = magnitudes & (bytes >> 3 & 0x11111111u) * 15u;
    // The bias keeps a byte from borrowing from the next.
    return 0x80808080u + nibbles(magnitudes, half_index) - 2u * nibbles(negated, half_index) ^ 0x80808080u;
}

#endif
