#version 460
// Measures the rate of fused multiply-adds. The host sets both operands to 1, which the compiler cannot know. Each
// operation then adds exactly 1, so the host can check that none was skipped.

#include <lapilli.glsl>

layout(local_size_x_id = 0) in;

layout(binding = 0) writeonly buffer Sums { float sums[]; };

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint rounds;
    float factor;
    float addend;
} push;

// Sixteen independent chains hide the instruction's latency. One round has 128 multiply-adds.
#define STEP a = fma(a, factor, addend); b = fma(b, factor, addend); c = fma(c, factor, addend); d = fma(d, factor, addend);

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint index = group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    vec4 factor = vec4(push.factor), addend = vec4(push.addend);
    vec4 a = float(index % 1024u) + vec4(0, 1, 2, 3), b = a + 4.0, c = a + 8.0, d = a + 12.0;
    for (uint i = 0u; i < push.rounds; i++) {
        STEP STEP STEP STEP STEP STEP STEP STEP
    }
    vec4 sum = a + b + c + d;
    sums[lapilli_offset(push.launch, 0u) / 4u + index] = sum.x + sum.y + sum.z + sum.w;
}
