#version 460
// Runs a chain of element-wise operations, with several inputs and outputs. The instructions are specialization
// constants, so the driver unrolls the interpreter below into straight-line code, and keeps `registers` in hardware
// registers.
//
// The host's side is `elementwise/chain.rs`, which describes the encoding.
// @variants DOMAIN: floats integers
// @element input_0: u8
// @element input_1: u8
// @element input_2: u8
// @element input_3: u8
// @element input_4: u8
// @element input_5: u8
// @element input_6: u8
// @element input_7: u8
// @element output_0: u8
// @element output_1: u8
// @element output_2: u8
// @element output_3: u8

#include "elementwise/elements.glsl"

const uint INPUTS = 8u, REGISTERS = 32u, WORDS = 24u, LITERALS = 4u;

layout(constant_id = 8) const uint RANK = 1u;
layout(constant_id = 9) const uint INSTRUCTIONS = 0u;
// A bit for each operation that the chain uses, at the operation's id modulo 32.
layout(constant_id = 10) const uint OPERATIONS = 0u;

layout(constant_id = 16) const uint INPUT_0 = ABSENT;
layout(constant_id = 17) const uint INPUT_1 = ABSENT;
layout(constant_id = 18) const uint INPUT_2 = ABSENT;
layout(constant_id = 19) const uint INPUT_3 = ABSENT;
layout(constant_id = 20) const uint INPUT_4 = ABSENT;
layout(constant_id = 21) const uint INPUT_5 = ABSENT;
layout(constant_id = 22) const uint INPUT_6 = ABSENT;
layout(constant_id = 23) const uint INPUT_7 = ABSENT;
layout(constant_id = 24) const uint OUTPUT_0 = ABSENT;
layout(constant_id = 25) const uint OUTPUT_1 = ABSENT;
layout(constant_id = 26) const uint OUTPUT_2 = ABSENT;
layout(constant_id = 27) const uint OUTPUT_3 = ABSENT;

layout(constant_id = 32) const uint CODE_0 = 0u;
layout(constant_id = 33) const uint CODE_1 = 0u;
layout(constant_id = 34) const uint CODE_2 = 0u;
layout(constant_id = 35) const uint CODE_3 = 0u;
layout(constant_id = 36) const uint CODE_4 = 0u;
layout(constant_id = 37) const uint CODE_5 = 0u;
layout(constant_id = 38) const uint CODE_6 = 0u;
layout(constant_id = 39) const uint CODE_7 = 0u;
layout(constant_id = 40) const uint CODE_8 = 0u;
layout(constant_id = 41) const uint CODE_9 = 0u;
layout(constant_id = 42) const uint CODE_10 = 0u;
layout(constant_id = 43) const uint CODE_11 = 0u;
layout(constant_id = 44) const uint CODE_12 = 0u;
layout(constant_id = 45) const uint CODE_13 = 0u;
layout(constant_id = 46) const uint CODE_14 = 0u;
layout(constant_id = 47) const uint CODE_15 = 0u;
layout(constant_id = 48) const uint CODE_16 = 0u;
layout(constant_id = 49) const uint CODE_17 = 0u;
layout(constant_id = 50) const uint CODE_18 = 0u;
layout(constant_id = 51) const uint CODE_19 = 0u;
layout(constant_id = 52) const uint CODE_20 = 0u;
layout(constant_id = 53) const uint CODE_21 = 0u;
layout(constant_id = 54) const uint CODE_22 = 0u;
layout(constant_id = 55) const uint CODE_23 = 0u;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // The first words hold the shape and the strides, as `walk.glsl` describes. The parameters fill the array from its
    // end.
    uint words[WORDS];
} push;

#define MAY_USE(operation) ((OPERATIONS >> (operation) % 32u & 1u) != 0u)
#define ROUNDED precise
#include "elementwise/function.glsl"
#include "elementwise/walk.glsl"

// The fields of a tensor's constant.
#define ACCESS(tensor) ((tensor) & 0xffffu)
#define STRIDES(tensor) ((tensor) >> 16 & 0xffu)
#define SOURCE(tensor) ((tensor) >> 24)

WALKED_INPUT(0, OptionalInput_0, load_0, ACCESS(INPUT_0))
WALKED_INPUT(1, OptionalInput_1, load_1, ACCESS(INPUT_1))
WALKED_INPUT(2, OptionalInput_2, load_2, ACCESS(INPUT_2))
WALKED_INPUT(3, OptionalInput_3, load_3, ACCESS(INPUT_3))
WALKED_INPUT(4, OptionalInput_4, load_4, ACCESS(INPUT_4))
WALKED_INPUT(5, OptionalInput_5, load_5, ACCESS(INPUT_5))
WALKED_INPUT(6, OptionalInput_6, load_6, ACCESS(INPUT_6))
WALKED_INPUT(7, OptionalInput_7, load_7, ACCESS(INPUT_7))
ELEMENTS_OUTPUT(8, OptionalOutput_0, store_0, ACCESS(OUTPUT_0))
ELEMENTS_OUTPUT(9, OptionalOutput_1, store_1, ACCESS(OUTPUT_1))
ELEMENTS_OUTPUT(10, OptionalOutput_2, store_2, ACCESS(OUTPUT_2))
ELEMENTS_OUTPUT(11, OptionalOutput_3, store_3, ACCESS(OUTPUT_3))

uint instruction(uint index) {
    uint code[REGISTERS - INPUTS] = uint[](
        CODE_0, CODE_1, CODE_2, CODE_3, CODE_4, CODE_5, CODE_6, CODE_7, CODE_8, CODE_9, CODE_10, CODE_11,
        CODE_12, CODE_13, CODE_14, CODE_15, CODE_16, CODE_17, CODE_18, CODE_19, CODE_20, CODE_21, CODE_22, CODE_23);
    return code[index];
}

float parameter(uint index) {
    if (index >= LITERALS) return uintBitsToFloat(push.words[WORDS - 1u - min(index - LITERALS, WORDS - 1u)]);
    return uintBitsToFloat(index == 0u ? 0u : index == 1u ? 0x80000000u : index == 2u ? 0x3f800000u : 0xbf800000u);
}

Values registers[REGISTERS];

void execute(uint index) {
    uint word = instruction(index), operation = word & 0x7fu, rounding = word >> 22;
    uint a = word >> 7 & 31u, b = word >> 12 & 31u, c = word >> 17 & 31u;
    Values result;
    if (MAY_USE(ELEMENTWISE_SELECT) && operation == ELEMENTWISE_SELECT) {
        result = choose(are_nonzero(BOOL, from_values(BOOL, registers[c])), registers[a], registers[b]);
    } else {
        // `b` and `c` may each mean a register or a parameter, and `c` may also mean an activation. Each operation uses
        // one of those meanings, and ignores the others.
        result = apply(Function(operation, c, vec2(parameter(b), parameter(c))), registers[a], registers[b]);
    }
    registers[INPUTS + index] = rounding == ABSENT ? result : to_values(rounding, from_values(rounding, result));
}

#define LOAD(i) \
    if (INPUT_##i != ABSENT) inputs[step][i] = load_##i##_vec4(vec, STRIDES(INPUT_##i))
#define WIDEN(i) \
    if (INPUT_##i != ABSENT) registers[i] = to_values(format_of(ACCESS(INPUT_##i)), inputs[step][i])
#define JOIN(i) \
    if (INPUT_##i != ABSENT) loaded = Elements(loaded.low | inputs[step][i].low, loaded.high | inputs[step][i].high)
#define STORE(i) \
    if (OUTPUT_##i != ABSENT) store_##i##_elements(row_of(vec, STRIDES(OUTPUT_##i)), column_of(vec), after_load(   \
        from_values(format_of(ACCESS(OUTPUT_##i)), registers[SOURCE(OUTPUT_##i)]), loaded, group.y))

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint first = group.x * STEPS * gl_WorkGroupSize.x + gl_LocalInvocationIndex;

    // Every load comes before the first store, so any output may be the same tensor as any input.
    Elements inputs[4][INPUTS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        uint vec = first + step * gl_WorkGroupSize.x;
        LOAD(0); LOAD(1); LOAD(2); LOAD(3); LOAD(4); LOAD(5); LOAD(6); LOAD(7);
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        uint vec = first + step * gl_WorkGroupSize.x;
        WIDEN(0); WIDEN(1); WIDEN(2); WIDEN(3); WIDEN(4); WIDEN(5); WIDEN(6); WIDEN(7);
        [[unroll]] for (uint index = 0u; index < INSTRUCTIONS; index++) execute(index);
        // With several outputs, one output may overwrite an input that only another output depends on, so each store is
        // made to depend on all the loads. The grid is one-dimensional, so `group.y` serves as the zero for
        // `after_load`.
        Elements loaded = Elements(uvec4(0), uvec4(0));
        if (OUTPUT_1 != ABSENT) { JOIN(0); JOIN(1); JOIN(2); JOIN(3); JOIN(4); JOIN(5); JOIN(6); JOIN(7); }
        STORE(0); STORE(1); STORE(2); STORE(3);
    }
}
