// From the lanes' sums to the output. One lane finishes each couple of each vector, so a team has at least
// COUPLES · VECTORS lanes.
#ifndef MATVEC_FINISH_GLSL
#define MATVEC_FINISH_GLSL

#include "problem.glsl"
#include "../activation.glsl"
#include "../narrow.glsl"

layout(constant_id = 17) const uint ACTIVATION = IDENTITY;
// What RoPE multiplies by.
layout(constant_id = 18) const float MAGNITUDE = 1.0;
// Whether the residual is a factor instead: the activations of a gate that had a dispatch of its own.
layout(constant_id = 19) const bool MULTIPLY = false;
layout(constant_id = 20) const uint OUT_FORMAT = F32;
// Which of the optional buffers are there. A small product is all latency, of which each branch is a part.
layout(constant_id = 24) const bool HAS_BIAS = false;
layout(constant_id = 25) const bool HAS_GATE_BIAS = false;
layout(constant_id = 26) const bool HAS_RESIDUAL = false;
layout(constant_id = 27) const bool HAS_INDICES = false;

layout(binding = 4) readonly buffer OptionalBias { float bias[]; };
layout(binding = 5) readonly buffer OptionalGateBias { float gate_bias[]; };
layout(binding = 6) readonly buffer OptionalResidual { float residual[]; };
layout(binding = 7) readonly buffer OptionalPositions { uint positions[]; };
layout(binding = 8) readonly buffer OptionalFrequencies { uvec2 frequencies[]; };
layout(binding = 9) readonly buffer OptionalIndices { uint indices[]; };
layout(binding = 10) buffer Out { uint out_words[]; };

// All that a lane needs to finish, but the sums. It is loaded first, so that the wait for it overlaps the wait for
// the matrix.
struct Ending {
    bool exists;
    uvec2 rows;
    vec2 bias;
    vec2 residual;
    uint position;
    uvec2 frequency;
    // The vector's index, or its row of the table.
    uint target;
};

bool turns(Work work, out uint pair) {
    pair = (work.first_couple + lane() % COUPLES) % (HEAD_SIZE / 2u);
    return pair < ROTATED / 2u;
}

// A lane with nothing to finish loads what another does, which takes no branch.
Ending load_ending(Work work) {
    uint vector = work.first_vector + lane() / COUPLES, pair;
    uvec2 rows = rows_of(work.first_couple + lane() % COUPLES);
    bool exists = lane() < COUPLES * VECTORS && vector < push.vectors && rows.x < push.rows;
    Ending ending = Ending(exists, rows, vec2(0), vec2(0), 0u, uvec2(0), vector);

    rows = min(rows, push.rows - 1u);
    vector = min(vector, push.vectors - 1u);
    if (HAS_BIAS) {
        if (!GATED) ending.bias.x = bias[FIRST(4, F32) + rows.x];
        ending.bias.y = bias[FIRST(4, F32) + rows.y];
    }
    if (HAS_GATE_BIAS) ending.bias.x = gate_bias[FIRST(5, F32) + rows.x];
    if (HAS_RESIDUAL) {
        uint start = FIRST(6, F32) + offset_of(work.batch, push.residual_batch_strides);
        ending.residual.x = residual[start + offset_of(uvec2(vector, rows.x), push.residual_strides)];
        ending.residual.y = residual[start + offset_of(uvec2(vector, rows.y), push.residual_strides)];
    }
    if (turns(work, pair)) {
        ending.position = positions[FIRST(7, F32) + vector * push.position_stride];
        ending.frequency = frequencies[pair];
    }
    if (HAS_INDICES) ending.target = indices[FIRST(9, F32) + vector * push.index_stride];
    return ending;
}

// The lanes that can sum with no shared memory. A workgroup has at most 128 such runs.
const uint NEAR_LANES = LANES < SUBGROUP ? LANES : SUBGROUP;
shared vec4 run_products[128];
shared float run_squares[128];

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

void store(uint index, float value) {
    index += FIRST(10, OUT_FORMAT);
    if (OUT_FORMAT == F32) {
        out_words[index] = floatBitsToUint(value);
        return;
    }
    STORE_HALF(out_words, index, OUT_FORMAT == F16 ? to_f16(value) : to_bf16(value))
}

// What the norm divides a vector by, as two factors whose product may be outside f32's range. It is zero until found.
vec2 extreme_inverse_rms = vec2(0);

// For a vector whose squares overflow or underflow. That is rare, so a lane sums them again by itself, scaled, and
// keeps the result for its later rows.
vec2 find_extreme_inverse_rms(Work work, bool is_huge) {
    if (extreme_inverse_rms.x != 0.0) return extreme_inverse_rms;
    float scale = power_of_two(is_huge ? -80 : 80);
    vec4 totals = vec4(0), squares = vec4(0);
    [[dont_unroll]] for (uint column = 0u; column < push.width; column += 16u) {
        [[unroll]] for (uint quad = 0u; quad < 4u; quad++) {
            precise vec4 x = scale * load_x(vector_start(work, lane() / COUPLES), column + 4u * quad, push.width);
            squares += x * x;
        }
        fold(totals, squares);
    }
    precise float epsilon = push.epsilon * scale * scale;
    return extreme_inverse_rms = vec2(scale, inversesqrt(dot(totals, vec4(1)) / float(push.width) + epsilon));
}

// The whole workgroup must call it.
void finish(Work work, Ending ending, Sums sums[MAX_VECTORS]) {
    Sums own = sum_team(sums);
    uint target = ending.target - push.first_table_row, pair;
    if (!ending.exists || target >= push.table_rows) return;

    vec2 values = lane() % COUPLES == 0u ? own.products.xy : own.products.zw;
    if (NORM) {
        float mean_square = own.squares / float(push.width) + push.epsilon;
        vec2 factors = vec2(1.0, inversesqrt(mean_square));
        if (mean_square > -LOWEST || mean_square < 1e-30) factors = find_extreme_inverse_rms(work, mean_square > 1.0);
        precise vec2 normalized = values * factors.x * factors.y;
        values = normalized;
    }
    values = push.scale * values + ending.bias;
    vec2 activated = activate(ACTIVATION, values.xyxy).xy;
    if (GATED) values.x = activated.x * values.y;
    else values = MULTIPLY ? activated * ending.residual : activated + ending.residual;
    if (turns(work, pair)) values = MAGNITUDE * rotate(values, ending.frequency, ending.position);

    uint start = offset_of(work.batch, push.out_batch_strides);
    store(start + offset_of(uvec2(target, ending.rows.x), push.out_strides), values.x);
    if (!GATED && ending.rows.y < push.rows) {
        store(start + offset_of(uvec2(target, ending.rows.y), push.out_strides), values.y);
    }
}

#endif
