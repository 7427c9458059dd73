#version 460
// @variants REDUCE: subgroup shared
// @element x: any
// @element mask: any
// @element out: any

#include "normalize.glsl"

layout(constant_id = 11) const uint MASK_ACCESS = ABSENT;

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

// A lane rescales its sum only for an element this far above its top, since each rescaling adds an error.
const float SLACK = 4.0;

vec4 x[MAX_STEPS];

// Elements past the end of the row are masked.
void load_tile(uvec3 place, uint tile) {
    Row row = row_at(place, push.shape, push.x_strides), mask_row = row_at(place, push.shape, push.mask_strides);
    vec4 mask[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        x[step] = load_x(row, column_of(tile, step));
        if (MASK_ACCESS != ABSENT) mask[step] = load_mask(mask_row, column_of(tile, step));
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        // Were this product fused into `x - top`, the largest element would no longer give exactly 0.
        precise vec4 score = x[step] * push.scale;
        if (MASK_ACCESS != ABSENT) score += mask[step];
        x[step] = mix(vec4(MINUS_INFINITY), score, in_row(X_ACCESS, row, column_of(tile, step)));
    }
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec3 place = team_place(group, push.shape);

    // Each lane keeps the sum of exp(x - top). `top` stays finite, so that a masked element gives 0.
    float top = LOWEST, sum = 0.0, partial = 0.0;
    FOR_EACH_TILE(tile) {
        load_tile(place, tile);
        vec4 tops = vec4(top), sums = vec4(0);
        [[unroll]] for (uint step = 0u; step < STEPS; step++) tops = max(tops, x[step]);
        float next = max(max(tops.x, tops.y), max(tops.z, tops.w));
        if (ONE_TILE || next - top > SLACK) {
            sum = (sum + partial) * exp(top - next);
            partial = 0.0;
            top = next;
        }
        [[unroll]] for (uint step = 0u; step < STEPS; step++) sums += exp(x[step] - top);
        partial += dot(sums, vec4(1));
        fold(sum, partial);
    }
    float row_top = max_over(LANES, top);
    sum = sum_over(LANES, sum * exp(top - row_top));
    float factor = sum == 0.0 ? 0.0 : 1.0 / sum;

    Row row = row_at(place, push.shape, push.out_strides);
    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) load_tile(place, tile);
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            store(row, column_of(tile, step), exp(x[step] - row_top) * factor);
        }
    }
}
