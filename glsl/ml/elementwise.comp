#version 460
// One operation on each element of one or two inputs.
// @element a: any
// @element b: any
// @element out: any

#include "strided.glsl"
#include "activation.glsl"
#include "circle.glsl"
#include "nan.glsl"

layout(constant_id = 8) const uint OPERATION = ELEMENTWISE_COPY;
layout(constant_id = 9) const uint ACTIVATION = ACTIVATION_IDENTITY;
// Whether there is one row, so that no index needs a division.
layout(constant_id = 10) const bool FLAT = false;
layout(constant_id = 11) const uint A_ACCESS = F32;
layout(constant_id = 12) const uint B_ACCESS = ABSENT;
layout(constant_id = 13) const uint OUT_ACCESS = F32;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 shape;
    uvec4 a_strides;
    uvec4 b_strides;
    uvec4 out_strides;
    // The factor and the bias, or the bounds.
    vec2 parameters;
} push;

STRIDED_INPUT(0, A, load_a, A_ACCESS)
STRIDED_INPUT(1, OptionalB, load_b, B_ACCESS)
STRIDED_OUTPUT(2, Out, store, OUT_ACCESS)

// GLSL leaves arguments outside a function's domain to the driver.
vec4 nan_if_negative(vec4 x, vec4 result) {
    return mix(vec4(uintBitsToFloat(0x7fc00000u)), result, greaterThanEqual(x, vec4(0)));
}

vec4 apply(vec4 a, vec4 b) {
    if (OPERATION == ELEMENTWISE_ADD) return a + b;
    if (OPERATION == ELEMENTWISE_SUB) return a - b;
    if (OPERATION == ELEMENTWISE_MUL) return a * b;
    if (OPERATION == ELEMENTWISE_DIV) return a / b;
    if (OPERATION == ELEMENTWISE_MINIMUM) return minimum(a, b);
    if (OPERATION == ELEMENTWISE_MAXIMUM) return maximum(a, b);
    if (OPERATION == ELEMENTWISE_GATE) return activate(ACTIVATION, a) * b;
    if (OPERATION == ELEMENTWISE_ACTIVATE) return activate(ACTIVATION, a);
    if (OPERATION == ELEMENTWISE_SCALE) return a * push.parameters.x + push.parameters.y;
    if (OPERATION == ELEMENTWISE_CLAMP) return minimum(maximum(a, push.parameters.xxxx), push.parameters.yyyy);
    if (OPERATION == ELEMENTWISE_NEG) return -a;
    if (OPERATION == ELEMENTWISE_ABS) return abs(a);
    if (OPERATION == ELEMENTWISE_SQUARE) return a * a;
    if (OPERATION == ELEMENTWISE_SQRT) return nan_if_negative(a, sqrt(a));
    if (OPERATION == ELEMENTWISE_EXP) return exp(a);
    if (OPERATION == ELEMENTWISE_LOG) return nan_if_negative(a, mix(log(a), vec4(MINUS_INFINITY), equal(a, vec4(0))));
    [[unroll]] for (uint i = 0u; i < 4u; i++) a[i] = direction_of_radians(a[i])[OPERATION == ELEMENTWISE_COS ? 0 : 1];
    return a;
}

Row row_of(uvec4 item, uvec4 strides) {
    return FLAT ? Row(0u, strides.w, push.shape.w) : row_at(item.xyz, push.shape, strides);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint first = group.x * STEPS * gl_WorkGroupSize.x + gl_LocalInvocationIndex;

    uvec4 items[MAX_STEPS], a[MAX_STEPS];
    vec4 b[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        uint index = first + step * gl_WorkGroupSize.x;
        items[step] = FLAT ? uvec4(0, 0, 0, 4u * index) : find_item(index, 4u, push.shape);
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        a[step] = load_a_bits(row_of(items[step], push.a_strides), items[step].w);
        b[step] = B_ACCESS == ABSENT ? vec4(0) : load_b(row_of(items[step], push.b_strides), items[step].w);
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        Row row = row_of(items[step], push.out_strides);
        if (OPERATION == ELEMENTWISE_COPY) store_bits(row, items[step].w, convert_quad(A_ACCESS, OUT_ACCESS, a[step]));
        else store(row, items[step].w, apply(widen_quad(format_of(A_ACCESS), a[step]), b[step]));
    }
}
