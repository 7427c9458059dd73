#version 460
// RMS norm, or layer norm if CENTERED.
// @variants REDUCE: subgroup shared
// @element x: any
// @element residual: any
// @element weight: any
// @element bias: any
// @element sum: any
// @element out: any

#include "normalize.glsl"

layout(constant_id = 11) const bool CENTERED = false;
layout(constant_id = 12) const uint RESIDUAL_ACCESS = ABSENT;
layout(constant_id = 13) const uint WEIGHT_ACCESS = ABSENT;
layout(constant_id = 14) const uint BIAS_ACCESS = ABSENT;
layout(constant_id = 15) const uint SUM_ACCESS = ABSENT;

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

// The weights come with the row, so that a short kernel waits for memory once.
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
    return sum_over(LANES, dot(sums, vec4(1))) / float(push.shape.w);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    place = team_place(group, push.shape);
    if (ONE_TILE) load_tile(0u);

    // The mean has a pass of its own. The mean of squares less its square would cancel where the mean is large.
    float mean = 0.0;
    if (CENTERED) {
        vec4 sums = vec4(0);
        FOR_EACH_TILE(tile) {
            if (!ONE_TILE) load_tile(tile);
            [[unroll]] for (uint step = 0u; step < STEPS; step++) sums += x[step];
        }
        mean = mean_of(sums);
    }

    vec4 squares = vec4(0);
    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) load_tile(tile);
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            bvec4 counts = in_row(X_ACCESS, row_of(push.x_strides), column_of(tile, step));
            vec4 deviation = CENTERED ? mix(vec4(0), x[step] - mean, counts) : x[step];
            squares += deviation * deviation;
        }
    }
    float factor = inversesqrt(mean_of(squares) + push.epsilon);

    // Only this pass stores, so either output may be either input.
    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) load_tile(tile);
        vec4 bias[MAX_STEPS];
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            Row row = row_of(uvec4(0, 0, 0, push.bias_step));
            if (BIAS_ACCESS != ABSENT) bias[step] = load_bias(row, column_of(tile, step));
        }
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            vec4 result = (CENTERED ? x[step] - mean : x[step]) * factor;
            if (WEIGHT_ACCESS != ABSENT) result *= weight[step];
            if (BIAS_ACCESS != ABSENT) result += bias[step];
            if (SUM_ACCESS != ABSENT) store_sum(row_of(push.sum_strides), column_of(tile, step), x[step]);
            store(row_of(push.out_strides), column_of(tile, step), result);
        }
    }
}
