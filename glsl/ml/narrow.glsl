// Stores of the 16-bit types. `ieee.glsl` has the conversions.
#ifndef NARROW_GLSL
#define NARROW_GLSL

#include "format.glsl"

// For the operands of a GEMM. Those that become f16 must have been scaled into its range: see `row_scale.glsl`.
uint to_operand_pair(uint format, vec2 pair) {
    return format == F16 ? to_f16_pair_in_range(pair) : to_bf16_pair(pair);
}

// Stores element `index` of 16 bits in an array of words. The other half of its word may be another invocation's, or
// lie outside the view, and atomics leave it alone.
#define STORE_HALF(words, index, bits)                          \
    {                                                           \
        uint half_shift = index % 2u * 16u;                     \
        atomicAnd(words[index / 2u], ~(0xffffu << half_shift)); \
        atomicOr(words[index / 2u], (bits) << half_shift);      \
    }

#endif
