// Quantized weights in `gemm_direct.comp`. In each step a lane loads one or two neighbouring pairs of runs from each of
// its lines, and each run belongs to a different chunk. It dequantizes two weights at a time in f16.
#ifndef GEMM_DIRECT_QUANTIZED_GLSL
#define GEMM_DIRECT_QUANTIZED_GLSL

#include "../../quant.glsl"
#include "../../quant/common/halves.glsl"

const bool QUANTIZED = true;

const uint PAIRS = (CHUNKS + 1u) / 2u;

QUANT_INPUT(1, B, b)
QUANT_INPUT(5, OptionalGate, gate)

// Where a vec8 starts in its slice.
uint vec8_start(uint chunk, uint quarter, uint vec8) {
    return quant_column(quarter * PAIRS + chunk / 2u, chunk % 2u) + 8u * vec8;
}

QuantBits load_pair(uint line_start, uint pair, bool is_gate) {
    if (is_gate) return gate_pair(line_start * QUANT_BLOCK_BYTES, pair);
    return b_pair(line_start * QUANT_BLOCK_BYTES, pair);
}

QuantBits loaded[PASSES][PAIRS];
HalfRun runs[PASSES][2u * PAIRS];

// One of a lane's pairs, counted from the step's first block. Past K it is clamped, and multiplied by A's zeros.
uint own_pair(Tile tile, uint step, uint index) {
    uint skipped = TILE_K % QUANT_BLOCK_LEN == 0u ? 0u : step % QUANT_BLOCK_LEN / (QUANT_PAIR_LEN * 4u) * 4u;
    uint pair = skipped + (OWN_SLICE * 4u + LANE % 4u) * PAIRS + index;
    return RAGGED ? min(pair, (tile.end - step / QUANT_BLOCK_LEN * QUANT_BLOCK_LEN) / QUANT_PAIR_LEN - 1u) : pair;
}

void load_weights(Tile tile, uint step) {
    step = existing_step(tile, step);
    EACH(pass, PASSES) EACH(i, PAIRS) {
        loaded[pass][i] = load_pair(line_starts[pass] + step / QUANT_BLOCK_LEN, own_pair(tile, step, i), is_of_gate(pass));
    }
}

void load_first_weights(Tile tile) {
    load_weights(tile, tile.begin);
}

// Frees `loaded` for the next step.
void unpack_weights(Tile tile, uint step) {
    EACH(pass, PASSES) EACH(i, PAIRS) {
        // This changes nothing, but shows the compiler that all lines share the value, which is often loop-invariant.
        loaded[pass][i].pair = own_pair(tile, step, i) % BLOCK_PAIRS;
        HalfRun both[2] = half_runs(QuantRun[](quant_decode(loaded[pass][i], 0u), quant_decode(loaded[pass][i], 1u)));
        EACH(run, 2u) runs[pass][2u * i + run] = both[run];
    }
}

uvec4 weight_vec8(uint pass, uint chunk, uint vec8, bool is_low) {
    HalfRun run = runs[pass][chunk];
    return uvec4(half_vec4(run, chunk % 2u, 2u * vec8, is_low), half_vec4(run, chunk % 2u, 2u * vec8 + 1u, is_low));
}

// The eight weights of a line from `k` on, for `repair.glsl`.
mat2x4 exact_weights(uint line_start, uint k, bool is_gate) {
    uvec2 place = quant_place(k);
    QuantRun run = quant_decode(load_pair(line_start, place.x, is_gate), place.y);
    if (k % QUANT_RUN_LEN != 0u) run.codes.xy = run.codes.zw;
    return mat2x4(quant_vec4(run, 0u), quant_vec4(run, 1u));
}

#endif
