#version 460
// Samples images at the coordinates that a grid gives. Each invocation computes four channels of one pixel.
// @element x: any
// @element grid: any
// @element out: any

#include "strided.glsl"
#include "cubic.glsl"

layout(constant_id = 8) const uint FILTER = RESIZE_LINEAR;
// What lies outside the image: the nearest pixel if CLAMPS, the mirror image if REFLECTS, and otherwise zeros.
layout(constant_id = 9) const bool CLAMPS = false;
layout(constant_id = 10) const bool REFLECTS = false;
layout(constant_id = 11) const bool ALIGNS_CORNERS = false;
// Whether neighbouring invocations handle neighbouring channels, rather than neighbouring pixels.
layout(constant_id = 12) const bool CHANNELS_LAST = false;
layout(constant_id = 13) const uint X_ACCESS = F32;
layout(constant_id = 14) const uint GRID_ACCESS = F32;
layout(constant_id = 15) const uint OUT_ACCESS = F32;

// The axes are images, rows, columns and channels.
layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // The output's shape.
    uvec4 shape;
    uvec4 x_strides;
    uvec4 grid_strides;
    uvec4 out_strides;
    // The input's height and width.
    uvec2 image;
} push;

STRIDED_INPUT(0, X, load, X_ACCESS)
STRIDED_INPUT(1, Grid, load_grid, GRID_ACCESS)
STRIDED_OUTPUT(2, Out, store, OUT_ACCESS)

const uint TAPS = FILTER == RESIZE_NEAREST ? 1u : FILTER == RESIZE_LINEAR ? 2u : 4u;
const float CUBIC_SLOPE = -0.75;
// No tap of a sample that lies this far outside the image falls inside it.
const float MARGIN = 3.0;

// Converts coordinates that go from −1 to 1 across the image into pixels, clamped to within MARGIN of the image.
vec2 place_in_image(vec2 unit) {
    vec2 size = vec2(push.image), span = ALIGNS_CORNERS ? size - 1.0 : size;
    // Any coordinate beyond this bound is outside the image, and the bound keeps the product from overflowing.
    precise vec2 place = (clamp(unit, -1e20, 1e20) + 1.0) * (0.5 * span);
    if (REFLECTS) place = span - abs(mod(abs(place), max(2.0 * span, 1.0)) - span);
    return clamp(ALIGNS_CORNERS ? place : place - 0.5, vec2(-MARGIN), size + MARGIN);
}

// The pixel that a tap reads. It is `len` or more if the tap lies in zero padding.
uint pixel_at(int place, uint len) {
    if (!REFLECTS) return uint(CLAMPS ? clamp(place, 0, int(len) - 1) : place);
    uint repeated = ALIGNS_CORNERS ? 0u : 1u, period = max(2u * (len - 1u + repeated), 1u);
    uint phase = (place < 0 ? uint(-place) - repeated : uint(place)) % period;
    return phase < len ? phase : period - repeated - phase;
}

float weight_at(float distance) {
    return FILTER == RESIZE_NEAREST ? 1.0 : FILTER == RESIZE_LINEAR ? 1.0 - distance : cubic_weight(CUBIC_SLOPE, distance);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint index = group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex, pixels = push.shape.x * push.shape.y * push.shape.z;
    uvec4 item = CHANNELS_LAST ? find_item(index, 4u, push.shape) : uvec4(place_of(index % pixels, push.shape), index / pixels * 4u);
    if (item.w >= push.shape.w) return;

    vec2 unit = load_grid(row_at(item.xyz, uvec4(push.shape.xyz, 2u), push.grid_strides), 0u).yx;
    uvec2 magnitude = floatBitsToUint(unit) & MAGNITUDE_BITS;
    bool has_place = max(magnitude.x, magnitude.y) < INFINITY_BITS + (REFLECTS ? 0u : 1u);
    vec2 place = place_in_image(has_place ? unit : vec2(0));
    vec2 first = FILTER == RESIZE_NEAREST ? roundEven(place) : floor(place) - (FILTER == RESIZE_CUBIC ? 1.0 : 0.0);

    vec4 sum = vec4(0);
    [[unroll]] for (uint i = 0u; i < TAPS; i++) {
        [[unroll]] for (uint j = 0u; j < TAPS; j++) {
            uvec2 pixel = uvec2(pixel_at(int(first.x) + int(i), push.image.x), pixel_at(int(first.y) + int(j), push.image.y));
            vec2 distance = abs(vec2(i, j) - (place - first));
            float weight = weight_at(distance.x) * weight_at(distance.y);
            // An infinite pixel with a weight of zero must not give NaN.
            if (weight == 0.0 || any(greaterThanEqual(pixel, push.image))) continue;
            sum += weight * load(row_at(uvec3(item.x, pixel), push.shape, push.x_strides), item.w);
        }
    }
    store(row_at(item.xyz, push.shape, push.out_strides), item.w, has_place ? sum : vec4(uintBitsToFloat(0x7fc00000u)));
}
