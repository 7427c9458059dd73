// Quantized weights in GGUF's block layouts. Blocks are read as 32-bit words, so no device needs 8- or 16-bit storage.
//
// Every format decodes to *runs*: 16 consecutive weights, each a code of one signed byte, with one scale and offset.
// Most formats keep two runs in the same bytes, so the unit that is loaded is a *pair* of runs.
//
// A kernel that includes this
// - defines QUANT_FORMAT as a specialization constant, so that the other formats are compiled away;
// - has the variants `CODEBOOK: small large`, so that only the formats that need them carry the large tables;
// - calls `fill_codebook()` and then `barrier()` before it decodes, if HAS_CODEBOOK.
//
// A format is a row in `src/ml/ids/formats.rs` and a file `quant/NAME.glsl`, which defines:
//
//     NAME_LAYOUT               its `QuantLayout`
//     name_source(bits, i)      the index of load `i` of a pair, in units of `QUANT_LOAD_WORDS` words
//     name_decode(bits, run)    run 0 or 1 of a pair
//     name_codebook(i)          word `i` of its codebook, if its row has one
//     name_encode(block)        if its row is encodable
#ifndef QUANT_GLSL
#define QUANT_GLSL

#include "quant/common/bits.glsl"
#include "quant/common/encode.glsl"
#include <quant_formats.glsl>

const uint QUANT_RUN_LEN = 16u, QUANT_PAIR_LEN = 32u;
const uint BLOCK_PAIRS = QUANT_BLOCK_LEN / QUANT_PAIR_LEN;
const bool HAS_CODEBOOK = QUANT_CODEBOOK_WORDS > 0u;

// The whole workgroup must call it.
void fill_codebook() {
    [[dont_unroll]] for (uint i = gl_LocalInvocationIndex; i < QUANT_CODEBOOK_WORDS; i += gl_WorkGroupSize.x) {
        codebook[i] = quant_codebook(i);
    }
}

// The widest load that the blocks' alignment allows.
const uint QUANT_LOAD_WORDS = QUANT_BLOCK_BYTES % 16u == 0u ? 4u : QUANT_BLOCK_BYTES % 8u == 0u ? 2u : 1u;

// Tells the compiler how a view of blocks is aligned, so that it need not mask the addresses derived from it.
uint quant_aligned(uint byte) {
    return byte & -min(QUANT_BLOCK_BYTES & -QUANT_BLOCK_BYTES, 16u);
}

// The column at which run 0 or 1 of a pair starts. Each four pairs of a row cover the next 128 columns.
uint quant_column(uint pair, uint run) {
    return (pair + (pair / QUANT_DISTANCE + run) * QUANT_DISTANCE) * QUANT_RUN_LEN;
}

// The four codes of vec4 0 to 3 of a run, as floats. In a format with no offset, they are centered on zero.
vec4 quant_codes(QuantRun run, uint vec) {
    // A biased code in the low bits of 2^23 becomes a float by a subtraction, which is faster than a conversion.
    uvec4 biased = uvec4(run.codes[vec] ^ 0x80808080u) >> uvec4(0, 8, 16, 24) & 0xffu;
    precise vec4 codes = uintBitsToFloat(biased | 0x4b000000u) - float(8388608 + 128 + (QUANT_KIND == HAS_OFFSET ? 0 : QUANT_CENTER));
    return codes;
}

// The four weights of that vec4, exactly as ggml dequantizes them.
vec4 quant_vec4(QuantRun run, uint vec) {
    vec4 scaled = run.scale * quant_codes(run, vec);
    return QUANT_KIND == HAS_OFFSET ? scaled + run.offset : scaled;
}

// What is left of a run's offset once its codes are centered on zero.
float centered_offset(QuantRun run) {
    return QUANT_KIND == HAS_OFFSET ? fma(float(QUANT_CENTER), run.scale, run.offset) : 0.0;
}

// An upper bound on the magnitude of the run's weights.
float quant_bound(QuantRun run) {
    return min(fma(float(QUANT_REACH), abs(run.scale), abs(centered_offset(run))), -LOWEST);
}

// Declares a binding of blocks, and `QuantBits name_pair(row, pair)`, where `row` is the byte of the view at which a
// row starts. It checks no bounds, and reads no word that lies wholly outside the block.
#define QUANT_INPUT(slot, Block, name)                                                             \
    layout(binding = slot) readonly buffer Block { uint name##_words[]; };                         \
    layout(binding = slot) readonly buffer Block##Doubles { uvec2 name##_doubles[]; };             \
    layout(binding = slot) readonly buffer Block##Packets { uvec4 name##_packets[]; };             \
    QuantBits name##_pair(uint row, uint pair) {                                                   \
        uint block = quant_aligned(lapilli_offset(push.launch, slot)) + row + pair / BLOCK_PAIRS * QUANT_BLOCK_BYTES; \
        QuantBits bits = QuantBits(block, pair % BLOCK_PAIRS, NO_WORDS);                           \
        uint width = QUANT_LOAD_WORDS;                                                             \
        [[unroll]] for (uint i = 0u; i < QUANT_WORDS / width; i++) {                               \
            uint index = quant_source(bits, i);                                                    \
            uvec4 loaded;                                                                          \
            if (width == 4u) loaded = name##_packets[index];                                       \
            else if (width == 2u) loaded = name##_doubles[index].xyxy;                             \
            else loaded = uvec4(name##_words[index]);                                              \
            [[unroll]] for (uint j = 0u; j < width; j++) bits.words[width * i + j] = loaded[j];    \
        }                                                                                          \
        return bits;                                                                               \
    }

// The pair and the run that hold a column.
uvec2 quant_place(uint column) {
    uint index = column / QUANT_RUN_LEN, distance = QUANT_DISTANCE;
    return uvec2(index / (2u * distance) * distance + index % distance, index / distance % 2u);
}

#endif
