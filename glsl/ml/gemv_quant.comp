#version 460
// A GEMV with quantized weights. Staging the vectors costs as much as several rows, so the grid only fills the device,
// and each workgroup loops over the rows. A lane prefetches its next weights as soon as it has decoded the current
// ones, so that memory stays busy during the arithmetic and the reductions.
//
// A transformer layer runs several variants of this kernel, and each takes microseconds longer once their code together
// overflows the instruction cache. So the hot path is kept short, and so is the code that it jumps over.
// @variants DOT: integer float subgroup_float
// @variants CODEBOOK: small large

#ifdef DOT_INTEGER
#extension GL_EXT_integer_dot_product : require
#extension GL_KHR_shader_subgroup_vote : require
#endif
#ifndef DOT_FLOAT
#define REDUCE_SUBGROUP
#endif

#include "gemv/finish.glsl"
#include "gemv/stage.glsl"
#include "gemv/weights.glsl"

// Whether a vector is longer than a chunk. If not, it is staged once for all the workgroup's rows.
layout(constant_id = 23) const bool RESTAGE = false;
// Whether a row has no more pairs than it has lanes.
layout(constant_id = 6) const bool ONE_TILE = false;

// Whether weights are loaded only when they are needed, so that they take no registers while a chunk is staged.
layout(constant_id = 25) const bool LOADS_LATE = false;
// Whether the last iteration also prefetches, from a clamped row. That wastes a load, but a branch around the loads costs
// a move for each of their registers in every iteration.
layout(constant_id = 29) const bool PREFETCHES_PAST_END = false;

// Whether `Ending` is loaded before the staging. Not with 16-bit addends: widening them would stall on their loads.
bool ends_early() {
    uvec2 formats = uvec2(BIAS_FORMAT, RESIDUAL_FORMAT);
    if (any(equal(formats, uvec2(F16))) || any(equal(formats, uvec2(BF16)))) return false;
    return ONCE;
}

// `pair` counts from the start of the chunk.
void add_pair(QuantRun weights[MAX_ROWS][2], uint pair, inout LaneSums sums[MAX_VECTORS]) {
    [[unroll]] for (uint run = 0u; run < 2u; run++) {
        [[unroll]] for (uint vector = 0u; vector < OUT_VECTORS; vector++) {
            uint slot = slot_of(MIXES ? own_choice() : vector, run, pair);
            StagedRun x = staged(slot);
            [[unroll]] for (uint row = 0u; row < ROWS; row++) {
                sums[vector].products[row] += dot_run(weights[row][run], x);
            }
            if (NORM) sums[vector].squares += staged_squares[slot];
        }
    }
}

// Adds, in f32, the runs of the staged chunk that have an outlier. This is rare, so the loops stay rolled: they must
// take neither registers from the main loop nor room in the instruction cache. NVIDIA's compiler unrolls any whose
// count it knows. It would also unroll the innermost one, so that has a test for NaN, which changes no result.
void add_outliers(Work work, uint first_pair, inout LaneSums sums[MAX_VECTORS]) {
    uint pairs = min(CHUNK, PROBLEM.k_len / QUANT_PAIR_LEN - first_pair);
    [[dont_unroll]] for (uint item = row_lane(); item < 2u * OUT_VECTORS * CHUNK + OPAQUE_ZERO; item += ROW_LANES) {
        uint pair = item % CHUNK, run = item / CHUNK % 2u, vector = MIXES ? own_choice() : item / (2u * CHUNK);
        if (pair >= pairs || staged_totals[slot_of(vector, run, pair)].x != 0.0) continue;
        uint column = quant_column(first_pair + pair, run);
        [[dont_unroll]] for (uint row = 0u; row < ROWS + OPAQUE_ZERO; row++) {
            QuantRun weights = load_run(row_start(work, row), is_of_gate(row), first_pair + pair, run);
            float sum = 0.0;
            [[dont_unroll]] for (uint i = 0u; i < QUANT_RUN_LEN + OPAQUE_ZERO && !is_nan(vec4(sum)).x; i += 4u) {
                vec4 x = load_vector(vector, vector_start(work, vector), column + i, WHOLE_ROW);
                sum += dot(quant_vec4(weights, 0u), NORM ? x * load_norm(0u, column + i, WHOLE_ROW) : x);
                weights.codes = weights.codes.yzwx;
            }
            vec4 products = mix(vec4(0), vec4(sum), equal(uvec4(row), uvec4(0, 1, 2, 3)));
            [[unroll]] for (uint i = 0u; i < OUT_VECTORS; i++) sums[i].products += MIXES || i == vector ? products : vec4(0);
        }
    }
}

void main() {
    Work work;
    if (!find_work(work)) return;
    uint pairs = PROBLEM.k_len / QUANT_PAIR_LEN, row_pairs = GATED ? PROBLEM.columns : (PROBLEM.columns + 1u) / 2u;
    uint stride = lapilli_grid(push.launch).x * LANE_GROUPS * ROW_PAIRS;

    // Loads return in order, so the vectors' go first: they hit the cache, and are staged while the weights arrive.
    if (!RESTAGE && !UPDATE) fetch(work, 0u);
    QuantBits bits[MAX_ROWS];
    uvec4 starts = row_starts(work);
    if (!LOADS_LATE) load_rows(starts, row_lane(), bits);
    Ending ending;
    if (ends_early()) ending = load_ending(work);
    if (UPDATE) find_update_factors(work);
    if (!RESTAGE && UPDATE) fetch(work, 0u);
#ifdef DOT_INTEGER
    // Without a loop, NVIDIA's compiler would delay the weights' loads until the next barrier.
    if (ONE_TILE && ONCE && !UPDATE) barrier();
#endif
    // Staging ends in a barrier, which comes before the first decoding.
    if (HAS_CODEBOOK) fill_codebook();
    bool has_outliers = !RESTAGE && stage(work, 0u);

    // The loop has barriers, so its bound comes from the workgroup's id alone.
    uvec3 group;
    lapilli_group(push.launch, group);
    uint row_pair = group.x * (INTERLEAVED ? 1u : LANE_GROUPS) * ROW_PAIRS;
    bool goes_on;
    [[dont_unroll]] do {
        row_pair += stride;
        goes_on = !ONCE && row_pair < row_pairs;
        if (!ends_early()) ending = load_ending(work);
        Work next = work;
        next.first_row_pair += stride;
        LaneSums totals[MAX_VECTORS], sums[MAX_VECTORS];
        clear(totals);
        clear(sums);

        uint tile = 0u;
        bool ends_row;
        [[dont_unroll]] do {
            if (RESTAGE && tile % CHUNK == 0u) {
                fetch(work, tile);
                barrier();  // The previous chunk may still be being read.
                if (stage(work, tile)) add_outliers(work, tile, sums);
            }
            ends_row = ONE_TILE || tile + ROW_LANES >= pairs;
            if (!INTERLEAVED || work.first_row_pair < row_pairs) {
                if (LOADS_LATE) load_rows(starts, tile + row_lane(), bits);
                QuantRun weights[MAX_ROWS][2];
                uint pair = ROW_LANES % BLOCK_PAIRS == 0u ? row_lane() : tile + row_lane();
                [[unroll]] for (uint row = 0u; row < ROWS; row++) weights[row] = decode_pair(bits[row], pair);

                if (!ONCE && ends_row) starts = row_starts(next);
                uint next_pair = (ends_row ? 0u : tile + ROW_LANES) + row_lane();
                if (!LOADS_LATE && (!ends_row || goes_on || PREFETCHES_PAST_END)) load_rows(starts, next_pair, bits);
                // The branch also keeps the compiler from sinking those loads, or their wait, into the arithmetic.
                if (tile + row_lane() < pairs) add_pair(weights, (RESTAGE ? tile % CHUNK : tile) + row_lane(), sums);
                if (COMPENSATED) fold(totals, sums);
            }
            tile += ROW_LANES;
        } while (!ends_row);
        if (COMPENSATED) sums = totals;
        if (has_outliers) add_outliers(work, 0u, sums);
        finish(work, ending, sums, ONCE);
        work = next;
    } while (goes_on);
}
