#version 460
// A GEMM in f32 arithmetic, for any device. Each invocation accumulates a subtile in registers. The operands are staged
// in shared memory, one step of K at a time, while the next step's loads are in flight.
// @variants SHARED: sized fixed

#include "gemm/gather.glsl"
#include "gemm/subtile.glsl"

// The sides of a subtile, in vec4s. Subtiles are interleaved, so that neighbouring invocations read adjacent vec4s.
const uint SUBTILE_HEIGHT = SUBTILE_ROWS / 4u, SUBTILE_WIDTH = SUBTILE_COLUMNS / 4u;

VEC4_INPUT(0, A, a_vec4, A_FORMAT)
VEC4_INPUT(1, B, b_vec4, B_FORMAT)

const uint A_VEC4S = TILE_ROWS / 4u, B_VEC4S = TILE_COLUMNS / 4u, K_VEC4S = TILE_K / 4u;
const uint DOWN = A_VEC4S / SUBTILE_HEIGHT, ACROSS = B_VEC4S / SUBTILE_WIDTH, INVOCATIONS = DOWN * ACROSS;

// A step is loaded in blocks of 4 lines by 4 along K, which an invocation can transpose by itself. Writing
// single components of a shared vector would be a race under Metal.
const uint A_BLOCKS = A_VEC4S * K_VEC4S, BLOCKS = A_BLOCKS + B_VEC4S * K_VEC4S;
const uint ROUNDS = (BLOCKS + INVOCATIONS - 1u) / INVOCATIONS;

// Metal cannot size an array by a specialization constant.
const uint MAX_SUBTILE = 4u, MAX_ROUNDS = 4u;

// For each index along K, the vec4s of A and then those of B. Every fourth index is shifted, so that the blocks of the
// same lines go to different banks.
const uint PITCH = A_VEC4S + B_VEC4S, SKEW = 8u / K_VEC4S, STAGE = TILE_K * PITCH + 8u;
#ifdef SHARED_SIZED
shared vec4 stages[STAGES * STAGE];
#else
// With `arrivals`, it fits the 16 KiB that every device has.
shared vec4 stages[1023];
#endif

uint k_start(uint k) {
    return k * PITCH + k / 4u * SKEW;
}

// A block's position in vec4s, along M or N and along K. Consecutive blocks are adjacent in memory.
uvec2 place_of(uint block, bool along, uint vec4s) {
    return along ? uvec2(block / K_VEC4S, block % K_VEC4S) : uvec2(block % vec4s, block / vec4s);
}

uint a_index(Tile tile, uint row, uint k) {
    if (EXPERTS) return a_row_start(tile, row - tile.row) + min(k, PROBLEM.k_len - 1u);
    return a_start(tile) + min(a_place(row, k), a_last());
}

Window windows[MAX_ROUNDS][4];

void find_windows(Tile tile) {
    [[unroll]] for (uint round = 0u; round < ROUNDS; round++) {
        uint row = (round * INVOCATIONS + gl_LocalInvocationID.x % INVOCATIONS) / K_VEC4S * 4u;
        [[unroll]] for (uint i = 0u; i < 4u; i++) windows[round][i] = window_of(tile, row + i);
    }
}

uvec4 gather_vec4(Window window, uint k) {
    if (GATHERS_ELEMENTS) return gather_elements(window, k, 4u);
    uint index;
    uvec4 words = uvec4(0);
    if (find_in_window(window, k, index)) words = a_vec4(index);
    return words;
}

uvec4 fetched[MAX_ROUNDS][4];

void fetch(Tile tile, uint step) {
    [[unroll]] for (uint round = 0u; round < ROUNDS; round++) {
        uint block = round * INVOCATIONS + gl_LocalInvocationID.x % INVOCATIONS;
        [[unroll]] for (uint i = 0u; i < 4u; i++) fetched[round][i] = uvec4(0);
        if (block < A_BLOCKS) {
            uvec2 corner = uvec2(tile.row, step) + 4u * place_of(block, A_ALONG, A_VEC4S);
            [[unroll]] for (uint i = 0u; i < 4u; i++) {
                uvec2 at = corner + (A_ALONG ? uvec2(i, 0u) : uvec2(0u, i));
                if (GATHERED) fetched[round][i] = gather_vec4(windows[round][i], at.y);
                else if (is_summed(tile, at.y)) fetched[round][i] = a_vec4(a_index(tile, at.x, at.y));
            }
        } else if (block < BLOCKS) {
            uvec2 corner = uvec2(tile.column, step) + 4u * place_of(block - A_BLOCKS, B_ALONG, B_VEC4S);
            [[unroll]] for (uint i = 0u; i < 4u; i++) {
                uvec2 at = corner + (B_ALONG ? uvec2(i, 0u) : uvec2(0u, i));
                if (is_summed(tile, at.y)) fetched[round][i] = b_vec4(b_start(tile) + min(b_place(at.x, at.y), b_last()));
            }
        }
    }
}

void stash_block(uint start, uvec2 place, uint format, bool along, uvec4 words[4]) {
    mat4 block;
    [[unroll]] for (uint i = 0u; i < 4u; i++) block[i] = unpack_vec4(format, words[i], 0u);
    if (along) block = transpose(block);
    [[unroll]] for (uint i = 0u; i < 4u; i++) stages[start + k_start(4u * place.y) + i * PITCH + place.x] = block[i];
}

void stash(uint stage) {
    [[unroll]] for (uint round = 0u; round < ROUNDS; round++) {
        uint block = round * INVOCATIONS + gl_LocalInvocationID.x % INVOCATIONS;
        if (block < A_BLOCKS) {
            stash_block(stage, place_of(block, A_ALONG, A_VEC4S), A_FORMAT, A_ALONG, fetched[round]);
        } else if (block < BLOCKS) {
            stash_block(stage + A_VEC4S, place_of(block - A_BLOCKS, B_ALONG, B_VEC4S), B_FORMAT, B_ALONG, fetched[round]);
        }
    }
}

vec4 sums[4u * MAX_SUBTILE][MAX_SUBTILE], totals[4u * MAX_SUBTILE][MAX_SUBTILE];
#define EACH_SUM(i, j) \
    [[unroll]] for (uint i = 0u; i < SUBTILE_ROWS; i++) [[unroll]] for (uint j = 0u; j < SUBTILE_WIDTH; j++)

// Adds the products of one index along K to the subtile at `y` and `x`.
void accumulate(uint start, uint y, uint x) {
    vec4 right[MAX_SUBTILE];
    [[unroll]] for (uint j = 0u; j < SUBTILE_WIDTH; j++) right[j] = stages[start + A_VEC4S + j * ACROSS + x];
    [[unroll]] for (uint vec = 0u; vec < SUBTILE_HEIGHT; vec++) {
        vec4 left = stages[start + vec * DOWN + y];
        [[unroll]] for (uint i = 0u; i < 4u; i++) {
            [[unroll]] for (uint j = 0u; j < SUBTILE_WIDTH; j++) {
                sums[4u * vec + i][j] = fma(vec4(left[i]), right[j], sums[4u * vec + i][j]);
            }
        }
    }
}

void finish_row(Tile tile, uint y, uint x, uint i, vec4 row_sums[MAX_SUBTILE]) {
    uint row = (i / 4u * DOWN + y) * 4u + i % 4u;
    EACH(j, SUBTILE_WIDTH) deliver(tile, row, (j * ACROSS + x) * 4u, Sums4(row_sums[j], vec4(0)));
}

void sum_tile(Tile tile) {
    // Each 32 invocations are 4 down and 8 across, in an order that lets pairs of them share a read.
    uint lane = gl_LocalInvocationID.x % 32u, lane_group = gl_LocalInvocationID.x / 32u;
    uint y = lane_group / (ACROSS / 8u) * 4u + lane / 16u * 2u + lane % 2u, x = lane_group % (ACROSS / 8u) * 8u + lane / 2u % 8u;
    EACH_SUM(i, j) sums[i][j] = totals[i][j] = vec4(0);

    if (GATHERED) find_windows(tile);
    uint stage = 0u;
    if (!ROLLED) fetch(tile, tile.begin);
    [[dont_unroll]] for (uint step = tile.begin; step < tile.end; step += TILE_K) {
        if (ROLLED) fetch(tile, step);
        stash(stage);
        barrier();
        if (ROLLED) {
            [[dont_unroll]] for (uint k = 0u; k < TILE_K; k++) accumulate(stage + k_start(k), y, x);
        } else {
            fetch(tile, step + TILE_K);
            [[unroll]] for (uint k = 0u; k < TILE_K; k++) accumulate(stage + k_start(k), y, x);
        }
        if (STAGES == 1u) barrier();
        else stage = STAGE - stage;
        if (folds_after(step)) EACH_SUM(i, j) fold(totals[i][j], sums[i][j]);
    }
    if (COMPENSATED) EACH_SUM(i, j) sums[i][j] += totals[i][j];

    // Only constant indices keep the sums in registers, so the loop rotates each row to index 0. The unrolled variant
    // rotates too: Mesa cannot unroll it, and on Apple's GPUs would otherwise spill the sums even if it is dead code.
#define FINISH_ROWS(control)                                                          \
    [[control]] for (uint i = 0u; i < SUBTILE_ROWS; i++) {                              \
        finish_row(tile, y, x, i, sums[0]);                                           \
        [[unroll]] for (uint j = 1u; j < SUBTILE_ROWS; j++) sums[j - 1u] = sums[j];     \
    }
    if (ROLLED) FINISH_ROWS(dont_unroll) else FINISH_ROWS(unroll)
}

void main() {
    Tile tile;
    if (!first_tile(tile)) return;
    [[dont_unroll]] do {
        sum_tile(tile);
        conclude(tile);
    } while (next_tile(tile));
}
