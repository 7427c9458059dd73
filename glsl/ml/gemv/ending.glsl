// Finishes the sums of one row pair with one vector: the norm's division, the epilogue, RoPE and the store.
#ifndef GEMV_ENDING_GLSL
#define GEMV_ENDING_GLSL

#include "vectors.glsl"
#include "../matmul/epilogue.glsl"

// The factor by which RoPE scales the rotated elements.
layout(constant_id = 18) const float MAGNITUDE = 1.0;
// Whether the output is a table, in which each vector is written at its index.
layout(constant_id = 27) const bool SCATTERS = false;

// If MIXES, there is no RoPE, and these are the bits of the experts' weights.
layout(binding = 9) readonly buffer OptionalPositions { uint positions[]; };
layout(binding = 10) readonly buffer OptionalFrequencies { uvec2 frequencies[]; };

// All that an invocation needs to finish, except the sums. It is loaded first, to overlap the weights' latency.
struct Ending {
    bool exists;
    // An index among the workgroup's vectors.
    uint vector;
    uvec2 rows;
    Addends addends;
    bool rotates;
    uint position;
    uvec2 frequency;
    // The vector's row of the output.
    uint target;
    float expert_weight;
};

// An invocation with nothing to finish clamps its indices and loads anyway, which avoids a branch.
Ending load_ending(Work work, uint row_pair, uint vector) {
    uint row = work.first_vector + vector, pair = row_pair % (HEAD_SIZE / 2u);
    uvec2 rows = rows_of(row_pair);
    bool exists = vector < OUT_VECTORS && row < PROBLEM.rows && rows.x < PROBLEM.columns;

    row = MIXES ? 0u : min(row, PROBLEM.rows - 1u);
    uint bias_start = EXPERTS ? work.matrices.y * push.bias_stride : 0u;
    Addends addends = load_addends(work.batch, row, min(rows, PROBLEM.columns - 1u).xyxy, bias_start);
    Ending ending = Ending(exists, vector, rows, addends, pair < ROTATED / 2u, 0u, uvec2(0), row, 0.0);
    if (ending.rotates) {
        ending.position = positions[FIRST(9, F32) + row * push.position_stride];
        ending.frequency = frequencies[pair];
    }
    if (MIXES) {
        uint choice = min(own_choice(), PROBLEM.rows - 1u);
        ending.expert_weight = uintBitsToFloat(positions[FIRST(9, F32) + work.batch * push.position_stride + choice]);
    }
    if (SCATTERS) ending.target = load_index(0u, row);
    return ending;
}

// The vec4s in one iteration of the rare loop below. With subgroup operations, one keeps the code short. Otherwise,
// four keep the loop within lavapipe's limit on iterations.
const uint LOADS_PER_ITERATION = SUBGROUP > 1u ? 1u : 4u;

// The vector's inverse RMS, or zero until it is computed. It is two factors, whose product may be outside f32's range.
vec2 extreme_inverse_rms = vec2(0);

// The inverse RMS of a vector whose squares overflow or underflow. That is rare, so each invocation sums the scaled
// squares by itself, and keeps the result for its later rows.
vec2 find_extreme_inverse_rms(Work work, uint vector, bool is_huge) {
    if (extreme_inverse_rms.x != 0.0) return extreme_inverse_rms;
    float scale = extreme_scale(is_huge), total = 0.0, squares = 0.0;
    [[dont_unroll]] for (uint column = 0u; column < PROBLEM.k_len; column += 4u * LOADS_PER_ITERATION) {
        [[unroll]] for (uint vec = 0u; vec < LOADS_PER_ITERATION; vec++) {
            precise vec4 x = scale * load_vector(vector, vector_start(work, vector), column + 4u * vec, PROBLEM.k_len);
            squares += dot(x, x);
        }
        fold(total, squares);
    }
    precise float epsilon = push.epsilon * scale * scale;
    return extreme_inverse_rms = vec2(scale, inversesqrt(total / float(PROBLEM.k_len) + epsilon));
}

// The four weights at `column` of the row that starts at `start`. `column` is below K, and any of the four that is not
// gives zero. Each kernel defines this function.
vec4 load_weights(uint start, bool is_gate, uint column);

// The slow path: one invocation recomputes its sums in f32, from a vector that it first multiplies by the two `factors`.
vec2 recompute_sums(Work work, Ending ending, vec2 factors) {
    vec2 sums = vec2(0);
    [[dont_unroll]] for (uint row = 0u; row < 2u + OPAQUE_ZERO; row++) {
        uint start = start_of_row(work, row == 0u ? ending.rows.x : ending.rows.y);
        float total = 0.0, sum = 0.0;
        // Stop at the first NaN, so that a model that has diverged stays fast.
        [[dont_unroll]] for (uint column = 0u; column < PROBLEM.k_len && !is_nan(vec4(total)).x; column += 4u) {
            precise vec4 x = load_vector(ending.vector, vector_start(work, ending.vector), column, PROBLEM.k_len);
            if (NORM) x = x * factors.x * factors.y * load_norm(0u, column, PROBLEM.k_len);
            sum += dot(load_weights(start, is_of_gate(row), column), x);
            fold(total, sum);
        }
        sums = vec2(sums.y, total);
    }
    return sums;
}

// `squares` is the sum of the vector's squares, if there is a norm. `is_narrow` says that the sums came through f16,
// and must be a compile-time constant.
void finish(Work work, Ending ending, vec2 sums, float squares, bool is_narrow) {
    uint target = SCATTERS ? ending.target - push.first_index : ending.target;
    if (!ending.exists || SCATTERS && target >= push.bound_indices) return;

    // A sum that overflowed in f16, or before the norm's division, may still have a finite result.
    bool is_out_of_range = any(greaterThanEqual(floatBitsToUint(sums) & MAGNITUDE_BITS, uvec2(INFINITY_BITS)));
    vec2 factors = vec2(1);
    if (NORM) {
        float mean_square = squares / float(PROBLEM.k_len) + push.epsilon;
        factors.y = inversesqrt(mean_square);
        if (is_extreme(mean_square)) {
            factors = find_extreme_inverse_rms(work, ending.vector, mean_square > 1.0);
            // The products may have underflowed if the vector is still below 1 after its scaling. With an infinity in
            // the vector, the result is NaN in any case.
            is_out_of_range = mean_square > 1.0 ? is_out_of_range && factors.y > 0.0 : factors.y > 1.0;
        }
        precise vec2 normalized = sums * factors.x * factors.y;
        sums = normalized;
    }
    if ((is_narrow || NORM) && is_out_of_range) sums = recompute_sums(work, ending, factors);
    Sums4 vec = GATED ? Sums4(sums.yyyy, sums.xxxx) : Sums4(sums.xyxy, vec4(0));
    if (!work.has_expert) drop_expert(work.is_skipped, vec, ending.addends);
    vec2 values = MIXES ? sums + ending.addends.residual.xy : epilogue(vec, ending.addends).xy;
    if (ending.rotates) values = MAGNITUDE * rotate(values, ending.frequency, ending.position);

    uint start = work.batch * PROBLEM.out_batch_stride + target * PROBLEM.out_row_stride;
    store_element(start + ending.rows.x * PROBLEM.out_column_stride, values.x);
    if (!GATED && ending.rows.y < PROBLEM.columns) store_element(start + ending.rows.y * PROBLEM.out_column_stride, values.y);
}

#endif
