// One step of a butterfly reduction over a lane group, for values that no subgroup operation can combine.
#ifndef LANE_GROUP_EXCHANGE_GLSL
#define LANE_GROUP_EXCHANGE_GLSL

#include "lane_group.glsl"

// `exchange` returns the value of the lane whose index is this lane's XOR `mask`, which has one bit set. If that lane
// is in another subgroup, it returns the value of that subgroup's first lane. The whole workgroup must call it.
#ifdef REDUCE_SUBGROUP

shared uvec4 exchanged[32];

uvec4 exchange(uvec4 value, uint mask) {
    if (mask < SUBGROUP) return subgroupShuffleXor(value, mask);
    barrier();  // Other invocations may still be reading the previous exchange.
    if (gl_SubgroupInvocationID == 0u) exchanged[gl_SubgroupID] = value;
    barrier();
    return exchanged[gl_SubgroupID ^ mask / SUBGROUP];
}

#else

shared uvec4 exchanged[256];

uvec4 exchange(uvec4 value, uint mask) {
    barrier();  // Other invocations may still be reading the previous exchange.
    exchanged[invocation()] = value;
    barrier();
    return exchanged[invocation() ^ mask];
}

#endif

#endif
