#version 460
// The weighted sum of each token's experts, and the residual. A is their results in f32, as `[rows, k_len, columns]`
// with the last axis padded to whole vec4s. B is their weights, as `[rows, k_len]`. An invocation sums one vec4.
// @element a: u8
// @element b: u8

#include "gemm/finish.glsl"

VEC4_INPUT(0, A, result_vec4, F32)
ELEMENT_INPUT(1, B, weight_at, B_FORMAT)

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint index = 4u * (group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x);
    uint token = index / PROBLEM.a_stride, column = index % PROBLEM.a_stride;
    if (token >= PROBLEM.rows) return;

    vec4 sums = vec4(0);
    for (uint choice = 0u; choice < PROBLEM.k_len; choice++) {
        vec4 results = uintBitsToFloat(result_vec4(token * PROBLEM.a_batch_stride + choice * PROBLEM.a_stride + column));
        sums += weight_at(token * PROBLEM.b_batch_stride + choice * PROBLEM.b_stride) * results;
    }
    finish_vec4(0u, token, column, Sums4(sums, vec4(0)), load_vec4_addends(0u, token, column, 0u));
}
