#version 460
// Gathers elements from a piece of a table, or scatters elements to it, along any axis. Each invocation moves STEPS
// vec4s of the dense tensor.
// @element source: any
// @element indices: any
// @element target: any

#include "indexed/scattered.glsl"
#include "indexed/window.glsl"

layout(constant_id = 8) const bool SCATTERS = false;
layout(constant_id = 9) const uint SOURCE_ACCESS = F32;
layout(constant_id = 10) const uint INDEX_ACCESS = U32;
layout(constant_id = 11) const uint TARGET_ACCESS = F32;
// Whether each row has a single index, so that a vec4 of the dense tensor is a vec4 of the table too.
layout(constant_id = 12) const bool MOVES_ROWS = false;
// Whether other dispatches bind the rest of the indexed axis, and so may gather other elements of the same vec4.
layout(constant_id = 13) const bool SHARES_VEC4 = false;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // The shape of the dense tensor, of the indices, and of the table's slice at index 0.
    uvec4 shape;
    uvec4 dense_strides;
    uvec4 index_strides;
    uvec4 table_strides;
    Window window;
    // The table's stride along the indexed axis.
    uint table_step;
} push;

SCATTERED_INPUT(0, Source, load, SOURCE_ACCESS)
ELEMENTS_INPUT(1, Indices, load_indices, INDEX_ACCESS)
SCATTERED_OUTPUT(2, Target, store, TARGET_ACCESS)

// The value for an index that is out of range. A pattern of all ones is NaN in every float type.
#define MISSING narrowed_integers(TARGET_ACCESS, repeated(uvec2(~0u)))

struct Move {
    Row dense;
    Row table;
    uint column;
    uvec4 table_places;
    bvec4 is_bound;
    // Which indices are out of range. Only the dispatch for the first window writes their results.
    bvec4 is_missing;
};

Move find_move(uint vec) {
    uvec4 item = find_item(vec, 4u, push.shape);
    Row dense = row_at(item.xyz, push.shape, push.dense_strides), table = row_at(item.xyz, push.shape, push.table_strides);
    Row indices = row_at(item.xyz, push.shape, push.index_strides);
    if (MOVES_ROWS) indices.width = min(indices.width, 1u);
    uvec4 positions = table_positions(push.window, INDEX_ACCESS, load_indices_elements(indices, MOVES_ROWS ? 0u : item.w));
    if (MOVES_ROWS) positions = positions.xxxx;

    uvec4 columns = columns_from(item.w), bound = window_positions(push.window, positions);
    uvec4 places = table.start + columns * table.step + bound * push.table_step;
    table.start += bound.x * push.table_step;
    bvec4 exists = lessThan(columns, uvec4(dense.width));
    bvec4 is_missing = push.window.first == 0u ? equal(positions, uvec4(NOWHERE)) : bvec4(false);
    return Move(dense, table, item.w, places, both(exists, notEqual(bound, uvec4(NOWHERE))), both(exists, is_missing));
}

Elements fetch(Move move) {
    if (SCATTERS) return load_elements(move.dense, move.column);
    if (!MOVES_ROWS) return load_at(move.table_places, move.is_bound);
    if (!move.is_bound.x) move.table.width = 0u;
    return load_elements(move.table, move.column);
}

void deliver(Move move, Elements vec) {
    if (SCATTERS) {
        if (!MOVES_ROWS) store_at(move.table_places, move.is_bound, vec);
        else if (move.is_bound.x) store_elements(move.table, move.column, vec);
        return;
    }
    vec = blended(vec, MISSING, move.is_missing);
    bvec4 is_ours = bvec4(uvec4(move.is_bound) | uvec4(move.is_missing));
    if (SHARES_VEC4) store_at(move.dense.start + columns_from(move.column) * move.dense.step, is_ours, vec);
    else if (is_ours.x) store_elements(move.dense, move.column, vec);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint first = group.x * STEPS * gl_WorkGroupSize.x + gl_LocalInvocationIndex;

    Move moves[MAX_STEPS];
    Elements vec4s[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) moves[step] = find_move(first + step * gl_WorkGroupSize.x);
    [[unroll]] for (uint step = 0u; step < STEPS; step++) vec4s[step] = fetch(moves[step]);
    [[unroll]] for (uint step = 0u; step < STEPS; step++) deliver(moves[step], converted(SOURCE_ACCESS, TARGET_ACCESS, vec4s[step]));
}
