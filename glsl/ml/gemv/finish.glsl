// Reduces a lane group's sums and writes the output. One lane finishes each row pair of each vector, so a lane group
// has at least ROW_PAIRS · VECTORS lanes.
#ifndef GEMV_FINISH_GLSL
#define GEMV_FINISH_GLSL

#include "ending.glsl"

Ending load_ending(Work work) {
    return load_ending(work, work.first_row_pair + lane() % ROW_PAIRS, lane() / ROW_PAIRS);
}

// A *cluster* is the neighbouring lanes of a lane group that are in one subgroup, and so can sum with no shared memory.
// A workgroup has at most 128 clusters.
const uint CLUSTER_LANES = LANES < SUBGROUP ? LANES : SUBGROUP, CLUSTERS = LANES / CLUSTER_LANES;
shared vec2 cluster_products[2u * 128u];

// The products of the lane's own row pair and the squares, summed over its cluster.
vec3 sum_cluster(LaneSums sums) {
    bool is_second = lane() % ROW_PAIRS == 1u;
    vec3 own = vec3(is_second ? sums.products.zw : sums.products.xy, sums.squares);
#ifdef REDUCE_SUBGROUP
    [[unroll]] for (uint mask = 1u; mask < CLUSTER_LANES; mask *= 2u) {
        // Neighbours first trade the row pairs that they do not finish, which halves the later shuffles.
        own.xy += subgroupShuffleXor(mask < ROW_PAIRS ? (is_second ? sums.products.xy : sums.products.zw) : own.xy, mask);
        if (NORM) own.z += subgroupShuffleXor(own.z, mask);
    }
#endif
    return own;
}

// As `sum_cluster`, over the whole lane group, for the lanes that finish. The whole workgroup must call it.
vec3 sum_lane_group(LaneSums sums, bool finishes, bool is_first_call) {
    vec3 cluster_sums = sum_cluster(sums);
    uint cluster = invocation() / CLUSTER_LANES, place = invocation() % CLUSTER_LANES;
    if (!is_first_call) barrier();  // The previous sums may still be being read.
    if (CLUSTER_LANES == 1u) {
        cluster_products[2u * cluster] = sums.products.xy;
        cluster_products[2u * cluster + 1u] = sums.products.zw;
    } else if (place < ROW_PAIRS) {
        cluster_products[2u * cluster + place] = cluster_sums.xy;
    }
    if (NORM && place == 0u) cluster_squares[cluster] = cluster_sums.z;
    barrier();

    // Sum in groups, so that the rounding errors of up to 128 equal terms do not accumulate.
    const uint GROUP = CLUSTERS < 16u ? CLUSTERS : 16u;
    vec3 total = vec3(0);
    if (CLUSTERS == GROUP || finishes) for (uint first = 0u; first < CLUSTERS; first += GROUP) {
        vec3 group = vec3(0);
        [[unroll]] for (uint i = 0u; i < GROUP; i++) {
            uint at = lane_group() * CLUSTERS + first + i;
            group += vec3(cluster_products[2u * at + lane() % ROW_PAIRS], NORM ? cluster_squares[at] : 0.0);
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

// The whole workgroup must call it. `is_first_call` saves a barrier, and must be a compile-time constant.
void finish(Work work, Ending ending, LaneSums sums[MAX_VECTORS], bool is_first_call) {
    vec3 own = vec3(0);
    if (MIXES) sums[0].products = mixed(work, ending, sums[0].products);
    [[unroll]] for (uint vector = 0u; vector < OUT_VECTORS; vector++) {
        bool finishes = OUT_VECTORS == 1u || ending.vector == vector;
        vec3 total;
        if (CLUSTERS == 1u) total = sum_cluster(sums[vector]);
        else total = sum_lane_group(sums[vector], ending.vector == vector, is_first_call && !UPDATE && vector == 0u);
        if (finishes) own = total;
    }
    finish(work, ending, own.xy, own.z, false);
}

#endif
