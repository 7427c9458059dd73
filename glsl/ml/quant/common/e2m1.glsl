// For formats whose weights are E2M1 floats. Those values, doubled, are 0, 1, 2, 3, 4, 6, 8, 12 and the negatives. A code is
// such a number plus the center.
#ifndef QUANT_E2M1_GLSL
#define QUANT_E2M1_GLSL

const int E2M1_CENTER = 12;

// The codes of the floats in the low halves of the bytes if `half_index` is 0, and of those in the high halves if it is 1.
// It works out all eight magnitudes of a word at once, which takes fewer instructions than a table does.
uvec4 e2m1_codes(uvec4 bytes, uint half_index) {
    // From 4 on, a magnitude's low two bits count twice. 7 then still lacks 2.
    uvec4 again = bytes & (bytes >> 2 & 0x11111111u) * 3u;
    uvec4 magnitudes = (bytes & 0x77777777u) + again + (again & again << 1 & 0x22222222u) >> 4u * half_index;
    // Each mask takes one instruction on NVIDIA's GPUs, and so does the sum of three.
    uvec4 negative = (bytes >> 4u * half_index + 3u & 0x01010101u) * 15u;
    return E2M1_CENTER * 0x01010101u + (magnitudes & ~negative & 0x0f0f0f0fu) - (magnitudes & negative);
}

#endif
