#version 460
// Adds Gumbel noise to rows of logits. The argmax of each row is then a sample from its softmax. Each invocation
// handles four logits.
// @element logits: any
// @element draws: any
// @element peaks: any
// @element out: any

#include "random.glsl"
#include "strided.glsl"

layout(constant_id = 8) const uint LOGITS_ACCESS = F32;
layout(constant_id = 9) const uint OUT_ACCESS = F32;
layout(constant_id = 10) const bool HAS_PEAKS = false;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec2 seed;
    // The logits' strides between rows, and along a row.
    uvec2 strides;
    uint len;
    uint draw_stride;
    // The index in the whole batch of this dispatch's first row.
    uint first_row;
    float temperature;
    // For min-p, how far below its row's maximum a logit may be.
    float max_gap;
} push;

STRIDED_INPUT(0, Logits, load_logits, LOGITS_ACCESS)
layout(binding = 1) readonly buffer Draws { uint draws[]; };
// The largest logit of each row.
layout(binding = 2) readonly buffer OptionalPeaks { float peaks[]; };
STRIDED_OUTPUT(3, Out, store, OUT_ACCESS)

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint vec = group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex, row = group.y;
    vec4 noise = gumbel_noise(push.seed, draws[FIRST(1, F32) + row * push.draw_stride], push.first_row + row, vec);
    vec4 logits = load_logits(Row(row * push.strides.x, push.strides.y, push.len), 4u * vec);
    // A comparison with NaN is false, so NaN is kept.
    if (HAS_PEAKS) logits = mix(logits, vec4(MINUS_INFINITY), greaterThan(peaks[FIRST(2, F32) + row] - logits, vec4(push.max_gap)));
    store(Row(row * push.len, 1u, push.len), 4u * vec, noisy_logits(logits, noise, push.temperature));
}
