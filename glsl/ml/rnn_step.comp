#version 460
// One step of an LSTM or a GRU in one direction: it multiplies the state by the recurrent weights, and then applies the
// cell's formulas. LANES invocations share a hidden unit, and compute all its gates for ROWS sequences. The grid's x
// axis covers the units, and its y axis the sequences.
// @element weights: any
// @element projected: any
// @element bias: any
// @element peepholes: any
// @element lengths: any
// @element out: any
// @element operand: any
// @element previous: any
// @element next: any
// @element memory: any

#include "strided.glsl"
#include "activation.glsl"

// The number of gates that a dispatch computes also identifies its kind. A GRU that applies its reset gate before the
// recurrent matmul takes two dispatches for a step: GRU_RESET and then GRU_CANDIDATE.
const uint GRU_CANDIDATE = 1u, GRU_RESET = 2u, GRU = 3u, LSTM = 4u;
layout(constant_id = 8) const uint GATES = LSTM;
layout(constant_id = 9) const uint ROWS = 1u;
layout(constant_id = 10) const uint WEIGHTS_ACCESS = F32;
layout(constant_id = 11) const uint OPERAND_ACCESS = F32;
layout(constant_id = 12) const uint BIAS_ACCESS = ABSENT;
layout(constant_id = 13) const uint PEEPHOLES_ACCESS = ABSENT;
layout(constant_id = 14) const uint LENGTHS_ACCESS = ABSENT;
layout(constant_id = 15) const uint OUT_ACCESS = F32;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec2 weight_strides;
    uvec2 out_strides;
    uint sequences;
    uint units;
    uint time;
    uint projected_stride;
    uint bias_stride;
    uint peephole_stride;
    uint length_stride;
    // The argument of each gate's activation is clamped to ±clip.
    float clip;
} push;

// The recurrent weights of all the cell's gates, as `[gates · units, units]`.
STRIDED_INPUT(0, Weights, load_weights, WEIGHTS_ACCESS)
// The vector that the weights multiply: the previous state, or for GRU_CANDIDATE that state times the reset gate.
STRIDED_INPUT(1, Operand, load_operand, OPERAND_ACCESS)
// The projected inputs, as `[sequences, gates · units]`.
STRIDED_INPUT(2, Projected, load_projected, F32)
// The biases of the input projection, followed by those of the recurrent one.
STRIDED_INPUT(3, OptionalBias, load_bias, BIAS_ACCESS)
STRIDED_INPUT(4, OptionalPeepholes, load_peepholes, PEEPHOLES_ACCESS)
STRIDED_INPUT(5, OptionalLengths, load_lengths, LENGTHS_ACCESS)
STRIDED_OUTPUT(6, Out, store, OUT_ACCESS)
// These are whole buffers of `[sequences, units]`. `memory` is an LSTM's cell state, or a GRU's update gate between its
// two dispatches.
layout(binding = 7) readonly buffer Previous { float previous[]; };
layout(binding = 8) writeonly buffer Next { float next[]; };
layout(binding = 9) buffer Memory { float memory[]; };

// These must match the constants in `rnn.rs`.
const uint LANES = 32u, MAX_ROWS = 4u, INVOCATIONS = 128u;
const uint FIRST_GATE = GATES == GRU_CANDIDATE ? 2u : 0u, CELL_GATES = GATES == LSTM ? 4u : 3u;

shared vec4 partials[MAX_ROWS][INVOCATIONS];

// The elements of a vector that belong to one unit's gates.
Row gates_of(uint start, uint unit, uint stride) {
    return Row(start + (FIRST_GATE * push.units + unit) * stride, push.units * stride, GATES);
}

float gate(uint activation, float x) {
    return activate(activation, keep_nan(vec4(x), clamp(vec4(x), -push.clip, push.clip))).x;
}

// Computes the new hidden state from the gates' input and recurrent sums. An LSTM's gates are input, output, forget and
// cell. A GRU's are update, reset and candidate.
float run_cell(uint index, uint unit, vec4 of_input, vec4 of_state) {
    vec4 sums = of_input + of_state;
    if (GATES == LSTM) {
        vec4 peepholes = vec4(0);
        if (PEEPHOLES_ACCESS != ABSENT) peepholes = load_peepholes(Row(unit * push.peephole_stride, push.units * push.peephole_stride, 3u), 0u);
        float cell = memory[index];
        if (PEEPHOLES_ACCESS != ABSENT) sums.xz += peepholes.xz * cell;
        cell = gate(ACTIVATION_SIGMOID, sums.z) * cell + gate(ACTIVATION_SIGMOID, sums.x) * gate(ACTIVATION_TANH, sums.w);
        memory[index] = cell;
        if (PEEPHOLES_ACCESS != ABSENT) sums.y += peepholes.y * cell;
        return gate(ACTIVATION_SIGMOID, sums.y) * activate(ACTIVATION_TANH, cell);
    }
    float update = GATES == GRU_CANDIDATE ? memory[index] : gate(ACTIVATION_SIGMOID, sums.x), reset = gate(ACTIVATION_SIGMOID, sums.y);
    if (GATES == GRU_RESET) {
        memory[index] = update;
        return reset * previous[index];
    }
    float candidate = gate(ACTIVATION_TANH, GATES == GRU ? of_input.z + reset * of_state.z : sums.x);
    return (1.0 - update) * candidate + update * previous[index];
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint lane = gl_LocalInvocationIndex % LANES, unit = (group.x * INVOCATIONS + gl_LocalInvocationIndex) / LANES;

    vec4 sums[MAX_ROWS];
    [[unroll]] for (uint row = 0u; row < ROWS; row++) sums[row] = vec4(0);
    for (uint column = 4u * lane; column < push.units && unit < push.units; column += 4u * LANES) {
        mat4 weights = mat4(0);
        [[unroll]] for (uint i = 0u; i < GATES; i++) {
            uint start = ((FIRST_GATE + i) * push.units + unit) * push.weight_strides.x;
            weights[i] = load_weights(Row(start, push.weight_strides.y, push.units), column);
        }
        [[unroll]] for (uint row = 0u; row < ROWS; row++) {
            uint sequence = min(group.y * ROWS + row, push.sequences - 1u);
            sums[row] += load_operand(Row(sequence * push.units, 1u, push.units), column) * weights;
        }
    }
    [[unroll]] for (uint row = 0u; row < ROWS; row++) partials[row][gl_LocalInvocationIndex] = sums[row];
    barrier();

    uint sequence = group.y * ROWS + lane, index = sequence * push.units + unit;
    if (lane >= ROWS || sequence >= push.sequences || unit >= push.units) return;
    vec4 of_state = vec4(0), of_input = load_projected(gates_of(sequence * push.projected_stride, unit, 1u), 0u);
    [[unroll]] for (uint i = 0u; i < LANES; i++) of_state += partials[lane][gl_LocalInvocationIndex - lane + i];
    if (BIAS_ACCESS != ABSENT) {
        of_input += load_bias(gates_of(0u, unit, push.bias_stride), 0u);
        of_state += load_bias(gates_of(CELL_GATES * push.units * push.bias_stride, unit, push.bias_stride), 0u);
    }

    bool is_running = LENGTHS_ACCESS == ABSENT || push.time < load_lengths_bits(Row(sequence * push.length_stride, 0u, 1u), 0u).x;
    float hidden = previous[index];
    if (is_running) hidden = run_cell(index, unit, of_input, of_state);
    next[index] = hidden;
    if (GATES == GRU_RESET) return;
    store(Row(sequence * push.out_strides.x + unit * push.out_strides.y, 0u, 1u), 0u, vec4(is_running ? hidden : 0.0));
}
