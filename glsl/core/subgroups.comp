#version 460
// Reports how a workgroup is divided into subgroups, for a driver that may run another size than it reports.

#extension GL_KHR_shader_subgroup_arithmetic : require

// `subgroups.rs` has the same size.
layout(local_size_x = 128) in;

// For each invocation: its subgroup, its lane, and the number of invocations that a subgroup sum counts.
layout(binding = 0) writeonly buffer Places { uvec4 places[]; };

void main() {
    places[gl_LocalInvocationIndex] = uvec4(gl_SubgroupID, gl_SubgroupInvocationID, subgroupAdd(1u), 0u);
}
