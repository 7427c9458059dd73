#version 460
// Copies 32-bit words, or fills them with one value if no source is bound. Each invocation handles four words.

#include <lapilli.glsl>

layout(local_size_x_id = 0) in;

layout(binding = 0) readonly buffer OptionalSource { uint source[]; };
layout(binding = 0) readonly buffer OptionalSourceVectors { uvec4 source_vectors[]; };
layout(binding = 1) writeonly buffer Target { uint target[]; };
layout(binding = 1) writeonly buffer TargetVectors { uvec4 target_vectors[]; };

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint words;
    uint value;
} push;

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint from = lapilli_offset(push.launch, 0u) / 4u;
    uint to = lapilli_offset(push.launch, 1u) / 4u;
    bool copies = lapilli_bound(push.launch, 0u);

    uint first = 4u * (group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x);
    if ((from | to) % 4u == 0u && first + 4u <= push.words) {
        uvec4 values = uvec4(push.value);
        if (copies) values = source_vectors[(from + first) / 4u];
        target_vectors[(to + first) / 4u] = values;
    } else {
        for (uint i = first; i < min(first + 4u, push.words); i++) {
            uint value = push.value;
            if (copies) value = source[from + i];
            target[to + i] = value;
        }
    }
}
