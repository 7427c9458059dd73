// The partial result of attention over some rows of a cache, as the two kernels exchange it.
//
// With weights exp(score - top), a slot holds one head's weighted values, then `top`, then the sum of
// the weights. `top` is finite even where there were no rows.
#ifndef ATTENTION_GLSL
#define ATTENTION_GLSL

uint slot_start(uint head, uint split, uint splits, uint head_size) {
    return (head * splits + split) * (head_size + 2u);
}

// The top score has the weight 1, so only a head with no rows has a smaller sum. It gives zeros.
float weighted_mean(float values, float weights) {
    return values / max(weights, 1.0);
}

#endif
