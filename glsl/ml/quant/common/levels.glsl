// For formats whose 4-bit indices pick one of 16 codes, which their codebook holds as bytes.
#ifndef QUANT_LEVELS_GLSL
#define QUANT_LEVELS_GLSL

// Byte `i` of 16.
uint byte_of(uvec4 bytes, uint i) {
    return bytes[i / 4u] >> i % 4u * 8u & 0xffu;
}

// Replaces each byte by its entry in the codebook. 16 words lie in different banks, so no two lookups conflict.
uvec4 look_up(uvec4 indices) {
    uvec4 codes = uvec4(0);
    [[unroll]] for (uint i = 0u; i < 16u; i++) codes[i / 4u] += codebook[byte_of(indices, i)] << i % 4u * 8u;
    return codes;
}

// -127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113.
const uvec4 IQ4_LEVELS = uvec4(0xbfad9881u, 0xf6eaddcfu, 0x26190d01u, 0x71594535u);

#endif
