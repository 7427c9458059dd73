#version 460
// A matrix product on `GL_KHR_cooperative_matrix`. A subgroup keeps a patch of the tile as fragments, of any
// shape that the device lists. The factors pass through shared memory, laid out as they are in their buffers,
// a step at a time, while the next step's loads are in flight. Subgroups must be full.
// @variants FACTOR: f16 bf16
// @element a: u8
// @element b: u8
// @element bias: u8
// @element residual: u8
// @element out: u8

#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#ifdef FACTOR_BF16
#extension GL_EXT_bfloat16 : require
#define Factor bfloat16_t
#define FACTOR_FORMAT BF16
#else
#define Factor float16_t
#define FACTOR_FORMAT F16
#endif

#define NATIVE_F16
#define STORES_HALVES
#include "product/tile.glsl"
#include "row_scale.glsl"

layout(constant_id = 21) const uint FRAGMENT_ROWS = 16u;
layout(constant_id = 22) const uint FRAGMENT_COLUMNS = 16u;
layout(constant_id = 23) const uint FRAGMENT_DEPTH = 16u;
// The sides of a patch, in fragments.
layout(constant_id = 24) const uint PATCH_ROWS = 2u;
layout(constant_id = 25) const uint PATCH_COLUMNS = 2u;
// With two, a step is written while the last is still read, and takes one barrier rather than two.
layout(constant_id = 26) const uint STAGES = 1u;
layout(constant_id = 27) const uint LANES = 32u;
// Whether the left factor is a convolution's input as it lies, without its padding: see `find_borders`.
layout(constant_id = 31) const bool BORDERED = false;
layout(constant_id = 32) const uint PADDING_X = 0u;
layout(constant_id = 33) const uint PADDING_Y = 0u;
// Whether an operand was scaled into f16's range, and so comes with its peaks: see `row_scale.glsl`.
layout(constant_id = 34) const bool A_SCALED = false;
layout(constant_id = 35) const bool B_SCALED = false;

layout(binding = 0) readonly buffer A { uvec4 a[]; };
layout(binding = 1) readonly buffer B { uvec4 b[]; };
// One for each line of each matrix, or for each image of a convolution's input. They start their buffers.
layout(binding = 5) readonly buffer OptionalAPeaks { uint a_peaks[]; };
layout(binding = 6) readonly buffer OptionalBPeaks { uint b_peaks[]; };

// The packet of a binding that holds an element of its view.
#define PACKET(slot, index) ((FIRST(slot, FACTOR_FORMAT) + (index)) / 8u)

#define Left coopmat<Factor, gl_ScopeSubgroup, FRAGMENT_ROWS, FRAGMENT_DEPTH, gl_MatrixUseA>
#define Right coopmat<Factor, gl_ScopeSubgroup, FRAGMENT_DEPTH, FRAGMENT_COLUMNS, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, FRAGMENT_ROWS, FRAGMENT_COLUMNS, gl_MatrixUseAccumulator>
#define EACH(i, count) [[unroll]] for (uint i = 0u; i < (count); i++)

const uint PATCH_HEIGHT = PATCH_ROWS * FRAGMENT_ROWS, PATCH_WIDTH = PATCH_COLUMNS * FRAGMENT_COLUMNS;
const uint ACROSS = TILE_COLUMNS / PATCH_WIDTH, SUBGROUPS = TILE_ROWS / PATCH_HEIGHT * ACROSS;
const uint INVOCATIONS = SUBGROUPS * LANES;

// A step of a factor is a number of contiguous runs, of this many packets. One more packet after each puts
// eight runs in a row in different banks.
const uint A_RUN = (A_ALONG ? TILE_DEPTH : TILE_ROWS) / 8u, B_RUN = (B_ALONG ? TILE_DEPTH : TILE_COLUMNS) / 8u;
const uint A_PACKETS = TILE_ROWS * TILE_DEPTH / 8u, B_PACKETS = TILE_COLUMNS * TILE_DEPTH / 8u;
const uint A_ROUNDS = (A_PACKETS + INVOCATIONS - 1u) / INVOCATIONS, B_ROUNDS = (B_PACKETS + INVOCATIONS - 1u) / INVOCATIONS;
const uint B_START = A_PACKETS + A_PACKETS / A_RUN, STAGE = B_START + B_PACKETS + B_PACKETS / B_RUN;

// At the end the same memory takes a strip of each patch, one fragment high, as quads of sums.
const uint STRIP_QUADS = PATCH_WIDTH / 4u, STRIP_PITCH = STRIP_QUADS + 1u, STRIP = FRAGMENT_ROWS * STRIP_PITCH;
shared uvec4 stages[STAGES * STAGE > SUBGROUPS * STRIP ? STAGES * STAGE : SUBGROUPS * STRIP];

// The line and the depth at which a packet of a step starts.
uvec2 place_of(uint packet, bool along, uint run) {
    uvec2 place = uvec2(packet / run, packet % run * 8u);
    return along ? place : place.yx;
}

// The inverse, with the padding.
uint stashed_at(uint line, uint k, bool along, uint run) {
    return along ? line * (run + 1u) + k / 8u : k * (run + 1u) + line / 8u;
}

// In each round an invocation moves the packet `round * INVOCATIONS + OWN`. All sizes are powers of two, so the places
// of the two terms add up, and the first is a constant.
#define OWN (gl_LocalInvocationID.x % INVOCATIONS)

uvec4 fetched_a[A_ROUNDS], fetched_b[B_ROUNDS];

// Bit `tap * A_ROUNDS + round` tells whether that tap meets the image from the round's row, along x and along y.
uvec2 insides;

void find_borders(Tile tile) {
    uvec2 size = uvec2(push.pitch, push.image_pitch / push.pitch);
    insides = uvec2(0);
    EACH(round, A_ROUNDS) {
        uint place = (tile.row + (round * INVOCATIONS + OWN) / A_RUN) % push.image_pitch;
        uvec2 corner = uvec2(place % size.x, place / size.x) - uvec2(PADDING_X, PADDING_Y);
        EACH(tap, 32u / A_ROUNDS) {
            insides |= uvec2(lessThan(corner + tap * uvec2(DILATION_X, DILATION_Y), size)) << tap * A_ROUNDS + round;
        }
    }
}

// A bit for each round whose element `k` is no padding.
uint rounds_inside(uint k) {
    uint tap = k / max(TAP_DEPTH, 1u);
    uvec2 rounds = insides >> uvec2(tap % TAPS_X, tap / TAPS_X) * A_ROUNDS % 32u;
    return rounds.x & rounds.y;
}

// It may be given a step past the last, since a branch around it would cost a move of each register that it loads.
void fetch(Tile tile, uint step) {
    uvec2 own = uvec2(tile.row, step) + place_of(OWN, A_ALONG, A_RUN);
    uint first = PACKET(0, tile.a_start) + a_place(own.x, own.y) / 8u, last = PACKET(0, tile.a_start + a_last());
    if (BORDERED) first -= (PADDING_Y * push.pitch + PADDING_X) * (TAP_DEPTH / 8u);
    EACH(round, A_ROUNDS) {
        bool exists = is_summed(tile, own.y + place_of(round * INVOCATIONS, A_ALONG, A_RUN).y);
        if (BORDERED) exists = exists && (rounds_inside(own.y) >> round & 1u) != 0u;
        fetched_a[round] = uvec4(0);
        if (exists) fetched_a[round] = a[min(first + round * INVOCATIONS / A_RUN * (push.a_stride / 8u), last)];
    }

    own = uvec2(tile.column, step) + place_of(OWN, B_ALONG, B_RUN);
    first = PACKET(1, tile.b_start) + b_place(own.x, own.y) / 8u, last = PACKET(1, tile.b_start + b_last());
    EACH(round, B_ROUNDS) {
        bool exists = is_summed(tile, own.y + place_of(round * INVOCATIONS, B_ALONG, B_RUN).y);
        fetched_b[round] = uvec4(0);
        if (exists) fetched_b[round] = b[min(first + round * INVOCATIONS / B_RUN * (push.b_stride / 8u), last)];
    }
}

uint padded(uint packet, uint run) {
    return packet + packet / run;
}

void stash(uint stage) {
    EACH(round, A_ROUNDS) {
        uint at = stage + padded(OWN, A_RUN) + padded(round * INVOCATIONS, A_RUN);
        if (INVOCATIONS <= A_PACKETS || OWN < A_PACKETS) stages[at] = fetched_a[round];
    }
    EACH(round, B_ROUNDS) {
        uint at = stage + B_START + padded(OWN, B_RUN) + padded(round * INVOCATIONS, B_RUN);
        if (INVOCATIONS <= B_PACKETS || OWN < B_PACKETS) stages[at] = fetched_b[round];
    }
}

Left load_left(uint stage, uint row, uint k) {
    Left fragment;
    uint at = stage + stashed_at(row, k, A_ALONG, A_RUN);
    if (A_ALONG) coopMatLoad(fragment, stages, at, A_RUN + 1u, gl_CooperativeMatrixLayoutRowMajor);
    else coopMatLoad(fragment, stages, at, A_RUN + 1u, gl_CooperativeMatrixLayoutColumnMajor);
    return fragment;
}

Right load_right(uint stage, uint column, uint k) {
    Right fragment;
    uint at = stage + B_START + stashed_at(column, k, B_ALONG, B_RUN);
    if (B_ALONG) coopMatLoad(fragment, stages, at, B_RUN + 1u, gl_CooperativeMatrixLayoutColumnMajor);
    else coopMatLoad(fragment, stages, at, B_RUN + 1u, gl_CooperativeMatrixLayoutRowMajor);
    return fragment;
}

// Undoes the operands' scales in four neighbouring sums. Those that will be dropped take the scales of the last.
vec4 unscaled(Tile tile, uint row, uint column, vec4 sums) {
    if (!A_SCALED && !B_SCALED) return sums;
    row = min(row, push.rows - 1u);
    uint a_peak = A_SCALED ? a_peaks[TAP_DEPTH == 0u ? tile.matrices.x * push.rows + row : row / push.image_pitch] : 0u;
    if (!B_SCALED) return sums * inverse_row_scale(a_peak);
    EACH(i, 4u) {
        uint b_peak = b_peaks[tile.matrices.y * push.columns + min(column + i, push.columns - 1u)];
        sums[i] = A_SCALED ? unscaled(sums[i], a_peak, b_peak) : sums[i] * inverse_row_scale(b_peak);
    }
    return sums;
}

void fold(inout Sums total, inout Sums partial) {
    [[unroll]] for (int i = 0; i < total.length(); i++) {
        float own_total = total[i], own_partial = partial[i];
        fold(own_total, own_partial);
        total[i] = own_total;
        partial[i] = own_partial;
    }
}

#define MULTIPLY EACH(i, PATCH_ROWS) EACH(j, PATCH_COLUMNS) sums[i][j] = coopMatMulAdd(lefts[i], rights[j], sums[i][j]);

void main() {
    Tile tile;
    if (!find_tile(tile)) return;
    if (BORDERED) find_borders(tile);
    uint top = gl_SubgroupID / ACROSS * PATCH_HEIGHT, left = gl_SubgroupID % ACROSS * PATCH_WIDTH;

    Sums sums[PATCH_ROWS][PATCH_COLUMNS], totals[PATCH_ROWS][PATCH_COLUMNS];
    EACH(i, PATCH_ROWS) EACH(j, PATCH_COLUMNS) sums[i][j] = totals[i][j] = Sums(0.0);

    uint stage = 0u;
    fetch(tile, tile.begin);
    stash(stage);
    fetch(tile, tile.begin + TILE_DEPTH);
    [[dont_unroll]] for (uint step = tile.begin; step < tile.end; step += TILE_DEPTH) {
        barrier();
        if (STAGES == 2u) {
            stash(STAGE - stage);
            fetch(tile, step + 2u * TILE_DEPTH);
        }
        Left lefts[PATCH_ROWS];
        Right rights[PATCH_COLUMNS];
        EACH(slice, TILE_DEPTH / FRAGMENT_DEPTH) {
            if (slice > 0u) MULTIPLY
            EACH(j, PATCH_COLUMNS) rights[j] = load_right(stage, left + j * FRAGMENT_COLUMNS, slice * FRAGMENT_DEPTH);
            EACH(i, PATCH_ROWS) lefts[i] = load_left(stage, top + i * FRAGMENT_ROWS, slice * FRAGMENT_DEPTH);
        }
        // The last slice's products keep the matrix units busy while the next step is written.
        if (STAGES == 1u) {
            barrier();
            stash(stage);
            fetch(tile, step + 2u * TILE_DEPTH);
        } else {
            stage = STAGE - stage;
        }
        MULTIPLY
        if (folds_after(step)) EACH(i, PATCH_ROWS) EACH(j, PATCH_COLUMNS) fold(totals[i][j], sums[i][j]);
    }
    if (COMPENSATED) EACH(i, PATCH_ROWS) EACH(j, PATCH_COLUMNS) sums[i][j] = sums[i][j] + totals[i][j];

    // Which invocation holds which sum is the driver's secret, so they go through shared memory.
    uint strip = gl_SubgroupID * STRIP;
    EACH(i, PATCH_ROWS) {
        barrier();
        EACH(j, PATCH_COLUMNS) {
            uint at = strip + j * FRAGMENT_COLUMNS / 4u;
            coopMatStore(sums[i][j], stages, at, STRIP_PITCH, gl_CooperativeMatrixLayoutRowMajor);
        }
        barrier();
        for (uint quad = gl_SubgroupInvocationID; quad < FRAGMENT_ROWS * STRIP_QUADS; quad += LANES) {
            uint y = quad / STRIP_QUADS, x = quad % STRIP_QUADS;
            uint row = tile.row + top + i * FRAGMENT_ROWS + y, column = tile.column + left + 4u * x;
            vec4 own = uintBitsToFloat(stages[strip + y * STRIP_PITCH + x]);
            finish_quad(tile.batch, tile.split, row, column, unscaled(tile, row, column, own));
        }
    }
}
