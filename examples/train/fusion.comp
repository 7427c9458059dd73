#version 460
// The frame of a fused kernel. `fusion.rs` supplies WORKGROUP and the two generated includes.

#include <lapilli.glsl>

layout(local_size_x = WORKGROUP) in;

#include <bindings>

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint len;
    uint columns;
} push;

#define AT(binding, index) tensor##binding[lapilli_offset(push.launch, binding) / 4u + (index)]

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint i = group.x * WORKGROUP + gl_LocalInvocationID.x;
    if (i >= push.len) return;
    uint row = i / push.columns, column = i % push.columns;

#include <statements>
}
