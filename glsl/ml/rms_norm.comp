#version 460
// @variants REDUCE: subgroup shared

#include "normalize.glsl"

QUAD_INPUT(2, Weight, load_weight)

vec4 x[MAX_STEPS], weight[MAX_STEPS];

// The weights come with the row, so that a short kernel waits for memory once.
void load_tile(Row row, uint tile) {
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        x[step] = load_x(row.start, column_of(tile, step), row.width);
        weight[step] = load_weight(0u, column_of(tile, step), row.width);
    }
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    Row row = team_row(group);

    vec4 squares = vec4(0);
    FOR_EACH_TILE(tile) {
        load_tile(row, tile);
        [[unroll]] for (uint step = 0u; step < STEPS; step++) squares += x[step] * x[step];
    }
    float factor = inversesqrt(sum_over(LANES, dot(squares, vec4(1))) / float(push.width) + push.epsilon);

    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) load_tile(row, tile);
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            store(row.start, column_of(tile, step), row.width, x[step] * factor * weight[step]);
        }
    }
}
