// The vectors that a GEMV multiplies: the rows of A, plus the RMS norm of an update if there is one.
//
// The division of the vectors' own norm is deferred to the end, but that of the update's norm cannot be, since it
// scales only one term of the sum. So each workgroup first makes a pass over its vectors' updates.
// @element update: u8
// @element update_norm: u8
#ifndef GEMV_VECTORS_GLSL
#define GEMV_VECTORS_GLSL

#include "work.glsl"

// The format of the weights of the update's norm. The update itself has A's format and strides.
layout(constant_id = 60) const uint UPDATE_NORM_FORMAT = ABSENT;
const bool UPDATE = UPDATE_NORM_FORMAT != ABSENT;
// The push constants already fill the 128 bytes that Vulkan guarantees.
layout(constant_id = 61) const float UPDATE_EPSILON = 0.0;
// The vec4s of an update that an invocation loads before it uses the first.
layout(constant_id = 62) const uint UPDATE_STEPS = 1u;

FLOAT_INPUT(11, OptionalUpdate, load_update, A_FORMAT)
FLOAT_INPUT(12, OptionalUpdateNorm, load_update_norm, UPDATE_NORM_FORMAT)

// A sum of squares for each *cluster*: neighbouring invocations that can sum with no shared memory. A workgroup has at
// most 128 clusters.
shared float cluster_squares[128];

// Whether the squares behind a mean overflowed, or may have underflowed.
bool is_extreme(float mean_square) {
    return mean_square > -LOWEST || mean_square < 1e-30;
}

// A scale that brings such squares into f32's range.
float extreme_scale(bool is_huge) {
    return power_of_two(is_huge ? -80 : 80);
}

// The inverse RMS of each vector's update, as two factors whose product may be outside f32's range.
vec2 update_factors[MAX_VECTORS];

// A dynamic index would move the array out of registers.
vec2 update_factors_of(uint vector) {
    vec2 factors = update_factors[0];
    [[unroll]] for (uint i = 1u; i < VECTORS; i++) factors = i == vector ? update_factors[i] : factors;
    return factors;
}

// This invocation's part of the sum of a scaled update's squares, which `sharers` neighbouring invocations compute.
float update_squares(uint start, float scale, uint sharers) {
    float total = 0.0, squares = 0.0;
    [[dont_unroll]] for (uint tile = 0u; tile < PROBLEM.k_len; tile += 4u * UPDATE_STEPS * sharers) {
        vec4 vec4s[MAX_STEPS];
        [[unroll]] for (uint step = 0u; step < UPDATE_STEPS; step++) {
            vec4s[step] = load_update(start, tile + 4u * (step * sharers + invocation() % sharers), PROBLEM.k_len);
        }
        [[unroll]] for (uint step = 0u; step < UPDATE_STEPS; step++) {
            precise vec4 scaled = scale * vec4s[step];
            squares += dot(scaled, scaled);
        }
        fold(total, squares);
    }
    return total;
}

// Sums in groups, so that the rounding errors of up to 128 equal terms do not accumulate. `count` is a power of two.
float sum_cluster_squares(uint first, uint count) {
    float total = 0.0;
    for (uint group = first; group < first + count; group += 16u) {
        float sum = 0.0;
        [[unroll]] for (uint i = 0u; i < min(count, 16u); i++) sum += cluster_squares[group + i];
        total += sum;
    }
    return total;
}

// The whole workgroup must call it, before it loads a vector. Each vector gets an equal share of the invocations.
void find_update_factors(Work work) {
    uint sharers = gl_WorkGroupSize.x / VECTORS, cluster_len = min(sharers, SUBGROUP), own = invocation() / sharers;
    [[unroll]] for (uint vector = 0u; vector < VECTORS; vector++) update_factors[vector] = vec2(1.0);

    // A second pass scales the updates whose squares were out of range. Every invocation reads the same sums, so all
    // agree on whether there is one.
    bool repeats = false;
    [[dont_unroll]] do {
        float squares = update_squares(vector_start(work, own), update_factors_of(own).x, sharers);
#ifdef REDUCE_SUBGROUP
        [[unroll]] for (uint mask = 1u; mask < cluster_len; mask *= 2u) squares += subgroupShuffleXor(squares, mask);
#endif
        if (repeats) barrier();  // The first pass's sums may still be being read.
        if (invocation() % cluster_len == 0u) cluster_squares[invocation() / cluster_len] = squares;
        barrier();

        bool is_first = !repeats;
        repeats = false;
        [[unroll]] for (uint vector = 0u; vector < VECTORS; vector++) {
            uint clusters = sharers / cluster_len;
            float scale = update_factors[vector].x;
            precise float epsilon = UPDATE_EPSILON * scale * scale;
            float mean_square = sum_cluster_squares(vector * clusters, clusters) / float(PROBLEM.k_len) + epsilon;
            if (is_first && is_extreme(mean_square)) {
                scale = extreme_scale(mean_square > 1.0);
                repeats = true;
            }
            update_factors[vector] = vec2(scale, inversesqrt(mean_square));
        }
    } while (repeats);
}

// Four elements of one of the lane group's vectors, which starts at `start`. Those past `width` are not read.
vec4 load_vector(uint vector, uint start, uint column, uint width) {
    vec4 x = load_x(start, column, width);
    if (UPDATE) {
        vec2 factors = update_factors_of(vector);
        precise vec4 normalized = load_update(start, column, width) * factors.x * factors.y;
        x += normalized * load_update_norm(0u, column, width);
    }
    return x;
}

#endif
