// What becomes of a matmul's sums. Include it after the push constants.
// @element bias: u8
// @element gate_bias: u8
// @element residual: u8
// @element out: u8
#ifndef MATMUL_EPILOGUE_GLSL
#define MATMUL_EPILOGUE_GLSL

#include "elements.glsl"
#include "output.glsl"
#include "../activation.glsl"

layout(constant_id = 41) const uint BIAS_FORMAT = ABSENT;
layout(constant_id = 42) const uint GATE_BIAS_FORMAT = ABSENT;
layout(constant_id = 43) const uint RESIDUAL_FORMAT = ABSENT;
layout(constant_id = 44) const uint RESIDUAL_USE = RESIDUAL_ADD_AFTER_ACTIVATION;
layout(constant_id = 45) const uint ACTIVATION = ACTIVATION_IDENTITY;

ELEMENT_INPUT(2, OptionalBias, bias_at, BIAS_FORMAT)
ELEMENT_INPUT(3, OptionalResidual, residual_at, RESIDUAL_FORMAT)
ELEMENT_INPUT(6, OptionalGateBias, gate_bias_at, GATE_BIAS_FORMAT)

// The sums for four outputs of one row.
struct Quad {
    vec4 sums;
    vec4 gate_sums;
};

// What the epilogue reads for them. An operand that is left out is zero.
struct Addends {
    vec4 bias;
    vec4 gate_bias;
    vec4 residual;
};

uint residual_start(uint batch, uint row) {
    return batch * PROBLEM.residual_batch_stride + row * PROBLEM.residual_row_stride;
}

// `bias_start` is where the biases of column 0 lie.
Addends load_addends(uint batch, uint row, uvec4 columns, uint bias_start) {
    Addends addends = Addends(vec4(0), vec4(0), vec4(0));
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        if (BIAS_FORMAT != ABSENT) addends.bias[i] = bias_at(bias_start + columns[i]);
        if (GATE_BIAS_FORMAT != ABSENT) addends.gate_bias[i] = gate_bias_at(bias_start + columns[i]);
        if (RESIDUAL_FORMAT == ABSENT) continue;
        addends.residual[i] = residual_at(residual_start(batch, row) + columns[i] * PROBLEM.residual_column_stride);
    }
    return addends;
}

vec4 epilogue(Quad quad, Addends addends) {
    vec4 values = PROBLEM.scale * quad.sums;
    if (BIAS_FORMAT != ABSENT) values += addends.bias;
    if (GATED) return activate(ACTIVATION, PROBLEM.scale * quad.gate_sums + addends.gate_bias) * values;
    if (RESIDUAL_FORMAT == ABSENT) return activate(ACTIVATION, values);
    if (RESIDUAL_USE == RESIDUAL_MULTIPLY) return activate(ACTIVATION, values) * addends.residual;
    if (RESIDUAL_USE == RESIDUAL_ADD_BEFORE_ACTIVATION) return activate(ACTIVATION, values + addends.residual);
    return activate(ACTIVATION, values) + addends.residual;
}

// The result for an expert that does not exist.
#define NOT_A_NUMBER uintBitsToFloat(0x7fc00000u)

#endif
