#version 460
// Keeps a band of diagonals of each matrix, and zeroes the rest. Each invocation stores STEPS vec4s, and loads only
// those that intersect the band.
// @element x: any
// @element out: any

#include "indexed/scattered.glsl"

layout(constant_id = 8) const uint X_ACCESS = F32;
layout(constant_id = 9) const uint OUT_ACCESS = F32;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 shape;
    uvec4 x_strides;
    uvec4 out_strides;
    // The smallest and the largest `column - row` that is kept.
    ivec2 band;
} push;

ELEMENTS_INPUT(0, X, load, X_ACCESS)
ELEMENTS_OUTPUT(1, Out, store, OUT_ACCESS)

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint first = group.x * STEPS * gl_WorkGroupSize.x + gl_LocalInvocationIndex;

    uvec4 items[MAX_STEPS];
    Elements vec4s[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        uvec4 item = items[step] = find_item(first + step * gl_WorkGroupSize.x, 4u, push.shape);
        ivec4 diagonals = ivec4(columns_from(item.w) - item.z);
        bvec4 is_kept = both(greaterThanEqual(diagonals, push.band.xxxx), lessThanEqual(diagonals, push.band.yyyy));
        Row row = row_at(item.xyz, push.shape, push.x_strides);
        if (!any(is_kept)) row.width = 0u;
        vec4s[step] = blended(repeated(uvec2(0)), converted(X_ACCESS, OUT_ACCESS, load_elements(row, item.w)), is_kept);
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        store_elements(row_at(items[step].xyz, push.shape, push.out_strides), items[step].w, vec4s[step]);
    }
}
