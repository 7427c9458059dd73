// Loads of the quantized rows of a matrix and its gate.
#ifndef GEMV_WEIGHTS_GLSL
#define GEMV_WEIGHTS_GLSL

#include "work.glsl"
#include "../quant.glsl"

// Whether a block of 32 weights is loaded as the 16-byte packets that hold it, which takes a third as many loads as
// loading words. Every row must then start and end on a packet boundary.
layout(constant_id = 22) const bool WIDE = false;

// The most packets that a block can touch. A block's alignment is the lowest set bit of its size.
uint packets_of_block(uint size) {
    return (16u - (size & -size) + size + 15u) / 16u;
}

// Declares a binding, and `QuantBits name(start, pair)` for the row that starts at a block.
#define WEIGHTS_INPUT(slot, Block, name)                                                           \
    QUANT_INPUT(slot, Block, name)                                                                 \
    QuantBits name(uint start, uint pair) {                                                        \
        uint size = QUANT_BLOCK_BYTES;                                                           \
        if (!WIDE) return name##_pair(start * size, pair);                                         \
        QuantBits bits = QuantBits(lapilli_offset(push.launch, slot) + (start + pair) * size, 0u, NO_WORDS); \
        [[unroll]] for (uint i = 0u; i < 3u; i++) {                                                \
            if (i == packets_of_block(size)) break;                                                \
            uvec4 packet = name##_packets[(bits.block + min(16u * i, size - 1u)) / 16u];           \
            [[unroll]] for (uint j = 0u; j < 4u; j++) bits.words[4u * i + j] = packet[j];          \
        }                                                                                          \
        return bits;                                                                               \
    }

WEIGHTS_INPUT(1, B, load_matrix)
WEIGHTS_INPUT(5, OptionalGate, load_gate)

uvec4 row_starts(Work work) {
    return uvec4(row_start(work, 0u), row_start(work, 1u), row_start(work, 2u), row_start(work, 3u));
}

// Issues the loads for a pair of runs of each of the lane group's rows. A pair past the end is clamped.
void load_rows(uvec4 starts, uint pair, out QuantBits bits[MAX_ROWS]) {
    pair = min(pair, PROBLEM.k_len / QUANT_PAIR_LEN - 1u);
    [[unroll]] for (uint row = 0u; row < ROWS; row++) {
        if (is_of_gate(row)) bits[row] = load_gate(starts[row], pair);
        else bits[row] = load_matrix(starts[row], pair);
    }
}

// A run of the row that starts at a block.
QuantRun load_run(uint start, bool is_gate, uint pair, uint run) {
    QuantBits bits;
    if (is_gate) bits = load_gate_pair(start * QUANT_BLOCK_BYTES, pair);
    else bits = load_matrix_pair(start * QUANT_BLOCK_BYTES, pair);
    return quant_decode(bits, run);
}

vec4 load_weights(uint start, bool is_gate, uint column) {
    uvec2 place = quant_place(column);
    QuantRun run = load_run(start, is_gate, place.x, place.y);
    [[unroll]] for (uint vec = 1u; vec < 4u; vec++) if (vec == column / 4u % 4u) run.codes.x = run.codes[vec];
    return quant_vec4(run, 0u);
}

// Decodes both runs of `bits`, which was loaded for `pair`.
QuantRun[2] decode_pair(QuantBits bits, uint pair) {
    // This changes nothing, but shows the compiler that all rows share the value, which is often loop-invariant.
    bits.pair = pair % BLOCK_PAIRS;
    if (WIDE) {
        // Moves the block's first word to the front, with no dynamic array index.
        bool by_two = (bits.block & 8u) != 0u, by_one = (bits.block & 4u) != 0u;
        [[unroll]] for (uint i = 0u; i < 10u; i++) bits.words[i] = by_two ? bits.words[i + 2u] : bits.words[i];
        [[unroll]] for (uint i = 0u; i < 9u; i++) bits.words[i] = by_one ? bits.words[i + 1u] : bits.words[i];
    }
    return QuantRun[](quant_decode(bits, 0u), quant_decode(bits, 1u));
}

#endif
