// A *lane group* is LANES consecutive invocations that share a row, and a *lane* is one of them. A lane group may be
// narrower or wider than a subgroup, and a workgroup holds one or more. The host's side is `lane_group.rs`.
//
// A kernel that includes this declares the variants `REDUCE: subgroup shared`. The `subgroup` variant is used only
// where subgroups are known to be full and of the size SUBGROUP; gl_SubgroupSize is never trusted.
#ifndef LANE_GROUP_GLSL
#define LANE_GROUP_GLSL

#ifdef REDUCE_SUBGROUP
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#include "packet.glsl"
#include "workgroup.glsl"

// Both are powers of two, as is the size of the workgroup. SUBGROUP is 1 in the `shared` variant.
layout(constant_id = 4) const uint SUBGROUP = 1u;
layout(constant_id = 5) const uint LANES = 1u;
#define LANE_GROUPS (gl_WorkGroupSize.x / LANES)

uint invocation() {
#ifdef REDUCE_SUBGROUP
    // Vulkan does not guarantee that subgroups consist of consecutive values of gl_LocalInvocationIndex.
    return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID;
#else
    return gl_LocalInvocationIndex;
#endif
}

uint lane_group() {
    return invocation() / LANES;
}

uint lane() {
    return invocation() % LANES;
}

// A lane group processes a row in tiles of this many elements. Neighbouring lanes load neighbouring packets.
const uint TILE = LANES * STEPS * PACKET_LEN;

uint column_of(uint tile, uint step) {
    return tile + (step * LANES + lane()) * PACKET_LEN;
}

#endif
