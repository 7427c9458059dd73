// Reductions over a lane group. Their shared memory counts towards the limit in every kernel that includes this file.
#ifndef LANE_GROUP_REDUCE_GLSL
#define LANE_GROUP_REDUCE_GLSL

#ifdef REDUCE_SUBGROUP
#extension GL_KHR_shader_subgroup_arithmetic : require
#endif
#include "lane_group.glsl"

// Values are passed as their bits, so that one function serves all of these operations.
const uint FLOAT_SUM = 0u, FLOAT_MAX = 1u, UINT_MAX = 2u;

uint combine(uint operation, uint a, uint b) {
    if (operation == UINT_MAX) return max(a, b);
    float x = uintBitsToFloat(a), y = uintBitsToFloat(b);
    return floatBitsToUint(operation == FLOAT_SUM ? x + y : max(x, y));
}

#ifdef REDUCE_SUBGROUP

shared uint partials[32];

uint reduce_in_subgroup(uint operation, uint value, uint lanes) {
    if (lanes >= SUBGROUP) {
        if (operation == UINT_MAX) return subgroupMax(value);
        float x = uintBitsToFloat(value);
        return floatBitsToUint(operation == FLOAT_SUM ? subgroupAdd(x) : subgroupMax(x));
    }
    [[unroll]] for (uint mask = 1u; mask < lanes; mask *= 2u) {
        value = combine(operation, value, subgroupShuffleXor(value, mask));
    }
    return value;
}

// Reduces each cluster of `lanes` consecutive invocations, and returns the result to all of them. The whole workgroup
// must call it.
uint reduce(uint operation, uint value, uint lanes) {
    value = reduce_in_subgroup(operation, value, lanes);
    if (lanes <= SUBGROUP) return value;

    barrier();  // Other invocations may still be reading the previous reduction.
    if (gl_SubgroupInvocationID == 0u) partials[gl_SubgroupID] = value;
    barrier();
    uint count = lanes / SUBGROUP, first = gl_SubgroupID / count * count + gl_SubgroupInvocationID % count;
    value = partials[first];
    [[unroll]] for (uint i = SUBGROUP; i < count; i += SUBGROUP) {
        value = combine(operation, value, partials[first + i]);
    }
    return reduce_in_subgroup(operation, value, count);
}

#else

shared uint partials[256];

uint reduce(uint operation, uint value, uint lanes) {
    if (lanes == 1u) return value;
    uint self = invocation(), place = self % lanes;
    barrier();  // Other invocations may still be reading the previous reduction.
    partials[self] = value;
    barrier();
    [[unroll]] for (uint span = lanes / 2u; span > 0u; span /= 2u) {
        if (place < span) partials[self] = combine(operation, partials[self], partials[self + span]);
        barrier();
    }
    return partials[self - place];
}

#endif

float sum_over(uint lanes, float value) {
    return uintBitsToFloat(reduce(FLOAT_SUM, floatBitsToUint(value), lanes));
}

float max_over(uint lanes, float value) {
    return uintBitsToFloat(reduce(FLOAT_MAX, floatBitsToUint(value), lanes));
}

#endif
