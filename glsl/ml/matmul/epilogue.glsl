// A matmul's epilogue: scale, bias, activation, gate and residual. Include it after the push constants.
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
// A model has only one clamp, and the push constants are full, so these are specialization constants.
layout(constant_id = 46) const bool CLAMPS_GATE = false;
layout(constant_id = 47) const float GATE_LIMIT = 0.0;
layout(constant_id = 48) const float GATE_OFFSET = 0.0;

ELEMENT_INPUT(2, OptionalBias, bias_at, BIAS_FORMAT)
ELEMENT_INPUT(3, OptionalResidual, residual_at, RESIDUAL_FORMAT)
ELEMENT_INPUT(6, OptionalGateBias, gate_bias_at, GATE_BIAS_FORMAT)

// The sums for four outputs of one row.
struct Sums4 {
    vec4 sums;
    vec4 gate_sums;
};

// What the epilogue reads for those four outputs. An absent operand is zero.
struct Addends {
    vec4 bias;
    vec4 gate_bias;
    vec4 residual;
};

uint residual_start(uint batch, uint row) {
    return batch * PROBLEM.residual_batch_stride + row * PROBLEM.residual_row_stride;
}

// `bias_start` is the index of column 0's bias. `residual` is the start of the residual's row, and its column stride.
Addends load_addends(uvec4 columns, uint bias_start, uvec2 residual) {
    Addends addends = Addends(vec4(0), vec4(0), vec4(0));
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        if (BIAS_FORMAT != ABSENT) addends.bias[i] = bias_at(bias_start + columns[i]);
        if (GATE_BIAS_FORMAT != ABSENT) addends.gate_bias[i] = gate_bias_at(bias_start + columns[i]);
        if (RESIDUAL_FORMAT == ABSENT) continue;
        addends.residual[i] = residual_at(residual.x + columns[i] * residual.y);
    }
    return addends;
}

Addends load_addends(uint batch, uint row, uvec4 columns, uint bias_start) {
    return load_addends(columns, bias_start, uvec2(residual_start(batch, row), PROBLEM.residual_column_stride));
}

vec4 apply_gate(vec4 gate, vec4 up) {
    return CLAMPS_GATE ? clamped_gate(ACTIVATION, GATE_LIMIT, GATE_OFFSET, gate, up) : activate(ACTIVATION, gate) * up;
}

vec4 epilogue(Sums4 vec, Addends addends) {
    vec4 values = PROBLEM.scale * vec.sums;
    if (BIAS_FORMAT != ABSENT) values += addends.bias;
    if (GATED) return apply_gate(PROBLEM.scale * vec.gate_sums + addends.gate_bias, values);
    if (RESIDUAL_FORMAT == ABSENT) return activate(ACTIVATION, values);
    if (RESIDUAL_USE == RESIDUAL_GATE) return apply_gate(addends.residual, values);
    if (RESIDUAL_USE == RESIDUAL_ADD_BEFORE_ACTIVATION) return activate(ACTIVATION, values + addends.residual);
    return activate(ACTIVATION, values) + addends.residual;
}

#define NOT_A_NUMBER uintBitsToFloat(0x7fc00000u)

// Replaces the sums and the biases of a row whose expert index is out of range.
void drop_expert(bool is_skipped, inout Sums4 vec, inout Addends addends) {
    vec = Sums4(vec4(is_skipped ? 0.0 : NOT_A_NUMBER), vec4(0));
    addends.bias = addends.gate_bias = vec4(0);
}

#endif
