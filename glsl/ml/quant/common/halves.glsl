// Dequantizes weights to f16, two at a time, for cooperative matrices. The kernel defines HIGH_LOW: whether each weight
// is split into a high and a low f16.
#ifndef QUANT_HALVES_GLSL
#define QUANT_HALVES_GLSL

// This factor makes every scale, except in WIDE_RANGE formats, a multiple of f16's smallest subnormal, so no weight
// loses bits to underflow. A weight out of range becomes infinite or NaN, and the kernel recomputes its sums in f32.
const float WEIGHT_SCALE = 8.0;

// A run with its scale and its centered offset in f16, as a high part and a low one.
struct HalfRun {
    uvec4 codes;
    f16vec2 high;
    f16vec2 low;
};

// With codes this small, rounding the scale and the offset to a common grid makes the high part of each weight exact.
// Formats with larger codes have no offset, and the other three f16 of their `HalfRun` add up to the scale.
#define SPLITS_ON_GRID (QUANT_REACH <= 16u)

// Rounds to four significant bits, so that the product with any code is exact in f16.
float first_four_bits(float value) {
    return uintBitsToFloat(floatBitsToUint(value) + 0x80000u & 0xfff00000u);
}

HalfRun half_run(QuantRun run) {
    vec2 factors = WEIGHT_SCALE * vec2(run.scale, centered_offset(run));
    bool is_too_small = QUANT_KIND == WIDE_RANGE && factors.x < 1.0 / 16777216.0;
    if (is_too_small && run.codes != uvec4(QUANT_CENTER * 0x01010101)) factors.x = NOT_A_NUMBER;
    if (!HIGH_LOW) return HalfRun(run.codes, f16vec2(factors), f16vec2(0));
    if (!SPLITS_ON_GRID) {
        precise float first = first_four_bits(factors.x), second = first_four_bits(factors.x - first);
        precise float third = factors.x - first - second;
        return HalfRun(run.codes, f16vec2(factors.x, first), f16vec2(second, third));
    }

    // Adding and subtracting 1.5 · 2^13 times the weights' binade rounds to the spacing of f16 there.
    float binade = uintBitsToFloat(floatBitsToUint(1.01 * WEIGHT_SCALE * quant_bound(run)) & INFINITY_BITS);
    precise vec2 on_grid = fma(vec2(binade), vec2(-12288.0), fma(vec2(binade), vec2(12288.0), factors));
    precise vec2 rest = factors - on_grid;
    return HalfRun(run.codes, f16vec2(on_grid), f16vec2(rest));
}

// Whether the codes are unsigned and fit four bits. Both runs of a pair then share their words, as they do in memory.
#define HAS_NIBBLES (QUANT_CENTER == QUANT_REACH && QUANT_REACH <= 8u)

// Converts the codes in the low bytes of a word's two halves to centered f16, by placing them in a mantissa.
f16vec2 widen_codes(uint word, uint run) {
    // A high nibble has a unit of 1 in the mantissa of 64. A low nibble has that unit in the mantissa of 1,024, and so
    // does a signed byte, which is biased by 128 by flipping its sign bit.
    bool is_high = HAS_NIBBLES && run == 1u;
    uint mask = is_high ? 0x00f0u : HAS_NIBBLES ? 0x000fu : 0x00ffu, base = is_high ? 0x5400u : HAS_NIBBLES ? 0x6400u : 0x6480u;
    // With both constants as immediates, the mask and the merge would take two instructions. A uniform operand
    // also costs two, because NVIDIA's compiler moves it to a register again for each use.
    uint bases = base * 0x10001u + (gl_LocalInvocationID.x & OPAQUE_ZERO);
    f16vec2 biased = unpackFloat2x16(word & mask * 0x10001u ^ bases);
    precise f16vec2 codes = biased - float16_t((is_high ? 64 : HAS_NIBBLES ? 1024 : 1152) + QUANT_CENTER);
    return codes;
}

uint scale_codes(HalfRun run, f16vec2 codes, bool is_low) {
    f16vec2 factors = is_low ? run.low : run.high;
    precise f16vec2 weights;
    if (QUANT_KIND == HAS_OFFSET) weights = fma(codes, factors.xx, factors.yy);
    else if (SPLITS_ON_GRID || !is_low) weights = codes * factors.xx;
    // What the high part lost to rounding. Vulkan lets `fma` round twice, so the larger products must be exact.
    else weights = fma(codes, run.low.yy, fma(codes, run.low.xx, fma(codes, run.high.yy, -(codes * run.high.xx))));
    return packFloat2x16(weights);
}

// Both runs of a pair.
HalfRun[2] half_runs(QuantRun runs[2]) {
    HalfRun halves[2] = HalfRun[](half_run(runs[0]), half_run(runs[1]));
    if (HAS_NIBBLES) halves[0].codes = halves[1].codes = runs[0].codes | runs[1].codes << 4;
    return halves;
}

// Vec4 0 to 3 of run 0 or 1, as two words: its first and third weights, and its second and fourth.
uvec2 half_vec4(HalfRun halves, uint run, uint vec, bool is_low) {
    uint codes = halves.codes[vec];
    return uvec2(scale_codes(halves, widen_codes(codes, run), is_low), scale_codes(halves, widen_codes(codes >> 8, run), is_low));
}

#endif
