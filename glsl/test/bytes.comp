#version 460
// Adds 1 to one byte for each workgroup.

#extension GL_EXT_shader_8bit_storage : require
#include <lapilli.glsl>

layout(local_size_x = 1) in;
layout(binding = 0) buffer Bytes { uint8_t bytes[]; };
layout(push_constant) uniform Push { LapilliLaunch launch; } push;

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint i = lapilli_offset(push.launch, 0u) + group.x;
    bytes[i] = uint8_t(uint(bytes[i]) + 1u);
}
