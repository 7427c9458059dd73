#version 460
// Rotary position embedding. Each invocation handles two vec4s of a head, which are four whole pairs, so the kernel can
// work in place.
// @element x: any
// @element positions: any
// @element out: any

#include "strided.glsl"
#include "rotary.glsl"

layout(constant_id = 9) const uint X_ACCESS = F32;
layout(constant_id = 10) const uint OUT_ACCESS = F32;
layout(constant_id = 11) const bool HAS_OFFSET = false;
layout(constant_id = 12) const bool HAS_SECTIONS = false;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // Batches, tokens, heads and the head size.
    uvec4 shape;
    uvec4 x_strides;
    uvec4 out_strides;
    uvec2 position_strides;
    uint rotated;
    float magnitude;
    // The first element of a head that is rotated.
    uint offset;
    // With sections, the stride between a token's coordinates in `positions`.
    uint coordinate_stride;
} push;

STRIDED_INPUT(0, X, load, X_ACCESS)
layout(binding = 1) readonly buffer Positions { uint positions[]; };
layout(binding = 2) readonly buffer Frequencies { uvec2 frequencies[]; };
STRIDED_OUTPUT(3, Out, store, OUT_ACCESS)
// For each pair, the index of the coordinate that rotates it. This is a whole buffer, so it has no offset.
layout(binding = 4) readonly buffer OptionalCoordinates { uint coordinates[]; };

// A range of a head's elements, as a `Row`.
Row part_of(uvec3 place, uvec4 strides, uint first, uint len) {
    Row head = row_at(place, push.shape, strides);
    return Row(head.start + first * head.step, head.step, len);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    // A head has three parts: the elements before the rotated ones, the rotated ones, and the rest. Each part is split
    // into items of 8 elements.
    uint offset = HAS_OFFSET ? push.offset : 0u, leading = (offset + 7u) / 8u * 8u;
    uint rest = push.shape.w - offset - push.rotated, rotating = (push.rotated + 7u) / 8u * 8u;
    uint index = group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    uvec4 item = find_item(index, 8u, uvec4(push.shape.xyz, leading + rotating + rest));
    if (item.x >= push.shape.x) return;

    bool leads = HAS_OFFSET && item.w < leading;
    if (!leads) item.w -= leading;

    // Each of the two vec4s is given by the start of its part of the head, and a column in that part.
    bool rotates = !leads && item.w < rotating, halves = rotates && !ADJACENT;
    uint pairs = push.rotated / 2u, len = halves ? pairs : rotates ? push.rotated : leads ? offset : rest;
    uvec2 firsts = leads ? uvec2(0) : offset + (halves ? uvec2(0, pairs) : uvec2(rotates ? 0u : push.rotated));
    uvec2 columns = halves ? uvec2(item.w / 2u) : item.w - (rotates || leads ? 0u : rotating) + uvec2(0, 4);
    vec4 a = load(part_of(item.xyz, push.x_strides, firsts.x, len), columns.x);
    vec4 b = load(part_of(item.xyz, push.x_strides, firsts.y, len), columns.y);

    if (rotates) {
        uint token = FIRST(1, F32) + item.x * push.position_strides.x + item.y * push.position_strides.y;
        uint position = positions[token];
        vec4 x = ADJACENT ? vec4(a.xz, b.xz) : a, y = ADJACENT ? vec4(a.yw, b.yw) : b;
        [[unroll]] for (uint i = 0u; i < 4u; i++) {
            uint pair = min(item.w / 2u + i, pairs - 1u);
            if (HAS_SECTIONS) position = positions[token + coordinates[pair] * push.coordinate_stride];
            vec2 rotated = rotate(vec2(x[i], y[i]), frequencies[pair], position) * push.magnitude;
            x[i] = rotated.x;
            y[i] = rotated.y;
        }
        a = ADJACENT ? vec4(x.xy, y.xy).xzyw : x;
        b = ADJACENT ? vec4(x.zw, y.zw).xzyw : y;
    }
    store(part_of(item.xyz, push.out_strides, firsts.x, len), columns.x, a);
    store(part_of(item.xyz, push.out_strides, firsts.y, len), columns.y, b);
}
