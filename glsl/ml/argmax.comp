#version 460
// @variants REDUCE: subgroup shared
// @element x: f32

#include "team.glsl"

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint rows;
    uint width;
} push;

PACKET_INPUT(0, X, load_x, F32)
layout(binding = 1) writeonly buffer Out { uint indices[]; };

// Integers above zero in the order of the floats, with both zeros equal and every NaN the largest.
// Comparing floats would leave NaN and subnormal numbers to the driver.
uvec4 order(uvec4 bits) {
    const uint SIGN = 0x80000000u, INFINITY = 0x7f800000u;
    uvec4 key = mix(bits + SIGN, -bits, greaterThan(bits, uvec4(SIGN - 1u)));
    return mix(key, uvec4(~0u), greaterThan(bits & ~SIGN, uvec4(INFINITY)));
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint row = group.x * TEAMS + team();
    uint width = row < push.rows ? push.width : 0u;

    uint best = 0u, index = 0u;
    for (uint tile = 0u; tile < push.width; tile += TILE) {
        uvec4 x[MAX_STEPS];
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            x[step] = load_x(row * push.width, column_of(tile, step), width);
        }
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            uint column = column_of(tile, step);
            uvec4 keys = mix(uvec4(0), order(x[step]), in_row(column, width));
            [[unroll]] for (uint i = 0u; i < 4u; i++) {
                index = keys[i] > best ? column + i : index;
                best = max(best, keys[i]);
            }
        }
    }

    // The largest complement is the smallest index.
    bool wins = best == reduce(UINT_MAX, best, LANES);
    index = ~reduce(UINT_MAX, wins ? ~index : 0u, LANES);
    if (lane() == 0u && row < push.rows) indices[FIRST(1, F32) + row] = index;
}
