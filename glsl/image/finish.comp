#version 460
// Applies tone, color, detail and effects in OKLab, in the order that `docs/image.md` gives.

#define IMAGES 14
#include "color.glsl"
#include "guide.glsl"
#include "pixel.glsl"

layout(local_size_x = 32, local_size_y = 4) in;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    Tile tile;
    // The size of the whole image.
    ivec2 size;
} push;

SOURCE(0, source)
// The source's lightness; the coefficients of its guided filter over a wide window; and its mean over a narrow window.
SOURCE(1, lightness)
SOURCE(2, base)
SOURCE(3, blurred)
// Each mask is either a gray plane, or the coefficients of a guided filter whose guide is the lightness.
SOURCE(4, mask_0)
SOURCE(5, mask_1)
SOURCE(6, mask_2)
SOURCE(7, mask_3)
SOURCE(8, mask_4)
SOURCE(9, mask_5)
SOURCE(10, mask_6)
SOURCE(11, mask_7)
TARGET(12, target)

const int MASKS = 8, CURVE_STEPS = 256, HUES = 72;

struct Amounts {
    // Exposure, contrast, highlights and shadows.
    vec4 tone;
    // Clarity, texture, sharpening and saturation.
    vec4 presence;
    vec2 tint;
};

struct Params {
    // The amounts for the whole image, followed by those for each mask.
    Amounts amounts[1 + MASKS];
    // The hue rotation, chroma gain and lightness gain at every 5 degrees of hue. The last entry repeats the first.
    vec4 hues[HUES + 1];
    vec2 shadow_tint;
    float vignette;
    float grain;
    float dither;
    uint seed;
    // The tone curve, as the amount to add at each of the evenly spaced lightnesses from 0 to 1.
    float curve[CURVE_STEPS + 1];
};
layout(binding = 13) readonly buffer Settings { Params params[]; };

// The lightness of 18% gray, which is the pivot of the contrast adjustment.
const float MIDDLE = 0.5646216;
const float TURN = 6.283185307;

void add_local(inout Amounts amounts, int index, uint format, vec4 mask, float lightness) {
    if (format == 0u) return;
    float weight = clamp(CHANNELS_OF(format) == 1u ? mask.x : fitted(mask, as_guide(lightness)), 0.0, 1.0);
    amounts.tone += weight * params[0].amounts[1 + index].tone;
    amounts.presence += weight * params[0].amounts[1 + index].presence;
    amounts.tint += weight * params[0].amounts[1 + index].tint;
}
#define ADD_LOCAL(index) add_local(amounts, index, mask_##index##_format, load_mask_##index(coord), lightness)

// The mean lightness of the 3 × 3 neighborhood, with weights of 1, 2, 1 along each axis.
float neighborhood(ivec2 coord) {
    float sum = 0.0;
    [[unroll]] for (int i = 0; i < 9; i++) {
        ivec2 offset = ivec2(i % 3, i / 3) - 1, weights = 2 - abs(offset);
        sum += float(weights.x * weights.y) * load_lightness(coord + offset).x;
    }
    return sum / 16.0;
}

float apply_curve(float lightness) {
    float at = clamp(lightness, 0.0, 1.0) * float(CURVE_STEPS);
    int step = clamp(int(at), 0, CURVE_STEPS - 1);
    return lightness + mix(params[0].curve[step], params[0].curve[step + 1], at - float(step));
}

vec3 adjust_hue(vec3 lab) {
    float chroma = length(lab.yz), at = chroma > 0.0 ? fract(atan(lab.z, lab.y) / TURN) * float(HUES) : 0.0;
    int step = clamp(int(at), 0, HUES - 1);
    vec3 change = mix(params[0].hues[step].xyz, params[0].hues[step + 1].xyz, at - float(step));
    vec2 turn = vec2(cos(change.x), sin(change.x)) * (1.0 + change.y);
    // The change in lightness fades out towards gray, which has no hue.
    return vec3(lab.x * (1.0 + 0.3 * change.z * ramp(0.0, 0.1, chroma)), mat2(turn, -turn.y, turn.x) * lab.yz);
}

// Three random numbers from 0 to 1. They depend only on the coordinates and the seed, so tiling does not change them.
vec3 noise(ivec2 coord) {
    uint bits = uint(coord.x) * 0x9e3779b1u + uint(coord.y) * 0x85ebca77u + params[0].seed * 0xc2b2ae3du;
    bits = (bits ^ bits >> 16) * 0x7feb352du;
    bits = (bits ^ bits >> 15) * 0x846ca68bu;
    bits ^= bits >> 16;
    return (vec3(uvec3(bits) >> uvec3(0, 10, 20) & 1023u) + 0.5) / 1024.0;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    ivec2 coord = push.tile.area_first + ivec2(group.xy * gl_WorkGroupSize.xy + gl_LocalInvocationID.xy);
    if (!IN_AREA(coord)) return;
    vec4 pixel = load_source(coord);
    vec3 lab = to_oklab(color_of(source_format, pixel)), random = noise(coord);
    float lightness = bounded(lab).x;

    Amounts amounts = params[0].amounts[0];
    ADD_LOCAL(0); ADD_LOCAL(1); ADD_LOCAL(2); ADD_LOCAL(3);
    ADD_LOCAL(4); ADD_LOCAL(5); ADD_LOCAL(6); ADD_LOCAL(7);
    float exposure = amounts.tone.x, contrast = amounts.tone.y, highlights = amounts.tone.z, shadows = amounts.tone.w;

    float base = fitted(load_base(coord), lightness);
    lab.x += dot(amounts.presence.xyz, lightness - vec3(base, load_blurred(coord).x, neighborhood(coord)));

    // Scaling linear light by `s` scales OKLab by the cube root of `s`. Shadows and highlights are selected by the
    // smoothed `base`, which preserves the detail within them.
    base *= exp2(exposure / 3.0);
    float from_center = length((2.0 * vec2(coord) + 1.0) / vec2(push.size) - 1.0) * inversesqrt(2.0);
    float stops = exposure + 2.0 * highlights * ramp(0.5, 1.0, base) + 2.0 * shadows * (1.0 - ramp(0.0, 0.7, base));
    lab *= exp2((stops + params[0].vignette * ramp(0.3, 1.0, from_center)) / 3.0);

    if (lab.x > 0.0) lab.x = MIDDLE * pow(lab.x / MIDDLE, exp2(0.5 * contrast));
    lab.x = apply_curve(lab.x);

    lab = adjust_hue(lab);
    lab.yz *= max(1.0 + amounts.presence.w, 0.0);
    lab.yz += lab.x * (amounts.tint + params[0].shadow_tint * (1.0 - ramp(0.0, 0.7, lab.x)));
    lab.x += 0.1 * params[0].grain * (random.x - random.y);

    if (!is_clear(source_format, pixel)) pixel = recolored(source_format, pixel, from_oklab(lab));
    store_target(coord, pixel, params[0].dither * (random.z - 0.5));
}
