// Writes a tile's sums to the output, or for a split tile to scratch memory. Partial tiles are added up in the order of
// K: by the last workgroup to finish the tile if MERGES, and otherwise by `gemm_merge.comp`.
// @element partials: u8
#ifndef GEMM_SPLIT_GLSL
#define GEMM_SPLIT_GLSL

#include "tile.glsl"
#include "../arrival.glsl"

layout(constant_id = 6) const bool MERGES = false;
// The vec4s of the output that an invocation adds up at once: 1, 2, 4 or 8.
layout(constant_id = 12) const uint MERGE_WIDTH = 1u;

// A partial tile for each share. The binding has no offset.
layout(binding = 9) coherent buffer OptionalPartials { vec4 partials[]; };
ARRIVAL_COUNTERS(10)

const uint ROW_VEC4S = OUT_COLUMNS / 4u, TILE_VEC4S = TILE_ROWS * ROW_VEC4S;

// A workgroup's share spans at most two tiles, so the sum of the workgroup's and the tile's index is unique. The gate's
// sums follow B's.
uint partial_index(Tile tile, uint workgroup, uint vec) {
    return (STREAM_K ? workgroup + tile.index : workgroup) * (TILE_ROWS * TILE_COLUMNS / 4u) + vec;
}

bool is_in_output(Tile tile, uint row, uint column) {
    return row < tile.height && tile.column + column < PROBLEM.columns;
}

void finish_in_tile(Tile tile, uint row, uint column, Sums4 vec) {
    uvec2 place = place_of_row(tile, row);
    Addends addends = load_vec4_addends(place.x, place.y, tile.column + column, tile.bias_start);
    if (!tile.has_expert) drop_expert(tile.is_skipped, vec, addends);
    finish_vec4(place.x, place.y, tile.column + column, vec, addends);
}

void store_partial(Tile tile, uint row, uint column, Sums4 vec) {
    uint index = partial_index(tile, tile.workgroup, row * ROW_VEC4S + column / 4u);
    partials[index] = vec.sums;
    if (GATED) partials[index + TILE_VEC4S] = vec.gate_sums;
}

// Stores the sums of four columns of a row of the tile, as partial or final results. They may be out of bounds.
void deliver(Tile tile, uint row, uint column, Sums4 vec) {
    if (!is_in_output(tile, row, column)) return;
    if (is_split(tile)) store_partial(tile, row, column, vec);
    else finish_in_tile(tile, row, column, vec);
}

// The vec4s of `count` evenly spaced rows, in the same columns.
const uint MAX_STACK = 4u;
struct Stack {
    uint row;
    uint row_step;
    uint column;
    uint count;
    Sums4 vec4s[MAX_STACK];
};
const Sums4 NO_VEC4 = Sums4(vec4(0), vec4(0)), NO_VEC4S[] = Sums4[](NO_VEC4, NO_VEC4, NO_VEC4, NO_VEC4);

// Only constant indices keep the vec4s in registers, so a rolled loop rotates each to index 0.
void rotate(inout Stack stack) {
    Sums4 first = stack.vec4s[0];
    [[unroll]] for (uint i = 1u; i < stack.count; i++) stack.vec4s[i - 1u] = stack.vec4s[i];
    stack.vec4s[stack.count - 1u] = first;
}

// If all the vec4s are in bounds, they are delivered with no branch between them, so that their loads overlap.
void deliver(Tile tile, Stack stack) {
    if (!OUT_ALIGNED || !is_in_output(tile, stack.row + (stack.count - 1u) * stack.row_step, stack.column)) {
        [[dont_unroll]] for (uint i = 0u; i < stack.count; i++) {
            deliver(tile, stack.row + i * stack.row_step, stack.column, stack.vec4s[0]);
            rotate(stack);
        }
    } else if (is_split(tile)) {
        [[unroll]] for (uint i = 0u; i < stack.count; i++) {
            store_partial(tile, stack.row + i * stack.row_step, stack.column, stack.vec4s[i]);
        }
    } else {
        [[unroll]] for (uint i = 0u; i < stack.count; i++) {
            finish_in_tile(tile, stack.row + i * stack.row_step, stack.column, stack.vec4s[i]);
        }
    }
}

// The first and the last workgroup that have a share of a split tile.
uvec2 workgroups_of(Tile tile) {
    return (uvec2(tile.index, tile.index + 1u) * tile_steps() - uvec2(0, 1)) / push.split_steps;
}

// Adds up and stores MERGE_WIDTH vec4s for each invocation, starting at vec4 `first` of a split tile.
void merge(Tile tile, uint first) {
    // Each invocation keeps this many loads in flight, since nothing else hides their latency.
    const uint LOADS = 8u, SHARES_AT_ONCE = LOADS / MERGE_WIDTH;
    uvec2 workgroups = workgroups_of(tile);
    uint own = first + gl_LocalInvocationID.x, end = tile.height * ROW_VEC4S;
    Sums4 totals[LOADS], sums[LOADS];
    [[unroll]] for (uint i = 0u; i < MERGE_WIDTH; i++) totals[i] = sums[i] = Sums4(vec4(0), vec4(0));

    [[dont_unroll]] for (uint share = workgroups.x; share <= workgroups.y; share += SHARES_AT_ONCE) {
        Sums4 loaded[LOADS];
        [[unroll]] for (uint i = 0u; i < LOADS; i++) {
            uint vec = own + i % MERGE_WIDTH * gl_WorkGroupSize.x, workgroup = share + i / MERGE_WIDTH;
            loaded[i] = Sums4(vec4(0), vec4(0));
            if (vec >= end || workgroup > workgroups.y) continue;
            loaded[i].sums = partials[partial_index(tile, workgroup, vec)];
            if (GATED) loaded[i].gate_sums = partials[partial_index(tile, workgroup, vec) + TILE_VEC4S];
        }
        [[unroll]] for (uint i = 0u; i < LOADS; i++) {
            sums[i % MERGE_WIDTH].sums += loaded[i].sums;
            sums[i % MERGE_WIDTH].gate_sums += loaded[i].gate_sums;
        }
        [[unroll]] for (uint i = 0u; COMPENSATED && i < MERGE_WIDTH; i++) {
            fold(totals[i].sums, sums[i].sums);
            fold(totals[i].gate_sums, sums[i].gate_sums);
        }
    }
    if (COMPENSATED) sums = totals;

    // Only constant indices keep the sums in registers, so the loop rotates each to index 0.
    [[dont_unroll]] for (uint i = 0u; i < MERGE_WIDTH; i++) {
        uint vec = own + i * gl_WorkGroupSize.x, row = vec / ROW_VEC4S, column = vec % ROW_VEC4S * 4u;
        if (is_in_output(tile, row, column)) finish_in_tile(tile, row, column, sums[0]);
        [[unroll]] for (uint j = 1u; j < MERGE_WIDTH; j++) sums[j - 1u] = sums[j];
    }
}

// Merges a split tile if this is its last workgroup. The whole workgroup must call it, after delivering all its sums.
void conclude(Tile tile) {
    if (!MERGES || !is_split(tile)) return;
    uvec2 workgroups = workgroups_of(tile);
    if (!is_last_to_arrive(tile.index, workgroups.y - workgroups.x + 1u)) return;
    [[dont_unroll]] for (uint first = 0u; first < tile.height * ROW_VEC4S; first += MERGE_WIDTH * gl_WorkGroupSize.x) {
        merge(tile, first);
    }
}

#endif
