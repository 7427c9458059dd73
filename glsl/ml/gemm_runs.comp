#version 460
// A GEMM with quantized weights, for devices without cooperative matrices. Both operands are staged in shared memory as
// runs, and the weights' codes stay bytes. Each invocation accumulates SUBTILE_ROWS rows by two vec4s of columns.
// @variants DOT: integer float
// @variants CODEBOOK: small large
// @element a: u8
// @element b: u8
// @element gate: u8

#ifdef DOT_INTEGER
#extension GL_EXT_integer_dot_product : require
#endif

#include "gemm/split.glsl"
#include "gemm/subtile.glsl"
#include "matmul/runs.glsl"

VEC4_INPUT(0, A, a_vec4, A_FORMAT)
QUANT_INPUT(1, B, b)
QUANT_INPUT(5, OptionalGate, gate)

const uint PAIRS = TILE_K / QUANT_PAIR_LEN, RUNS = 2u * PAIRS;
const uint ACROSS = TILE_COLUMNS / 8u, DOWN = TILE_ROWS / SUBTILE_ROWS, INVOCATIONS = ACROSS * DOWN;
const uint A_ROUNDS = (TILE_ROWS * RUNS + INVOCATIONS - 1u) / INVOCATIONS;

// Metal cannot size an array by a specialization constant, so the host does not choose the integer variant there.
const uint MAX_SUBTILE_ROWS = 8u, MAX_A_ROUNDS = 4u;
#ifdef DOT_INTEGER
const uint A_CAPACITY = TILE_ROWS * RUNS, B_CAPACITY = TILE_COLUMNS * RUNS, USED_PLANES = INT8 ? 1u : PLANES;
#else
const uint A_CAPACITY = 64u, B_CAPACITY = 128u, USED_PLANES = PLANES;
#endif

shared uvec4 a_planes[USED_PLANES * A_CAPACITY];
shared vec2 a_totals[A_CAPACITY];
// Line `j · ACROSS + x` is the `j`th of the eight that invocation `x` of a row takes.
shared uvec4 b_codes[B_CAPACITY];
shared vec2 b_factors[B_CAPACITY];
// The latest pass that left values of A for a further pass.
shared uint unfinished_pass;

void stage_weights(Tile tile, uint step) {
    [[dont_unroll]] for (uint item = gl_LocalInvocationID.x; item < TILE_COLUMNS * PAIRS; item += INVOCATIONS) {
        uint line = item / PAIRS, j = line / ACROSS, column = (line % ACROSS + (GATED ? 0u : j / 4u * ACROSS)) * 4u + j % 4u;
        uint start = b_column_start(tile, column) * QUANT_BLOCK_BYTES;
        uint pair = step / QUANT_PAIR_LEN + item % PAIRS, pairs = tile.end / QUANT_PAIR_LEN;
        QuantBits bits;
        if (GATED && j >= 4u) bits = gate_pair(start, min(pair, pairs - 1u));
        else bits = b_pair(start, min(pair, pairs - 1u));
        EACH(run, 2u) {
            QuantRun weights = quant_decode(bits, run);
            uint slot = (item % PAIRS * 2u + run) * TILE_COLUMNS + line;
            b_codes[slot] = weights.codes;
            b_factors[slot] = pair < pairs ? vec2(weights.scale, weights.offset) : vec2(0);
        }
    }
}

// Stages the values of a run whose magnitudes, as bits, do not exceed `ceiling`. If the largest are outliers, it stages
// only those, and returns the ceiling for another pass. Otherwise it returns 0.
uint stage_activations(Tile tile, uint step, uint item, uint ceiling) {
    uint pair = step / QUANT_PAIR_LEN + item % RUNS / 2u;
    uint start = a_row_start(tile, item / RUNS) + quant_column(pair, item % 2u);
    vec4 vec4s[4];
    EACH(i, 4u) {
        vec4s[i] = vec4(0);
        if (pair < tile.end / QUANT_PAIR_LEN) vec4s[i] = unpack_vec4(A_FORMAT, a_vec4(start + 4u * i), 0u);
    }
#ifdef DOT_INTEGER
#define ARE_OVER(vec, bits) greaterThan(floatBitsToUint(vec) & MAGNITUDE_BITS, uvec4(bits))
    if (ceiling != MAGNITUDE_BITS) EACH(i, 4u) vec4s[i] = mix(vec4s[i], vec4(0), ARE_OVER(vec4s[i], ceiling));
    // Below LEAST_PEAK the floor stops falling, and the passes would never end.
    uint next = INT8 ? 0u : outlier_floor(vec4s);
    ceiling = next < ceiling ? next : 0u;
    if (ceiling != 0u) EACH(i, 4u) vec4s[i] = mix(vec4(0), vec4s[i], ARE_OVER(vec4s[i], ceiling));
#else
    ceiling = 0u;
#endif
    StagedRun run = stage_run(vec4s);
    EACH(i, USED_PLANES) a_planes[i * A_CAPACITY + item] = run.planes[i];
    a_totals[item] = run.totals;
    return ceiling;
}

vec4 sums[MAX_SUBTILE_ROWS][2], totals[MAX_SUBTILE_ROWS][2];
#define EACH_SUM(i, j) EACH(i, SUBTILE_ROWS) EACH(j, 2u)

void accumulate(uint run, uint y, uint x) {
    StagedRun activations[MAX_SUBTILE_ROWS];
    EACH(i, SUBTILE_ROWS) {
        uint slot = (i * DOWN + y) * RUNS + run;
        EACH(plane, USED_PLANES) activations[i].planes[plane] = a_planes[plane * A_CAPACITY + slot];
        activations[i].totals = a_totals[slot];
    }
    EACH(j, 8u) {
        uint slot = run * TILE_COLUMNS + j * ACROSS + x;
        QuantRun weights = QuantRun(b_codes[slot], b_factors[slot].x, b_factors[slot].y);
        EACH(i, SUBTILE_ROWS) sums[i][j / 4u][j % 4u] += dot_run(weights, activations[i]);
    }
}

void sum_tile(Tile tile) {
    uint y = gl_LocalInvocationID.x / ACROSS, x = gl_LocalInvocationID.x % ACROSS, pass = 0u;
    EACH_SUM(i, j) sums[i][j] = totals[i][j] = vec4(0);
    if (gl_LocalInvocationID.x == 0u) unfinished_pass = 0u;
    fill_codebook();

    [[dont_unroll]] for (uint step = tile.begin; step < tile.end; step += TILE_K) {
        uint ceilings[MAX_A_ROUNDS];
        EACH(round, A_ROUNDS) ceilings[round] = MAGNITUDE_BITS;
        bool is_first_pass = true;
        [[dont_unroll]] do {
            pass++;
            barrier();
            if (is_first_pass) stage_weights(tile, step);
            is_first_pass = false;
            EACH(round, A_ROUNDS) {
                uint item = round * INVOCATIONS + gl_LocalInvocationID.x;
                if (item >= TILE_ROWS * RUNS) continue;
                ceilings[round] = stage_activations(tile, step, item, ceilings[round]);
                if (ceilings[round] != 0u) atomicMax(unfinished_pass, pass);
            }
            barrier();
            [[dont_unroll]] for (uint run = 0u; run < RUNS; run++) accumulate(run, y, x);
        } while (!INT8 && unfinished_pass == pass);
        if (folds_after(step)) EACH_SUM(i, j) fold(totals[i][j], sums[i][j]);
    }
    if (COMPENSATED) EACH_SUM(i, j) sums[i][j] += totals[i][j];

    // Only constant indices keep the sums in registers, so the loop rotates each row to index 0.
    [[dont_unroll]] for (uint i = 0u; i < SUBTILE_ROWS; i++) {
        if (GATED) deliver(tile, i * DOWN + y, 4u * x, Sums4(sums[0][0], sums[0][1]));
        else EACH(j, 2u) deliver(tile, i * DOWN + y, 4u * (j * ACROSS + x), Sums4(sums[0][j], vec4(0)));
        EACH(j, SUBTILE_ROWS - 1u) sums[j] = sums[j + 1u];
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
