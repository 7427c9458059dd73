// One step of a butterfly reduction over a lane group, for values that no subgroup operation can combine.
#ifndef LANE_GROUP_EXCHANGE_GLSL
#define LANE_GROUP_EXCHANGE_GLSL

#include "lane_group.glsl"

// `exchange` gives the value of the lane whose number differs in the one bit of `mask`. Between subgroups, it gives the
// value of the other subgroup's first lane. The whole workgroup must call it.
#ifdef REDUCE_SUBGROUP

shared uvec4 exchanged[32];

uvec4 exchange(uvec4 value, uint mask) {
    if (mask < SUBGROUP) return subgroupShuffleXor(value, mask);
    barrier();  // The last exchange may still be reading.
    if (gl_SubgroupInvocationID == 0u) exchanged[gl_SubgroupID] = value;
    barrier();
    return exchanged[gl_SubgroupID ^ mask / SUBGROUP];
}

#else

shared uvec4 exchanged[256];

uvec4 exchange(uvec4 value, uint mask) {
    barrier();  // The last exchange may still be reading.
    exchanged[invocation()] = value;
    barrier();
    return exchanged[invocation() ^ mask];
}

#endif

#endif
