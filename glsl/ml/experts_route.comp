#version 460
// Scores one token's experts, chooses the best, and computes their weights. The whole workgroup is one team of LANES
// invocations, each of which handles STEPS experts.
// @variants REDUCE: subgroup shared
// @element logits: u8
// @element bias: u8
// @element indices: u8
// @element out: u8

#include "team_reduce.glsl"
#include "nan.glsl"

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint experts;
    uint chosen;
    // Each pair is the stride between tokens, and the stride along a token's row.
    uvec2 logit_strides;
    uvec2 index_strides;
    uvec2 weight_strides;
    float scale;
    float epsilon;
    float least_sum;
} push;

layout(constant_id = 8) const bool SIGMOID = false;
layout(constant_id = 9) const bool NORMALIZES = false;
layout(constant_id = 10) const uint BIAS_FORMAT = ABSENT;
// Whether normalization divides by `max(sum + epsilon, least_sum)` rather than by the sum.
layout(constant_id = 11) const bool GUARDS_SUM = false;

#include "matmul/elements.glsl"
#include "matmul/output.glsl"

ELEMENT_INPUT(0, Logits, logit_at, FORMAT)
ELEMENT_INPUT(1, OptionalBias, bias_at, BIAS_FORMAT)
layout(binding = 2) writeonly buffer Indices { uint indices[]; };

shared uint keys[MAX_EXPERTS];
// The logarithms of the chosen scores, which can be normalized even where the scores underflow.
shared float chosen_logs[MAX_EXPERTS];

// Maps floats to integers of the same order, with both zeros equal and NaN above all. No key is 0.
uint key_of(float value) {
    uint bits = floatBitsToUint(value), magnitude = bits & MAGNITUDE_BITS;
    if (magnitude > INFINITY_BITS) return ~0u;
    return bits == magnitude ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}

#define EACH_OWN(step, expert) [[unroll]] for (uint step = 0u, expert = lane(); step < STEPS; step++, expert += LANES)

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint token = group.x;
    float logits[MAX_STEPS], logs[MAX_STEPS], largest = MINUS_INFINITY, sum = 0.0;
    EACH_OWN(step, expert) {
        logits[step] = MINUS_INFINITY;
        if (expert < push.experts) logits[step] = logit_at(token * push.logit_strides.x + expert * push.logit_strides.y);
        largest = max(largest, logits[step]);
    }
    // Normalization cancels the softmax's denominator, unless something is added to the scores or to their sum.
    bool needs_denominator = !SIGMOID && (!NORMALIZES || GUARDS_SUM || BIAS_FORMAT != ABSENT);
    if (needs_denominator) {
        largest = max_over(LANES, largest);
        EACH_OWN(step, expert) sum += exp(logits[step] - largest);
        sum = sum_over(LANES, sum);
    }
    EACH_OWN(step, expert) {
        float logit = logits[step];
        if (SIGMOID) logs[step] = keep_nan(vec4(logit), vec4(min(logit, 0.0) - log(1.0 + exp(-abs(logit))))).x;
        else logs[step] = needs_denominator ? logit - largest - log(sum) : logit;
        // Without a bias, the logits serve as keys: they have the same order as the scores, and no ties from rounding.
        if (BIAS_FORMAT != ABSENT && expert < push.experts) logit = exp(logs[step]) + bias_at(expert);
        keys[expert] = expert < push.experts ? key_of(logit) : 0u;
    }
    barrier();

    // An expert's rank is the number of experts that beat it. A tie goes to the lower index.
    uint own_keys[MAX_STEPS], ranks[MAX_STEPS];
    EACH_OWN(step, expert) own_keys[step] = keys[expert], ranks[step] = 0u;
    [[dont_unroll]] for (uint first = 0u; first < push.experts; first += 8u) {
        [[unroll]] for (uint other = first, i = 0u; i < 8u; other++, i++) {
            uint key = keys[other];
            EACH_OWN(step, expert) ranks[step] += uint(key > own_keys[step] - uint(other < expert));
        }
    }
    EACH_OWN(step, expert) {
        if (expert >= push.experts || ranks[step] >= push.chosen) continue;
        chosen_logs[ranks[step]] = logs[step];
        indices[FIRST(2, F32) + token * push.index_strides.x + ranks[step] * push.index_strides.y] = expert;
    }
    barrier();

    if (lane() >= push.chosen) return;
    float shift = 0.0, total = 1.0;
    if (NORMALIZES) {
        // The shift also covers `epsilon` and `least_sum`, so that they cannot overflow when they are scaled by
        // `exp(-shift)`.
        shift = GUARDS_SUM ? log(max(push.epsilon, push.least_sum)) : LOWEST, total = 0.0;
        for (uint rank = 0u; rank < push.chosen; rank++) shift = max(shift, chosen_logs[rank]);
        for (uint rank = 0u; rank < push.chosen; rank++) total += exp(chosen_logs[rank] - shift);
        if (GUARDS_SUM) total = keep_nan(vec4(total), vec4(max(total + push.epsilon * exp(-shift), push.least_sum * exp(-shift)))).x;
    }
    for (uint rank = lane(); rank < push.chosen; rank += LANES) {
        float weight = push.scale * exp(chosen_logs[rank] - shift) / total;
        store_element(token * push.weight_strides.x + rank * push.weight_strides.y, weight);
    }
}
