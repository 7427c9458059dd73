#version 460
// Pooling in two dimensions. An invocation makes one quad of the output's innermost axis.
// @element x: any
// @element out: any

#include "strided.glsl"
#include "compensated.glsl"
#include "nan.glsl"

layout(constant_id = 8) const uint OPERATION = POOL_MAXIMUM;
// The axes are images, rows, columns and channels if so, and else images, channels, rows and columns.
layout(constant_id = 9) const bool CHANNELS_LAST = false;
layout(constant_id = 10) const uint X_ACCESS = F32;
layout(constant_id = 11) const uint OUT_ACCESS = F32;

// Each pair is a row and then a column.
layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // Of the output.
    uvec4 shape;
    uvec4 x_strides;
    uvec4 out_strides;
    uvec2 image;
    uvec2 window;
    uvec2 stride;
    uvec2 dilation;
    // Where the first window starts. Places before the image wrap around, and so are past its end.
    uvec2 origin;
} push;

STRIDED_INPUT(0, X, load, X_ACCESS)
STRIDED_OUTPUT(1, Out, store, OUT_ACCESS)

// What the quad's windows hold at one place in them, given as that of the first window.
vec4 load_tap(uvec4 item, uvec2 at, out bvec4 in_image) {
    if (CHANNELS_LAST) {
        in_image = bvec4(all(lessThan(at, push.image)));
        uvec4 shape = uvec4(push.shape.xyz, in_image.x ? push.shape.w : 0u);
        return load(row_at(uvec3(item.x, at), shape, push.x_strides), item.w);
    }
    uint start = row_at(uvec3(item.xy, at.x), push.shape, push.x_strides).start;
    vec4 quad;
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        uint column = at.y + i * push.stride.y;
        in_image[i] = at.x < push.image.x && column < push.image.y;
        quad[i] = load(Row(start + column * push.x_strides.w, 0u, uint(in_image[i])), 0u).x;
    }
    return quad;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec4 item = find_item(group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex, 4u, push.shape);
    if (item.w >= push.shape.w) return;
    uvec2 corner = push.origin + (CHANNELS_LAST ? item.yz : item.zw) * push.stride;

    vec4 result = vec4(OPERATION == POOL_MAXIMUM ? MINUS_INFINITY : 0.0), partial = vec4(0), count = vec4(0);
    for (uint row = 0u; row < push.window.x; row++) {
        for (uint column = 0u; column < push.window.y; column++) {
            bvec4 in_image;
            vec4 tap = load_tap(item, corner + uvec2(row, column) * push.dilation, in_image);
            if (OPERATION == POOL_MAXIMUM) {
                result = mix(result, maximum(result, tap), in_image);
                continue;
            }
            partial += tap;
            fold(result, partial);
            count += OPERATION == POOL_MEAN_OF_IMAGE ? vec4(in_image) : vec4(1);
        }
    }
    store(row_at(item.xyz, push.shape, push.out_strides), item.w, OPERATION == POOL_MAXIMUM ? result : result / count);
}
