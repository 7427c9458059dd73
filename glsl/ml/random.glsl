// Random numbers as a function of a counter and a seed.
#ifndef RANDOM_GLSL
#define RANDOM_GLSL

#include "format.glsl"

// Philox 4x32-10, of Salmon, Moraes, Dror and Shaw.
uvec4 philox(uvec4 counter, uvec2 key) {
    [[unroll]] for (uint i = 0u; i < 10u; i++) {
        uvec2 high, low;
        umulExtended(uvec2(0xd2511f53u, 0xcd9e8d57u), counter.xz, high, low);
        counter = uvec4(high.y ^ counter.y ^ key.x, low.y, high.x ^ counter.w ^ key.y, low.x);
        key += uvec2(0x9e3779b9u, 0xbb67ae85u);
    }
    return counter;
}

// Maps uniform numbers in [0, 1) to exponentially distributed ones. Near zero `log(1 − u)` would lose all precision, so
// a series is used there.
vec4 exponential(vec4 u) {
    vec4 series = u * (1.0 + u * (1.0 / 2.0 + u * (1.0 / 3.0 + u * (1.0 / 4.0))));
    return mix(-log(1.0 - u), series, lessThan(u, vec4(1.0 / 32.0)));
}

// The Gumbel noise for the four logits that start at `4 * vec`, in one row of a batch.
vec4 gumbel_noise(uvec2 seed, uint draw, uint row, uint vec) {
    uvec4 bits = philox(uvec4(vec, draw, row, 0), seed);
    return -log(exponential(min((vec4(bits) + 0.5) / 4294967296.0, 1.0 - 1.0 / 16777216.0)));
}

// Scores whose argmax is a sample from the softmax. Both forms have the same argmax, and each is used where it cannot
// overflow.
vec4 noisy_logits(vec4 logits, vec4 noise, float temperature) {
    return temperature > 1.0 ? logits / min(temperature, 1e37) + noise : logits + temperature * noise;
}

#endif
