// The parameters of every GEMV and GEMM kernel. The output is `rows` by `columns` (M by N), and `k_len` is K.
//
// Both operands are seen as *lines* of `k_len` elements: the rows of A and the columns of B. Strides are in elements,
// or in blocks for a quantized operand.
//
// With experts, a batch is a token and a row is one of the token's chosen experts. B then has a matrix for each expert.
// @shares matmul: Buffers Constants Problem
#ifndef MATMUL_PROBLEM_GLSL
#define MATMUL_PROBLEM_GLSL

#include "../format.glsl"

struct Problem {
    uint rows;
    uint columns;
    uint k_len;
    // The strides of the non-contiguous axis and of the batch. The gate has B's format and strides.
    uint a_stride;
    uint a_batch_stride;
    uint b_stride;
    uint b_batch_stride;
    // The consecutive batches that share one matrix of each operand.
    uint a_repeat;
    uint b_repeat;
    uint out_row_stride;
    uint out_column_stride;
    uint out_batch_stride;
    uint residual_row_stride;
    uint residual_column_stride;
    uint residual_batch_stride;
    float scale;
};

// The index −1, which chooses no expert. Its sums and its biases are zero.
const uint SKIPPED = 0xffffffffu;

// Every kernel's push constants have a `Problem` with this name.
#define PROBLEM push.problem
// A zero that the compiler cannot fold. No binding has room for 2^31 rows.
#define OPAQUE_ZERO (PROBLEM.rows >> 31)

layout(constant_id = 50) const uint A_FORMAT = F32;
layout(constant_id = 51) const uint B_FORMAT = F32;
// Whether there are several batches. Finding a batch's operands takes divisions, which delay the first loads.
layout(constant_id = 52) const bool BATCHED = false;
// Whether long sums are compensated, which doubles their registers: see `compensated.glsl`.
layout(constant_id = 53) const bool COMPENSATED = false;
// Whether a second matrix, the gate, is multiplied beside B.
layout(constant_id = 54) const bool GATED = false;
layout(constant_id = 55) const bool EXPERTS = false;

#define QUANT_FORMAT B_FORMAT

#endif
