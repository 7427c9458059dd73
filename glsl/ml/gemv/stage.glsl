// The vectors of a GEMV with quantized weights, staged in shared memory as runs.
//
// A run with an outlier is staged with a unit of zero, and its share of the sums is added afterwards in f32.
#ifndef GEMV_STAGE_GLSL
#define GEMV_STAGE_GLSL

#include "vectors.glsl"
#include "../matmul/runs.glsl"

// The pairs of runs of each vector that are staged at once: a multiple of LANES.
layout(constant_id = 21) const uint CHUNK = 1u;
const uint STAGED_RUNS = 2u * VECTORS * CHUNK;

#if defined(DOT_INTEGER)
// Metal could not size this, so the host does not choose this variant there.
const uint CAPACITY = STAGED_RUNS;
#elif defined(CODEBOOK_LARGE)
const uint CAPACITY = 64u;
#else
const uint CAPACITY = 128u;
#endif

// Neighbouring lanes read neighbouring entries.
shared uvec4 staged_planes[PLANES * CAPACITY];
shared vec2 staged_totals[CAPACITY];
shared float staged_squares[CAPACITY];
// For each subgroup, whether it staged a run with an outlier.
shared uint staged_outliers[128];

// `pair` counts from the start of the chunk.
uint slot_of(uint vector, uint run, uint pair) {
    return (2u * vector + run) * CHUNK + pair;
}

// A run of a vector, with the weights of the norm.
struct FetchedRun {
    vec4 x[4];
    vec4 norm[4];
};

// Asks for one of the STAGED_RUNS of the chunk that starts at a pair. Any other is zeros.
FetchedRun fetch(Work work, uint first_pair, uint item) {
    uint column = quant_column(first_pair + item / 2u % CHUNK, item % 2u);
    uint vector = item / (2u * CHUNK), start = vector_start(work, vector), width = item < STAGED_RUNS ? PROBLEM.depth : 0u;
    FetchedRun run;
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        run.x[i] = load_vector(vector, start, column + 4u * i, width);
        run.norm[i] = NORM ? load_norm(0u, column + 4u * i, width) : vec4(1);
    }
    return run;
}

// Returns whether the run has an outlier.
bool put(uint item, FetchedRun fetched) {
    float squares = 0.0;
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        squares += dot(fetched.x[i], fetched.x[i]);
        if (NORM) fetched.x[i] *= fetched.norm[i];
    }
    StagedRun run = stage_run(fetched.x);
    if (outlier_floor(fetched.x) != 0u) run.totals.x = 0.0;
    uint slot = slot_of(item / (2u * CHUNK), item % 2u, item / 2u % CHUNK);
    [[unroll]] for (uint i = 0u; i < PLANES; i++) staged_planes[i * CAPACITY + slot] = run.planes[i];
    staged_totals[slot] = run.totals;
    if (NORM) staged_squares[slot] = squares;
    return run.totals.x == 0.0;
}

// Stages the chunk that starts at a pair. `first` is `fetch(work, first_pair, invocation())`, which the caller may ask
// for earlier. Returns whether any run has an outlier. The whole workgroup must call it.
bool stage(Work work, uint first_pair, FetchedRun first) {
    bool has_outliers = invocation() < STAGED_RUNS && put(invocation(), first);
    [[dont_unroll]] for (uint done = gl_WorkGroupSize.x; done < STAGED_RUNS; done += gl_WorkGroupSize.x) {
        uint item = done + invocation();
        if (item < STAGED_RUNS && put(item, fetch(work, first_pair, item))) has_outliers = true;
    }
#ifdef DOT_INTEGER
    has_outliers = subgroupAny(has_outliers);
    if (gl_SubgroupInvocationID == 0u) staged_outliers[gl_SubgroupID] = uint(has_outliers);
    barrier();
    for (uint i = gl_SubgroupInvocationID; i < gl_WorkGroupSize.x / SUBGROUP; i += SUBGROUP) {
        has_outliers = has_outliers || staged_outliers[i] != 0u;
    }
    return subgroupAny(has_outliers);
#else
    barrier();
    return false;
#endif
}

StagedRun staged(uint slot) {
    StagedRun run;
    [[unroll]] for (uint i = 0u; i < PLANES; i++) run.planes[i] = staged_planes[i * CAPACITY + slot];
    run.totals = staged_totals[slot];
    return run;
}

#endif
