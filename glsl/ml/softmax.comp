#version 460
// @variants REDUCE: subgroup shared

#include "normalize.glsl"

vec4 x[MAX_STEPS];

// Elements past the end of the row are masked.
void load_tile(Row row, uint tile) {
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        x[step] = load_x(row.start, column_of(tile, step), row.width);
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        x[step] = mix(vec4(uintBitsToFloat(0xff800000u)), x[step], in_row(column_of(tile, step), row.width));
    }
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    Row row = team_row(group);

    // Each lane keeps the sum of exp(x - top). `top` stays finite, so that a masked element gives 0.
    float top = LOWEST, sum = 0.0;
    FOR_EACH_TILE(tile) {
        load_tile(row, tile);
        vec4 tops = vec4(top), sums = vec4(0);
        [[unroll]] for (uint step = 0u; step < STEPS; step++) tops = max(tops, x[step]);
        float next = max(max(tops.x, tops.y), max(tops.z, tops.w));
        [[unroll]] for (uint step = 0u; step < STEPS; step++) sums += exp(x[step] - next);
        sum = sum * exp(top - next) + dot(sums, vec4(1));
        top = next;
    }
    float row_top = max_over(LANES, top);
    sum = sum_over(LANES, sum * exp(top - row_top));
    float factor = sum == 0.0 ? 0.0 : 1.0 / sum;

    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) load_tile(row, tile);
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            store(row.start, column_of(tile, step), row.width, exp(x[step] - row_top) * factor);
        }
    }
}
