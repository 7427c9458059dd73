// For the IQ1, IQ2 and IQ3 formats, whose codebooks hold groups of 4 or 8 weights. Each 32 weights are one pair.
#ifndef QUANT_LATTICE_GLSL
#define QUANT_LATTICE_GLSL

#include "grids.glsl"

// Negates the codes whose bits are set among the low 16 of `signs`. No code is zero, so no byte carries.
uvec4 with_signs(uvec4 magnitudes, uint signs) {
    uvec4 ones = spread_bits(signs, 0u);
    return (magnitudes ^ ones * 0xffu) + ones;
}

// The signs of two groups of 8, each from its low 7 bits. The eighth sign gives even parity.
uint even_signs(uint first, uint second) {
    uvec2 signs = uvec2(first, second) & 0x7fu;
    signs |= (uvec2(bitCount(signs)) & 1u) << 7;
    return signs.x | signs.y << 8;
}

// The magnitudes of two groups of an IQ2 format, whose codebook has two words for each.
uvec4 iq2_magnitudes(uint first, uint second) {
    return uvec4(codebook[2u * first], codebook[2u * first + 1u], codebook[2u * second], codebook[2u * second + 1u]);
}

// Word `i` of an IQ2 codebook, given the word of its grid that holds it. The magnitudes are 8, 25 and 43.
uint iq2_codebook(uint grid_word, uint i) {
    uint levels = spread_crumbs(grid_word >> i % 4u * 8u);
    return 0x08080808u + 17u * levels + (levels >> 1 & 0x01010101u);
}

uvec4 iq3_magnitudes(uvec4 groups) {
    return uvec4(codebook[groups.x], codebook[groups.y], codebook[groups.z], codebook[groups.w]);
}

// The four levels of group `i` of an IQ3 grid, as bytes, given the word that holds it.
uint iq3_levels(uint grid_word, uint i) {
    return grid_word >> i % 2u * 4u & 0x07070707u;
}

// A word of the IQ1 codebook has the levels, from 0 to 2, of weights 0 to 3 in bits 3 and 4 of its bytes, and those of
// weights 4 to 7 in bits 5 and 6.
uint iq1_codebook(uint i) {
    uint levels = IQ1_GRID[i / 2u] >> i % 2u * 16u;
    return spread_crumbs(levels) << 3 | spread_crumbs(levels >> 8) << 5;
}

// A group's weights are `level − 1 ± 1/8`. Its codes are in eighths, and have their center at 9.
uvec2 iq1_codes(uint group, bool is_lowered) {
    return uvec2(codebook[group]) >> uvec2(0, 2) & 0x18181818u | (is_lowered ? 0u : 0x02020202u);
}

// Scales are odd multiples of a unit.
float odd(uint number) {
    return float(2u * number + 1u);
}

#endif
