#version 460
// Adds Gumbel noise to logits, after which their largest is a sample of their softmax. An invocation takes four.
// @element logits: any
// @element out: any

#include "strided.glsl"

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec2 seed;
    uint len;
    float temperature;
} push;

STRIDED_INPUT(0, Logits, load_logits, F32)
layout(binding = 1) readonly buffer Draw { uint draw[]; };
STRIDED_OUTPUT(2, Out, store, F32)

// Philox 4x32-10, of Salmon, Moraes, Dror and Shaw: random bits as a function of a counter and a key.
uvec4 philox(uvec4 counter, uvec2 key) {
    [[unroll]] for (uint i = 0u; i < 10u; i++) {
        uvec2 high, low;
        umulExtended(uvec2(0xd2511f53u, 0xcd9e8d57u), counter.xz, high, low);
        counter = uvec4(high.y ^ counter.y ^ key.x, low.y, high.x ^ counter.w ^ key.y, low.x);
        key += uvec2(0x9e3779b9u, 0xbb67ae85u);
    }
    return counter;
}

// The winners are the numbers nearest zero, where `log(1 − u)` would have no precision left, so there it is a series.
vec4 gumbel(uvec4 bits) {
    vec4 u = min((vec4(bits) + 0.5) / 4294967296.0, 1.0 - 1.0 / 16777216.0);
    vec4 series = u * (1.0 + u * (1.0 / 2.0 + u * (1.0 / 3.0 + u * (1.0 / 4.0))));
    return -log(mix(-log(1.0 - u), series, lessThan(u, vec4(1.0 / 32.0))));
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint quad = group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    vec4 noise = gumbel(philox(uvec4(quad, draw[FIRST(1, F32)], 0, 0), push.seed));
    Row row = Row(0u, 1u, push.len);
    vec4 logits = load_logits(row, 4u * quad);
    // Both forms have the same largest element, and neither can overflow.
    store(row, 4u * quad, push.temperature > 1.0 ? logits / min(push.temperature, 1e37) + noise : logits + push.temperature * noise);
}
