#version 460
// A team reduces one chunk of a row to one element of the outputs, whose last axis counts chunks.
// @variants REDUCE: subgroup shared
// @element x: any
// @element origins: any
// @element values: any
// @element indices: any

#include "team_reduce.glsl"
#include "strided.glsl"
#include "compensated.glsl"

layout(constant_id = 8) const uint OPERATION = REDUCTION_SUM;
layout(constant_id = 9) const uint X_ACCESS = F32;
layout(constant_id = 10) const uint VALUES_ACCESS = ABSENT;
layout(constant_id = 11) const bool FINDS_INDEX = false;
// Whether the index is NO_INDEX where the winner is NaN or minus infinity.
layout(constant_id = 12) const bool MAY_FIND_NONE = false;
const uint NO_INDEX = 0xffffffffu;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 shape;
    // Each serves two tensors: `x` and `origins`, and `values` and `indices`.
    uvec4 x_strides;
    uvec4 out_strides;
    uint chunk_len;
    // The index along the whole axis of a row's first element.
    uint first_index;
    float factor;
} push;

STRIDED_INPUT(0, X, load_x, X_ACCESS)
// Where `x` holds the winners of an earlier pass, their indices.
layout(binding = 1) readonly buffer OptionalOrigins { uint origins[]; };
STRIDED_OUTPUT(2, OptionalValues, store, VALUES_ACCESS)
layout(binding = 3) writeonly buffer OptionalIndices { uint indices[]; };

const uint SIGN = 0x80000000u, FLIP = OPERATION == REDUCTION_SMALLEST ? SIGN : 0u;

// Integers above zero of which the largest wins, with both zeros equal and NaN above all. Comparing floats would leave
// NaN and subnormal numbers to the driver.
uvec4 keys_of(vec4 values) {
    uvec4 bits = floatBitsToUint(values) ^ FLIP, keys = mix(bits + SIGN, -bits, greaterThanEqual(bits, uvec4(SIGN)));
    return mix(keys, uvec4(~0u), greaterThan(bits & ~SIGN, uvec4(0x7f800000u)));
}

float value_of(uint key) {
    return uintBitsToFloat(key == SIGN ? 0u : (key > SIGN ? key - SIGN : -key) ^ FLIP);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec3 place = place_of(group.x * TEAMS + team(), push.shape);
    uint skipped = group.y * push.chunk_len, width = min(push.chunk_len, push.shape.w - skipped);
    Row row = row_at(place, uvec4(push.shape.xyz, width), push.x_strides);
    row.start += skipped * row.step;

    vec4 sums = vec4(0), partial = vec4(0);
    uint best = 0u, index = 0u;
    for (uint tile = 0u; tile < width; tile += TILE) {
        vec4 x[MAX_STEPS];
        [[unroll]] for (uint step = 0u; step < STEPS; step++) x[step] = load_x(row, column_of(tile, step));
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            uint column = column_of(tile, step);
            uvec4 keys = mix(uvec4(0), keys_of(x[step]), in_row(X_ACCESS, row, column));
            partial += x[step];
            [[unroll]] for (uint i = 0u; i < 4u; i++) {
                index = keys[i] > best ? column + i : index;
                best = max(best, keys[i]);
            }
        }
        fold(sums, partial);
    }

    float value;
    if (OPERATION == REDUCTION_SUM) {
        value = sum_over(LANES, (sums.x + sums.y) + (sums.z + sums.w)) * push.factor;
    } else {
        uint winner = reduce(UINT_MAX, best, LANES);
        value = value_of(winner);
        // The largest complement is the smallest index.
        if (FINDS_INDEX) index = ~reduce(UINT_MAX, best == winner ? ~index : 0u, LANES);
    }
    if (lane() != 0u || place.x >= push.shape.x) return;

    uint start = row_at(place, push.shape, push.out_strides).start + group.y * push.out_strides.w;
    if (VALUES_ACCESS != ABSENT) store(Row(start, 0u, 1u), 0u, vec4(value));
    if (!FINDS_INDEX) return;
    if (lapilli_bound(push.launch, 1u)) index = origins[FIRST(1, F32) + row.start + index * row.step];
    else index += push.first_index + skipped;
    uint bits = floatBitsToUint(value);
    if (MAY_FIND_NONE && (bits == MINUS_INFINITY_BITS || (bits & MAGNITUDE_BITS) > INFINITY_BITS)) index = NO_INDEX;
    indices[FIRST(3, F32) + start] = index;
}
