#version 460
// A GEMV: a few vectors times a matrix of floats, whose type is FORMAT. A lane issues all of a tile's loads before it
// uses any. For a small matrix one tile is the whole row, so the kernel waits for memory only once.
// @variants REDUCE: subgroup shared

#include "gemv/finish.glsl"

PACKET_INPUT(1, B, load_matrix, FORMAT)
PACKET_INPUT(5, OptionalGate, load_gate, FORMAT)

vec4 load_weights(uint start, bool is_gate, uint column) {
    uvec4 packet;
    if (is_gate) packet = load_gate(start, column - column % PACKET_LEN, PROBLEM.k_len);
    else packet = load_matrix(start, column - column % PACKET_LEN, PROBLEM.k_len);
    return unpack_vec4(FORMAT, packet, column / 4u % VEC4S);
}

void add_tile(Work work, uint tile, inout LaneSums sums[MAX_VECTORS]) {
    uvec4 weights[MAX_STEPS][MAX_ROWS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        [[unroll]] for (uint row = 0u; row < ROWS; row++) {
            uint start = row_start(work, row), column = column_of(tile, step);
            if (is_of_gate(row)) weights[step][row] = load_gate(start, column, PROBLEM.k_len);
            else weights[step][row] = load_matrix(start, column, PROBLEM.k_len);
        }
    }
    // This comes after the first loads of weights, so that the two waits overlap.
    if (UPDATE && tile == 0u) find_update_factors(work);
    [[unroll]] for (uint vector = 0u; vector < VECTORS; vector++) {
        vec4 x[MAX_STEPS][2], norm[MAX_STEPS][2];
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            [[unroll]] for (uint vec = 0u; vec < VEC4S; vec++) {
                uint column = column_of(tile, step) + 4u * vec;
                x[step][vec] = load_vector(vector, vector_start(work, vector), column, PROBLEM.k_len);
                if (NORM) norm[step][vec] = load_norm(0u, column, PROBLEM.k_len);
            }
        }
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            [[unroll]] for (uint vec = 0u; vec < VEC4S; vec++) {
                vec4 activations = x[step][vec];
                if (NORM) {
                    sums[vector].squares += dot(activations, activations);
                    activations *= norm[step][vec];
                }
                [[unroll]] for (uint row = 0u; row < ROWS; row++) {
                    sums[vector].products[row] += dot(unpack_vec4(FORMAT, weights[step][row], vec), activations);
                }
            }
        }
    }
}

void main() {
    Work work;
    if (!find_work(work)) return;
    Ending ending = load_ending(work);

    LaneSums totals[MAX_VECTORS], sums[MAX_VECTORS];
    clear(totals);
    clear(sums);
    uint tile = 0u;
    [[dont_unroll]] do {
        add_tile(work, tile, sums);
        if (COMPENSATED) fold(totals, sums);
        tile += TILE;
    } while (!ONCE && tile < PROBLEM.k_len);
    if (COMPENSATED) sums = totals;
    finish(work, ending, sums, true);
}
