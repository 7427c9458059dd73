#version 460
// A matrix product on `GL_NV_cooperative_matrix2`. The whole tile is one matrix, and the driver stages the factors.
//
// NVIDIA's compiler (580) is fast only on a plain loop: buffers of the factors' own type, layouts that are made before
// it, offsets that it can see are aligned, and loads that go straight to their product with no branch around them but on
// constants. On an H100, one tile gave 231 TFLOP/s in that form, 68 from buffers of packets, and 51 with its loads in
// functions. Hence the macros.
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

// The steps in one turn of the main loop, and whether any may be left over.
layout(constant_id = 21) const uint UNROLL = 1u;
layout(constant_id = 22) const bool UNEVEN = false;
// A factor's clamp mode: none, unless it has fewer lines than a tile.
layout(constant_id = 23) const uint A_CLAMP = 0u;
layout(constant_id = 24) const uint B_CLAMP = 0u;
// Whether the output is whole tiles.
layout(constant_id = 25) const bool TILED = false;
#define ZERO_OUTSIDE gl_CooperativeMatrixClampModeConstantNV

// Whether results are stored as matrices. A device need not list an accumulator in bf16.
const bool STORES_WHOLE = TILED && OUT_ALIGNED && !OUT_PIXELS && OUT_FORMAT != BF16;
const bool ONLY_SCALES = BIAS_FORMAT == ABSENT && RESIDUAL_FORMAT == ABSENT && ACTIVATION == IDENTITY;

layout(binding = 0) readonly buffer A { Factor a[]; };
layout(binding = 1) readonly buffer B { Factor b[]; };

#define Left coopmat<Factor, gl_ScopeWorkgroup, TILE_ROWS, TILE_DEPTH, gl_MatrixUseA>
#define Right coopmat<Factor, gl_ScopeWorkgroup, TILE_DEPTH, TILE_COLUMNS, gl_MatrixUseB>
#define Results(type) coopmat<type, gl_ScopeWorkgroup, TILE_ROWS, TILE_COLUMNS, gl_MatrixUseAccumulator>

shared uint row_starts[TILE_ROWS];

// Changes nothing, but tells the compiler that it may use wide loads.
#define ON_PACKET(elements) ((elements) & ~7u)

// A tile at an edge moves back until it lies within the factors, and drops the sums that are its neighbour's. Where a
// factor is contiguous across its lines, the zeros that complete its last packet count as lines.
uint moved_back(uint first, uint side, uint lines, bool along) {
    if (!TILED) first = min(first, max(along ? lines : ON_PACKET(lines + 7u), side) - side);
    return along ? first : ON_PACKET(first);
}

#define LAYOUT(clamp, runs, len, stride) \
    setTensorLayoutStrideNV(setTensorLayoutDimensionNV(createTensorLayoutNV(2, clamp), runs, len), stride, 1u)
#define FACTOR_LAYOUT(clamp, along, lines, depth, stride) \
    LAYOUT(clamp, along ? lines : depth, ON_PACKET((along ? depth : lines) + 7u), ON_PACKET(stride))
// To a convolution, each tap is a matrix of its own.
#define A_DEPTH (TAP_DEPTH == 0u ? push.depth : TAP_DEPTH)

// Declares the layouts that `ADD_STEP` reads the factors by.
#define FACTOR_LAYOUTS(a_clamp, b_clamp)                                                                    \
    tensorLayoutNV<2, a_clamp> all_a = FACTOR_LAYOUT(a_clamp, A_ALONG, push.rows, A_DEPTH, push.a_stride);  \
    tensorLayoutNV<2, b_clamp> all_b = FACTOR_LAYOUT(b_clamp, B_ALONG, push.columns, push.depth, push.b_stride);

// Adds the step at `k`, and moves on. In a convolution a step lies within one tap.
#define ADD_STEP                                                                                                       \
    {                                                                                                                  \
        uint at = ON_PACKET(k), within = TAP_DEPTH == 0u ? at : 0u;                                                    \
        uint start = TAP_DEPTH == 0u ? a_first : ON_PACKET(a_first + a_offset(k));                                     \
        Left left;                                                                                                     \
        Right right;                                                                                                   \
        if (A_ALONG) coopMatLoadTensorNV(left, a, start, sliceTensorLayoutNV(all_a, row, TILE_ROWS, within, TILE_DEPTH)); \
        else coopMatLoadTensorNV(left, a, start, sliceTensorLayoutNV(all_a, at, TILE_DEPTH, row, TILE_ROWS), turned);  \
        if (B_ALONG) coopMatLoadTensorNV(right, b, b_first, sliceTensorLayoutNV(all_b, column, TILE_COLUMNS, at, TILE_DEPTH), turned); \
        else coopMatLoadTensorNV(right, b, b_first, sliceTensorLayoutNV(all_b, at, TILE_DEPTH, column, TILE_COLUMNS)); \
        sums = coopMatMulAdd(left, right, sums);                                                                       \
        k += TILE_DEPTH;                                                                                               \
    }

// The sums start at `row` and `column`, and the tile's own at `own_row` and `own_column`. A sum that will be dropped
// reads the operands of one that will not, which takes no branch.
float finish_one(const in uint y, const in uint x, const in float sum, const in uint batch, const in uint row,
                 const in uint column, const in uint own_row, const in uint own_column) {
    uvec2 at = uvec2(row + y, column + x);
    if (!TILED) at = clamp(at, uvec2(own_row, own_column), uvec2(push.rows, push.columns) - 1u);
    return finished(batch, at.x, at.y, sum);
}

float store_one(const in uint y, const in uint x, const in float value, const in uint column, const in uint own_column) {
    uint start = row_starts[y];
    if (start != NOWHERE && column + x >= own_column && column + x < push.columns) {
        store_element(start + (column + x) * push.out_column_stride, value);
    }
    return value;
}

void main() {
    Tile tile;
    if (!find_tile(tile)) return;
    uint row = moved_back(tile.row, TILE_ROWS, push.rows, A_ALONG);
    uint column = moved_back(tile.column, TILE_COLUMNS, push.columns, B_ALONG);
    uint a_first = ON_PACKET(FIRST(0, FACTOR_FORMAT) + tile.a_start);
    uint b_first = ON_PACKET(FIRST(1, FACTOR_FORMAT) + tile.b_start);
    tensorViewNV<2, false, 1, 0> turned = createTensorViewNV(2, false, 1, 0);

    Results(float) sums = Results(float)(0.0);
    uint k = tile.begin, steps = (tile.end - tile.begin) / TILE_DEPTH;
    FACTOR_LAYOUTS(A_CLAMP, B_CLAMP)
    [[dont_unroll]] for (uint turn = 0u; turn < steps / UNROLL; turn++) {
        [[unroll]] for (uint i = 0u; i < UNROLL; i++) ADD_STEP
    }
    if (UNEVEN) {
        [[dont_unroll]] for (uint i = 0u; i < steps % UNROLL; i++) ADD_STEP
    }
    if (RAGGED) {
        FACTOR_LAYOUTS(ZERO_OUTSIDE, ZERO_OUTSIDE)
        if (k < tile.end) ADD_STEP
    }

    if (ONLY_SCALES) sums = sums * push.scale;
    else coopMatPerElementNV(sums, sums, finish_one, tile.batch, row, column, tile.row, tile.column);

    // Either barrier keeps the reads of a residual that is the output ahead of the writes.
    if (STORES_WHOLE) {
        if (RESIDUAL_FORMAT != ABSENT) barrier();
        const uint ON_OUT_PACKET = OUT_FORMAT == F32 ? ~3u : ~7u;
        uint start = (FIRST(4, OUT_FORMAT) + row_start(tile.batch, tile.split, 0u)) & ON_OUT_PACKET;
        tensorLayoutNV<2> own =
            LAYOUT(gl_CooperativeMatrixClampModeUndefinedNV, push.rows, push.columns, push.out_row_stride & ON_OUT_PACKET);
        own = sliceTensorLayoutNV(own, row, TILE_ROWS, column, TILE_COLUMNS);
        if (OUT_FORMAT == F32) coopMatStoreTensorNV(sums, out_words, start, own);
        else coopMatStoreTensorNV(Results(float16_t)(sums), out_halves, start, own);
    } else {
        for (uint y = gl_LocalInvocationID.x; y < TILE_ROWS; y += gl_WorkGroupSize.x) {
            row_starts[y] = row + y < tile.row ? NOWHERE : row_start(tile.batch, tile.split, row + y);
        }
        barrier();
        coopMatPerElementNV(sums, sums, store_one, column, tile.column);
    }

    // Never true. The validation layer (1.4.341) reports false hazards on a binding that only matrices are
    // loaded from, since it does not see that it is read.
    if (push.rows == 0u) out_words[0] = floatBitsToUint(float(a[0]) + float(b[0]));
}
