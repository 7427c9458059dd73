#version 460
// Measures read bandwidth with 16-byte loads. It sums the words, so that the host can check that no load was skipped.

#include <lapilli.glsl>

layout(local_size_x_id = 0) in;
// The number of vectors that each invocation reads.
layout(constant_id = 1) const uint READS = 1;

layout(binding = 0) readonly buffer Data { uvec4 data[]; };
layout(binding = 1) writeonly buffer Sums { uint sums[]; };

layout(push_constant) uniform Push { LapilliLaunch launch; } push;

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint width = gl_WorkGroupSize.x, local = gl_LocalInvocationID.x;
    uint first = lapilli_offset(push.launch, 0u) / 16u + group.x * width * READS + local;
    uvec4 sum = uvec4(0u);
    for (uint i = 0u; i < READS; i++) sum += data[first + i * width];
    sums[lapilli_offset(push.launch, 1u) / 4u + group.x * width + local] = sum.x + sum.y + sum.z + sum.w;
}
