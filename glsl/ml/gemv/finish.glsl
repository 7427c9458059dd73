// From the sums of a lane group's lanes to the output. One lane finishes each row pair of each vector, so a lane group has
// at least ROW_PAIRS · VECTORS lanes.
#ifndef GEMV_FINISH_GLSL
#define GEMV_FINISH_GLSL

#include "ending.glsl"

Ending load_ending(Work work) {
    return load_ending(work, work.first_row_pair + lane() % ROW_PAIRS, lane() / ROW_PAIRS);
}

// The lanes that can sum with no shared memory. A workgroup has at most 128 such runs.
const uint NEAR_LANES = LANES < SUBGROUP ? LANES : SUBGROUP, NEAR_RUNS = LANES / NEAR_LANES;
shared vec2 run_products[2u * 128u];

// The products of the lane's own row pair and the squares, summed over the near lanes.
vec3 sum_near(LaneSums sums) {
    bool is_second = lane() % ROW_PAIRS == 1u;
    vec3 own = vec3(is_second ? sums.products.zw : sums.products.xy, sums.squares);
#ifdef REDUCE_SUBGROUP
    [[unroll]] for (uint mask = 1u; mask < NEAR_LANES; mask *= 2u) {
        // Neighbours first trade the row pairs that they do not finish, which halves the later shuffles.
        own.xy += subgroupShuffleXor(mask < ROW_PAIRS ? (is_second ? sums.products.xy : sums.products.zw) : own.xy, mask);
        if (NORM) own.z += subgroupShuffleXor(own.z, mask);
    }
#endif
    return own;
}

// The same over the whole lane group, for the lanes that finish. The whole workgroup must call it.
vec3 sum_far(LaneSums sums, bool finishes, bool is_first_call) {
    vec3 near = sum_near(sums);
    uint run = invocation() / NEAR_LANES, place = invocation() % NEAR_LANES;
    if (!is_first_call) barrier();  // The last sums may still be being read.
    if (NEAR_LANES == 1u) {
        run_products[2u * run] = sums.products.xy;
        run_products[2u * run + 1u] = sums.products.zw;
    } else if (place < ROW_PAIRS) {
        run_products[2u * run + place] = near.xy;
    }
    if (NORM && place == 0u) run_squares[run] = near.z;
    barrier();

    // In groups, so that the rounding errors of up to 128 equal terms do not add up.
    const uint GROUP = NEAR_RUNS < 16u ? NEAR_RUNS : 16u;
    vec3 total = vec3(0);
    if (NEAR_RUNS == GROUP || finishes) for (uint first = 0u; first < NEAR_RUNS; first += GROUP) {
        vec3 group = vec3(0);
        [[unroll]] for (uint i = 0u; i < GROUP; i++) {
            uint at = lane_group() * NEAR_RUNS + first + i;
            group += vec3(run_products[2u * at + lane() % ROW_PAIRS], NORM ? run_squares[at] : 0.0);
        }
        total += group;
    }
    return total;
}

// The lane's share of the weighted sum of the experts' results. The first lanes of each choice have its biases.
vec4 mixed(Work work, Ending ending, vec4 products) {
    vec2 own = ending.addends.bias.xy;
    vec4 bias = row_lane() == 0u ? vec4(own, 0, 0) : row_lane() < ROW_PAIRS ? vec4(0, 0, own) : vec4(0);
    vec4 results = work.has_expert ? PROBLEM.scale * products + bias : vec4(work.is_skipped ? 0.0 : NOT_A_NUMBER);
    return own_choice() < PROBLEM.rows ? ending.expert_weight * results : vec4(0);
}

// The whole workgroup must call it. `is_first_call` spares a barrier, and must be known to the compiler.
void finish(Work work, Ending ending, LaneSums sums[MAX_VECTORS], bool is_first_call) {
    vec3 own = vec3(0);
    if (MIXES) sums[0].products = mixed(work, ending, sums[0].products);
    [[unroll]] for (uint vector = 0u; vector < OUT_VECTORS; vector++) {
        bool finishes = OUT_VECTORS == 1u || ending.vector == vector;
        vec3 total;
        if (NEAR_RUNS == 1u) total = sum_near(sums[vector]);
        else total = sum_far(sums[vector], ending.vector == vector, is_first_call && !UPDATE && vector == 0u);
        if (finishes) own = total;
    }
    finish(work, ending, own.xy, own.z);
}

#endif
