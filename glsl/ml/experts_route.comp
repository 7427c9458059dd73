#version 460
// Scores one token's experts, chooses the best, and computes their weights. The whole workgroup is one lane group of
// LANES invocations, each of which handles STEPS experts.
// @variants REDUCE: subgroup shared
// @element logits: u8
// @element bias: u8
// @element indices: u8
// @element out: u8

#include "lane_group_reduce.glsl"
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

// Maps floats to integer keys that sort in the same order. Both zeros have the same key, NaN has the largest, and no
// key is 0.
uint key_of(float value) {
    uint bits = floatBitsToUint(value), magnitude = bits & MAGNITUDE_BITS;
    if (magnitude > INFINITY_BITS) return ~0u;
    return bits == magnitude ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}

// The vec4s of keys that one iteration of the ranking reads. More would lengthen the code, and a kernel this short
// waits for its instructions to be fetched.
const uint VEC4S_AT_ONCE = STEPS < 4u ? 4u / STEPS : 1u;

// The logarithms of the four chosen scores from `first` on. Past the last chosen score, they are −∞.
vec4 chosen_vec4(uint first) {
    vec4 logs = vec4(chosen_logs[first], chosen_logs[first + 1u], chosen_logs[first + 2u], chosen_logs[first + 3u]);
    return mix(vec4(MINUS_INFINITY), logs, lessThan(first + uvec4(0, 1, 2, 3), uvec4(push.chosen)));
}

#define EACH_CHOSEN_VEC4(first) [[dont_unroll]] for (uint first = 0u; first < push.chosen; first += 4u)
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
    EACH_OWN(step, expert) {
        own_keys[step] = keys[expert], ranks[step] = 0u;
        // The main loop below counts ties only in earlier vec4s of experts. This one counts ties in the expert's own
        // vec4.
        [[unroll]] for (uint i = 0u; i < 3u; i++) {
            uint key = keys[expert / 4u * 4u + i];
            if (i < expert % 4u && key == own_keys[step]) ranks[step]++;
        }
    }
    [[dont_unroll]] for (uint first = 0u; first < push.experts; first += 4u * VEC4S_AT_ONCE) {
        [[unroll]] for (uint vec = 0u; vec < VEC4S_AT_ONCE; vec++) {
            uint at = first + 4u * vec;
            uvec4 others = uvec4(keys[at], keys[at + 1u], keys[at + 2u], keys[at + 3u]);
            EACH_OWN(step, expert) {
                uint bar = at + 3u < expert ? own_keys[step] - 1u : own_keys[step];
                [[unroll]] for (uint i = 0u; i < 4u; i++) if (others[i] > bar) ranks[step]++;
            }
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
        vec4 tops = vec4(shift);
        EACH_CHOSEN_VEC4(first) tops = max(tops, chosen_vec4(first));
        shift = max(max(tops.x, tops.y), max(tops.z, tops.w));
        EACH_CHOSEN_VEC4(first) total += dot(exp(chosen_vec4(first) - shift), vec4(1));
        if (GUARDS_SUM) total = keep_nan(vec4(total), vec4(max(total + push.epsilon * exp(-shift), push.least_sum * exp(-shift)))).x;
    }
    [[dont_unroll]] for (uint rank = lane(); rank < push.chosen; rank += LANES) {
        float weight = push.scale * exp(chosen_logs[rank] - shift) / total;
        store_element(token * push.weight_strides.x + rank * push.weight_strides.y, weight);
    }
}
