#version 460
// Fills the output from a window on the input, which is extended past its ends by the border rule. Each invocation
// stores STEPS vec4s.
// @element x: any
// @element out: any

#include "indexed/scattered.glsl"

layout(constant_id = 8) const uint BORDER = BORDER_CONSTANT;
layout(constant_id = 9) const uint X_ACCESS = F32;
layout(constant_id = 10) const uint OUT_ACCESS = F32;
// Whether the last axis is copied unchanged.
layout(constant_id = 11) const bool KEEPS_ROWS = false;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 shape;
    uvec4 out_strides;
    uvec4 x_shape;
    uvec4 x_strides;
    // The position of the output's first element, in the input's coordinates. It is never negative if the border is
    // periodic.
    ivec4 starts;
    // The bits of the padding value, for a constant border.
    uvec2 value;
} push;

SCATTERED_INPUT(0, X, load, X_ACCESS)
ELEMENTS_OUTPUT(1, Out, store, OUT_ACCESS)

// Maps a coordinate of the output to one of the input. For a coordinate inside a constant border, the result is at
// least the input's length.
uint source_of(uint axis, uint coordinate) {
    uint at = coordinate + uint(push.starts[axis]), len = push.x_shape[axis];
    if (BORDER == BORDER_CONSTANT) return at;
    if (BORDER == BORDER_EDGE) return uint(clamp(int(at), 0, int(len) - 1));
    uint period = BORDER == BORDER_WRAP ? len : max(2u * len - 2u, 1u);
    // A border is seldom longer than one period, so the usual case avoids a division.
    if (at >= period) at -= period;
    [[dont_flatten]] if (at >= period) at %= period;
    return at < len ? at : period - at;
}

Elements fetch(uvec4 item) {
    uvec3 place = uvec3(source_of(0u, item.x), source_of(1u, item.y), source_of(2u, item.z));
    Row row = row_at(place, push.x_shape, push.x_strides);
    if (item.w >= push.shape.w || any(greaterThanEqual(place, push.x_shape.xyz))) row.width = 0u;

    uvec4 columns = columns_from(item.w);
    if (!KEEPS_ROWS) {
        [[unroll]] for (uint i = 0u; i < 4u; i++) columns[i] = source_of(3u, columns[i]);
    }
    bvec4 is_inside = lessThan(columns, uvec4(row.width));
    Elements vec = KEEPS_ROWS ? load_elements(row, item.w) : load_at(row.start + columns * row.step, is_inside);
    vec = converted(X_ACCESS, OUT_ACCESS, vec);
    return BORDER == BORDER_CONSTANT ? blended(repeated(push.value), vec, is_inside) : vec;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint first = group.x * STEPS * gl_WorkGroupSize.x + gl_LocalInvocationIndex;

    uvec4 items[MAX_STEPS];
    Elements vec4s[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        items[step] = find_item(first + step * gl_WorkGroupSize.x, 4u, push.shape);
        vec4s[step] = fetch(items[step]);
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        store_elements(row_at(items[step].xyz, push.shape, push.out_strides), items[step].w, vec4s[step]);
    }
}
