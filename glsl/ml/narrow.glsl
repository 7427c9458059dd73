// Stores of the 16-bit types. `ieee.glsl` has the conversions.
#ifndef NARROW_GLSL
#define NARROW_GLSL

#include "format.glsl"

// Packs two elements of a GEMM operand. For f16, they must already be scaled into its range: see `row_scale.glsl`.
uint to_operand_pair(uint format, vec2 pair) {
    return format == F16 ? to_f16_pair_in_range(pair) : to_bf16_pair(pair);
}

// Stores the 16-bit element `index` in an array of words. The other half of the word may belong to another invocation,
// or lie outside the view, so atomics are used to leave it unchanged.
#define STORE_HALF(words, index, bits)                          \
    {                                                           \
        uint half_shift = index % 2u * 16u;                     \
        atomicAnd(words[index / 2u], ~(0xffffu << half_shift)); \
        atomicOr(words[index / 2u], (bits) << half_shift);      \
    }

#endif
