// What all the kernels of a matrix product are told, and what becomes of a finished sum.
//
// Both factors are seen as *lines* of `depth` elements: the rows of the left one and the columns of the
// right one. The grid is tiles by splits of the depth by batches. Strides are in elements.
#ifndef PRODUCT_PROBLEM_GLSL
#define PRODUCT_PROBLEM_GLSL

#include "elements.glsl"
#include "../activation.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint rows;
    uint columns;
    uint depth;
    // The depth that one workgroup sums: a whole number of its steps.
    uint split_depth;
    // Along the axis that is not contiguous, and from one batch to the next.
    uint a_stride;
    uint a_batch_stride;
    uint b_stride;
    uint b_batch_stride;
    uint out_row_stride;
    uint out_column_stride;
    uint out_batch_stride;
    uint residual_row_stride;
    uint residual_column_stride;
    uint residual_batch_stride;
    float scale;
    // The rest is for convolutions, whose rows are the places of a plane: see `conv_planes.comp`.
    uint pitch;
    uint image_pitch;
    uint plane_len;
    uint out_width;
    uint out_height;
    uint out_line_stride;
    uint out_image_stride;
    // The consecutive batches that share one matrix of each operand.
    uint a_repeat;
    uint b_repeat;
} push;

#include "output.glsl"

// Whether the output's rows are whole quads, and start on multiples of 16 bytes.
layout(constant_id = 2) const bool OUT_ALIGNED = false;
// Whether rows are places of a plane, some of which are pixels of the output.
layout(constant_id = 3) const bool OUT_PIXELS = false;
layout(constant_id = 4) const uint BIAS_FORMAT = ABSENT;
layout(constant_id = 5) const uint RESIDUAL_FORMAT = ABSENT;
layout(constant_id = 6) const uint ACTIVATION = IDENTITY;

ELEMENT_INPUT(2, OptionalBias, bias_at, BIAS_FORMAT)
ELEMENT_INPUT(3, OptionalResidual, residual_at, RESIDUAL_FORMAT)

const uint NOWHERE = 0xffffffffu;

// Where a row starts in the output, or `NOWHERE`. The sums of each split follow those of the one before.
uint row_start(uint batch, uint split, uint row) {
    if (row >= push.rows) return NOWHERE;
    uint start = batch * push.out_batch_stride;
    if (!OUT_PIXELS) return start + (split * push.rows + row) * push.out_row_stride;

    uint image = row / push.image_pitch, place = row % push.image_pitch, y = place / push.pitch, x = place % push.pitch;
    if (y >= push.out_height || x >= push.out_width) return NOWHERE;
    return start + image * push.out_image_stride + y * push.out_line_stride + x * push.out_row_stride;
}

// The result for a sum. The row and the column must exist.
float finished(uint batch, uint row, uint column, float sum) {
    float value = push.scale * sum;
    if (BIAS_FORMAT != ABSENT) value += bias_at(OUT_PIXELS ? batch * push.columns + column : column);
    value = activate(ACTIVATION, value);
    if (RESIDUAL_FORMAT == ABSENT) return value;
    uint start = batch * push.residual_batch_stride + row * push.residual_row_stride;
    return value + residual_at(start + column * push.residual_column_stride);
}

// Finishes and stores those of four neighbouring sums that exist. `column` is a multiple of 4.
void finish_quad(uint batch, uint split, uint row, uint column, vec4 sums) {
    uint start = row_start(batch, split, row);
    if (start == NOWHERE || column >= push.columns) return;
    if (OUT_ALIGNED) {
        [[unroll]] for (uint i = 0u; i < 4u; i++) sums[i] = finished(batch, row, column + i, sums[i]);
        store_quad(start + column, sums);
        return;
    }
    [[dont_unroll]] for (uint end = min(column + 4u, push.columns); column < end; column++) {
        store_element(start + column * push.out_column_stride, finished(batch, row, column, sums.x));
        sums = sums.yzwx;
    }
}

#endif
