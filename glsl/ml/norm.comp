#version 460
// RMS norm, or layer norm if CENTERED, or L2 norm if UNIT_LENGTH.
// @variants REDUCE: subgroup shared
// @element x: any
// @element residual: any
// @element weight: any
// @element bias: any
// @element sum: any
// @element out: any

#include "normalize.glsl"
#include "nan.glsl"

layout(constant_id = 11) const bool CENTERED = false;
layout(constant_id = 12) const uint RESIDUAL_ACCESS = ABSENT;
layout(constant_id = 13) const uint WEIGHT_ACCESS = ABSENT;
layout(constant_id = 14) const uint BIAS_ACCESS = ABSENT;
layout(constant_id = 15) const uint SUM_ACCESS = ABSENT;
layout(constant_id = 16) const bool UNIT_LENGTH = false;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 shape;
    uvec4 x_strides;
    uvec4 residual_strides;
    uvec4 sum_strides;
    uvec4 out_strides;
    uint weight_step;
    uint bias_step;
    float epsilon;
} push;

STRIDED_INPUT(0, X, load_x, X_ACCESS)
STRIDED_INPUT(1, OptionalResidual, load_residual, RESIDUAL_ACCESS)
STRIDED_INPUT(2, OptionalWeight, load_weight, WEIGHT_ACCESS)
STRIDED_INPUT(3, OptionalBias, load_bias, BIAS_ACCESS)
STRIDED_OUTPUT(4, OptionalSum, store_sum, SUM_ACCESS)
STRIDED_OUTPUT(5, Out, store, OUT_ACCESS)

uvec3 place;
vec4 x[MAX_STEPS], weight[MAX_STEPS];

Row row_of(uvec4 strides) {
    return row_at(place, push.shape, strides);
}

// The weights are loaded together with the row, so that a short kernel waits for memory only once.
void load_tile(uint tile) {
    vec4 residual[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        uint column = column_of(tile, step);
        x[step] = load_x(row_of(push.x_strides), column);
        if (RESIDUAL_ACCESS != ABSENT) residual[step] = load_residual(row_of(push.residual_strides), column);
        if (WEIGHT_ACCESS != ABSENT) weight[step] = load_weight(row_of(uvec4(0, 0, 0, push.weight_step)), column);
    }
    if (RESIDUAL_ACCESS == ABSENT) return;
    [[unroll]] for (uint step = 0u; step < STEPS; step++) x[step] += residual[step];
}

float mean_of(vec4 sums) {
    return sum_over(LANES, (sums.x + sums.y) + (sums.z + sums.w)) / float(push.shape.w);
}

// The element with the largest magnitude. Rotating the sign into the lowest bit lets one integer maximum find it.
float find_peak() {
    uvec4 keys = uvec4(0);
    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) load_tile(tile);
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            uvec4 bits = floatBitsToUint(x[step]);
            keys = max(keys, bits << 1 | bits >> 31);
        }
    }
    uint key = reduce(UINT_MAX, max(max(keys.x, keys.y), max(keys.z, keys.w)), LANES);
    return uintBitsToFloat(key >> 1 | key << 31);
}

// The statistics are those of `x * scale`, where `scale` is a power of two that keeps their squares within f32's range.
float scale;

vec4 deviation(uint step, float center) {
    precise vec4 result = CENTERED ? x[step] * scale - center : x[step] * scale;
    return result;
}

// This invocation's sums of the deviations from `center`, and of their squares.
mat2x4 moments(float center) {
    mat2x4 totals = mat2x4(0), partials = mat2x4(0);
    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) load_tile(tile);
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            vec4 terms = deviation(step, center);
            if (CENTERED) terms = mix(vec4(0), terms, in_row(X_ACCESS, row_of(push.x_strides), column_of(tile, step)));
            partials[0] += terms;
            partials[1] += terms * terms;
        }
        if (ONE_TILE) return partials;
        [[unroll]] for (uint i = 0u; i < 2u; i++) fold(totals[i], partials[i]);
    }
    return totals;
}

float inverse_deviation(float variance) {
    // If scaling makes epsilon underflow, it must still keep a constant row from being divided by zero.
    precise float epsilon = push.epsilon * scale * scale;
    return inversesqrt(variance + (push.epsilon > 0.0 ? max(epsilon, 1e-30) : 0.0));
}

// A row of zeros stays zero, even with no epsilon.
float inverse_length(vec4 squares) {
    precise float least = push.epsilon * scale;
    float total = maximum(vec4(sum_over(LANES, dot(squares, vec4(1)))), vec4(least * least)).x;
    return total == 0.0 ? 0.0 : inversesqrt(total);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    place = team_place(group, push.shape);
    if (ONE_TILE) load_tile(0u);

    float peak = find_peak();
    int exponent = int(floatBitsToUint(max(abs(peak), UNIT_LENGTH ? push.epsilon : sqrt(push.epsilon))) >> 23) - 127;
    scale = power_of_two(-clamp(exponent, -126, 126));

    // The mean is `center + correction`, since one f32 cannot hold it precisely enough for a row with a large offset.
    // The center is found from the deviations from one element, so that those of a constant row are exactly zero.
    float center = 0.0, correction = 0.0;
    if (CENTERED) center = peak * scale + mean_of(moments(peak * scale)[0]);
    mat2x4 sums = moments(center);
    if (CENTERED) correction = mean_of(sums[0]);
    float factor = UNIT_LENGTH ? inverse_length(sums[1]) : inverse_deviation(mean_of(sums[1]) - correction * correction);

    // Only this pass stores, so either output may be the same tensor as either input.
    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) load_tile(tile);
        vec4 bias[MAX_STEPS];
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            Row row = row_of(uvec4(0, 0, 0, push.bias_step));
            if (BIAS_ACCESS != ABSENT) bias[step] = load_bias(row, column_of(tile, step));
        }
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            precise vec4 normalized = (deviation(step, center) - correction) * factor;
            vec4 result = normalized;
            if (WEIGHT_ACCESS != ABSENT) result *= weight[step];
            if (BIAS_ACCESS != ABSENT) result += bias[step];
            if (SUM_ACCESS != ABSENT) store_sum(row_of(push.sum_strides), column_of(tile, step), x[step]);
            store(row_of(push.out_strides), column_of(tile, step), result);
        }
    }
}
