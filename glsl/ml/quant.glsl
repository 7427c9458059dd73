// Quantized weights in GGUF's block layouts. Pass a specialization constant as `format`, so that the other formats
// are compiled away. Blocks are read as 32-bit words, so no device needs 8- or 16-bit storage.
//
// Every format decodes to *runs*: 16 weights in a row, each `scale · code + offset` with a code of one signed byte.
//
//     QUANT_READER(load_run, FORMAT, matrix_words, matrix_packets)
//     QuantRun run = load_run(lapilli_offset(push.launch, 0u) + row * row_bytes, column);
//     vec4 first_four = quant_quad(run, 0u);
//
// Most formats keep two runs in the two halves of the same bytes, so what is loaded is a *pair* of runs. A kernel that
// wants both, or wants to load long before it decodes, calls `load_run_pair` and `quant_decode`.
#ifndef QUANT_GLSL
#define QUANT_GLSL

#extension GL_EXT_control_flow_attributes : require

#include "quant/bits.glsl"
#include "quant/q4_0.glsl"
#include "quant/q4_1.glsl"
#include "quant/q5_0.glsl"
#include "quant/q5_1.glsl"
#include "quant/q8_0.glsl"
#include "quant/q4_k.glsl"
#include "quant/q5_k.glsl"
#include "quant/q6_k.glsl"

// The values of `DType::format`. All from the first on are quantized.
const uint QUANT_Q4_0 = 4u, QUANT_Q4_1 = 5u, QUANT_Q5_0 = 6u, QUANT_Q5_1 = 7u, QUANT_Q8_0 = 8u;
const uint QUANT_Q4_K = 9u, QUANT_Q5_K = 10u, QUANT_Q6_K = 11u;

const uint QUANT_RUN_LEN = 16u, QUANT_PAIR_LEN = 32u;

QuantLayout quant_layout(uint format) {
    if (format == QUANT_Q4_0) return Q4_0_LAYOUT;
    if (format == QUANT_Q4_1) return Q4_1_LAYOUT;
    if (format == QUANT_Q5_0) return Q5_0_LAYOUT;
    if (format == QUANT_Q5_1) return Q5_1_LAYOUT;
    if (format == QUANT_Q8_0) return Q8_0_LAYOUT;
    if (format == QUANT_Q4_K) return Q4_K_LAYOUT;
    if (format == QUANT_Q5_K) return Q5_K_LAYOUT;
    return Q6_K_LAYOUT;
}

// The column at which a run starts: run 0 or 1 of a pair. A row has one pair for every 32 weights.
uint quant_column(uint format, uint pair, uint run) {
    uint distance = quant_layout(format).distance;
    return (pair + (pair / distance + run) * distance) * QUANT_RUN_LEN;
}

// Run 0 or 1 of a pair.
QuantRun quant_decode(uint format, QuantBits bits, uint run) {
    if (format == QUANT_Q4_0) return q4_0_decode(bits, run);
    if (format == QUANT_Q4_1) return q4_1_decode(bits, run);
    if (format == QUANT_Q5_0) return q5_0_decode(bits, run);
    if (format == QUANT_Q5_1) return q5_1_decode(bits, run);
    if (format == QUANT_Q8_0) return q8_0_decode(bits, run);
    if (format == QUANT_Q4_K) return q4_k_decode(bits, run);
    if (format == QUANT_Q5_K) return q5_k_decode(bits, run);
    return q6_k_decode(bits, run);
}

// Four codes: quad 0 to 3 of a run.
vec4 quant_codes(QuantRun run, uint quad) {
    // A biased code in the low bits of 2^23 becomes a float by a subtraction, which is faster than a conversion.
    uvec4 biased = uvec4(run.codes[quad] ^ 0x80808080u) >> uvec4(0, 8, 16, 24) & 0xffu;
    precise vec4 codes = uintBitsToFloat(biased | 0x4b000000u) - (8388608.0 + 128.0);
    return codes;
}

// Their weights, which are exactly what GGUF's reference decodes.
vec4 quant_quad(QuantRun run, uint quad) {
    return run.scale * quant_codes(run, quad) + run.offset;
}

// No weight of the run is larger in magnitude.
float quant_bound(QuantRun run) {
    return min(128.0 * abs(run.scale) + abs(run.offset), 3.4e38);
}

// The index of the word or packet that is load `i` of a pair.
uint quant_source(uint format, QuantBits bits, uint i) {
    if (format == QUANT_Q4_K) return q4_k_packet(bits, i);
    if (format == QUANT_Q5_K) return q5_k_packet(bits, i);
    if (format == QUANT_Q6_K) return q6_k_word(bits, i);
    return bits.block / 4u + i;
}

// Defines two functions over a binding that is declared both as `uint word_array[]` and as `uvec4 packet_array[]`.
// `row` is the byte of the binding at which a row starts. Neither checks its bounds, and neither reads a word that
// lies wholly outside the block.
//
//     QuantBits name_pair(row, pair)
//     QuantRun name(row, column)       the run that holds the column
#define QUANT_READER(name, format, word_array, packet_array)                                       \
    QuantBits name##_pair(uint row, uint pair) {                                                   \
        QuantLayout form = quant_layout(format);                                                   \
        uint pairs = form.block_len / QUANT_PAIR_LEN;                                              \
        QuantBits bits = QuantBits(row + pair / pairs * form.block_bytes, pair % pairs, NO_WORDS); \
        if (form.block_bytes % 16u == 0u) {                                                        \
            [[unroll]] for (uint i = 0u; i < form.words / 4u; i++) {                               \
                uvec4 packet = packet_array[quant_source(format, bits, i)];                        \
                [[unroll]] for (uint j = 0u; j < 4u; j++) bits.words[4u * i + j] = packet[j];      \
            }                                                                                      \
        } else {                                                                                   \
            [[unroll]] for (uint i = 0u; i < form.words; i++) {                                    \
                bits.words[i] = word_array[quant_source(format, bits, i)];                         \
            }                                                                                      \
        }                                                                                          \
        return bits;                                                                               \
    }                                                                                              \
    QuantRun name(uint row, uint column) {                                                         \
        uint index = column / QUANT_RUN_LEN, distance = quant_layout(format).distance;             \
        uint pair = index / (2u * distance) * distance + index % distance;                         \
        return quant_decode(format, name##_pair(row, pair), index / distance % 2u);                \
    }

#endif
