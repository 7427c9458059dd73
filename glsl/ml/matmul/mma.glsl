// Fragments that are filled from registers, in the layout of NVIDIA's `mma.sync`: 16 × 8 × 16 of f16, on 32 lanes. The
// kernel defines the types Operand, Left, Right and Sums.
//
// Lane `4 g + q` holds elements `2 q`, `2 q + 1`, `2 q + 8` and `2 q + 9` along K, for rows `g` and `g + 8` of the left
// fragment and column `g` of the right one. It holds the sums of rows `g` and `g + 8` with columns `2 q` and `2 q + 1`.
// The driver numbers a lane's elements row by row.
#ifndef MATMUL_MMA_GLSL
#define MATMUL_MMA_GLSL

// The words are in the order of the instruction's registers: (g, 2q), (g + 8, 2q), (g, 2q + 8), (g + 8, 2q + 8).
Left left_from(uvec4 words) {
    Left fragment;
    words = words.xzyw;
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        f16vec2 pair = unpackFloat2x16(words[i]);
        fragment[2u * i] = Operand(pair.x);
        fragment[2u * i + 1u] = Operand(pair.y);
    }
    return fragment;
}

Right right_from(uvec2 words) {
    Right fragment;
    [[unroll]] for (uint i = 0u; i < 2u; i++) {
        f16vec2 pair = unpackFloat2x16(words[i]);
        fragment[2u * i] = Operand(pair.x);
        fragment[2u * i + 1u] = Operand(pair.y);
    }
    return fragment;
}

#endif
