// The tile of a product that a workgroup sums, and where its factors lie.
//
// A factor is contiguous along its lines or across them, in whole packets of 16 bytes. Where a side is
// no whole number of packets, zeros complete the last. The host packs any factor that is not so.
#ifndef PRODUCT_TILE_GLSL
#define PRODUCT_TILE_GLSL

#include "problem.glsl"
#include "../compensated.glsl"

layout(constant_id = 7) const uint TILE_ROWS = 64u;
layout(constant_id = 8) const uint TILE_COLUMNS = 64u;
// The depth of one step.
layout(constant_id = 9) const uint TILE_DEPTH = 32u;

// Whether a factor is contiguous along its lines.
layout(constant_id = 10) const bool A_ALONG = true;
layout(constant_id = 11) const bool B_ALONG = true;
// Whether there are several batches. Finding one's operands takes divisions, which would delay the first loads.
layout(constant_id = 12) const bool BATCHED = false;
// Whether the sums are compensated, which doubles their registers: see `compensated.glsl`.
layout(constant_id = 13) const bool COMPENSATED = false;

// In a convolution the depth runs through a filter's taps, with this many channels for each. Otherwise it is 0.
layout(constant_id = 14) const uint TAP_DEPTH = 0u;
layout(constant_id = 15) const uint TAPS_X = 1u;
layout(constant_id = 16) const uint STRIDE_X = 1u;
layout(constant_id = 17) const uint STRIDE_Y = 1u;
layout(constant_id = 18) const uint DILATION_X = 1u;
layout(constant_id = 19) const uint DILATION_Y = 1u;
layout(constant_id = 20) const uint PHASES_X = 1u;

// Whether the depth is zero, or no whole number of steps. Only then does a load need a condition.
layout(constant_id = 30) const bool RAGGED = false;

// Workgroups go down a band of this many tiles before they move right. Those that run together then cover
// a block rather than a few long rows, and find most of their factors in the cache.
const uint BAND = 16u;

struct Tile {
    uint batch;
    uint split;
    uint row;
    uint column;
    // The part of the depth to sum.
    uint begin;
    uint end;
    // The first elements of the batch's factors.
    uint a_start;
    uint b_start;
    // Which matrix of each operand the batch takes.
    uvec2 matrices;
};

// Whether a compensated sum is folded after the step that starts at `k`.
bool folds_after(uint k) {
    const uint TERMS_PER_FOLD = 64u;
    return COMPENSATED && (k + TILE_DEPTH) % TERMS_PER_FOLD == 0u;
}

// False for a workgroup that has no tile.
bool find_tile(out Tile tile) {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return false;
    uint down = (push.rows + TILE_ROWS - 1u) / TILE_ROWS, across = (push.columns + TILE_COLUMNS - 1u) / TILE_COLUMNS;
    uint top = group.x / (BAND * across) * BAND, within = group.x - top * across, height = min(BAND, down - top);

    tile.batch = group.z;
    tile.split = group.y;
    tile.row = (top + within % height) * TILE_ROWS;
    tile.column = within / height * TILE_COLUMNS;
    // The rounding changes nothing, and lets the compiler see that loads are aligned.
    tile.begin = group.y * (push.split_depth / TILE_DEPTH) * TILE_DEPTH;
    tile.end = min(tile.begin + push.split_depth, push.depth);
    tile.matrices = BATCHED ? group.z / uvec2(push.a_repeat, push.b_repeat) : uvec2(0);
    tile.a_start = tile.matrices.x * push.a_batch_stride;
    tile.b_start = tile.matrices.y * push.b_batch_stride;
    return true;
}

// How far from the start of a row of the left factor its element `k` lies, if the factor is contiguous along it.
uint a_offset(uint k) {
    if (TAP_DEPTH == 0u) return k;
    uint tap = k / max(TAP_DEPTH, 1u), x = tap % TAPS_X * DILATION_X, y = tap / TAPS_X * DILATION_Y;
    uint phase = y % STRIDE_Y * PHASES_X + x % STRIDE_X;
    return (phase * push.plane_len + y / STRIDE_Y * push.pitch + x / STRIDE_X) * TAP_DEPTH + (k - tap * TAP_DEPTH);
}

// Where an element lies in its batch's factor.
uint a_place(uint row, uint k) {
    return A_ALONG ? row * push.a_stride + a_offset(k) : k * push.a_stride + row;
}

uint b_place(uint column, uint k) {
    return B_ALONG ? column * push.b_stride + k : k * push.b_stride + column;
}

// Loads are clamped to these, and so need no bounds. What a line past the last then reads reaches only sums that are
// dropped. What lies past the depth must not be summed: see `is_summed`.
uint a_last() {
    return TAP_DEPTH == 0u ? a_place(push.rows - 1u, push.depth - 1u) : push.a_batch_stride - 1u;
}

uint b_last() {
    return b_place(push.columns - 1u, push.depth - 1u);
}

// For a depth within one of the tile's steps.
bool is_summed(Tile tile, uint k) {
    return !RAGGED || k < tile.end;
}

#endif
