// Operand addressing for the kernels that take floats in either orientation.
//
// An operand is contiguous along K or along its other axis, in whole packets of 16 bytes. A partial last packet is
// padded with zeros. The host packs any operand that does not have this layout.
// @element a: u8
// @element b: u8
#ifndef GEMM_OPERANDS_GLSL
#define GEMM_OPERANDS_GLSL

#include "split.glsl"

// Whether an operand is contiguous along K.
layout(constant_id = 10) const bool A_ALONG = true;
layout(constant_id = 11) const bool B_ALONG = true;

// In a convolution K runs through a filter's taps, with this many channels for each. Otherwise it is 0.
layout(constant_id = 13) const uint TAP_K = 0u;
layout(constant_id = 14) const uint TAPS_X = 1u;
layout(constant_id = 17) const uint DILATION_X = 1u;
layout(constant_id = 18) const uint DILATION_Y = 1u;

// The first elements of the tile's matrices.
uint a_start(Tile tile) {
    return tile.matrices.x * PROBLEM.a_batch_stride;
}

uint b_start(Tile tile) {
    return tile.matrices.y * PROBLEM.b_batch_stride;
}

// The offset of element `k` from the start of a row, if A is contiguous along K and not GATHERED.
uint a_offset(uint k) {
    if (TAP_K == 0u) return k;
    uint tap = k / max(TAP_K, 1u), x = tap % TAPS_X * DILATION_X, y = tap / TAPS_X * DILATION_Y;
    return (y * push.pitch + x) * TAP_K + (k - tap * TAP_K);
}

// Where an element lies in its matrix.
uint a_place(uint row, uint k) {
    return A_ALONG ? row * PROBLEM.a_stride + a_offset(k) : k * PROBLEM.a_stride + row;
}

uint b_place(uint column, uint k) {
    return B_ALONG ? column * PROBLEM.b_stride + k : k * PROBLEM.b_stride + column;
}

// Loads are clamped to these last elements, and so need no bounds check. Data loaded for a row or column past the last
// reaches only sums that are dropped. Data past K must not be summed: see `is_summed`.
uint a_last() {
    return TAP_K == 0u ? a_place(PROBLEM.rows - 1u, PROBLEM.k_len - 1u) : PROBLEM.a_batch_stride - 1u;
}

uint b_last() {
    return b_place(PROBLEM.columns - 1u, PROBLEM.k_len - 1u);
}

#endif
