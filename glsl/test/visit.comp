#version 460
// Each workgroup adds 1 to its own cell.

#include <lapilli.glsl>

layout(local_size_x = 1) in;
layout(binding = 0) buffer Cells { uint cells[]; };

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint width;
    uint height;
} push;

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    atomicAdd(cells[group.x + push.width * (group.y + push.height * group.z)], 1u);
}
