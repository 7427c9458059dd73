// For formats whose weights are E2M1 floats. Those values, doubled, are 0, 1, 2, 3, 4, 6, 8, 12 and the negatives. A
// code is such a number plus the center.
#ifndef QUANT_E2M1_GLSL
#define QUANT_E2M1_GLSL

const int E2M1_CENTER = 12;

// The codes of the floats in the low nibbles if `half_index` is 0, and in the high nibbles if it is 1. This computes
// all eight magnitudes of a word at once, which takes fewer instructions than a table does.
uvec4 e2m1_codes(uvec4 bytes, uint half_index) {
    // The magnitude is the 3-bit field, plus its low two bits again if it is at least 4, plus 2 more if it is 7.
    uvec4 again = bytes & (bytes >> 2 & 0x11111111u) * 3u;
    uvec4 magnitudes = (bytes & 0x77777777u) + again + (again & again << 1 & 0x22222222u) >> 4u * half_index;
    // On NVIDIA's GPUs, each mask takes one instruction, and so does the three-term sum.
    uvec4 negative = (bytes >> 4u * half_index + 3u & 0x01010101u) * 15u;
    return E2M1_CENTER * 0x01010101u + (magnitudes & ~negative & 0x0f0f0f0fu) - (magnitudes & negative);
}

#endif
