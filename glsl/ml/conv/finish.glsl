// The epilogue of the convolutions that do not run as a GEMM. Include it after the push constants.
// @element bias: u8
// @element residual: u8
// @element out: u8
#ifndef CONV_FINISH_GLSL
#define CONV_FINISH_GLSL

#include "../matmul/elements.glsl"
#include "../matmul/output.glsl"
#include "../activation.glsl"

layout(constant_id = 41) const uint BIAS_FORMAT = ABSENT;
layout(constant_id = 43) const uint RESIDUAL_FORMAT = ABSENT;
layout(constant_id = 44) const uint RESIDUAL_USE = RESIDUAL_ADD_AFTER_ACTIVATION;
layout(constant_id = 45) const uint ACTIVATION = ACTIVATION_IDENTITY;
// Whether four outputs always make a whole, aligned vec4, in the residual too.
layout(constant_id = 46) const bool OUT_ALIGNED = false;

ELEMENT_INPUT(2, OptionalBias, bias_at, BIAS_FORMAT)
// The residual has the output's strides.
ELEMENT_INPUT(3, OptionalResidual, residual_at, RESIDUAL_FORMAT)
VEC4_INPUT(3, OptionalResidualVec4s, residual_vec4, RESIDUAL_FORMAT)

uint index_of(uvec4 at, uvec4 strides) {
    uvec4 terms = at * strides;
    return terms.x + terms.y + terms.z + terms.w;
}

vec4 biases_of(uvec4 channels) {
    if (BIAS_FORMAT == ABSENT) return vec4(0);
    return vec4(bias_at(channels.x), bias_at(channels.y), bias_at(channels.z), bias_at(channels.w));
}

// Finishes and stores the first `count` of four biased sums, which lie `step` apart from `index` on.
void finish(uint index, uint step, uint count, vec4 values) {
    if (RESIDUAL_FORMAT == ABSENT) {
        values = activate(ACTIVATION, values);
    } else {
        vec4 residual;
        if (OUT_ALIGNED) residual = unpack_vec4(RESIDUAL_FORMAT, residual_vec4(index), 0u);
        else [[unroll]] for (uint i = 0u; i < 4u; i++) residual[i] = residual_at(index + min(i, count - 1u) * step);
        bool is_last = RESIDUAL_USE == RESIDUAL_ADD_AFTER_ACTIVATION;
        values = is_last ? activate(ACTIVATION, values) + residual : activate(ACTIVATION, values + residual);
    }
    if (OUT_ALIGNED) store_vec4(index, values);
    else [[unroll]] for (uint i = 0u; i < 4u; i++) if (i < count) store_element(index + i * step, values[i]);
}

#endif
