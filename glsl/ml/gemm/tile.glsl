// Assigns a tile of the output and a range of K to each workgroup. The grid has one axis.
//
// The first `push.split_tiles` tiles have their K split. All their steps are laid end to end, and each workgroup takes
// a *share* of `push.split_steps` steps:
//
// - In split-K a tile is a whole number of such shares.
// - In stream-K a share may end one tile and start the next, so that any number of tiles fills the device evenly.
//
// Every later tile has a workgroup to itself. `split.glsl` adds the shares up.
#ifndef GEMM_TILE_GLSL
#define GEMM_TILE_GLSL

#include "finish.glsl"
#include "../compensated.glsl"

layout(constant_id = 7) const uint TILE_ROWS = 64u;
// The tile's N. If GATED, half of these columns are the gate's.
layout(constant_id = 8) const uint TILE_COLUMNS = 64u;
const uint OUT_COLUMNS = GATED ? TILE_COLUMNS / 2u : TILE_COLUMNS;
// The tile's K, which is one *step* of the main loop.
layout(constant_id = 9) const uint TILE_K = 32u;
// Whether K is zero, or not a multiple of TILE_K. Only then does a load need a condition.
layout(constant_id = 29) const bool RAGGED = false;

layout(constant_id = 4) const bool SPLIT_K = false;
layout(constant_id = 5) const bool STREAM_K = false;

// The output of `experts_group.comp`. These bindings have no offset.
layout(binding = 7) readonly buffer OptionalExpertTiles { uvec4 expert_tiles[]; };
layout(binding = 8) readonly buffer OptionalExpertRows { uvec2 expert_rows[]; };

// Workgroups go down a band of this many tiles before they move right. Those that run together then cover
// a block rather than a few long rows, and find most of their operands in the cache.
const uint BAND = 16u;

struct Tile {
    uint index;
    uint batch;
    // With experts, `row` is an index into `expert_rows`.
    uint row;
    uint column;
    // The number of rows in bounds.
    uint height;
    // Which matrix of each operand it takes, and where its biases start.
    uvec2 matrices;
    uint bias_start;
    bool has_expert;
    bool is_skipped;
    // The workgroup, and the part of K that it sums.
    uint workgroup;
    uint begin;
    uint end;
};

// The steps of a tile. In split-K they are padded to whole shares.
uint tile_steps() {
    uint steps = (PROBLEM.k_len + TILE_K - 1u) / TILE_K;
    return SPLIT_K ? (steps + push.split_steps - 1u) / push.split_steps * push.split_steps : steps;
}

bool is_split(Tile tile) {
    return SPLIT_K || STREAM_K && tile.index < push.split_tiles;
}

Tile tile_at(uint index) {
    Tile tile = Tile(index, 0u, 0u, 0u, 0u, uvec2(0), 0u, true, false, 0u, 0u, PROBLEM.k_len);
    uint across = (PROBLEM.columns + OUT_COLUMNS - 1u) / OUT_COLUMNS;
    if (EXPERTS) {
        uvec4 entry = expert_tiles[index / across];
        tile.row = entry.x;
        tile.column = index % across * OUT_COLUMNS;
        tile.height = entry.y;
        tile.has_expert = entry.z < MAX_EXPERTS;
        tile.is_skipped = entry.z == SKIPPED;
        tile.matrices.y = tile.has_expert ? entry.z : 0u;
        tile.bias_start = entry.w;
        return tile;
    }
    uint down = (PROBLEM.rows + TILE_ROWS - 1u) / TILE_ROWS;
    if (BATCHED) {
        tile.batch = index / (down * across);
        tile.matrices = tile.batch / uvec2(PROBLEM.a_repeat, PROBLEM.b_repeat);
        index -= tile.batch * down * across;
    }
    uint top = index / (BAND * across) * BAND, within = index - top * across, band_height = min(BAND, down - top);
    tile.row = (top + within % band_height) * TILE_ROWS;
    tile.column = within / band_height * OUT_COLUMNS;
    tile.height = min(TILE_ROWS, PROBLEM.rows - tile.row);
    // The batches of a convolution are its groups, each with biases of its own.
    if (OUT_PIXELS) tile.bias_start = tile.batch * PROBLEM.columns;
    return tile;
}

// The part of a workgroup's share that starts at a step.
Tile share_at(uint workgroup, uint step) {
    uint steps = tile_steps(), index = step / steps;
    Tile tile = tile_at(index);
    tile.workgroup = workgroup;
    tile.begin = (step - index * steps) * TILE_K;
    tile.end = min(((workgroup + 1u) * push.split_steps - index * steps) * TILE_K, PROBLEM.k_len);
    return tile;
}

// False for a workgroup that has no tile.
bool first_tile(out Tile tile) {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return false;
    uint shares = STREAM_K ? (push.split_tiles * tile_steps() + push.split_steps - 1u) / push.split_steps : 0u;
    if (SPLIT_K || group.x < shares) tile = share_at(group.x, group.x * push.split_steps);
    else tile = tile_at(STREAM_K ? push.split_tiles + group.x - shares : group.x);
    return !EXPERTS || tile.height > 0u;
}

// Moves on to the second tile of a share that has one. The whole workgroup must call it.
bool next_tile(inout Tile tile) {
    if (!STREAM_K) return false;
    uint step = (tile.index + 1u) * tile_steps();
    if (tile.index + 1u >= push.split_tiles || step >= (tile.workgroup + 1u) * push.split_steps) return false;
    tile = share_at(tile.workgroup, step);
    barrier();
    return true;
}

// The batch and the row of the output for a row of the tile. A row past the last is clamped.
uvec2 place_of_row(Tile tile, uint row) {
    uint index = tile.row + min(row, tile.height - 1u);
    return EXPERTS ? expert_rows[index] : uvec2(tile.batch, index);
}

// Where a row of the tile starts in an A that is contiguous along K.
uint a_row_start(Tile tile, uint row) {
    uvec2 place = place_of_row(tile, row);
    return (EXPERTS ? place.x : tile.matrices.x) * PROBLEM.a_batch_stride + place.y * PROBLEM.a_stride;
}

// Where a column of the tile starts in a B that is contiguous along K. A column past the last is clamped.
uint b_column_start(Tile tile, uint column) {
    return tile.matrices.y * PROBLEM.b_batch_stride + min(tile.column + column, PROBLEM.columns - 1u) * PROBLEM.b_stride;
}

// Whether `k`, which lies in one of the tile's steps, is in bounds.
bool is_summed(Tile tile, uint k) {
    return !RAGGED || k < tile.end;
}

// Whether a compensated sum is folded after the step that starts at `k`.
bool folds_after(uint k) {
    const uint TERMS_PER_FOLD = 64u;
    return COMPENSATED && (k + TILE_K) % TERMS_PER_FOLD == 0u;
}

#endif
