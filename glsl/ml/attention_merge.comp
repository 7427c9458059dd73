#version 460
// An invocation merges one element of one head from the slots of its splits.

#include "packet.glsl"
#include "attention.glsl"

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint len;
    uint head_size;
    uint splits;
} push;

// The slots start their buffer, and so have no offset.
layout(binding = 0) readonly buffer Slots { float slots[]; };
layout(binding = 1) writeonly buffer Out { float merged[]; };

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint index = group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    if (index >= push.len) return;
    uint head = index / push.head_size, column = index % push.head_size;

    float top = LOWEST;
    vec2 sums = vec2(0);
    for (uint first = 0u; first < push.splits; first += MAX_STEPS) {
        // The weighted value, the sum of the weights, and the top score.
        vec3 parts[MAX_STEPS];
        float next = top;
        [[unroll]] for (uint step = 0u; step < MAX_STEPS; step++) {
            uint slot = slot_start(head, min(first + step, push.splits - 1u), push.splits, push.head_size);
            parts[step] = vec3(slots[slot + column], slots[slot + push.head_size + 1u], slots[slot + push.head_size]);
            next = max(next, parts[step].z);
        }
        sums *= exp(top - next);
        top = next;
        [[unroll]] for (uint step = 0u; step < MAX_STEPS; step++) {
            if (first + step < push.splits) sums += parts[step].xy * exp(parts[step].z - top);
        }
    }
    merged[FIRST(1, F32) + index] = weighted_mean(sums.x, sums.y);
}
