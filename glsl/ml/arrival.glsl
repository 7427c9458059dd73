// Lets the last of several workgroups finish their common work, in the same dispatch and with no workgroup waiting.
//
// The host may use this only where `device::can_hand_over` holds.
#ifndef ARRIVAL_GLSL
#define ARRIVAL_GLSL

shared uint arrivals;

// Declares a binding of counters, which start their buffer, and `bool is_last_to_arrive(counter, workgroups)`. That is
// true in just one of the workgroups that call it, which then sees what the others wrote to `coherent` buffers.
// A counter must start at zero, and ends at zero. The whole workgroup must make the call.
//
// Every invocation executes the fences. Metal before 3.2 has only fences that are also barriers, so one inside the
// branch could deadlock.
#define ARRIVAL_COUNTERS(slot)                                                                     \
    layout(binding = slot) coherent buffer OptionalCounters { uint counters[]; };                  \
    bool is_last_to_arrive(uint counter, uint workgroups) {                                        \
        memoryBarrierBuffer();                                                                     \
        barrier();                                                                                 \
        memoryBarrierBuffer();                                                                     \
        if (gl_LocalInvocationIndex == 0u) {                                                       \
            arrivals = atomicAdd(counters[counter], 1u) + 1u;                                      \
            if (arrivals == workgroups) counters[counter] = 0u;                                    \
        }                                                                                          \
        memoryBarrierBuffer();                                                                     \
        barrier();                                                                                 \
        if (arrivals != workgroups) return false;                                                  \
        memoryBarrierBuffer();                                                                     \
        return true;                                                                               \
    }

#endif
