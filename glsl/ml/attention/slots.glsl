// How the workgroups that split a cache merge their partial results.
//
// Each workgroup writes a *slot* for each member: the vec4s of its weighted mean, and then a header with its top score
// and its total weight. Slots are merged in the order of the splits, so the result does not depend on timing.
#ifndef ATTENTION_SLOTS_GLSL
#define ATTENTION_SLOTS_GLSL

#include "../arrival.glsl"

// The binding has no offset.
layout(binding = 6) coherent buffer OptionalSlots { vec4 slots[]; };
ARRIVAL_COUNTERS(7)

const uint SLOT_VEC4S = (VALUE_SIZE + 3u) / 4u;

uint slot_of(uint first_slot, uint member, uint split) {
    return (first_slot + member * push.splits + split) * (SLOT_VEC4S + 1u);
}

Running load_header(uint slot) {
    vec4 header = slots[slot + SLOT_VEC4S];
    return Running(header.x, header.y, header.z);
}

void store_slot(uint slot, uint vec, vec4 mean, Running row) {
    slots[slot + vec] = mean;
    if (vec == 0u) slots[slot + SLOT_VEC4S] = vec4(row.top, row.total, row.lost, 0.0);
}

// One vec4 of the output of a query head, from `count` consecutive slots.
vec4 merge_slots(uint slot, uint count, uint head, uint vec) {
    vec4 sum = vec4(0);
    float top = LOWEST, total = 0.0;
    for (uint first = 0u; first < count; first += AT_ONCE) {
        vec4 means[16];
        vec2 headers[16];
        [[unroll]] for (uint i = 0u; i < AT_ONCE; i++) {
            uint at = slot + min(first + i, count - 1u) * (SLOT_VEC4S + 1u);
            means[i] = slots[at + vec];
            headers[i] = slots[at + SLOT_VEC4S].xy;
        }
        float next = top;
        [[unroll]] for (uint i = 0u; i < AT_ONCE; i++) next = max(next, headers[i].x);
        sum *= weight_of(top - next);
        total *= weight_of(top - next);
        top = next;
        [[unroll]] for (uint i = 0u; i < AT_ONCE; i++) {
            float weight = first + i < count ? weight_of(headers[i].x - top) * headers[i].y : 0.0;
            sum += weight * means[i];
            total += weight;
        }
    }
    return sum * with_sink(normalizer(total), head, top, total);
}

#endif
