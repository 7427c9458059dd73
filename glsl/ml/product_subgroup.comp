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
#include "product/matrices.glsl"

layout(constant_id = 21) const uint FRAGMENT_ROWS = 16u;
layout(constant_id = 22) const uint FRAGMENT_COLUMNS = 16u;
layout(constant_id = 23) const uint FRAGMENT_DEPTH = 16u;
// The sides of a patch, in fragments.
layout(constant_id = 24) const uint PATCH_ROWS = 2u;
layout(constant_id = 25) const uint PATCH_COLUMNS = 2u;
// With two, a step is written while the last is still read, and takes one barrier rather than two.
layout(constant_id = 26) const uint STAGES = 1u;
layout(constant_id = 27) const uint LANES = 32u;

layout(binding = 0) readonly buffer A { uvec4 a[]; };
layout(binding = 1) readonly buffer B { uvec4 b[]; };

// The packet of a binding that holds an element of its view.
#define PACKET(slot, index) ((FIRST(slot, FACTOR_FORMAT) + (index)) / 8u)

#define Left coopmat<Factor, gl_ScopeSubgroup, FRAGMENT_ROWS, FRAGMENT_DEPTH, gl_MatrixUseA>
#define Right coopmat<Factor, gl_ScopeSubgroup, FRAGMENT_DEPTH, FRAGMENT_COLUMNS, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, FRAGMENT_ROWS, FRAGMENT_COLUMNS, gl_MatrixUseAccumulator>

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

void fetch(Tile tile, uint step) {
    uvec2 own_a = uvec2(tile.row, step) + place_of(OWN, A_ALONG, A_RUN);
    [[unroll]] for (uint round = 0u; round < A_ROUNDS; round++) {
        uvec2 at = own_a + place_of(round * INVOCATIONS, A_ALONG, A_RUN);
        fetched_a[round] = uvec4(0);
        if (is_summed(tile, at.y)) fetched_a[round] = a[PACKET(0, a_index(tile, at.x, at.y))];
    }
    uvec2 own_b = uvec2(tile.column, step) + place_of(OWN, B_ALONG, B_RUN);
    [[unroll]] for (uint round = 0u; round < B_ROUNDS; round++) {
        uvec2 at = own_b + place_of(round * INVOCATIONS, B_ALONG, B_RUN);
        fetched_b[round] = uvec4(0);
        if (is_summed(tile, at.y)) fetched_b[round] = b[PACKET(1, b_index(tile, at.x, at.y))];
    }
}

uint padded(uint packet, uint run) {
    return packet + packet / run;
}

void stash(uint stage) {
    [[unroll]] for (uint round = 0u; round < A_ROUNDS; round++) {
        uint at = stage + padded(OWN, A_RUN) + padded(round * INVOCATIONS, A_RUN);
        if (INVOCATIONS <= A_PACKETS || OWN < A_PACKETS) stages[at] = fetched_a[round];
    }
    [[unroll]] for (uint round = 0u; round < B_ROUNDS; round++) {
        uint at = stage + B_START + padded(OWN, B_RUN) + padded(round * INVOCATIONS, B_RUN);
        if (INVOCATIONS <= B_PACKETS || OWN < B_PACKETS) stages[at] = fetched_b[round];
    }
}

void main() {
    Tile tile;
    if (!find_tile(tile)) return;
    uint top = gl_SubgroupID / ACROSS * PATCH_HEIGHT, left = gl_SubgroupID % ACROSS * PATCH_WIDTH;

    Sums sums[PATCH_ROWS][PATCH_COLUMNS];
    [[unroll]] for (uint i = 0u; i < PATCH_ROWS; i++) {
        [[unroll]] for (uint j = 0u; j < PATCH_COLUMNS; j++) sums[i][j] = Sums(0.0);
    }

    uint stage = 0u;
    fetch(tile, tile.begin);
    [[dont_unroll]] for (uint step = tile.begin; step < tile.end; step += TILE_DEPTH) {
        stash(stage);
        barrier();
        if (step + TILE_DEPTH < tile.end) fetch(tile, step + TILE_DEPTH);

        [[unroll]] for (uint k = 0u; k < TILE_DEPTH; k += FRAGMENT_DEPTH) {
            Right rights[PATCH_COLUMNS];
            [[unroll]] for (uint j = 0u; j < PATCH_COLUMNS; j++) {
                uint at = stage + B_START + stashed_at(left + j * FRAGMENT_COLUMNS, k, B_ALONG, B_RUN);
                if (B_ALONG) coopMatLoad(rights[j], stages, at, B_RUN + 1u, gl_CooperativeMatrixLayoutColumnMajor);
                else coopMatLoad(rights[j], stages, at, B_RUN + 1u, gl_CooperativeMatrixLayoutRowMajor);
            }
            [[unroll]] for (uint i = 0u; i < PATCH_ROWS; i++) {
                Left fragment;
                uint at = stage + stashed_at(top + i * FRAGMENT_ROWS, k, A_ALONG, A_RUN);
                if (A_ALONG) coopMatLoad(fragment, stages, at, A_RUN + 1u, gl_CooperativeMatrixLayoutRowMajor);
                else coopMatLoad(fragment, stages, at, A_RUN + 1u, gl_CooperativeMatrixLayoutColumnMajor);
                [[unroll]] for (uint j = 0u; j < PATCH_COLUMNS; j++) {
                    sums[i][j] = coopMatMulAdd(fragment, rights[j], sums[i][j]);
                }
            }
        }
        if (STAGES == 1u) barrier();
        else stage = STAGE - stage;
    }

    // Which invocation holds which sum is the driver's secret, so they go through shared memory.
    uint strip = gl_SubgroupID * STRIP;
    [[unroll]] for (uint i = 0u; i < PATCH_ROWS; i++) {
        barrier();
        [[unroll]] for (uint j = 0u; j < PATCH_COLUMNS; j++) {
            uint at = strip + j * FRAGMENT_COLUMNS / 4u;
            coopMatStore(sums[i][j], stages, at, STRIP_PITCH, gl_CooperativeMatrixLayoutRowMajor);
        }
        barrier();
        for (uint quad = gl_SubgroupInvocationID; quad < FRAGMENT_ROWS * STRIP_QUADS; quad += LANES) {
            uint y = quad / STRIP_QUADS, x = quad % STRIP_QUADS;
            uint row = tile.row + top + i * FRAGMENT_ROWS + y, column = tile.column + left + 4u * x;
            finish_quad(tile.batch, tile.split, row, column, uintBitsToFloat(stages[strip + y * STRIP_PITCH + x]));
        }
    }
}
