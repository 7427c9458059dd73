#version 460
// Softmax, or its logarithm.
// @variants REDUCE: subgroup shared
// @element x: any
// @element mask: any
// @element out: any

#include "normalize.glsl"

layout(constant_id = 11) const uint MASK_ACCESS = ABSENT;
layout(constant_id = 12) const bool LOGARITHM = false;
// Whether each row is split where the output's aligned vec4s begin and end. The access constants then describe the
// aligned *body*. The two *edges* outside it have up to three elements each, and the lane group's first two invocations
// handle them in one more step.
layout(constant_id = 13) const bool PEELED = false;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 shape;
    uvec4 x_strides;
    uvec4 mask_strides;
    uvec4 out_strides;
    float scale;
} push;

STRIDED_INPUT(0, X, load_x, X_ACCESS)
STRIDED_INPUT(1, OptionalMask, load_mask, MASK_ACCESS)
STRIDED_OUTPUT(2, Out, store, OUT_ACCESS)
STRIDED_INPUT(0, XEdges, load_x_edge, format_of(X_ACCESS))
STRIDED_INPUT(1, OptionalMaskEdges, load_mask_edge, format_of(MASK_ACCESS))
STRIDED_OUTPUT(2, OutEdges, store_edge, format_of(OUT_ACCESS))

// `top` is the running maximum. An invocation updates it, and rescales its sum, only for an element that exceeds it by
// this much, since each rescaling adds a rounding error.
const float SLACK = 4.0;

// Short rows are compute-bound. If the lane group finds the row's maximum first, both passes can use the same
// exponentials.
const bool SHARES_TOP = PEELED && ONE_TILE;

const uint ALL_STEPS = STEPS + (PEELED ? 1u : 0u);
vec4 x[MAX_STEPS + 1u];

uvec3 place;
// The first column and the width of the body, and of this invocation's edge.
uvec2 body, edge;

void peel() {
    Row row = row_at(place, push.shape, push.out_strides);
    body.x = min(-ROW_START(2, OUT_ACCESS, row) % 4u, row.width);
    body.y = (row.width - body.x) / 4u * 4u;
    uint end = body.x + body.y;
    edge = lane() == 0u ? uvec2(0u, body.x) : uvec2(end, lane() == 1u ? row.width - end : 0u);
}

Row part_of(uvec4 strides, uvec2 part) {
    Row row = row_at(place, push.shape, strides);
    return PEELED ? Row(row.start + part.x * row.step, row.step, part.y) : row;
}

// Elements past the end of the row are masked.
vec4 scores_of(vec4 values, vec4 mask, bvec4 is_inside) {
    // If this product were fused into `x - top`, the largest element would no longer give exactly 0.
    precise vec4 score = values * push.scale;
    if (MASK_ACCESS != ABSENT) score += mask;
    return mix(vec4(MINUS_INFINITY), score, is_inside);
}

// The edges are loaded with the first tile.
void load_tile(uint tile) {
    Row row = part_of(push.x_strides, body), mask_row = part_of(push.mask_strides, body);
    vec4 mask[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        x[step] = load_x(row, column_of(tile, step));
        if (MASK_ACCESS != ABSENT) mask[step] = load_mask(mask_row, column_of(tile, step));
    }
    if (PEELED) x[STEPS] = vec4(MINUS_INFINITY);
    if (PEELED && tile == 0u) {
        Row edge_row = part_of(push.x_strides, edge);
        vec4 edge_mask = MASK_ACCESS == ABSENT ? vec4(0) : load_mask_edge(part_of(push.mask_strides, edge), 0u);
        x[STEPS] = scores_of(load_x_edge(edge_row, 0u), edge_mask, in_row(format_of(X_ACCESS), edge_row, 0u));
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        x[step] = scores_of(x[step], mask[step], in_row(X_ACCESS, row, column_of(tile, step)));
    }
}

// The bits of the results. Probabilities are at most 1, so they can use the cheaper conversion to f16 that assumes no
// overflow.
uvec4 results_of(vec4 scores, float top, float sum) {
    uint format = format_of(OUT_ACCESS);
    if (LOGARITHM) {
        precise vec4 logarithms = (scores - top) - (sum == 0.0 ? 0.0 : log(sum));
        return narrow_vec4(format, logarithms);
    }
    vec4 weights = exp(scores - top) * (sum == 0.0 ? 0.0 : 1.0 / sum);
    if (!PEELED || format != F16) return narrow_vec4(format, weights);
    uvec2 pairs = uvec2(to_f16_pair_in_range(weights.xy), to_f16_pair_in_range(weights.zw));
    return pairs.xxyy >> uvec4(0, 16, 0, 16) & 0xffffu;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    place = lane_group_place(group, push.shape);
    if (PEELED) peel();

    // Each invocation keeps the sum of exp(x - top). `top` stays finite, so that a masked element gives 0.
    float top = LOWEST, sum = 0.0, partial = 0.0;
    FOR_EACH_TILE(tile) {
        load_tile(tile);
        vec4 tops = vec4(top), sums = vec4(0);
        [[unroll]] for (uint step = 0u; step < ALL_STEPS; step++) tops = max(tops, x[step]);
        float next = max(max(tops.x, tops.y), max(tops.z, tops.w));
        if (SHARES_TOP) {
            top = max_over(LANES, next);
        } else if (ONE_TILE || next - top > SLACK) {
            sum = (sum + partial) * exp(top - next);
            partial = 0.0;
            top = next;
        }
        [[unroll]] for (uint step = 0u; step < ALL_STEPS; step++) sums += exp(x[step] - top);
        partial += dot(sums, vec4(1));
        fold(sum, partial);
    }
    float row_top = SHARES_TOP ? top : max_over(LANES, top);
    sum = sum_over(LANES, SHARES_TOP ? sum : sum * exp(top - row_top));

    Row row = part_of(push.out_strides, body);
    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) load_tile(tile);
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            store_bits(row, column_of(tile, step), results_of(x[step], row_top, sum));
        }
        if (PEELED && tile == 0u) store_edge_bits(part_of(push.out_strides, edge), 0u, results_of(x[STEPS], row_top, sum));
    }
}
