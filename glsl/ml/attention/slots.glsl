// How the workgroups that split a cache put their results together.
//
// Each leaves a slot for each member: the quads of its weighted values, and then a header with its top
// score and its total weight. Slots are merged in the order of the splits, whichever workgroup does it,
// so the result does not depend on timing.
#ifndef ATTENTION_SLOTS_GLSL
#define ATTENTION_SLOTS_GLSL

// Both start their buffers, and so have no offset. The counters start at zero.
layout(binding = 6) coherent buffer OptionalSlots { vec4 slots[]; };
layout(binding = 7) coherent buffer OptionalCounters { uint counters[]; };

const uint SLOT_QUADS = (VALUE_SIZE + 3u) / 4u;

shared uint arrivals;

uint slot_of(uint first_slot, uint member, uint split) {
    return (first_slot + member * push.splits + split) * (SLOT_QUADS + 1u);
}

void store_slot(uint slot, uint quad, vec4 sum, float top, float total) {
    slots[slot + quad] = sum;
    if (quad == 0u) slots[slot + SLOT_QUADS] = vec4(top, total, 0.0, 0.0);
}

// True in just one of the `splits` workgroups that call it, which then sees the slots of all. None waits for another.
bool is_last_to_arrive(uint counter, uint splits) {
    memoryBarrierBuffer();
    barrier();
    if (gl_LocalInvocationIndex == 0u) {
        // A release of this workgroup's slots, and an acquire of those of the earlier arrivals.
        memoryBarrierBuffer();
        arrivals = atomicAdd(counters[counter], 1u) + 1u;
        memoryBarrierBuffer();
        // Validation layer 1.4.341 takes a binding that has only atomics to be read, and then reports a false hazard on
        // what is bound where it is left out. The last arrival has the counter to itself.
        if (arrivals == splits) counters[counter] = 0u;
    }
    barrier();
    if (arrivals != splits) return false;
    memoryBarrierBuffer();
    return true;
}

// One quad of the output, from `count` slots that follow each other.
vec4 merge_slots(uint slot, uint count, uint quad, uint length) {
    vec4 sum = vec4(0);
    float top = LOWEST, total = 0.0;
    for (uint first = 0u; first < count; first += AT_ONCE) {
        vec4 sums[16];
        vec2 headers[16];
        [[unroll]] for (uint i = 0u; i < AT_ONCE; i++) {
            uint at = slot + min(first + i, count - 1u) * (SLOT_QUADS + 1u);
            sums[i] = slots[at + quad];
            headers[i] = slots[at + SLOT_QUADS].xy;
        }
        float next = top;
        [[unroll]] for (uint i = 0u; i < AT_ONCE; i++) next = max(next, headers[i].x);
        sum *= exp2(top - next);
        total *= exp2(top - next);
        top = next;
        [[unroll]] for (uint i = 0u; i < AT_ONCE; i++) {
            float factor = first + i < count ? exp2(headers[i].x - top) : 0.0;
            sum += factor * sums[i];
            total += factor * headers[i].y;
        }
    }
    return sum * normalizer(total, length);
}

#endif
