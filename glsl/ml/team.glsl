// Teams: runs of LANES invocations that share a row, and reductions over them.
//
// A kernel that includes this declares the variants `REDUCE: subgroup shared`. The first is used only
// where subgroups are known to be full and of the size SUBGROUP; gl_SubgroupSize is never trusted.
#ifndef TEAM_GLSL
#define TEAM_GLSL

#ifdef REDUCE_SUBGROUP
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#include "packet.glsl"
#include "workgroup.glsl"

// Powers of two, as is the size of the workgroup. SUBGROUP is 1 in the `shared` variant.
layout(constant_id = 4) const uint SUBGROUP = 1u;
layout(constant_id = 5) const uint LANES = 1u;
#define TEAMS (gl_WorkGroupSize.x / LANES)

// Values are reduced as their bits, so that one routine serves all of these.
const uint FLOAT_SUM = 0u, FLOAT_MAX = 1u, UINT_MAX = 2u;

uint combine(uint operation, uint a, uint b) {
    if (operation == UINT_MAX) return max(a, b);
    float x = uintBitsToFloat(a), y = uintBitsToFloat(b);
    return floatBitsToUint(operation == FLOAT_SUM ? x + y : max(x, y));
}

#ifdef REDUCE_SUBGROUP

shared uint partials[32];

// Vulkan does not promise that subgroups follow gl_LocalInvocationIndex.
uint invocation() {
    return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
}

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

// Gives each invocation the result over its run of `lanes`. The whole workgroup must call it.
uint reduce(uint operation, uint value, uint lanes) {
    value = reduce_in_subgroup(operation, value, lanes);
    if (lanes <= SUBGROUP) return value;

    barrier();  // The last reduction may still be reading.
    if (gl_SubgroupInvocationID == 0u) partials[gl_SubgroupID] = value;
    barrier();
    uint count = lanes / SUBGROUP, first = gl_SubgroupID / count * count + gl_SubgroupInvocationID % count;
    value = partials[first];
    [[unroll]] for (uint i = SUBGROUP; i < count; i += SUBGROUP) {
        value = combine(operation, value, partials[first + i]);
    }
    return reduce_in_subgroup(operation, value, count);
}

// Sums over the invocations of a subgroup that have the same lane in their teams.
vec4 sum_teams_in_subgroup(vec4 value) {
    [[unroll]] for (uint mask = LANES; mask < SUBGROUP; mask *= 2u) value += subgroupShuffleXor(value, mask);
    return value;
}

#else

shared uint partials[256];

uint invocation() {
    return gl_LocalInvocationIndex;
}

uint reduce(uint operation, uint value, uint lanes) {
    if (lanes == 1u) return value;
    uint self = invocation(), place = self % lanes;
    barrier();  // The last reduction may still be reading.
    partials[self] = value;
    barrier();
    [[unroll]] for (uint span = lanes / 2u; span > 0u; span /= 2u) {
        if (place < span) partials[self] = combine(operation, partials[self], partials[self + span]);
        barrier();
    }
    return partials[self - place];
}

vec4 sum_teams_in_subgroup(vec4 value) {
    return value;
}

#endif

uint team() {
    return invocation() / LANES;
}

uint lane() {
    return invocation() % LANES;
}

float sum_over(uint lanes, float value) {
    return uintBitsToFloat(reduce(FLOAT_SUM, floatBitsToUint(value), lanes));
}

float max_over(uint lanes, float value) {
    return uintBitsToFloat(reduce(FLOAT_MAX, floatBitsToUint(value), lanes));
}

// A team takes a row in tiles of this many elements. Neighbouring lanes load neighbouring packets.
const uint TILE = LANES * STEPS * PACKET_LEN;

uint column_of(uint tile, uint step) {
    return tile + (step * LANES + lane()) * PACKET_LEN;
}

#endif
