// An online softmax that stays accurate over a million keys, for the kernels that sum in f32.
//
// It keeps the weighted mean of the values, not their sum. Each block of keys moves the mean by a small difference, so
// rounding errors do not pile up where the values are constant or share an offset.
#ifndef ATTENTION_RUNNING_GLSL
#define ATTENTION_RUNNING_GLSL

#include "operands.glsl"
#include "../compensated.glsl"

// One row's running maximum and total weight, with the total's compensation term.
struct Running {
    float top;
    float total;
    float lost;
};
#define NO_KEYS Running(LOWEST, 0.0, 0.0)

// Rescales a row for a block whose highest score is `peak`. Each rescaling adds an error, so the top rises only if a
// weight would exceed 256.
void raise_top(inout Running row, float peak) {
    bool rises = peak - row.top > 8.0 * SCORE_BIT;
    float decay = rises ? weight_of(row.top - peak) : 1.0;
    row = Running(rises ? peak : row.top, row.total * decay, row.lost * decay);
}

// Adds the weight of a block, and returns the factors that `blend` takes. The block's values must then be weighted
// with their weights times `normalizer(row.total)`.
vec2 add_weight(inout Running row, float weight) {
    float before = row.total;
    row.lost += weight;
    fold(row.total, row.lost);
    // A block that outweighs all before it replaces the mean, since a difference from a much larger mean would cancel.
    return (weight > before ? vec2(before, 0.0) : vec2(0.0, weight)) * normalizer(row.total) + vec2(weight <= before, 0.0);
}

// The mean after a block, from the block's weighted values.
vec4 blend(vec4 mean, vec4 block, vec2 factors) {
    precise vec4 result = fma(mean, factors.xxxx, fma(mean, -factors.yyyy, block));
    return result;
}

#endif
