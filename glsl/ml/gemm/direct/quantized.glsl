// Quantized weights in `gemm_direct.comp`. For each step a lane loads one or two neighbouring pairs of runs of each of its
// lines, and each of those runs belongs to a chunk of its own. It decodes two weights at a time in f16.
#ifndef GEMM_DIRECT_QUANTIZED_GLSL
#define GEMM_DIRECT_QUANTIZED_GLSL

#include "../../quant.glsl"

const bool QUANTIZED = true;
// This makes the scales of all but WIDE_RANGE formats multiples of f16's least number, so no small weight loses bits to
// the range. A weight that is out of range becomes infinite or NaN, and `repair.glsl` then computes its sums.
const float WEIGHT_SCALE = 8.0;

const uint PAIRS = (CHUNKS + 1u) / 2u;

QUANT_INPUT(1, B, b)
QUANT_INPUT(5, OptionalGate, gate)

// Where an octet starts in its slice.
uint octet_start(uint chunk, uint quarter, uint octet) {
    return quant_column(quarter * PAIRS + chunk / 2u, chunk % 2u) + 8u * octet;
}

QuantBits load_pair(uint line_start, uint pair, bool is_gate) {
    if (is_gate) return gate_pair(line_start * QUANT_BLOCK_BYTES, pair);
    return b_pair(line_start * QUANT_BLOCK_BYTES, pair);
}

// A run with its scale and its centered offset in f16, as a high part and a low one.
struct HalfRun {
    uvec4 codes;
    f16vec2 high;
    f16vec2 low;
};

// With codes this small, rounding the scale and the offset to a common grid makes the high part of each weight exact.
// Larger codes have no offset. The other three values of their `HalfRun` are pieces that add up to the scale.
#define SPLITS_ON_GRID (QUANT_REACH <= 16u)

// Its product with any code is exact in f16.
float first_four_bits(float value) {
    return uintBitsToFloat(floatBitsToUint(value) + 0x80000u & 0xfff00000u);
}

HalfRun half_run(QuantRun run) {
    vec2 factors = WEIGHT_SCALE * vec2(run.scale, centered_offset(run));
    bool is_too_small = QUANT_KIND == WIDE_RANGE && factors.x < 1.0 / 16777216.0;
    if (is_too_small && run.codes != uvec4(0)) factors.x = NOT_A_NUMBER;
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

// The centered codes in the low bytes of a word's two halves. They become the low bits of a float's mantissa.
f16vec2 widen_codes(uint word, uint run) {
    // A high nibble counts in ones in the mantissa of 64, and a low one in that of 1,024. So does a byte, which has 128 added
    // by flipping its sign.
    bool is_high = HAS_NIBBLES && run == 1u;
    uint mask = is_high ? 0x00f0u : HAS_NIBBLES ? 0x000fu : 0x00ffu, base = is_high ? 0x5400u : HAS_NIBBLES ? 0x6400u : 0x6480u;
    // With both constants as immediates, the mask and the merge would take two instructions.
    f16vec2 biased = unpackFloat2x16(word & mask * 0x10001u ^ base * 0x10001u + OPAQUE_ZERO);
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

QuantBits loaded[PASSES][PAIRS];
HalfRun runs[PASSES][2u * PAIRS];

// One of a lane's pairs, counted from the block in which the step starts. Past K it is the last again, which then meets zeros.
uint own_pair(Tile tile, uint step, uint index) {
    uint skipped = TILE_DEPTH % QUANT_BLOCK_LEN == 0u ? 0u : step % QUANT_BLOCK_LEN / (QUANT_PAIR_LEN * 4u) * 4u;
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
        // It is that already, but the compiler now sees that all lines share it, and often that it never changes.
        loaded[pass][i].pair = own_pair(tile, step, i) % BLOCK_PAIRS;
        QuantRun first = quant_decode(loaded[pass][i], 0u), second = quant_decode(loaded[pass][i], 1u);
        runs[pass][2u * i] = half_run(first);
        runs[pass][2u * i + 1u] = half_run(second);
        if (HAS_NIBBLES) runs[pass][2u * i].codes = runs[pass][2u * i + 1u].codes = first.codes | second.codes << 4;
    }
}

uvec4 weight_octet(uint pass, uint chunk, uint octet, bool is_low) {
    HalfRun run = runs[pass][chunk];
    uvec4 words;
    EACH(i, 4u) words[i] = scale_codes(run, widen_codes(run.codes[2u * octet + i / 2u] >> i % 2u * 8u, chunk % 2u), is_low);
    return words;
}

// The eight weights of a line from `k` on, for `repair.glsl`.
mat2x4 exact_weights(uint line_start, uint k, bool is_gate) {
    uvec2 place = quant_place(k);
    QuantRun run = quant_decode(load_pair(line_start, place.x, is_gate), place.y);
    if (k % QUANT_RUN_LEN != 0u) run.codes.xy = run.codes.zw;
    return mat2x4(quant_quad(run, 0u), quant_quad(run, 1u));
}

#endif
