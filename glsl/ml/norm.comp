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
#include "strided_packets.glsl"
#include "nan.glsl"
#include "activation.glsl"

layout(constant_id = 11) const bool CENTERED = false;
layout(constant_id = 12) const uint RESIDUAL_ACCESS = ABSENT;
layout(constant_id = 13) const uint WEIGHT_ACCESS = ABSENT;
layout(constant_id = 14) const uint BIAS_ACCESS = ABSENT;
layout(constant_id = 15) const uint SUM_ACCESS = ABSENT;
layout(constant_id = 16) const bool UNIT_LENGTH = false;
// Whether the residual is a gate instead, whose activation multiplies the result.
layout(constant_id = 17) const bool GATED = false;
layout(constant_id = 18) const uint GATE_ACTIVATION = ACTIVATION_IDENTITY;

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

VEC4S_INPUT(0, X, load_x, X_ACCESS)
VEC4S_INPUT(1, OptionalResidual, load_residual, RESIDUAL_ACCESS)
VEC4S_INPUT(2, OptionalWeight, load_weight, WEIGHT_ACCESS)
VEC4S_INPUT(3, OptionalBias, load_bias, BIAS_ACCESS)
VEC4S_OUTPUT(4, OptionalSum, store_sum, SUM_ACCESS)
VEC4S_OUTPUT(5, Out, store, OUT_ACCESS)

// Whether the statistics are those of `x * scale`, where `scale` is a power of two that keeps the squares within f32's
// range. The squares of f16 values are always within it.
bool scales() {
    bool is_half = format_of(X_ACCESS) == F16 && (RESIDUAL_ACCESS == ABSENT || format_of(RESIDUAL_ACCESS) == F16);
    return !is_half || !ONE_TILE || UNIT_LENGTH;
}

// Whether the weights are loaded together with the row, so that a short kernel waits for memory only once. With longer
// tiles, they would take registers that are better spent on more rows in flight.
const bool PRELOADS = STEPS * VEC4S <= 4u;

uvec3 place;
mat2x4 x[MAX_STEPS], residual[MAX_STEPS], weight[MAX_STEPS], bias[MAX_STEPS];
float scale = 1.0;

#define FOR_EACH_STEP(step) [[unroll]] for (uint step = 0u; step < STEPS; step++)

Row row_of(uvec4 strides) {
    return row_at(place, push.shape, strides);
}

void load_weights(uint tile, uint step) {
    uint column = column_of(tile, step);
    if (WEIGHT_ACCESS != ABSENT) weight[step] = load_weight_vec4s(Row(0u, push.weight_step, push.shape.w), column);
    if (BIAS_ACCESS != ABSENT) bias[step] = load_bias_vec4s(Row(0u, push.bias_step, push.shape.w), column);
}

void load_tile(uint tile) {
    FOR_EACH_STEP(step) {
        uint column = column_of(tile, step);
        x[step] = load_x_vec4s(row_of(push.x_strides), column);
        if (RESIDUAL_ACCESS != ABSENT) residual[step] = load_residual_vec4s(row_of(push.residual_strides), column);
    }
    if (RESIDUAL_ACCESS != ABSENT && !GATED) FOR_EACH_STEP(step) x[step] += residual[step];
}

// An invocation stores an element only after its last load of that element, so either output may be the same tensor as
// either input.
void store_sums(uint tile) {
    if (SUM_ACCESS != ABSENT) FOR_EACH_STEP(step) store_sum_vec4s(row_of(push.sum_strides), column_of(tile, step), x[step]);
}

float total_of(vec4 sums) {
    return sum_over(LANES, (sums.x + sums.y) + (sums.z + sums.w));
}

// The key of the element with the largest magnitude in this invocation's part of the tile. A key is a float's bits with
// the sign rotated into the lowest bit, so that an integer maximum compares magnitudes.
uint peak_key() {
    uvec4 keys = uvec4(0);
    FOR_EACH_STEP(step) FOR_EACH_VEC4(vec) {
        uvec4 bits = floatBitsToUint(x[step][vec]);
        keys = max(keys, bits << 1 | bits >> 31);
    }
    return max(max(keys.x, keys.y), max(keys.z, keys.w));
}

// The exponent that `scale` cancels: that of the element with this key, or that of sqrt(epsilon) if it is larger. An L2
// norm uses epsilon itself instead of its root.
int exponent_of(uint key) {
    uint least = floatBitsToUint(UNIT_LENGTH ? push.epsilon : sqrt(push.epsilon)) << 1;
    return clamp(int(max(key, least) >> 24) - 127, -126, 126);
}

vec4 scaled(vec4 values) {
    precise vec4 result = scales() ? values * scale : values;
    return result;
}

// Sets `scale`, and returns one element of the row, scaled.
float find_scale() {
    // Any element of the row will serve. The zeros past the row's end never exceed a real element's bits.
    if (!scales()) return uintBitsToFloat(reduce(UINT_MAX, floatBitsToUint(x[0][0].x), LANES));
    uint key = 0u;
    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) load_tile(tile);
        key = max(key, peak_key());
    }
    key = reduce(UINT_MAX, key, LANES);
    scale = power_of_two(-exponent_of(key));
    return scaled(vec4(uintBitsToFloat(key >> 1 | key << 31))).x;
}

vec4 deviation(vec4 values, float center) {
    precise vec4 result = CENTERED ? scaled(values) - center : scaled(values);
    return result;
}

// Adds the tile's deviations from `center` to `sums[0]`, and their squares to `sums[1]`.
void add_moments(uint tile, float center, inout mat2x4 sums) {
    Row row = row_of(push.x_strides);
    FOR_EACH_STEP(step) {
        uint column = column_of(tile, step);
        if (CENTERED && column >= row.width) continue;
        FOR_EACH_VEC4(vec) {
            vec4 terms = deviation(x[step][vec], center);
            if (CENTERED && X_ACCESS < ALIGNED_VEC4) terms = mix(vec4(0), terms, in_row(X_ACCESS, row, column));
            sums[0] += terms;
            sums[1] += terms * terms;
        }
    }
}

// This invocation's sums of the deviations from `center`, and of their squares.
mat2x4 moments(float center) {
    mat2x4 totals = mat2x4(0), partials = mat2x4(0);
    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) load_tile(tile);
        add_moments(tile, center, partials);
        if (ONE_TILE) return partials;
        [[unroll]] for (uint i = 0u; i < 2u; i++) fold(totals[i], partials[i]);
    }
    return totals;
}

// The factor that converts a sum of squares from one exponent to a larger one.
float rescaling(int from, int to) {
    return power_of_two(max(2 * (from - to), -126));
}

// Sets `scale`, and returns this invocation's sums of squares, in one pass over a row of several tiles. The sums are
// rescaled whenever the largest exponent so far grows.
vec4 scale_and_squares() {
    int exponent = exponent_of(0u);
    vec4 totals = vec4(0);
    mat2x4 partials = mat2x4(0);
    FOR_EACH_TILE(tile) {
        load_tile(tile);
        int next = max(exponent, exponent_of(peak_key()));
        totals *= rescaling(exponent, next);
        partials[1] *= rescaling(exponent, next);
        exponent = next;
        scale = power_of_two(-exponent);
        add_moments(tile, 0.0, partials);
        fold(totals, partials[1]);
    }
    int largest = int(reduce(UINT_MAX, uint(exponent + 127), LANES)) - 127;
    scale = power_of_two(-largest);
    return totals * rescaling(exponent, largest);
}

float inverse_deviation(float variance) {
    // Scaling may make epsilon underflow. The lower bound then still keeps a constant row from being divided by zero.
    precise float epsilon = push.epsilon * scale * scale;
    return inversesqrt(variance + (push.epsilon > 0.0 ? max(epsilon, 1e-30) : 0.0));
}

// A row of zeros stays zero, even with no epsilon.
float inverse_length(float squares) {
    precise float least = push.epsilon * scale;
    float total = maximum(vec4(squares), vec4(least * least)).x;
    return total == 0.0 ? 0.0 : inversesqrt(total);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    place = lane_group_place(group, push.shape);
    if (ONE_TILE) {
        if (PRELOADS) FOR_EACH_STEP(step) load_weights(0u, step);
        load_tile(0u);
        store_sums(0u);
    }

    // The mean is `center + correction`, since one f32 cannot hold it precisely enough for a row with a large offset.
    // The center is computed from the deviations from one element, so that a constant row's deviations are exactly
    // zero.
    float center = 0.0, correction = 0.0, squares, len = float(push.shape.w);
    if (CENTERED) {
        float element = find_scale();
        center = element + total_of(moments(element)[0]) / len;
        mat2x4 sums = moments(center);
        correction = total_of(sums[0]) / len;
        squares = total_of(sums[1]);
    } else if (ONE_TILE) {
        if (scales()) find_scale();
        squares = total_of(moments(0.0)[1]);
    } else {
        squares = total_of(scale_and_squares());
    }
    float factor = UNIT_LENGTH ? inverse_length(squares) : inverse_deviation(squares / len - correction * correction);

    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) {
            if (PRELOADS) FOR_EACH_STEP(step) load_weights(tile, step);
            load_tile(tile);
            store_sums(tile);
        }
        FOR_EACH_STEP(step) {
            if (!PRELOADS) load_weights(tile, step);
            mat2x4 results = mat2x4(0);
            FOR_EACH_VEC4(vec) {
                vec4 deviations = deviation(x[step][vec], center);
                precise vec4 normalized = (CENTERED ? deviations - correction : deviations) * factor;
                results[vec] = normalized;
                if (WEIGHT_ACCESS != ABSENT) results[vec] *= weight[step][vec];
                if (BIAS_ACCESS != ABSENT) results[vec] += bias[step][vec];
                if (GATED) results[vec] *= activate(GATE_ACTIVATION, residual[step][vec]);
            }
            store_vec4s(row_of(push.out_strides), column_of(tile, step), results);
        }
    }
}
