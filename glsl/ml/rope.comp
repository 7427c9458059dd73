#version 460
// An invocation turns one pair, and so can work in place.

#include "packet.glsl"
#include "rotary.glsl"

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint rows;
    uint width;
    uint head_size;
} push;

layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer Positions { uint positions[]; };
layout(binding = 2) readonly buffer Frequencies { uvec2 frequencies[]; };
layout(binding = 3) writeonly buffer Out { float turned[]; };

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint index = group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    uint row = index / (push.width / 2u), pair = index % (push.head_size / 2u);
    if (row >= push.rows) return;

    uvec2 places = 2u * (index - pair) + places_of(pair, push.head_size);
    uvec2 from = FIRST(0, F32) + places, to = FIRST(3, F32) + places;
    vec2 result = rotate(vec2(x[from.x], x[from.y]), frequencies[pair], positions[FIRST(1, F32) + row]);
    turned[to.x] = result.x;
    turned[to.y] = result.y;
}
