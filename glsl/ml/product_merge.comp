#version 460
// Adds up the splits of a matrix product, always in the same order, and finishes the sums. `a` holds a
// matrix for each of `depth` splits, in rows of whole quads. The grid is quads by one by batches.
// @element a: u8
// @element bias: u8
// @element residual: u8
// @element out: u8

#include "product/problem.glsl"
#include "compensated.glsl"

QUAD_INPUT(0, A, partial_quad, F32)

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint index = 4u * (group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x), row = index / push.a_stride;
    if (row >= push.rows) return;

    vec4 sums = vec4(0), partial = vec4(0);
    for (uint split = 0u; split < push.depth; split++) {
        partial += uintBitsToFloat(partial_quad(group.z * push.a_batch_stride + split * push.rows * push.a_stride + index));
        fold(sums, partial);
    }
    finish_quad(group.z, 0u, row, index - row * push.a_stride, sums);
}
