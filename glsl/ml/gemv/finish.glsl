// From the lanes' sums to the output. One lane finishes each couple of each vector, so a team has at least
// COUPLES · VECTORS lanes.
#ifndef GEMV_FINISH_GLSL
#define GEMV_FINISH_GLSL

#include "vectors.glsl"
#include "../matmul/epilogue.glsl"

// What RoPE multiplies by.
layout(constant_id = 18) const float MAGNITUDE = 1.0;
// Whether the output is a table, of which indices pick each vector's row.
layout(constant_id = 27) const bool SCATTERS = false;

layout(binding = 9) readonly buffer OptionalPositions { uint positions[]; };
layout(binding = 10) readonly buffer OptionalFrequencies { uvec2 frequencies[]; };

// All that a lane needs to finish, but the sums. It is loaded first, so that the wait for it overlaps the wait for
// the matrix.
struct Ending {
    bool exists;
    uvec2 rows;
    Addends addends;
    uint position;
    uvec2 frequency;
    // The vector's row of the output.
    uint target;
};

bool rotates(Work work, out uint pair) {
    pair = (work.first_couple + lane() % COUPLES) % (HEAD_SIZE / 2u);
    return pair < ROTATED / 2u;
}

// A lane with nothing to finish loads what another does, which takes no branch.
Ending load_ending(Work work) {
    uint vector = work.first_vector + lane() / COUPLES, pair;
    uvec2 rows = rows_of(work.first_couple + lane() % COUPLES);
    bool exists = lane() < COUPLES * VECTORS && vector < PROBLEM.rows && rows.x < PROBLEM.columns;

    vector = min(vector, PROBLEM.rows - 1u);
    uint bias_start = EXPERTS ? work.matrices.y * push.bias_stride : 0u;
    Addends addends = load_addends(work.batch, vector, min(rows, PROBLEM.columns - 1u).xyxy, bias_start);
    Ending ending = Ending(exists, rows, addends, 0u, uvec2(0), vector);
    if (rotates(work, pair)) {
        ending.position = positions[FIRST(9, F32) + vector * push.position_stride];
        ending.frequency = frequencies[pair];
    }
    if (SCATTERS) ending.target = load_index(0u, vector);
    return ending;
}

// The lanes that can sum with no shared memory. A workgroup has at most 128 such runs.
const uint NEAR_LANES = LANES < SUBGROUP ? LANES : SUBGROUP;
shared vec4 run_products[128];

// Gives each lane that finishes the whole team's sums for its vector. The whole workgroup must call it.
Sums sum_team(Sums sums[MAX_VECTORS]) {
    Sums own = Sums(vec4(0), 0.0);
    [[unroll]] for (uint vector = 0u; vector < VECTORS; vector++) {
        Sums near = sums[vector];
#ifdef REDUCE_SUBGROUP
        [[unroll]] for (uint mask = 1u; mask < NEAR_LANES; mask *= 2u) {
            [[unroll]] for (uint row = 0u; row < ROWS; row++) {
                near.products[row] += subgroupShuffleXor(near.products[row], mask);
            }
            if (NORM) near.squares += subgroupShuffleXor(near.squares, mask);
        }
#endif
        bool is_own = lane() / COUPLES == vector;
        if (LANES == NEAR_LANES) {
            if (is_own) own = near;
            continue;
        }
        uint run = invocation() / NEAR_LANES;
        barrier();  // The last sums may still be being read.
        if (invocation() % NEAR_LANES == 0u) {
            run_products[run] = near.products;
            if (NORM) run_squares[run] = near.squares;
        }
        barrier();
        if (is_own) {
            // In groups, so that the rounding errors of up to 128 equal terms do not add up.
            const uint RUNS = LANES / NEAR_LANES, GROUP = RUNS < 16u ? RUNS : 16u;
            for (uint first = team() * RUNS; first < (team() + 1u) * RUNS; first += GROUP) {
                Sums group = Sums(run_products[first], NORM ? run_squares[first] : 0.0);
                [[unroll]] for (uint i = 1u; i < GROUP; i++) {
                    group.products += run_products[first + i];
                    if (NORM) group.squares += run_squares[first + i];
                }
                own = Sums(own.products + group.products, own.squares + group.squares);
            }
        }
    }
    return own;
}

// What the norm divides a vector by, as two factors whose product may be outside f32's range. It is zero until found.
vec2 extreme_inverse_rms = vec2(0);

// For a vector whose squares overflow or underflow. That is rare, so a lane sums them again by itself, scaled, and
// keeps the result for its later rows.
vec2 find_extreme_inverse_rms(Work work, bool is_huge) {
    if (extreme_inverse_rms.x != 0.0) return extreme_inverse_rms;
    float scale = extreme_scale(is_huge);
    vec4 totals = vec4(0), squares = vec4(0);
    [[dont_unroll]] for (uint column = 0u; column < PROBLEM.depth; column += 16u) {
        [[unroll]] for (uint quad = 0u; quad < 4u; quad++) {
            uint vector = lane() / COUPLES;
            precise vec4 x = scale * load_vector(vector, vector_start(work, vector), column + 4u * quad, PROBLEM.depth);
            squares += x * x;
        }
        fold(totals, squares);
    }
    precise float epsilon = push.epsilon * scale * scale;
    return extreme_inverse_rms = vec2(scale, inversesqrt(dot(totals, vec4(1)) / float(PROBLEM.depth) + epsilon));
}

// The whole workgroup must call it.
void finish(Work work, Ending ending, Sums sums[MAX_VECTORS]) {
    Sums own = sum_team(sums);
    uint target = SCATTERS ? ending.target - push.first_index : ending.target, pair;
    if (!ending.exists || SCATTERS && target >= push.bound_indices) return;

    vec2 values = lane() % COUPLES == 0u ? own.products.xy : own.products.zw;
    if (NORM) {
        float mean_square = own.squares / float(PROBLEM.depth) + push.epsilon;
        vec2 factors = vec2(1.0, inversesqrt(mean_square));
        if (is_extreme(mean_square)) factors = find_extreme_inverse_rms(work, mean_square > 1.0);
        precise vec2 normalized = values * factors.x * factors.y;
        values = normalized;
    }
    Quad quad = GATED ? Quad(values.yyyy, values.xxxx) : Quad(values.xyxy, vec4(0));
    if (!work.has_expert) drop_expert(work.is_skipped, quad, ending.addends);
    values = epilogue(quad, ending.addends).xy;
    if (rotates(work, pair)) values = MAGNITUDE * rotate(values, ending.frequency, ending.position);

    uint start = work.batch * PROBLEM.out_batch_stride + target * PROBLEM.out_row_stride;
    store_element(start + ending.rows.x * PROBLEM.out_column_stride, values.x);
    if (!GATED && ending.rows.y < PROBLEM.columns) store_element(start + ending.rows.y * PROBLEM.out_column_stride, values.y);
}

#endif
