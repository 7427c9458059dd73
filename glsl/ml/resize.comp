#version 460
// Resamples images with a separable filter. Each invocation computes one vec4 along the output's innermost axis.
// @element x: any
// @element out: any

#include "strided.glsl"
#include "cubic.glsl"

layout(constant_id = 8) const uint FILTER = RESIZE_NEAREST;
// The slope of the cubic filter at a distance of 1.
layout(constant_id = 9) const float CUBIC_SLOPE = 0.0;
// Whether taps outside the image are left out. Otherwise they read the nearest pixel.
layout(constant_id = 10) const bool EXCLUDES_OUTSIDE = false;
// Whether the axes are [images, rows, columns, channels], rather than [images, channels, rows, columns].
layout(constant_id = 11) const bool CHANNELS_LAST = false;
layout(constant_id = 12) const uint X_ACCESS = F32;
layout(constant_id = 13) const uint OUT_ACCESS = F32;

// Each pair holds a vertical and then a horizontal value.
layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // The output's shape.
    uvec4 shape;
    uvec4 x_strides;
    uvec4 out_strides;
    // In fixed point, with the integer parts in `xy` and the fractions in `zw`. The first tap of output `i` is the
    // integer part of `start + i · step`.
    uvec4 start;
    uvec4 step;
    // The input's height and width.
    uvec2 image;
    // The factor by which antialiasing widens the filter.
    vec2 stretch;
} push;

STRIDED_INPUT(0, X, load, X_ACCESS)
STRIDED_OUTPUT(1, Out, store, OUT_ACCESS)

const int RADIUS = FILTER == RESIZE_CUBIC ? 2 : 1;

// The taps of one output along one axis.
struct Window {
    int first;
    uint count;
    float fraction;
};

Window window_of(uint axis, uint index) {
    uint high, low, carry;
    umulExtended(index, push.step[axis + 2u], high, low);
    low = uaddCarry(low, push.start[axis + 2u], carry);
    uint count = FILTER == RESIZE_NEAREST ? 1u : uint(ceil(float(2 * RADIUS) * push.stretch[axis]));
    return Window(int(push.start[axis] + index * push.step[axis] + high + carry), count, float(low >> 8) / 16777216.0);
}

// Returns a tap's weight, and sets `pixel` to the pixel that the tap reads.
float tap_of(uint axis, Window window, uint tap, out uint pixel) {
    int place = window.first + int(tap);
    pixel = uint(clamp(place, 0, int(push.image[axis]) - 1));
    if (FILTER == RESIZE_NEAREST) return 1.0;
    float distance = abs((float(tap + 1u) - window.fraction) / push.stretch[axis] - float(RADIUS));
    if (distance >= float(RADIUS) || EXCLUDES_OUTSIDE && int(pixel) != place) return 0.0;
    return FILTER == RESIZE_LINEAR ? 1.0 - distance : cubic_weight(CUBIC_SLOPE, distance);
}

// Loads four channels of a pixel if CHANNELS_LAST, and otherwise one channel into the first component.
vec4 load_pixel(uvec4 item, uint row, uint column) {
    if (CHANNELS_LAST) return load(row_at(uvec3(item.x, row, column), push.shape, push.x_strides), item.w);
    uint start = row_at(uvec3(item.xy, row), push.shape, push.x_strides).start;
    return load(Row(start + column * push.x_strides.w, 0u, 1u), 0u);
}

vec4 resampled(uvec4 item, uvec2 at) {
    Window rows = window_of(0u, at.x), columns = window_of(1u, at.y);
    vec4 sum = vec4(0);
    float total = 0.0;
    for (uint i = 0u; i < rows.count; i++) {
        uint row, column;
        float row_weight = tap_of(0u, rows, i, row);
        for (uint j = 0u; j < columns.count; j++) {
            float weight = row_weight * tap_of(1u, columns, j, column);
            if (FILTER == RESIZE_NEAREST) return load_pixel(item, row, column);
            // An infinite pixel with a weight of zero must not give NaN.
            if (weight != 0.0) sum += weight * load_pixel(item, row, column);
            total += weight;
        }
    }
    return sum / total;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec4 item = find_item(group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex, 4u, push.shape);
    if (item.w >= push.shape.w) return;
    vec4 vec;
    if (CHANNELS_LAST) vec = resampled(item, item.yz);
    else [[unroll]] for (uint i = 0u; i < 4u; i++) vec[i] = resampled(item, uvec2(item.z, min(item.w + i, push.shape.w - 1u))).x;
    store(row_at(item.xyz, push.shape, push.out_strides), item.w, vec);
}
