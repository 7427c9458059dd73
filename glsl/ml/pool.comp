#version 460
// Pooling in two dimensions. Each invocation computes VEC4S vec4s along the output's innermost axis. VEC4S is 2 only
// with channels last.
// @element x: any
// @element out: any

#include "strided_packets.glsl"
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
// A window is read in square blocks with this side. All the taps of a block are loaded before the first is used.
layout(constant_id = 13) const uint BLOCK = 1u;
const uint MAX_BLOCK = 3u;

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

VEC4S_INPUT(0, X, load, X_ACCESS)
VEC4S_OUTPUT(1, Out, store, OUT_ACCESS)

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

// Loads one tap for each of the invocation's outputs, all from the same row of the image. A tap outside the image is
// zero.
mat2x4 load_tap(uvec4 item, uint row, uvec4 columns, bvec4 in_image) {
    if (CHANNELS_LAST) {
        uint start = row_at(uvec3(item.x, row, columns.x), push.shape, push.x_strides).start;
        return load_vec4s(Row(start, push.x_strides.w, in_image.x ? push.shape.w : 0u), item.w);
    }
    uint start = row_at(uvec3(item.xy, row), push.shape, push.x_strides).start;
    vec4 vec;
    [[unroll]] for (uint i = 0u; i < 4u; i++) vec[i] = load(Row(start + columns[i] * push.x_strides.w, 0u, uint(in_image[i])), 0u).x;
    return mat2x4(vec, vec4(0));
}

#define FOR_EACH_TAP(tap) [[unroll]] for (uint tap = 0u; tap < BLOCK * BLOCK; tap++)

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec4 item = find_item(group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex, PACKET_LEN, push.shape);
    if (item.w >= push.shape.w) return;
    Spans down = spans_of(0u, CHANNELS_LAST ? item.yyyy : item.zzzz);
    Spans across = spans_of(1u, CHANNELS_LAST ? item.zzzz : item.w + uvec4(0, 1, 2, 3));

    // For a mean, `partial` is the partial sum of a compensated summation. For a maximum it is the sum of the taps'
    // magnitudes, which is NaN exactly if a tap is NaN.
    vec4 start = vec4(OPERATION == POOL_MAXIMUM ? MINUS_INFINITY : 0.0), count = vec4(0);
    mat2x4 result = mat2x4(start, start), partial = mat2x4(0);
    [[dont_unroll]] for (uint row = 0u; row < push.window.x; row += BLOCK) {
        [[dont_unroll]] for (uint column = 0u; column < push.window.y; column += BLOCK) {
            mat2x4 taps[MAX_BLOCK * MAX_BLOCK];
            bvec4 in_image[MAX_BLOCK * MAX_BLOCK];
            FOR_EACH_TAP(tap) {
                uvec2 at = uvec2(row + tap / BLOCK, column + tap % BLOCK);
                bool in_window = all(lessThan(at, push.window));
                uint y = down.starts.x + at.x * push.dilation.x;
                uvec4 x = across.starts + at.y * push.dilation.y;
                in_image[tap] = lessThan(x, in_window && y < down.ends.x ? across.ends : uvec4(0));
                taps[tap] = load_tap(item, y, x, in_image[tap]);
                if (OPERATION == POOL_MEAN_OF_IMAGE) count += vec4(in_image[tap]);
                else if (in_window && int(y) < push.padded_end.x) count += vec4(lessThan(ivec4(x), push.padded_end.yyyy));
            }
            FOR_EACH_VEC4(vec) {
                FOR_EACH_TAP(tap) {
                    vec4 values = taps[tap][vec];
                    partial[vec] += OPERATION == POOL_MAXIMUM ? abs(values) : values;
                    if (OPERATION == POOL_MAXIMUM) result[vec] = mix(result[vec], max(result[vec], values), in_image[tap]);
                }
                if (OPERATION != POOL_MAXIMUM) fold(result[vec], partial[vec]);
            }
        }
    }
    FOR_EACH_VEC4(vec) result[vec] = OPERATION == POOL_MAXIMUM ? keep_nan(partial[vec], result[vec]) : result[vec] / count;
    store_vec4s(row_at(item.xyz, push.shape, push.out_strides), item.w, result);
}
