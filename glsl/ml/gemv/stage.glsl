// The vectors of a GEMV with quantized weights, staged in shared memory as runs. No arithmetic can start before
// the staging ends, so it is spread over as many invocations as possible.
//
// A run with an outlier, an infinity or a NaN is staged with a scale of zero, and is multiplied separately in f32.
#ifndef GEMV_STAGE_GLSL
#define GEMV_STAGE_GLSL

#include "vectors.glsl"
#include "../matmul/runs.glsl"

// The pairs of runs of each vector that are staged at once, which make a *chunk*: a multiple of ROW_LANES.
layout(constant_id = 21) const uint CHUNK = 1u;
const uint STAGED_RUNS = 2u * VECTORS * CHUNK;

#if defined(DOT_INTEGER)
// Metal cannot size an array by a specialization constant, so the host does not choose this variant there.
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

// An *item* is what one invocation stages at once. With integer dot products, two neighbours share a run by shuffles.
#ifdef DOT_INTEGER
const uint RUN_ITEMS = 2u;
#else
const uint RUN_ITEMS = 1u;
#endif
const uint ITEM_VEC4S = 4u / RUN_ITEMS, ITEMS = RUN_ITEMS * STAGED_RUNS;
#define ROUNDS ((ITEMS + gl_WorkGroupSize.x - 1u) / gl_WorkGroupSize.x)
// The items that an invocation loads before it stages the first.
const uint MAX_AHEAD = 4u / ITEM_VEC4S * 2u;
#define AHEAD min(ROUNDS, UPDATE ? 1u : NORM ? MAX_AHEAD / 2u : MAX_AHEAD)

struct Item {
    uint vector;
    // Counted from the start of the chunk.
    uint pair;
    uint run;
    uint first_vec4;
};

Item item_of(uint round) {
    uint index = (round * gl_WorkGroupSize.x + invocation()) % ITEMS, run = index / RUN_ITEMS;
    return Item(run / (2u * CHUNK), run / 2u % CHUNK, run % 2u, index % RUN_ITEMS * ITEM_VEC4S);
}

// An item as it was loaded, with the weights of the norm.
struct Loaded {
    vec4 x[ITEM_VEC4S];
    vec4 norm[ITEM_VEC4S];
};
Loaded loaded[MAX_AHEAD];

// A pair past the end of the vector is clamped, which avoids a branch.
Loaded load_item(Work work, uint first_pair, Item item) {
    uint pair = min(first_pair + item.pair, PROBLEM.k_len / QUANT_PAIR_LEN - 1u);
    uint column = quant_column(pair, item.run) + 4u * item.first_vec4;
    Loaded values;
    [[unroll]] for (uint i = 0u; i < ITEM_VEC4S; i++) {
        values.x[i] = load_vector(item.vector, vector_start(work, item.vector), column + 4u * i, WHOLE_ROW);
        values.norm[i] = NORM ? load_norm(0u, column + 4u * i, WHOLE_ROW) : vec4(1);
    }
    return values;
}

// Prefetches the first items of the chunk that starts at `first_pair`.
void fetch(Work work, uint first_pair) {
    [[unroll]] for (uint round = 0u; round < AHEAD; round++) loaded[round] = load_item(work, first_pair, item_of(round));
}

// An item's values times the norm's weights. `peak` and `squares` cover its whole run, and `squares` is unweighted.
struct Measured {
    vec4 x[ITEM_VEC4S];
    float squares;
    uint peak;
};

Measured measure(Loaded item) {
    Measured values = Measured(item.x, 0.0, 0u);
    [[unroll]] for (uint i = 0u; NORM && i < ITEM_VEC4S; i++) {
        values.squares += dot(item.x[i], item.x[i]);
        values.x[i] *= item.norm[i];
    }
#ifdef DOT_INTEGER
    values.peak = max(vec4_peak(values.x[0]), vec4_peak(values.x[1]));
    values.peak = max(values.peak, subgroupShuffleXor(values.peak, 1u));
    if (NORM) values.squares += subgroupShuffleXor(values.squares, 1u);
#endif
    return values;
}

// Stages an item, and returns whether its run has an outlier. Unless `is_own`, it is a duplicate, and is not stored.
bool put(Item item, Measured values, bool is_own) {
    uint slot = slot_of(item.vector, item.run, item.pair);
#ifdef DOT_INTEGER
    uint peak = values.peak;
    float unit = unit_of(peak), inverse = inverse_unit_of(peak);
    uvec2 first = quantize_vec4(values.x[0], inverse), second = quantize_vec4(values.x[1], inverse);

    // One shuffle adds up both the codes and the count of dwarfed values, which is below 32.
    int tally = 32 * (sum_of_codes(first) + sum_of_codes(second));
    tally += int(count_dwarfed(values.x[0], peak) + count_dwarfed(values.x[1], peak));
    tally += subgroupShuffleXor(tally, 1u);
    bool has_outlier = uint(tally & 31) >= LEAST_DWARFED || peak >= INFINITY_BITS;
    vec2 totals = vec2(has_outlier ? 0.0 : unit, tally >> 5);

    // The first invocation takes the run's high bytes, and the second its low ones.
    bool is_second = item.first_vec4 != 0u;
    uvec2 high = uvec2(first.x, second.x), low = uvec2(first.y, second.y);
    uvec2 traded = subgroupShuffleXor(is_second ? high : low, 1u);
    if (is_own) staged_planes[uint(is_second) * CAPACITY + slot] = is_second ? uvec4(traded, low) : uvec4(high, traded);
#else
    StagedRun run = stage_run(values.x);
    [[unroll]] for (uint i = 0u; i < PLANES; i++) if (is_own) staged_planes[i * CAPACITY + slot] = run.planes[i];
    vec2 totals = run.totals;
    bool has_outlier = false;
#endif
    if (is_own && item.first_vec4 == 0u) {
        staged_totals[slot] = totals;
        if (NORM) staged_squares[slot] = values.squares;
    }
    return has_outlier;
}

// Stages the chunk last given to `fetch`, and returns whether any run has an outlier. The whole workgroup must call it.
bool stage(Work work, uint first_pair) {
    // NVIDIA's compiler has one counter for all loads that are first used in a later basic block, so a wait for one is
    // a wait for all. Using the vectors before the loop lets the staging run while the weights are in flight.
    Measured ahead[MAX_AHEAD];
    [[unroll]] for (uint round = 0u; round < AHEAD; round++) ahead[round] = measure(loaded[round]);

    // With a single vector, the rounds past its end are skipped.
    uint items = VECTORS == 1u ? 2u * RUN_ITEMS * min(PROBLEM.k_len / QUANT_PAIR_LEN - first_pair, CHUNK) : ITEMS;
    uint round = 0u;
    bool has_outliers = false;
    [[dont_unroll]] do {
        Item item = item_of(round);
        bool is_own = ITEMS % gl_WorkGroupSize.x == 0u || round * gl_WorkGroupSize.x + invocation() < ITEMS;
        if (put(item, ahead[0], is_own)) has_outliers = true;
        [[unroll]] for (uint i = 1u; i < AHEAD; i++) ahead[i - 1u] = ahead[i];
        if (ROUNDS > AHEAD) ahead[AHEAD - 1u] = measure(load_item(work, first_pair, item_of(round + AHEAD)));
    } while (ROUNDS > 1u && ++round * gl_WorkGroupSize.x < items);
#ifdef DOT_INTEGER
    has_outliers = subgroupAny(has_outliers);
    if (gl_SubgroupInvocationID == 0u) staged_outliers[gl_SubgroupID] = uint(has_outliers);
    barrier();
    uint subgroups = gl_WorkGroupSize.x / SUBGROUP, flags = 0u;
    [[unroll]] for (uint i = 0u; i < subgroups; i += SUBGROUP) flags |= staged_outliers[(i + gl_SubgroupInvocationID) % subgroups];
    return subgroupAny(flags != 0u);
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
