#version 460
// A GEMV with quantized weights. Staging the vectors costs as much as several rows, so the grid need only fill
// the device, and each workgroup then strides through the rows. A lane asks for its next weights as soon as it has
// decoded the last, so that memory stays busy through the arithmetic and the reductions.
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

// `pair` counts from the start of the chunk.
void add_pair(QuantRun weights[MAX_ROWS][2], uint pair, inout Sums sums[MAX_VECTORS]) {
    [[unroll]] for (uint run = 0u; run < 2u; run++) {
        [[unroll]] for (uint vector = 0u; vector < VECTORS; vector++) {
            uint slot = slot_of(vector, run, pair);
            StagedRun x = staged(slot);
            [[unroll]] for (uint row = 0u; row < ROWS; row++) {
                sums[vector].products[row] += dot_run(weights[row][run], x);
            }
            if (NORM) sums[vector].squares += staged_squares[slot];
        }
    }
}

// Adds, in f32, the runs of the staged chunk that have an outlier. This is rare, so the loops stay rolled: its loads must not
// take registers from the main loop.
void add_outliers(Work work, uint first_pair, inout Sums sums[MAX_VECTORS]) {
    uint pairs = min(CHUNK, PROBLEM.depth / QUANT_PAIR_LEN - first_pair);
    [[dont_unroll]] for (uint item = lane(); item < STAGED_RUNS; item += LANES) {
        uint pair = item % CHUNK, run = item / CHUNK % 2u, vector = item / (2u * CHUNK);
        if (pair >= pairs || staged_totals[slot_of(vector, run, pair)].x != 0.0) continue;
        uint column = quant_column(first_pair + pair, run);
        [[dont_unroll]] for (uint row = 0u; row < ROWS; row++) {
            QuantRun weights = load_run(work, row, first_pair + pair, run);
            float sum = 0.0;
            [[dont_unroll]] for (uint at = column; at < column + QUANT_RUN_LEN; at += 4u) {
                vec4 x = load_vector(vector, vector_start(work, vector), at, PROBLEM.depth);
                sum += dot(quant_quad(weights, 0u), NORM ? x * load_norm(0u, at, PROBLEM.depth) : x);
                weights.codes = weights.codes.yzwx;
            }
            vec4 products = mix(vec4(0), vec4(sum), equal(uvec4(row), uvec4(0, 1, 2, 3)));
            [[unroll]] for (uint i = 0u; i < VECTORS; i++) sums[i].products += i == vector ? products : vec4(0);
        }
    }
}

void main() {
    Work work;
    if (!find_work(work)) return;
    uint pairs = PROBLEM.depth / QUANT_PAIR_LEN, couples = GATED ? PROBLEM.columns : (PROBLEM.columns + 1u) / 2u;
    uint stride = lapilli_grid(push.launch).x * TEAMS * COUPLES;

    if (UPDATE) find_update_factors(work);
    // Loads return in order, so those of the vectors go first: they come from the cache, and are staged meanwhile.
    FetchedRun fetched;
    if (!RESTAGE) fetched = fetch(work, 0u, invocation());
    QuantBits bits[MAX_ROWS];
    uvec4 starts = row_starts(work);
    load_rows(starts, lane(), bits);
    // Staging ends in a barrier, which comes before the first decoding.
    if (HAS_CODEBOOK) fill_codebook();
    bool has_outliers = !RESTAGE && stage(work, 0u, fetched);

    uint couple = work.first_couple - team() * COUPLES;
    bool goes_on;
    [[dont_unroll]] do {
        couple += stride;
        goes_on = !ONCE && couple < couples;
        Ending ending = load_ending(work);
        Work next = work;
        next.first_couple += stride;
        Sums totals[MAX_VECTORS], sums[MAX_VECTORS];
        clear(totals);
        clear(sums);

        [[dont_unroll]] for (uint tile = 0u; tile < pairs; tile += LANES) {
            if (RESTAGE && tile % CHUNK == 0u) {
                fetched = fetch(work, tile, invocation());
                barrier();  // The last chunk may still be being read.
                if (stage(work, tile, fetched)) add_outliers(work, tile, sums);
            }
            QuantRun weights[MAX_ROWS][2];
            uint pair = LANES % BLOCK_PAIRS == 0u ? lane() : tile + lane();
            [[unroll]] for (uint row = 0u; row < ROWS; row++) weights[row] = decode_pair(bits[row], pair);

            bool ends_row = tile + LANES >= pairs;
            if (!ONCE && ends_row) starts = row_starts(next);
            if (!ends_row || goes_on) load_rows(starts, (ends_row ? 0u : tile + LANES) + lane(), bits);
            if (tile + lane() < pairs) add_pair(weights, (RESTAGE ? tile % CHUNK : tile) + lane(), sums);
            if (COMPENSATED) fold(totals, sums);
        }
        if (COMPENSATED) sums = totals;
        if (has_outliers) add_outliers(work, 0u, sums);
        finish(work, ending, sums);
        work = next;
    } while (goes_on);
}
