#version 460
// Reads a buffer in 16-byte vectors and adds up its words, so that the host can tell that none was left out.

#include <lapilli.glsl>

layout(local_size_x_id = 0) in;
// The vectors that each invocation reads.
layout(constant_id = 1) const uint READS = 1;

layout(binding = 0) readonly buffer Data { uvec4 data[]; };
layout(binding = 1) writeonly buffer Sums { uint sums[]; };

layout(push_constant) uniform Push { LapilliLaunch launch; } push;

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint width = gl_WorkGroupSize.x, lane = gl_LocalInvocationID.x;
    uint first = lapilli_offset(push.launch, 0u) / 16u + group.x * width * READS + lane;
    uvec4 sum = uvec4(0u);
    for (uint i = 0u; i < READS; i++) sum += data[first + i * width];
    sums[lapilli_offset(push.launch, 1u) / 4u + group.x * width + lane] = sum.x + sum.y + sum.z + sum.w;
}
