#version 460
// A GEMM on cooperative matrices. Each subgroup accumulates a subtile in fragments. Both operands are staged in shared
// memory in their stored orientation, one step of K at a time, while the next step's loads are in flight.
// @variants OPERAND: f16 bf16

#include "gemm/fragments.glsl"
#include "gemm/gather.glsl"

// Whether A is a convolution's input with a row for each pixel, in which only the padding needs masking.
layout(constant_id = 31) const bool BORDERED = false;
// As A_SCALED.
layout(constant_id = 35) const bool B_SCALED = false;

layout(binding = 0) readonly buffer A { uvec4 a[]; };
layout(binding = 1) readonly buffer B { uvec4 b[]; };
layout(binding = 12) readonly buffer OptionalBPeaks { uint b_peaks[]; };

// The packet of a binding that holds an element of its view.
#define PACKET(slot, index) ((FIRST(slot, OPERAND_FORMAT) + (index)) / 8u)

// The sides of a subtile, in fragments.
const uint SUBTILE_HEIGHT = SUBTILE_ROWS / FRAGMENT_ROWS, SUBTILE_WIDTH = SUBTILE_COLUMNS / FRAGMENT_COLUMNS;
const uint ACROSS = TILE_COLUMNS / SUBTILE_COLUMNS, SUBGROUPS = TILE_ROWS / SUBTILE_ROWS * ACROSS;
const uint INVOCATIONS = SUBGROUPS * SUBGROUP;

// A step of an operand is stored as contiguous rows of this many packets. One packet of padding after each row puts
// eight consecutive rows in different banks.
const uint A_ROW_LEN = (A_ALONG ? TILE_K : TILE_ROWS) / 8u, B_ROW_LEN = (B_ALONG ? TILE_K : TILE_COLUMNS) / 8u;
const uint A_PACKETS = TILE_ROWS * TILE_K / 8u, B_PACKETS = TILE_COLUMNS * TILE_K / 8u;
const uint A_ROUNDS = (A_PACKETS + INVOCATIONS - 1u) / INVOCATIONS, B_ROUNDS = (B_PACKETS + INVOCATIONS - 1u) / INVOCATIONS;
const uint B_START = A_PACKETS + A_PACKETS / A_ROW_LEN, STAGE = B_START + B_PACKETS + B_PACKETS / B_ROW_LEN;

// After the main loop, the same memory holds a strip of each subtile, one fragment high, as vec4s of sums.
const uint STRIP_VEC4S = SUBTILE_COLUMNS / 4u, STRIP_PITCH = STRIP_VEC4S + 1u, STRIP = FRAGMENT_ROWS * STRIP_PITCH;
shared uvec4 stages[STAGES * STAGE > SUBGROUPS * STRIP ? STAGES * STAGE : SUBGROUPS * STRIP];

// The line and the index along K at which a packet of a step starts.
uvec2 place_of(uint packet, bool along, uint row_len) {
    uvec2 place = uvec2(packet / row_len, packet % row_len * 8u);
    return along ? place : place.yx;
}

// The inverse of `place_of`, including the padding.
uint stashed_at(uint line, uint k, bool along, uint row_len) {
    return along ? line * (row_len + 1u) + k / 8u : k * (row_len + 1u) + line / 8u;
}

// In each round an invocation moves the packet `round * INVOCATIONS + OWN`. A row's length and the workgroup's size are
// powers of two, so the offsets of the two terms can be computed separately, and the first is a constant.
#define OWN (gl_LocalInvocationID.x % INVOCATIONS)

uvec4 fetched_a[A_ROUNDS], fetched_b[B_ROUNDS];

// Bit `tap * A_ROUNDS + round` is set if that tap of the round's row is inside the image, along x and along y.
uvec2 insides;

void find_borders(Tile tile) {
    uvec2 size = uvec2(push.pitch, push.image_pitch / push.pitch);
    insides = uvec2(0);
    EACH(round, A_ROUNDS) {
        uint place = (tile.row + (round * INVOCATIONS + OWN) / A_ROW_LEN) % push.image_pitch;
        uvec2 corner = uvec2(place % size.x, place / size.x) - uvec2(PADDING_X, PADDING_Y);
        EACH(tap, 32u / A_ROUNDS) {
            insides |= uvec2(lessThan(corner + tap * uvec2(DILATION_X, DILATION_Y), size)) << tap * A_ROUNDS + round;
        }
    }
}

// A bit for each round, which is set unless element `k` is padding.
uint rounds_inside(uint k) {
    uint tap = k / max(TAP_K, 1u);
    uvec2 rounds = insides >> uvec2(tap % TAPS_X, tap / TAPS_X) * A_ROUNDS % 32u;
    return rounds.x & rounds.y;
}

Window windows[A_ROUNDS];

uvec4 gather_packet(Window window, uint k) {
    if (GATHERS_ELEMENTS) return gather_elements(window, k, 8u);
    uint index;
    uvec4 packet = uvec4(0);
    if (find_in_window(window, k, index)) packet = a[PACKET(0, index)];
    return packet;
}

// Prefetches a step, which may be past the last. Branching around the loads would cost a move for each register.
void fetch(Tile tile, uint step) {
    uvec2 own = uvec2(tile.row, step) + place_of(OWN, A_ALONG, A_ROW_LEN);
    uint first = PACKET(0, a_start(tile)) + a_place(own.x, own.y) / 8u, last = PACKET(0, a_start(tile) + a_last());
    if (BORDERED) first -= (PADDING_Y * push.pitch + PADDING_X) * (TAP_K / 8u);
    if (GATHERED) EACH(round, A_ROUNDS) fetched_a[round] = gather_packet(windows[round], own.y);
    else EACH(round, A_ROUNDS) {
        bool exists = is_summed(tile, own.y + place_of(round * INVOCATIONS, A_ALONG, A_ROW_LEN).y);
        if (BORDERED) exists = exists && (rounds_inside(own.y) >> round & 1u) != 0u;
        fetched_a[round] = uvec4(0);
        if (exists) fetched_a[round] = a[min(first + round * INVOCATIONS / A_ROW_LEN * (PROBLEM.a_stride / 8u), last)];
    }

    own = uvec2(tile.column, step) + place_of(OWN, B_ALONG, B_ROW_LEN);
    first = PACKET(1, b_start(tile)) + b_place(own.x, own.y) / 8u, last = PACKET(1, b_start(tile) + b_last());
    EACH(round, B_ROUNDS) {
        bool exists = is_summed(tile, own.y + place_of(round * INVOCATIONS, B_ALONG, B_ROW_LEN).y);
        fetched_b[round] = uvec4(0);
        if (exists) fetched_b[round] = b[min(first + round * INVOCATIONS / B_ROW_LEN * (PROBLEM.b_stride / 8u), last)];
    }
}

uint padded(uint packet, uint row_len) {
    return packet + packet / row_len;
}

void stash(uint stage) {
    EACH(round, A_ROUNDS) {
        uint at = stage + padded(OWN, A_ROW_LEN) + padded(round * INVOCATIONS, A_ROW_LEN);
        if (INVOCATIONS <= A_PACKETS || OWN < A_PACKETS) stages[at] = fetched_a[round];
    }
    EACH(round, B_ROUNDS) {
        uint at = stage + B_START + padded(OWN, B_ROW_LEN) + padded(round * INVOCATIONS, B_ROW_LEN);
        if (INVOCATIONS <= B_PACKETS || OWN < B_PACKETS) stages[at] = fetched_b[round];
    }
}

// Stashes the first step in the first stage, and prefetches the second step.
void fill_pipeline(Tile tile) {
    if (GATHERS_ELEMENTS) {
        // Each inlined copy of this `fetch` can take NVIDIA's compiler as long as the rest of the kernel does.
        [[dont_unroll]] for (uint i = 0u; i < 2u + OPAQUE_ZERO; i++) {
            if (i > 0u) stash(0u);
            fetch(tile, tile.begin + i * TILE_K);
        }
    } else {
        fetch(tile, tile.begin);
        stash(0u);
        fetch(tile, tile.begin + TILE_K);
    }
}

Left load_left(uint stage, uint row, uint k) {
    Left fragment;
    uint at = stage + stashed_at(row, k, A_ALONG, A_ROW_LEN);
    if (A_ALONG) coopMatLoad(fragment, stages, at, A_ROW_LEN + 1u, gl_CooperativeMatrixLayoutRowMajor);
    else coopMatLoad(fragment, stages, at, A_ROW_LEN + 1u, gl_CooperativeMatrixLayoutColumnMajor);
    return fragment;
}

Right load_right(uint stage, uint column, uint k) {
    Right fragment;
    uint at = stage + B_START + stashed_at(column, k, B_ALONG, B_ROW_LEN);
    if (B_ALONG) coopMatLoad(fragment, stages, at, B_ROW_LEN + 1u, gl_CooperativeMatrixLayoutColumnMajor);
    else coopMatLoad(fragment, stages, at, B_ROW_LEN + 1u, gl_CooperativeMatrixLayoutRowMajor);
    return fragment;
}

// Undoes the operands' scales in four neighbouring sums. Sums out of bounds use the last row's or column's scale.
vec4 unscaled(Tile tile, uint row, uint column, vec4 sums) {
    if (!A_SCALED && !B_SCALED) return sums;
    uint a_peak = 0u;
    if (A_SCALED) a_peak = TAP_K == 0u ? a_peak_of(tile, row) : a_peaks[place_of_row(tile, row).y / push.image_pitch];
    if (!B_SCALED) return sums * inverse_row_scale(a_peak);
    EACH(i, 4u) {
        uint b_peak = b_peaks[tile.matrices.y * PROBLEM.columns + min(tile.column + column + i, PROBLEM.columns - 1u)];
        sums[i] = A_SCALED ? unscaled(sums[i], a_peak, b_peak) : sums[i] * inverse_row_scale(b_peak);
    }
    return sums;
}

// Delivers the sums in a subgroup's strip, which starts at row `top` and column `left` of the tile.
void deliver_strip(Tile tile, uint strip, uint top, uint left) {
    const uint ROW_STEP = (SUBGROUP + STRIP_VEC4S - 1u) / STRIP_VEC4S, ROUNDS = FRAGMENT_ROWS / ROW_STEP;
    const uint COUNT = ROLLED ? 1u : ROUNDS < MAX_STACK ? ROUNDS : MAX_STACK;
    [[dont_unroll]] for (uint first = 0u; first < FRAGMENT_ROWS; first += COUNT * ROW_STEP) {
        uint lane = gl_SubgroupInvocationID % SUBGROUP, y = first + lane / STRIP_VEC4S;
        [[dont_unroll]] for (uint x = lane % STRIP_VEC4S; x < STRIP_VEC4S; x += max(SUBGROUP, STRIP_VEC4S)) {
            Stack stack = Stack(top + y, ROW_STEP, left + 4u * x, COUNT, NO_VEC4S);
            EACH(i, COUNT) {
                vec4 sums = uintBitsToFloat(stages[strip + (y + i * ROW_STEP) * STRIP_PITCH + x]);
                stack.vec4s[i].sums = unscaled(tile, stack.row + i * ROW_STEP, stack.column, sums);
            }
            deliver(tile, stack);
        }
    }
}

void fold(inout Sums total, inout Sums partial) {
    [[unroll]] for (int i = 0; i < total.length(); i++) {
        float own_total = total[i], own_partial = partial[i];
        fold(own_total, own_partial);
        total[i] = own_total;
        partial[i] = own_partial;
    }
}

#define MULTIPLY EACH(i, SUBTILE_HEIGHT) EACH(j, SUBTILE_WIDTH) sums[i][j] = coopMatMulAdd(lefts[i], rights[j], sums[i][j]);

void sum_tile(Tile tile) {
    if (BORDERED) find_borders(tile);
    if (GATHERED) EACH(round, A_ROUNDS) windows[round] = window_of(tile, (round * INVOCATIONS + OWN) / A_ROW_LEN);
    uint top = gl_SubgroupID / ACROSS * SUBTILE_ROWS, left = gl_SubgroupID % ACROSS * SUBTILE_COLUMNS;

    Sums sums[SUBTILE_HEIGHT][SUBTILE_WIDTH], totals[SUBTILE_HEIGHT][SUBTILE_WIDTH];
    EACH(i, SUBTILE_HEIGHT) EACH(j, SUBTILE_WIDTH) sums[i][j] = totals[i][j] = Sums(0.0);

    uint stage = 0u;
    fill_pipeline(tile);
    [[dont_unroll]] for (uint step = tile.begin; step < tile.end; step += TILE_K) {
        barrier();
        if (STAGES == 2u) {
            stash(STAGE - stage);
            fetch(tile, step + 2u * TILE_K);
        }
        Left lefts[SUBTILE_HEIGHT];
        Right rights[SUBTILE_WIDTH];
        EACH(slice, TILE_K / FRAGMENT_K) {
            if (slice > 0u) MULTIPLY
            EACH(j, SUBTILE_WIDTH) rights[j] = load_right(stage, left + j * FRAGMENT_COLUMNS, slice * FRAGMENT_K);
            EACH(i, SUBTILE_HEIGHT) lefts[i] = load_left(stage, top + i * FRAGMENT_ROWS, slice * FRAGMENT_K);
        }
        // The last slice's products keep the matrix units busy while the next step is written.
        if (STAGES == 1u) {
            barrier();
            stash(stage);
            fetch(tile, step + 2u * TILE_K);
        } else {
            stage = STAGE - stage;
        }
        MULTIPLY
        if (folds_after(step)) EACH(i, SUBTILE_HEIGHT) EACH(j, SUBTILE_WIDTH) fold(totals[i][j], sums[i][j]);
    }
    if (COMPENSATED) EACH(i, SUBTILE_HEIGHT) EACH(j, SUBTILE_WIDTH) sums[i][j] = sums[i][j] + totals[i][j];

    // The layout of a cooperative matrix is opaque, so the sums go through shared memory.
    barrier();
    uint strip = gl_SubgroupID * STRIP;
    // lavapipe treats a subgroup barrier as a workgroup barrier, so there all subgroups must reach equally many.
    uint first_row = ROLLED ? 0u : top;
    [[dont_unroll]] for (uint band = 0u; band < SUBTILE_HEIGHT && first_row + band * FRAGMENT_ROWS < tile.height; band++) {
        subgroupBarrier();
        // Only constant indices keep the sums in registers.
        EACH(i, SUBTILE_HEIGHT) if (i == band) EACH(j, SUBTILE_WIDTH) {
            uint at = strip + j * FRAGMENT_COLUMNS / 4u;
            coopMatStore(sums[i][j], stages, at, STRIP_PITCH, gl_CooperativeMatrixLayoutRowMajor);
        }
        subgroupBarrier();
        deliver_strip(tile, strip, top + band * FRAGMENT_ROWS, left);
    }
}

void main() {
    Tile tile;
    if (!first_tile(tile)) return;
    [[dont_unroll]] do {
        sum_tile(tile);
        conclude(tile);
    } while (next_tile(tile));
}
