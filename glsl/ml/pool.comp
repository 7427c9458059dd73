#version 460
// Pooling in two dimensions. Each invocation computes one quad along the output's innermost axis.
// @element x: any
// @element out: any

#include "strided.glsl"
#include "compensated.glsl"
#include "nan.glsl"

layout(constant_id = 8) const uint OPERATION = POOL_MAXIMUM;
// Whether the axes are [images, rows, columns, channels], rather than [images, channels, rows, columns].
layout(constant_id = 9) const bool CHANNELS_LAST = false;
layout(constant_id = 10) const uint X_ACCESS = F32;
layout(constant_id = 11) const uint OUT_ACCESS = F32;
// Whether the pooling is adaptive. `window` is then the largest window, `stride` is the size of the whole output, and
// `origin` is the first output of this dispatch.
layout(constant_id = 12) const bool ADAPTIVE = false;

// Each pair holds a vertical and then a horizontal value.
layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // The output's shape.
    uvec4 shape;
    uvec4 x_strides;
    uvec4 out_strides;
    uvec2 image;
    uvec2 window;
    uvec2 stride;
    uvec2 dilation;
    // Where the first window starts. Coordinates before the image wrap around, and so compare as past its end.
    uvec2 origin;
    // Where the padding after the image ends. A window may extend past that if the number of windows was rounded up.
    ivec2 padded_end;
} push;

STRIDED_INPUT(0, X, load, X_ACCESS)
STRIDED_OUTPUT(1, Out, store, OUT_ACCESS)

// Along one axis, where the windows of four outputs start, and the bound on their taps: the window's end if ADAPTIVE,
// and otherwise the image's.
struct Spans {
    uvec4 starts;
    uvec4 ends;
};

Spans spans_of(uint axis, uvec4 outputs) {
    uint origin = push.origin[axis], stride = push.stride[axis], len = push.image[axis];
    if (!ADAPTIVE) return Spans(origin + outputs * stride, uvec4(len));
    return Spans((origin + outputs) * len / stride, min(((origin + outputs + 1u) * len + stride - 1u) / stride, len));
}

// Loads one tap for each of the quad's four outputs, all from the same row of the image.
vec4 load_tap(uvec4 item, uint row, uvec4 columns, bvec4 in_image) {
    if (CHANNELS_LAST) {
        uvec4 shape = uvec4(push.shape.xyz, in_image.x ? push.shape.w : 0u);
        return load(row_at(uvec3(item.x, row, columns.x), shape, push.x_strides), item.w);
    }
    uint start = row_at(uvec3(item.xy, row), push.shape, push.x_strides).start;
    vec4 quad;
    [[unroll]] for (uint i = 0u; i < 4u; i++) quad[i] = load(Row(start + columns[i] * push.x_strides.w, 0u, uint(in_image[i])), 0u).x;
    return quad;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec4 item = find_item(group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex, 4u, push.shape);
    if (item.w >= push.shape.w) return;
    Spans down = spans_of(0u, CHANNELS_LAST ? item.yyyy : item.zzzz);
    Spans across = spans_of(1u, CHANNELS_LAST ? item.zzzz : item.w + uvec4(0, 1, 2, 3));

    vec4 result = vec4(OPERATION == POOL_MAXIMUM ? MINUS_INFINITY : 0.0), partial = vec4(0), count = vec4(0);
    for (uint row = 0u; row < push.window.x; row++) {
        for (uint column = 0u; column < push.window.y; column++) {
            uint y = down.starts.x + row * push.dilation.x;
            uvec4 x = across.starts + column * push.dilation.y;
            bvec4 in_image = lessThan(x, y < down.ends.x ? across.ends : uvec4(0));
            vec4 tap = load_tap(item, y, x, in_image);
            if (OPERATION == POOL_MAXIMUM) {
                result = mix(result, maximum(result, tap), in_image);
                continue;
            }
            partial += tap;
            fold(result, partial);
            if (OPERATION == POOL_MEAN_OF_IMAGE) count += vec4(in_image);
            else if (int(y) < push.padded_end.x) count += vec4(lessThan(ivec4(x), push.padded_end.yyyy));
        }
    }
    store(row_at(item.xyz, push.shape, push.out_strides), item.w, OPERATION == POOL_MAXIMUM ? result : result / count);
}
