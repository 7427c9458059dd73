#version 460
// One operation on each element of one or two inputs.

#include "packet.glsl"

const uint ADD = 0u, MUL = 1u, SILU_MUL = 2u, SCALE = 3u, SILU = 4u, GELU = 5u;
layout(constant_id = 8) const uint OPERATION = ADD;
const bool BINARY = OPERATION <= SILU_MUL;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint len;
    float factor;
} push;

QUAD_INPUT(0, A, load_a)
QUAD_INPUT(1, OptionalB, load_b)
QUAD_OUTPUT(2, Out, store)

// The exponent is never positive, so nothing overflows. Some drivers' tanh gives NaN for large arguments.
vec4 sigmoid(vec4 x) {
    vec4 small = exp(-abs(x));
    return mix(vec4(1), small, lessThan(x, vec4(0))) / (1.0 + small);
}

vec4 apply(vec4 a, vec4 b) {
    if (OPERATION == ADD) return a + b;
    if (OPERATION == MUL) return a * b;
    if (OPERATION == SILU_MUL) return a * sigmoid(a) * b;
    if (OPERATION == SCALE) return a * push.factor;
    if (OPERATION == SILU) return a * sigmoid(a);
    // (1 + tanh(u)) / 2 is sigmoid(2u), and the first factor is 2·sqrt(2/pi).
    return a * sigmoid(1.5957691216 * a * (1.0 + 0.044715 * a * a));
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint stride = 4u * gl_WorkGroupSize.x;
    uint first = group.x * STEPS * stride + 4u * gl_LocalInvocationIndex;

    vec4 a[MAX_STEPS], b[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        a[step] = load_a(0u, first + step * stride, push.len);
        b[step] = BINARY ? load_b(0u, first + step * stride, push.len) : vec4(0);
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        store(0u, first + step * stride, push.len, apply(a[step], b[step]));
    }
}
