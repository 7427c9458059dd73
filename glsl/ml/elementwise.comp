#version 460
// Applies one operation to each element of one or two inputs, or selects between the two by a condition.
// @variants DOMAIN: floats integers
// @element a: any
// @element b: any
// @element condition: any
// @element out: any

#include "elementwise/elements.glsl"

layout(constant_id = 8) const uint OPERATION = ELEMENTWISE_COPY;
layout(constant_id = 9) const uint ACTIVATION = ACTIVATION_IDENTITY;
// The number of axes. With one axis, no index needs a division.
layout(constant_id = 10) const uint RANK = 1u;
layout(constant_id = 11) const uint A_ACCESS = F32;
layout(constant_id = 12) const uint B_ACCESS = ABSENT;
layout(constant_id = 13) const uint CONDITION_ACCESS = ABSENT;
layout(constant_id = 14) const uint OUT_ACCESS = F32;

const uint WORDS = LAYOUT_WORDS;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // The operation's parameters, such as a factor and a bias.
    vec2 parameters;
    // The shape and the strides, as `walk.glsl` describes. Each tensor that is present has a list of strides, in the
    // order below.
    uint words[WORDS];
} push;
const uint OUT_STRIDES = 1u, A_STRIDES = 2u, B_STRIDES = 3u, CONDITION_STRIDES = 4u;

#define MAY_USE(operation) true
#define ROUNDED
#include "elementwise/function.glsl"
#include "elementwise/walk.glsl"

WALKED_INPUT(0, A, load_a, A_ACCESS)
WALKED_INPUT(1, OptionalB, load_b, B_ACCESS)
WALKED_INPUT(2, OptionalCondition, load_condition, CONDITION_ACCESS)
ELEMENTS_OUTPUT(3, Out, store, OUT_ACCESS)

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint first = group.x * STEPS * gl_WorkGroupSize.x + gl_LocalInvocationIndex;

    Elements a[MAX_STEPS], b[MAX_STEPS], conditions[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        uint vec = first + step * gl_WorkGroupSize.x;
        a[step] = load_a_vec4(vec, A_STRIDES);
        if (B_ACCESS != ABSENT) b[step] = load_b_vec4(vec, B_STRIDES);
        if (CONDITION_ACCESS != ABSENT) conditions[step] = load_condition_vec4(vec, CONDITION_STRIDES);
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        Elements result = a[step];
        if (OPERATION != ELEMENTWISE_COPY || format_of(A_ACCESS) != format_of(OUT_ACCESS)) {
            Values x = to_values(format_of(A_ACCESS), a[step]), y = x;
            if (B_ACCESS != ABSENT) y = to_values(format_of(B_ACCESS), b[step]);
            if (CONDITION_ACCESS == ABSENT) x = apply(Function(OPERATION, ACTIVATION, push.parameters), x, y);
            else x = choose(are_nonzero(format_of(CONDITION_ACCESS), conditions[step]), x, y);
            result = from_values(format_of(OUT_ACCESS), x);
        }
        uint vec = first + step * gl_WorkGroupSize.x;
        store_elements(row_of(vec, OUT_STRIDES), column_of(vec), result);
    }
}
