#version 460
// Applies top-p and min-p to the candidates that top-k kept from a row, and samples from those that remain. Each
// workgroup handles one row, whose candidates are in descending order. Each candidate gets the same noise that
// `gumbel.comp` would give it.
// @element logits: any
// @element tokens: any
// @element draws: any
// @element out: any

#include "indexed/order.glsl"
#include "random.glsl"
#include "workgroup.glsl"

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec2 seed;
    // The number of candidates in a row.
    uint len;
    uint draw_stride;
    uint out_stride;
    // The index in the whole batch of this dispatch's first row.
    uint first_row;
    // Positive, and not subnormal.
    float temperature;
    float top_p;
    // For min-p, how far below its row's maximum a logit may be.
    float max_gap;
} push;

layout(binding = 0) readonly buffer Logits { float logits[]; };
layout(binding = 1) readonly buffer Tokens { uint tokens[]; };
layout(binding = 2) readonly buffer Draws { uint draws[]; };
layout(binding = 3) writeonly buffer Out { uint out_[]; };

const uint NO_TOKEN = ~0u;

shared float masses[SORT_WORKGROUP];
shared uint nucleus_len, best_key, best_token;

float logit_of(uint row, uint rank) {
    return logits[FIRST(0, F32) + row * push.len + rank];
}

uint token_of(uint row, uint rank) {
    return tokens[FIRST(1, F32) + row * push.len + rank];
}

// A candidate's probability, relative to that of the first. Halving both logits keeps their difference finite.
float weight_of(uint row, uint rank, float peak) {
    return exp((0.5 * logit_of(row, rank) - 0.5 * peak) / min(push.temperature, 1e37) * 2.0);
}

// Lowers `nucleus_len` to the fewest candidates whose total probability reaches top-p. Each invocation sums a range of
// the candidates.
void find_nucleus(uint row, float peak) {
    uint self = gl_LocalInvocationIndex, share = (push.len + gl_WorkGroupSize.x - 1u) / gl_WorkGroupSize.x;
    uint start = min(self * share, push.len), end = min(start + share, push.len);
    float mass = 0.0, before = 0.0, total = 0.0;
    for (uint rank = start; rank < end; rank++) mass += weight_of(row, rank, peak);
    masses[self] = mass;
    barrier();
    for (uint other = 0u; other * share < push.len; other++) {
        if (other == self) before = total;
        total += masses[other];
    }

    // Small weights would be lost if they were added to `before`, so this sum starts from zero.
    float missing = push.top_p * total - before;
    mass = 0.0;
    for (uint rank = start; rank < end && missing <= masses[self]; rank++) {
        mass += weight_of(row, rank, peak);
        if (mass < missing) continue;
        atomicMin(nucleus_len, missing > 0.0 ? rank + 1u : max(rank, 1u));
        break;
    }
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint row = group.x, self = gl_LocalInvocationIndex, place = FIRST(3, F32) + row * push.out_stride;
    float peak = logit_of(row, 0u);
    // NaN is sorted first, so the first logit shows whether the row has one. The whole workgroup returns here, or none
    // of it.
    if ((floatBitsToUint(peak) & MAGNITUDE_BITS) >= INFINITY_BITS) {
        if (self == 0u) out_[place] = floatBitsToUint(peak) == INFINITY_BITS ? token_of(row, 0u) : NO_TOKEN;
        return;
    }
    if (self == 0u) {
        nucleus_len = push.len;
        best_key = 0u;
        best_token = NO_TOKEN;
    }
    barrier();
    if (push.top_p < 1.0) find_nucleus(row, peak);
    barrier();

    uint draw = draws[FIRST(2, F32) + row * push.draw_stride], own_key = 0u, own_token = NO_TOKEN;
    for (uint rank = self; rank < nucleus_len; rank += gl_WorkGroupSize.x) {
        float logit = logit_of(row, rank);
        if (peak - logit > push.max_gap) break;
        uint token = token_of(row, rank);
        vec4 noise = gumbel_noise(push.seed, draw, push.first_row + row, token / 4u);
        uint key = float_key(F32, floatBitsToUint(noisy_logits(vec4(logit), noise, push.temperature)[token % 4u]));
        if (key > own_key || key == own_key && token < own_token) {
            own_key = key;
            own_token = token;
        }
    }
    atomicMax(best_key, own_key);
    barrier();
    if (own_key == best_key) atomicMin(best_token, own_token);
    barrier();
    if (self == 0u) out_[place] = best_token;
}
