#version 460
// Each lane group reduces one chunk of a row to one element of the outputs, whose last axis counts chunks.
//
// A partial result is a value and, for some reductions, an *extra*: the index of an extremum, or the second half of a
// state from `reduce/states.glsl`.
// @variants REDUCE: subgroup shared
// @element x: any
// @element input_extras: any
// @element values: any
// @element extras: any

#include "lane_group_reduce.glsl"
#include "compensated.glsl"
#include "reduce/numbers.glsl"

layout(constant_id = 8) const uint OPERATION = REDUCTION_SUM;
layout(constant_id = 9) const uint X_ACCESS = F32;
layout(constant_id = 10) const uint VALUES_ACCESS = ABSENT;
layout(constant_id = 11) const uint EXTRAS_ACCESS = ABSENT;
// Whether the index is NO_INDEX if the extremum is NaN or minus infinity.
layout(constant_id = 12) const bool MAY_FIND_NONE = false;
// Whether the arithmetic is in Int64 rather than in f32.
layout(constant_id = 13) const bool IS_EXACT = false;
// Whether the inputs, and whether the outputs, hold the states of `reduce/states.glsl` as I64.
layout(constant_id = 14) const bool READS_STATES = false;
layout(constant_id = 15) const bool WRITES_STATES = false;

const uint NO_INDEX = 0xffffffffu, X_FORMAT = X_ACCESS % ALIGNED_VEC4;
const bool IS_EXTREMUM = OPERATION == REDUCTION_LARGEST || OPERATION == REDUCTION_SMALLEST;
const bool IS_SUM = OPERATION == REDUCTION_SUM || OPERATION == REDUCTION_SUM_OF_MAGNITUDES || OPERATION == REDUCTION_SUM_OF_SQUARES;
const bool FINDS_INDEX = IS_EXTREMUM && EXTRAS_ACCESS != ABSENT;
const uint INPUT_EXTRAS_ACCESS = IS_EXTREMUM ? U32 : I64;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 shape;
    // `x` shares its strides with `input_extras`, and `values` shares its strides with `extras`.
    uvec4 x_strides;
    uvec4 out_strides;
    uint chunk_len;
    // The position along the whole axis of the first column that this dispatch reads.
    uint first_column;
    // The index of an extremum is its column times this step, plus its input extra if there is one.
    uint index_step;
    // The multiplier of a sum or a variance.
    float factor;
} push;

ELEMENTS_INPUT(0, X, load_x, X_ACCESS)
ELEMENTS_INPUT(1, OptionalInputExtras, load_extras, INPUT_EXTRAS_ACCESS)
ELEMENTS_OUTPUT(2, OptionalValues, store_values, VALUES_ACCESS)
ELEMENTS_OUTPUT(3, OptionalExtras, store_extras, EXTRAS_ACCESS)

// This lane group's chunk. For a lane group past the last row, `row` is empty. `width` is the chunk's length, and is
// the same for the whole workgroup.
Row row;
uint width;
Elements x[MAX_STEPS];

#define FOR_EACH_TILE(tile) for (uint tile = 0u; tile < width; tile += TILE)
#define FOR_EACH_STEP(step) [[unroll]] for (uint step = 0u; step < STEPS; step++)

void load_tile(uint tile) {
    FOR_EACH_STEP(step) x[step] = load_x_elements(row, column_of(tile, step));
}

bvec4 in_chunk(uint tile, uint step) {
    return in_row(X_ACCESS, row, column_of(tile, step));
}

#include "reduce/extrema.glsl"
#include "reduce/states.glsl"

float find_sum() {
    vec4 sums = vec4(0), partial = vec4(0);
    FOR_EACH_TILE(tile) {
        load_tile(tile);
        FOR_EACH_STEP(step) {
            vec4 terms = floats_of(X_FORMAT, x[step]);
            if (OPERATION == REDUCTION_SUM_OF_MAGNITUDES) terms = abs(terms);
            partial += OPERATION == REDUCTION_SUM_OF_SQUARES ? terms * terms : terms;
        }
        fold(sums, partial);
    }
    return sum_over(LANES, sum_of(sums));
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec3 place = place_of(group.x * LANE_GROUPS + lane_group(), push.shape);
    uint skipped = group.y * push.chunk_len;
    width = min(push.chunk_len, push.shape.w - skipped);
    row = row_at(place, uvec4(push.shape.xyz, width), push.x_strides);
    row.start += skipped * row.step;

    // The value and the extra, of two words each.
    uvec4 result = uvec4(0);
    if (IS_EXTREMUM) {
        result.xyz = find_extremum();
    } else if (IS_SUM && !IS_EXACT) {
        result.x = floatBitsToUint(find_sum() * push.factor);
    } else {
        result = find_state();
        if (!IS_EXACT && !WRITES_STATES) result.x = floatBitsToUint(result_of(result));
    }
    if (lane() != 0u || place.x >= push.shape.x) return;

    if (FINDS_INDEX) {
        Row winner = Row(row.start + result.z * row.step, 0u, 1u);
        result.z = (push.first_column + skipped + result.z) * push.index_step;
        if (lapilli_bound(push.launch, 1u)) result.z += load_extras_bits(winner, 0u).x;
        bool is_none = result.x == MINUS_INFINITY_BITS || (result.x & MAGNITUDE_BITS) > INFINITY_BITS;
        if (MAY_FIND_NONE && is_none) result.zw = uvec2(NO_INDEX);
    }
    Row target = Row(row_at(place, push.shape, push.out_strides).start + group.y * push.out_strides.w, 0u, 1u);
    if (VALUES_ACCESS != ABSENT) store_values_elements(target, 0u, narrowed(VALUES_ACCESS, Elements(result.xxxx, result.yyyy)));
    if (EXTRAS_ACCESS != ABSENT) store_extras_elements(target, 0u, Elements(result.zzzz, result.wwww));
}
