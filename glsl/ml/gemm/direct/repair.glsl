// The slow path of `gemm_direct.comp`, which recomputes a sum in f32 from the operands. It is for the rare sums that
// are infinite or NaN because a value is outside f16's range, and for an unexpected fragment layout.
#ifndef GEMM_DIRECT_REPAIR_GLSL
#define GEMM_DIRECT_REPAIR_GLSL

float exact_sum(Tile tile, uint row, uint column, bool is_gate) {
    uint a_start = a_row_start(tile, row), b_start = b_column_start(tile, column);
    float scale = A_SCALED ? inverse_row_scale(a_peak_of(tile, row)) : 1.0, total = 0.0, sum = 0.0;
    // Stop at the first NaN, so that a model that has diverged stays fast.
    [[dont_unroll]] for (uint k = tile.begin; k < tile.end && !is_nan(vec4(total)).x; k += 8u) {
        mat2x4 x = widen(load_vec8(a_packet(a_start + k))) * scale, weights = exact_weights(b_start, k, is_gate);
        sum += dot(x[0], weights[0]) + dot(x[1], weights[1]);
        fold(total, sum);
    }
    return total;
}

bool is_finite(vec4 sums) {
    return all(lessThan(floatBitsToUint(sums) & MAGNITUDE_BITS, uvec4(INFINITY_BITS)));
}

// With float weights and no HIGH_LOW, a sum is infinite or NaN only if the true sum is. But if RAGGED, the last weights
// are also multiplied by the zeros past K, which turns an infinity into NaN.
bool is_sound(Sums4 vec) {
    bool may_overflow = QUANTIZED || HIGH_LOW || RAGGED;
    return !may_overflow || is_finite(vec.sums) && is_finite(vec.gate_sums);
}

void repair(Tile tile, inout Stack stack) {
    bool is_trusted = !(MMA_LAYOUT && layout_differs), are_sound = is_trusted;
    EACH(i, stack.count) are_sound = are_sound && is_sound(stack.vec4s[i]);
    if (are_sound) return;
    [[dont_unroll]] for (uint i = 0u; i < stack.count; i++) {
        uint row = stack.row + i * stack.row_step;
        bool is_kept = is_trusted && is_sound(stack.vec4s[0]) || !is_in_output(tile, row, stack.column);
        [[dont_unroll]] for (uint j = 0u; !is_kept && j < (GATED ? 8u : 4u); j++) {
            float sum = exact_sum(tile, row, stack.column + j % 4u, GATED && j >= 4u);
            if (j < 4u) stack.vec4s[0].sums = vec4(stack.vec4s[0].sums.yzw, sum);
            else stack.vec4s[0].gate_sums = vec4(stack.vec4s[0].gate_sums.yzw, sum);
        }
        rotate(stack);
    }
}

#endif
