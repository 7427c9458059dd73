#version 460
// Copies `x` to `out` with the last two axes swapped. A workgroup passes a tile through shared memory, so that it both
// reads and writes along rows.
// @element x: any
// @element out: any

#include "strided.glsl"

layout(constant_id = 8) const uint X_ACCESS = F32;
layout(constant_id = 9) const uint OUT_ACCESS = F32;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // The shape of `x`.
    uvec4 shape;
    uvec4 x_strides;
    uvec4 out_strides;
} push;

STRIDED_INPUT(0, X, load, X_ACCESS)
STRIDED_OUTPUT(1, Out, store, OUT_ACCESS)

// This must match `SIDE` in `copy.rs`, which also sizes the workgroup so that STEPS vec4s per invocation cover a tile.
const uint SIDE = 32u;
// With the extra column, 32 neighbouring invocations access 32 different banks along either axis.
shared uint tile[SIDE][SIDE + 1u];

// The row and the column in a tile of one of this invocation's vec4s.
uvec2 vec4_in_tile(uint step) {
    uint element = 4u * (step * gl_WorkGroupSize.x + gl_LocalInvocationIndex);
    return uvec2(element / SIDE, element % SIDE);
}

Row row_in_plane(uvec2 plane, uint row, uvec4 shape, uvec4 strides) {
    return row_at(uvec3(row < shape.z ? plane.x : shape.x, plane.y, row), shape, strides);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec4 first = find_item(group.x, SIDE, uvec4(push.shape.xy, (push.shape.z + SIDE - 1u) / SIDE, push.shape.w));
    uvec2 corner = uvec2(SIDE * first.z, first.w);

    uvec4 vec4s[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        uvec2 at = corner + vec4_in_tile(step);
        vec4s[step] = load_bits(row_in_plane(first.xy, at.x, push.shape, push.x_strides), at.y);
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        uvec2 at = vec4_in_tile(step);
        [[unroll]] for (uint i = 0u; i < 4u; i++) tile[at.x][at.y + i] = vec4s[step][i];
    }
    barrier();
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        uvec2 at = vec4_in_tile(step), to = corner.yx + at;
        uvec4 vec = uvec4(tile[at.y][at.x], tile[at.y + 1u][at.x], tile[at.y + 2u][at.x], tile[at.y + 3u][at.x]);
        Row row = row_in_plane(first.xy, to.x, push.shape.xywz, push.out_strides);
        store_bits(row, to.y, convert_vec4(X_ACCESS, OUT_ACCESS, vec));
    }
}
