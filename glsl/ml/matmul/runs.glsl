// Activations in runs of 16 that match those of quantized weights, and the dot product of two such runs.
//
// With integer dot products (DOT_INTEGER), a run is quantized to 16-bit integers with one scale, and kept as high and low
// bytes. That takes two instructions for four weights, where 8 bits would take one, but has an error 256 times smaller.
// An outlier would leave the rest of its run too few bits, so kernels must look for one with `outlier_floor`.
#ifndef MATMUL_RUNS_GLSL
#define MATMUL_RUNS_GLSL

#include "../quant.glsl"

#ifdef DOT_INTEGER
const uint PLANES = 2u;
#else
const uint PLANES = 4u;
#endif

// A compiler that keeps NaN cannot drop a product with an offset that is always zero.
#define HAS_RUN_OFFSET (QUANT_CENTER != 0)

struct StagedRun {
    uvec4 planes[PLANES];
    // What a unit of the planes stands for, and their sum in those units.
    vec2 totals;
};

#ifdef DOT_INTEGER

// The largest magnitude whose high byte, rounded, is still a signed byte.
const float LARGEST_CODE = 127.0 * 256.0;
// The bits of 2^-110, whose unit and its inverse are still normal numbers.
const uint LEAST_PEAK = 127u - 110u << 23;

// The exact sum of the codes times the run's units.
int dot_codes(uvec4 codes, StagedRun x) {
    ivec2 sums = ivec2(0);
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        sums.x += dotPacked4x8EXT(int(codes[i]), int(x.planes[0][i]));
        sums.y += dotPacked4x8EXT(int(codes[i]), int(x.planes[1][i]));
    }
    return 256 * sums.x + sums.y;
}

// Magnitudes are compared as integers, so that an infinity or a NaN becomes the unit and reaches the result.
uint run_peak(vec4 quads[4]) {
    uvec4 largest = uvec4(LEAST_PEAK);
    [[unroll]] for (uint i = 0u; i < 4u; i++) largest = max(largest, floatBitsToUint(quads[i]) & MAGNITUDE_BITS);
    return max(max(largest.x, largest.y), max(largest.z, largest.w));
}

// A run's peak is an outlier if half the run is not zero, but 2^10 times smaller. The result is then the bits of the
// magnitude that those values do not exceed, and otherwise 0.
uint outlier_floor(vec4 quads[4]) {
    uint floor_bits = run_peak(quads) - (10u << 23);
    uvec4 dwarfed = uvec4(0);
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        // Zero wraps to the largest integer.
        dwarfed += uvec4(lessThan((floatBitsToUint(quads[i]) & MAGNITUDE_BITS) - 1u, uvec4(floor_bits)));
    }
    return dwarfed.x + dwarfed.y + dwarfed.z + dwarfed.w >= QUANT_RUN_LEN / 2u ? floor_bits : 0u;
}

StagedRun stage_run(vec4 quads[4]) {
    float unit = uintBitsToFloat(run_peak(quads)) * (1.0 / LARGEST_CODE), inverse = 1.0 / unit;
    // An infinity is one infinite unit, with its sign.
    if (isinf(unit)) {
        [[unroll]] for (uint i = 0u; i < 4u; i++) quads[i] = mix(vec4(0), sign(quads[i]), isinf(quads[i]));
        inverse = 1.0;
    }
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
    float sum = weights.scale * float(dot_codes(weights.codes, x));
    return x.totals.x * (HAS_RUN_OFFSET ? sum + weights.offset * x.totals.y : sum);
}

#else

uint outlier_floor(vec4 quads[4]) {
    return 0u;
}

StagedRun stage_run(vec4 quads[4]) {
    StagedRun run;
    [[unroll]] for (uint i = 0u; i < 4u; i++) run.planes[i] = floatBitsToUint(quads[i]);
    run.totals = vec2(1.0, dot(quads[0] + quads[1] + quads[2] + quads[3], vec4(1)));
    return run;
}

float dot_run(QuantRun weights, StagedRun x) {
    float sum = 0.0;
    [[unroll]] for (uint i = 0u; i < 4u; i++) sum += dot(quant_codes(weights, i), uintBitsToFloat(x.planes[i]));
    return HAS_RUN_OFFSET ? weights.scale * sum + weights.offset * x.totals.y : weights.scale * sum;
}

#endif

#endif
