// The push constants of the GEMM kernels, and the epilogue that writes a vec4 of finished sums to the output.
// @shares gemm: Push
#ifndef GEMM_FINISH_GLSL
#define GEMM_FINISH_GLSL

#include "../matmul/problem.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    Problem problem;
    // The number of tiles with split-K, which come first, and the steps for each of their workgroups: see `tile.glsl`.
    uint split_tiles;
    uint split_steps;
    // The rest is for convolutions, whose rows are the output's pixels. The pitches count the pixels in an image row
    // and in an image.
    uint pitch;
    uint image_pitch;
    uint in_width;
    uint in_height;
    uint out_image_row_stride;
    uint out_image_stride;
} push;

#include "../matmul/epilogue.glsl"

// Whether the output's rows are whole, aligned vec4s, and whether those of the biases and the residual are too.
layout(constant_id = 1) const bool OUT_ALIGNED = false;
layout(constant_id = 2) const bool ADDENDS_ALIGNED = false;
// Whether the output is that of a convolution with groups, or with pixels that have no single stride.
layout(constant_id = 3) const bool OUT_PIXELS = false;
// Whether A is gathered from a convolution's input: see `gather.glsl`. The residual then has the output's strides.
layout(constant_id = 36) const bool GATHERED = false;

VEC4_INPUT(2, OptionalBiasVec4s, bias_vec4, BIAS_FORMAT)
VEC4_INPUT(3, OptionalResidualVec4s, residual_vec4, RESIDUAL_FORMAT)
VEC4_INPUT(6, OptionalGateBiasVec4s, gate_bias_vec4, GATE_BIAS_FORMAT)

// The image, y and x of a convolution's row.
uvec3 pixel_of(uint row) {
    uint place = row % push.image_pitch;
    return uvec3(row / push.image_pitch, place / push.pitch, place % push.pitch);
}

// Where a row starts in the output.
uint row_start(uint batch, uint row) {
    uint start = batch * PROBLEM.out_batch_stride;
    if (!OUT_PIXELS) return start + row * PROBLEM.out_row_stride;
    uvec3 terms = pixel_of(row) * uvec3(push.out_image_stride, push.out_image_row_stride, PROBLEM.out_row_stride);
    return start + terms.x + terms.y + terms.z;
}

Addends load_vec4_addends(uint batch, uint row, uint column, uint bias_start) {
    uvec2 residual = GATHERED ? uvec2(row_start(batch, row), PROBLEM.out_column_stride)
                              : uvec2(residual_start(batch, row), PROBLEM.residual_column_stride);
    if (!ADDENDS_ALIGNED) return load_addends(min(column + uvec4(0, 1, 2, 3), PROBLEM.columns - 1u), bias_start, residual);
    Addends addends = Addends(vec4(0), vec4(0), vec4(0));
    uint in_bias = bias_start + column, in_residual = residual.x + column;
    if (BIAS_FORMAT != ABSENT) addends.bias = unpack_vec4(BIAS_FORMAT, bias_vec4(in_bias), 0u);
    if (GATE_BIAS_FORMAT != ABSENT) addends.gate_bias = unpack_vec4(GATE_BIAS_FORMAT, gate_bias_vec4(in_bias), 0u);
    if (RESIDUAL_FORMAT != ABSENT) addends.residual = unpack_vec4(RESIDUAL_FORMAT, residual_vec4(in_residual), 0u);
    return addends;
}

// Runs the epilogue on four neighbouring sums, and stores those in bounds. `column` is in bounds, and a multiple of 4.
void finish_vec4(uint batch, uint row, uint column, Sums4 vec, Addends addends) {
    uint start = row_start(batch, row);
    vec4 values = epilogue(vec, addends);
    if (OUT_ALIGNED) {
        store_vec4(start + column, values);
        return;
    }
    [[dont_unroll]] for (uint end = min(column + 4u, PROBLEM.columns); column < end; column++) {
        store_element(start + column * PROBLEM.out_column_stride, values.x);
        values = values.yzwx;
    }
}

#endif
