// Common code of the encoders, for formats with blocks of 32. They choose scales and codes as ggml's do. Their
// divisions are correctly rounded, because an error in the last bit can change how a scale or a code is rounded.

#include "../../division.glsl"
#include "../../nan.glsl"

struct Block {
    vec4 vec4s[8];
};

// A header of one or two f16, and then as many words as fill the block.
struct EncodedBlock {
    uint header;
    uvec4 words[2];
};
#define NO_BLOCK EncodedBlock(0u, uvec4[](uvec4(0), uvec4(0)))

// The first value that has the largest magnitude. NaN counts as the largest, so that it propagates to the scale.
float extreme_of(Block block) {
    uint extreme = 0u;
    [[unroll]] for (uint i = 0u; i < 32u; i++) {
        uint bits = floatBitsToUint(block.vec4s[i / 4u][i % 4u]);
        if ((bits & MAGNITUDE_BITS) > (extreme & MAGNITUDE_BITS)) extreme = bits;
    }
    return uintBitsToFloat(extreme);
}

// The scale and the offset that map the least value to code 0, and the largest to `top`.
vec2 range_of(Block block, float top) {
    vec4 least = block.vec4s[0], largest = least;
    [[unroll]] for (uint i = 1u; i < 8u; i++) {
        least = minimum(least, block.vec4s[i]);
        largest = maximum(largest, block.vec4s[i]);
    }
    least = minimum(least, least.zwxy), largest = maximum(largest, largest.zwxy);
    least = minimum(least, least.yxwz), largest = maximum(largest, largest.yxwz);
    return vec2(rounded_quotient(largest.x - least.x, top), least.x);
}

float reciprocal_or_zero(float scale) {
    return scale == 0.0 ? 0.0 : rounded_quotient(1.0, scale);
}

uint as_bytes(uvec4 codes) {
    codes = (codes & 0xffu) << uvec4(0, 8, 16, 24);
    return codes.x | codes.y | codes.z | codes.w;
}

// The nearest codes from 0 to `top`, as bytes, for weights that are `scale · (code − center) + offset`.
uvec4[2] nearest_codes(Block block, float scale, float offset, float center, uint top) {
    uvec4 codes[2];
    [[unroll]] for (uint i = 0u; i < 8u; i++) {
        precise vec4 raised = (block.vec4s[i] - offset) * reciprocal_or_zero(scale) + (center + 0.5);
        codes[i / 4u][i % 4u] = as_bytes(min(uvec4(max(raised, 0.0)), top));
    }
    return codes;
}

// The low 4 bits of each code, laid out as in Q4_0.
uvec4 packed_nibbles(uvec4 codes[2]) {
    return codes[0] & 0x0f0f0f0fu | (codes[1] & 0x0f0f0f0fu) << 4;
}

// The word of the codes' fifth bits, and then their `packed_nibbles`.
uvec4[2] packed_five_bits(uvec4 codes[2]) {
    uint fifths = 0u;
    [[unroll]] for (uint i = 0u; i < 8u; i++) {
        // The product gathers one bit from each byte into the top 4.
        fifths |= (codes[i / 4u][i % 4u] >> 4 & 0x01010101u) * 0x10204080u >> 28 << 4u * i;
    }
    uvec4 low = packed_nibbles(codes);
    return uvec4[](uvec4(fifths, low.xyz), uvec4(low.w, 0, 0, 0));
}
