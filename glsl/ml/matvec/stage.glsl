// The vectors of a product with quantized weights, staged in shared memory as runs that match those of the weights.
//
// With integer dot products, a run is rounded to 16 bits of its largest element and kept as high and low bytes. That
// takes two instructions for four weights, where 8 bits would take one, but has an error 256 times smaller.
//
// An outlier would leave the rest of its run too few bits. Such a run is staged with a unit of zero, and its share of
// the sums is added afterwards in f32.
#ifndef MATVEC_STAGE_GLSL
#define MATVEC_STAGE_GLSL

#include "problem.glsl"
#include "../quant.glsl"

// The pairs of runs of each vector that are staged at once: a multiple of LANES.
layout(constant_id = 21) const uint CHUNK = 1u;
const uint STAGED_RUNS = 2u * VECTORS * CHUNK;

#ifdef DOT_INTEGER
const uint PLANES = 2u;
// Metal, which could not size this, never has the full subgroups that this variant needs.
const uint CAPACITY = STAGED_RUNS;
#else
const uint PLANES = 4u, CAPACITY = 128u;
#endif

struct StagedRun {
    uvec4 planes[PLANES];
    // What a unit of the planes stands for, and their sum in those units.
    vec2 totals;
};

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

#ifdef DOT_INTEGER

// The largest magnitude whose high byte, rounded, is still a signed byte.
const float LARGEST_CODE = 127.0 * 256.0;

// The exact sum of the codes times the run's units.
int dot_codes(uvec4 codes, StagedRun x) {
    ivec2 sums = ivec2(0);
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        sums.x += dotPacked4x8EXT(int(codes[i]), int(x.planes[0][i]));
        sums.y += dotPacked4x8EXT(int(codes[i]), int(x.planes[1][i]));
    }
    return 256 * sums.x + sums.y;
}

StagedRun encode(vec4 quads[4]) {
    // Magnitudes are compared as integers, so that an infinity or a NaN becomes the unit and reaches the result.
    uvec4 magnitudes[4], largest = uvec4(floatBitsToUint(1e-30));
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        magnitudes[i] = floatBitsToUint(quads[i]) & MAGNITUDE_BITS;
        largest = max(largest, magnitudes[i]);
    }
    uint peak = max(max(largest.x, largest.y), max(largest.z, largest.w));
    float unit = uintBitsToFloat(peak) * (1.0 / LARGEST_CODE), inverse = 1.0 / unit;

    // The peak is an outlier if half the run is not zero, but 2^10 times smaller. Zero wraps to the largest integer.
    uvec4 dwarfed = uvec4(0);
    [[unroll]] for (uint i = 0u; i < 4u; i++) dwarfed += uvec4(lessThan(magnitudes[i] - 1u, uvec4(peak - (10u << 23))));
    if (dwarfed.x + dwarfed.y + dwarfed.z + dwarfed.w >= QUANT_RUN_LEN / 2u) unit = 0.0;

    StagedRun run;
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        // Adding 1.5 · 2^23 leaves the rounded integer in the low bits. With 128 more, its low byte counts from −128.
        uvec4 codes = floatBitsToUint(quads[i] * inverse + (12582912.0 + 128.0));
        uvec2 halves = codes.xy & 0xffffu | codes.zw << 16;
        run.planes[0][i] = halves.x >> 8 & 0x00ff00ffu | halves.y & 0xff00ff00u;
        run.planes[1][i] = (halves.x & 0x00ff00ffu | halves.y << 8 & 0xff00ff00u) ^ 0x80808080u;
    }
    run.totals = vec2(unit, dot_codes(uvec4(0x01010101u), run));
    return run;
}

float dot_run(QuantRun weights, StagedRun x) {
    return x.totals.x * (weights.scale * float(dot_codes(weights.codes, x)) + weights.offset * x.totals.y);
}

#else

StagedRun encode(vec4 quads[4]) {
    StagedRun run;
    [[unroll]] for (uint i = 0u; i < 4u; i++) run.planes[i] = floatBitsToUint(quads[i]);
    run.totals = vec2(1.0, dot(quads[0] + quads[1] + quads[2] + quads[3], vec4(1)));
    return run;
}

float dot_run(QuantRun weights, StagedRun x) {
    float sum = 0.0;
    [[unroll]] for (uint i = 0u; i < 4u; i++) sum += dot(quant_codes(weights, i), uintBitsToFloat(x.planes[i]));
    return weights.scale * sum + weights.offset * x.totals.y;
}

#endif

// A run as it is in memory, with the weights of the norm.
struct FetchedRun {
    vec4 x[4];
    vec4 norm[4];
};

// Asks for one of the STAGED_RUNS of the chunk that starts at a pair. Any other is zeros.
FetchedRun fetch(Work work, uint first_pair, uint item) {
    uint column = quant_column(FORMAT, first_pair + item / 2u % CHUNK, item % 2u);
    uint start = vector_start(work, item / (2u * CHUNK)), width = item < STAGED_RUNS ? push.width : 0u;
    FetchedRun run;
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        run.x[i] = load_x(start, column + 4u * i, width);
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
    StagedRun run = encode(fetched.x);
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
