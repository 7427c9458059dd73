#version 460
// A matrix product on `GL_NV_cooperative_matrix2`. The whole tile is one matrix, and the driver stages the
// factors. It is fast only where it can see that loads are aligned and need no clamping.
// @target vulkan1.3
// @variants FACTOR: f16 bf16
// @element a: u8
// @element b: u8
// @element bias: u8
// @element residual: u8
// @element out: u8

#extension GL_EXT_shader_explicit_arithmetic_types_int16 : require
#extension GL_NV_cooperative_matrix2 : require
#include "product/matrices.glsl"

// The steps in one turn of the main loop.
layout(constant_id = 21) const uint UNROLL = 1u;
// Whether a factor has fewer lines than a tile, so that its loads must be clamped.
layout(constant_id = 22) const bool A_SHORT = false;
layout(constant_id = 23) const bool B_SHORT = false;
// Whether the depth is no whole number of steps. In a convolution it always is, and so is a tap's.
layout(constant_id = 24) const bool RAGGED = false;

#define Left coopmat<Factor, gl_ScopeWorkgroup, TILE_ROWS, TILE_DEPTH, gl_MatrixUseA>
#define Right coopmat<Factor, gl_ScopeWorkgroup, TILE_DEPTH, TILE_COLUMNS, gl_MatrixUseB>
#define Results(type) coopmat<type, gl_ScopeWorkgroup, TILE_ROWS, TILE_COLUMNS, gl_MatrixUseAccumulator>

Tile tile;
// The row and the column at which the sums start. A tile at an edge moves back until it lies within the
// factors, and drops the sums that are its neighbour's.
uvec2 corner;

shared uint row_starts[TILE_ROWS];

uint round_up(uint len) {
    return (len + 7u) & ~7u;
}

// A factor's lines, with the zeros that complete the last packet where it is contiguous across them.
uint padded_lines(uint lines, bool along) {
    return along ? lines : round_up(lines);
}

uint moved_back(uint first, uint side, uint lines, bool along) {
    first = min(first, max(padded_lines(lines, along), side) - side);
    return along ? first : first & ~7u;
}

// Loads `side` lines from `first` on, for the step at `k`. `turned` says that memory holds the transpose.
#define LOAD(matrix, packets, packet, mode, along, turned, stride, lines, depth, first, side, k)                \
    {                                                                                                           \
        tensorLayoutNV<2, mode> view = createTensorLayoutNV(2, mode);                                           \
        uvec2 sides = along ? uvec2(lines, round_up(depth)) : uvec2(depth, round_up(lines));                    \
        view = setTensorLayoutDimensionNV(view, sides.x, sides.y);                                              \
        view = setTensorLayoutStrideNV(view, stride & ~7u, 1u);                                                 \
        if (along) view = sliceTensorLayoutNV(view, first, side, k, TILE_DEPTH);                                \
        else view = sliceTensorLayoutNV(view, k, TILE_DEPTH, first, side);                                      \
        if (turned) coopMatLoadTensorNV(matrix, packets, packet, view, createTensorViewNV(2, false, 1, 0));     \
        else coopMatLoadTensorNV(matrix, packets, packet, view);                                                \
    }

Left load_left(uint k, bool clamped) {
    // To a convolution, each tap is a matrix of its own.
    uint within = TAP_DEPTH == 0u ? k : k % max(TAP_DEPTH, 1u), depth = TAP_DEPTH == 0u ? push.depth : TAP_DEPTH;
    uint packet = PACKET(0, tile.a_start + a_offset(k - within));
    Left left;
#define LOAD_LEFT(mode) \
    LOAD(left, a, packet, mode, A_ALONG, !A_ALONG, push.a_stride, push.rows, depth, corner.x, TILE_ROWS, within)
    if (clamped) LOAD_LEFT(gl_CooperativeMatrixClampModeConstantNV)
    else LOAD_LEFT(gl_CooperativeMatrixClampModeUndefinedNV)
    return left;
}

Right load_right(uint k, bool clamped) {
    uint packet = PACKET(1, tile.b_start);
    Right right;
#define LOAD_RIGHT(mode) \
    LOAD(right, b, packet, mode, B_ALONG, B_ALONG, push.b_stride, push.columns, push.depth, corner.y, TILE_COLUMNS, k)
    if (clamped) LOAD_RIGHT(gl_CooperativeMatrixClampModeConstantNV)
    else LOAD_RIGHT(gl_CooperativeMatrixClampModeUndefinedNV)
    return right;
}

// A sum that will be dropped reads the operands of one that will not, which takes no branch.
float finish_one(const in uint y, const in uint x, const in float sum) {
    uvec2 at = clamp(corner + uvec2(y, x), uvec2(tile.row, tile.column), uvec2(push.rows, push.columns) - 1u);
    return finished(tile.batch, at.x, at.y, sum);
}

float store_one(const in uint y, const in uint x, const in float value) {
    uint start = row_starts[y], column = corner.y + x;
    if (start != NOWHERE && column >= tile.column && column < push.columns) {
        store_element(start + column * push.out_column_stride, value);
    }
    return value;
}

void store_whole(Results(float) results) {
    uint start = FIRST(4, OUT_FORMAT) + row_start(tile.batch, tile.split, 0u);
    tensorLayoutNV<2> view = setTensorLayoutDimensionNV(createTensorLayoutNV(2), push.rows, push.columns);
    view = setTensorLayoutStrideNV(view, push.out_row_stride & (OUT_FORMAT == F32 ? ~3u : ~7u), 1u);
    view = sliceTensorLayoutNV(view, tile.row, TILE_ROWS, tile.column, TILE_COLUMNS);
    if (OUT_FORMAT == F32) coopMatStoreTensorNV(results, out_words, start, view);
    else coopMatStoreTensorNV(Results(Factor)(results), out_halves, start, view);
}

void main() {
    if (!find_tile(tile)) return;
    corner.x = moved_back(tile.row, TILE_ROWS, push.rows, A_ALONG);
    corner.y = moved_back(tile.column, TILE_COLUMNS, push.columns, B_ALONG);

    Results(float) sums = Results(float)(0.0);
    uint k = tile.begin, steps = (tile.end - tile.begin) / TILE_DEPTH;
    [[dont_unroll]] for (uint turn = 0u; turn < steps / UNROLL; turn++) {
        [[unroll]] for (uint i = 0u; i < UNROLL; i++) {
            sums = coopMatMulAdd(load_left(k, A_SHORT), load_right(k, B_SHORT), sums);
            k += TILE_DEPTH;
        }
    }
    [[dont_unroll]] for (uint i = 0u; i < steps % UNROLL; i++) {
        sums = coopMatMulAdd(load_left(k, A_SHORT), load_right(k, B_SHORT), sums);
        k += TILE_DEPTH;
    }
    if (RAGGED) {
        if (k < tile.end) sums = coopMatMulAdd(load_left(k, true), load_right(k, true), sums);
    }

    coopMatPerElementNV(sums, sums, finish_one);
    for (uint y = gl_LocalInvocationID.x; y < TILE_ROWS; y += gl_WorkGroupSize.x) {
        row_starts[y] = corner.x + y < tile.row ? NOWHERE : row_start(tile.batch, tile.split, corner.x + y);
    }
    // This also keeps the reads of a residual that is the output ahead of the writes.
    barrier();

    const bool PLAIN = OUT_ALIGNED && !OUT_PIXELS && (OUT_FORMAT == F32 || OUT_FORMAT == FACTOR_FORMAT);
    if (PLAIN && tile.row + TILE_ROWS <= push.rows && tile.column + TILE_COLUMNS <= push.columns) store_whole(sums);
    else coopMatPerElementNV(sums, sums, store_one);

    // Never true. The validation layer (1.4.341) reports false hazards on a binding that only matrices are
    // loaded from, since it does not see that it is read.
    if (push.rows == 0u) out_words[0] = a[0].x + b[0].x;
}
