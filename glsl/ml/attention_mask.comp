#version 460
// A workgroup classifies one block of a mask, so that attention can skip fully masked blocks, and need not read blocks
// of zeros. The grid is (keys, rows, heads and batch).
// @element mask: u8

#include "packet.glsl"
#include "workgroup.glsl"
#include "attention/kinds.glsl"

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec3 strides;
    uint heads;
    uint rows;
    uint keys;
} push;

PACKET_INPUT(0, Mask, load_mask, FORMAT)
// The binding has no offset.
layout(binding = 1) writeonly buffer Kinds { uint kinds[]; };

const uint PACKETS = COLUMNS / PACKET_LEN;

shared uint kind;

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    if (gl_LocalInvocationIndex == 0u) kind = 0u;
    barrier();

    uint start = group.z / push.heads * push.strides.x + group.z % push.heads * push.strides.y;
    uint seen = 0u;
    [[unroll]] for (uint first = 0u; first < ROWS * PACKETS; first += gl_WorkGroupSize.x) {
        uint at = min(first + gl_LocalInvocationIndex, ROWS * PACKETS - 1u);
        uint row = min(group.y * ROWS + at / PACKETS, push.rows - 1u);
        uint key = group.x * COLUMNS + at % PACKETS * PACKET_LEN;
        uvec4 packet = load_mask(start + row * push.strides.z, key, push.keys);
        [[unroll]] for (uint i = 0u; i < PACKET_LEN; i++) {
            uint bits = floatBitsToUint(unpack_vec4(FORMAT, packet, i / 4u)[i % 4u]);
            if (key + i < push.keys && bits != MINUS_INFINITY_BITS) seen |= SHOWS;
            if (bits << 1 != 0u) seen |= SHIFTS;
        }
    }
    atomicOr(kind, seen);
    barrier();

    uvec2 blocks = (uvec2(push.keys, push.rows) + uvec2(COLUMNS, ROWS) - 1u) / uvec2(COLUMNS, ROWS);
    if (gl_LocalInvocationIndex == 0u) kinds[(group.z * blocks.y + group.y) * blocks.x + group.x] = kind;
}
