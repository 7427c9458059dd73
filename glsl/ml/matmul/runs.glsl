// Activations in *runs* of 16 that match those of quantized weights, and the dot product of two runs.
//
// With integer dot products (DOT_INTEGER), a run is quantized to 16-bit integers with one scale, and kept as a plane of
// high bytes and one of low bytes. That takes two instructions for four weights, where 8 bits would take one, but has
// an error 256 times smaller. An outlier would leave the rest of its run too few bits, so kernels must check for one.
#ifndef MATMUL_RUNS_GLSL
#define MATMUL_RUNS_GLSL

#include "../quant.glsl"

// Whether only the high bytes are used, which rounds the run to 8 bits. Outliers are then not handled.
layout(constant_id = 37) const bool INT8 = false;

#ifdef DOT_INTEGER
const uint PLANES = 2u;
#else
const uint PLANES = 4u;
#endif

struct StagedRun {
    uvec4 planes[PLANES];
    // The run's scale (its *unit*), and the sum of its values in units.
    vec2 totals;
};

#ifdef DOT_INTEGER

// The largest magnitude whose high byte, rounded, is still a signed byte.
const float LARGEST_CODE = 127.0 * 256.0;
// The bits of 2^-110. For this peak, the unit and its inverse are still normal numbers.
const uint LEAST_PEAK = 127u - 110u << 23;

// The exact dot product of the weights' codes with the run's integers.
int dot_codes(uvec4 codes, StagedRun x) {
    ivec2 sums = ivec2(0);
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        sums.x += dotPacked4x8EXT(int(codes[i]), int(x.planes[0][i]));
        sums.y += dotPacked4x8EXT(int(codes[i]), int(x.planes[1][i]));
    }
    return INT8 ? sums.x : 256 * sums.x + sums.y;
}

// Magnitudes are compared as integers, so that an infinity or a NaN becomes the peak.
uint vec4_peak(vec4 vec) {
    uvec4 bits = floatBitsToUint(vec) & MAGNITUDE_BITS;
    return max(max(max(bits.x, bits.y), max(bits.z, bits.w)), LEAST_PEAK);
}

uint run_peak(vec4 vec4s[4]) {
    return max(max(vec4_peak(vec4s[0]), vec4_peak(vec4s[1])), max(vec4_peak(vec4s[2]), vec4_peak(vec4s[3])));
}

// A nonzero value is *dwarfed* if it is at most 2^-10 of the peak. The peak is an outlier if half the run is dwarfed.
const uint DWARFED_BY = 10u << 23, LEAST_DWARFED = QUANT_RUN_LEN / 2u;

uint count_dwarfed(vec4 vec, uint peak) {
    // The two differences are both negative only for a magnitude between zero and the floor.
    uvec4 bits = floatBitsToUint(vec) & MAGNITUDE_BITS, dwarfed = (-bits & bits + ~(peak - DWARFED_BY)) >> 31;
    return dwarfed.x + dwarfed.y + dwarfed.z + dwarfed.w;
}

// If a run has an outlier, returns the bits of the largest magnitude that counts as dwarfed, and otherwise 0.
uint outlier_floor(vec4 vec4s[4]) {
    uint peak = run_peak(vec4s), dwarfed = 0u;
    [[unroll]] for (uint i = 0u; i < 4u; i++) dwarfed += count_dwarfed(vec4s[i], peak);
    return dwarfed >= LEAST_DWARFED ? peak - DWARFED_BY : 0u;
}

float unit_of(uint peak) {
    return uintBitsToFloat(peak) * (1.0 / LARGEST_CODE);
}

// The peak is quartered first, because a divisor over 2^126 may give zero. Dividing by the unit would not avoid that:
// NVIDIA's compiler rewrites it as a division by the peak.
float inverse_unit_of(uint peak) {
    return LARGEST_CODE / 4.0 / uintBitsToFloat(peak - (2u << 23));
}

// Quantizes four values, and returns their high bytes and their low bytes.
uvec2 quantize_vec4(vec4 vec, float inverse_unit) {
    // Adding 1.5 · 2^23 leaves the rounded integer in the low bits. A further 128 makes the high byte round to nearest.
    uvec4 codes = floatBitsToUint(vec * inverse_unit + (12582912.0 + 128.0));
    uvec2 halves = codes.xy & 0xffffu | codes.zw << 16;
    return uvec2(halves.x >> 8 & 0x00ff00ffu | halves.y & 0xff00ff00u,
                 (halves.x & 0x00ff00ffu | halves.y << 8 & 0xff00ff00u) ^ 0x80808080u);
}

int sum_of_codes(uvec2 bytes) {
    return 256 * dotPacked4x8EXT(0x01010101, int(bytes.x)) + dotPacked4x8EXT(0x01010101, int(bytes.y));
}

StagedRun stage_run(vec4 vec4s[4]) {
    uint peak = run_peak(vec4s);
    float unit = unit_of(peak), inverse = inverse_unit_of(peak);
    // With an infinite unit, each infinity becomes ±1 and every finite value becomes 0.
    if (isinf(unit)) {
        [[unroll]] for (uint i = 0u; i < 4u; i++) vec4s[i] = mix(vec4(0), sign(vec4s[i]), isinf(vec4s[i]));
        inverse = INT8 ? 256.0 : 1.0;
    }
    StagedRun run;
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        uvec2 bytes = quantize_vec4(vec4s[i], inverse);
        run.planes[0][i] = bytes.x;
        run.planes[1][i] = bytes.y;
    }
    run.totals = vec2(INT8 ? 256.0 * unit : unit, dot_codes(uvec4(0x01010101u), run));
    return run;
}

float dot_run(QuantRun weights, StagedRun x) {
    float sum = float(dot_codes(weights.codes, x));
    if (QUANT_KIND == HAS_OFFSET) return x.totals.x * (weights.scale * sum + weights.offset * x.totals.y);
    return x.totals.x * (weights.scale * (QUANT_CENTER != 0 ? sum - float(QUANT_CENTER) * x.totals.y : sum));
}

#else

uint outlier_floor(vec4 vec4s[4]) {
    return 0u;
}

StagedRun stage_run(vec4 vec4s[4]) {
    StagedRun run;
    [[unroll]] for (uint i = 0u; i < 4u; i++) run.planes[i] = floatBitsToUint(vec4s[i]);
    run.totals = vec2(1.0, dot(vec4s[0] + vec4s[1] + vec4s[2] + vec4s[3], vec4(1)));
    return run;
}

float dot_run(QuantRun weights, StagedRun x) {
    float sum = 0.0;
    [[unroll]] for (uint i = 0u; i < 4u; i++) sum += dot(quant_codes(weights, i), uintBitsToFloat(x.planes[i]));
    return QUANT_KIND == HAS_OFFSET ? weights.scale * sum + weights.offset * x.totals.y : weights.scale * sum;
}

#endif

#endif
