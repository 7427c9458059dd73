#version 460
// Applies a per-pixel change, and optionally writes the planes that the next stage computes from the result.

#include "color.glsl"
#include "guide.glsl"
#include "pixel.glsl"

layout(local_size_x_id = 16) in;
// The number of pixels that an invocation loads before it uses the first.
layout(constant_id = 17) const uint STEPS = 1u;
// Arrays have this fixed size, because Metal cannot size an array by a specialization constant.
const uint MAX_STEPS = 4u;

const uint KEEP = 0u, CORRECT = 1u, DEHAZE = 2u, DENOISE = 3u, APPLY_FIT = 4u;
layout(constant_id = 18) const uint CHANGE = KEEP;

// What is written to `measure` and `second_measure`.
const uint LOG_LUMINANCE = 0u, CHROMA = 1u, DARKEST_CHANNEL = 2u, OPPONENTS = 3u, HAZE = 4u;
layout(constant_id = 19) const uint MEASURE = LOG_LUMINANCE;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    Tile tile;
} push;

SOURCE(0, source)
SOURCE(1, fit)
SOURCE(2, green_red_fit)
SOURCE(3, blue_yellow_fit)
TARGET(4, target)
TARGET(5, lightness)
TARGET(6, measure)
TARGET(7, second_measure)

const uint MAX_EYES = 16u;

struct Params {
    vec3 gains;
    uint eye_count;
    vec3 airlight;
    float haze;
    // Each eye is a center, a radius and a strength.
    vec4 eyes[MAX_EYES];
    float luminance_noise, color_noise;
};
layout(binding = 8) readonly buffer OptionalParams { Params params[]; };

// Haze is assumed to hide at most nine tenths of the scene, because removing more would amplify noise too much.
const float LEAST_TRANSMISSION = 0.1;
// The bound on the haze plane, in multiples of the airlight. The thickest haze is 1, and the moments of much larger
// values would overflow f16.
const float MAX_HAZE = 4.0;

vec3 correct(vec3 light, vec2 coord) {
    light *= params[0].gains;
    for (uint i = 0u; i < min(params[0].eye_count, MAX_EYES); i++) {
        vec4 eye = params[0].eyes[i];
        vec2 offset = coord - eye.xy;
        if (dot(offset, offset) >= eye.z * eye.z) continue;
        // Red makes up about half of the light from skin, and far more of the light from a pupil in a flash.
        float redness = smoothstep(0.55, 0.7, light.r / max(light.r + light.g + light.b, DARKEST));
        float inside = 1.0 - smoothstep(0.8, 1.0, length(offset) / eye.z);
        light.r = mix(light.r, 0.5 * (light.g + light.b), eye.w * redness * inside);
    }
    return light;
}

vec3 restore(vec3 light, vec4 fits[3]) {
    vec3 lab = to_oklab(light), planes = bounded(lab);
    float guide = as_guide(planes.x);
    if (CHANGE == DEHAZE) {
        float transmission = max(1.0 - params[0].haze * clamp(fitted(fits[0], guide), 0.0, 1.0), LEAST_TRANSMISSION);
        return light + (light - params[0].airlight) * (1.0 / transmission - 1.0);
    }
    vec3 smoothed = vec3(fitted(fits[0], planes.x), fitted(fits[1], guide), fitted(fits[2], guide));
    vec3 amounts = vec3(params[0].luminance_noise, vec2(params[0].color_noise));
    return amounts == vec3(0) ? light : from_oklab(lab + amounts * (smoothed - planes));
}

vec4 change(vec4 pixel, vec2 coord, vec4 fits[3]) {
    if (CHANGE == KEEP) return pixel;
    // A correction only scales the color, so it works the same on premultiplied and straight alpha.
    if (CHANGE == CORRECT) return vec4(correct(pixel.rgb, coord), pixel.a);
    // As in `window.comp`, a fit in f16 belongs to an edit, whose guide is clamped.
    if (CHANGE == APPLY_FIT) return vec4(fitted(fits[0], SAMPLE_BYTES(fit_format) == 2u ? as_guide(pixel.x) : pixel.x));
    if (is_clear(source_format, pixel)) return pixel;
    return recolored(source_format, pixel, restore(color_of(source_format, pixel), fits));
}

float least(vec3 light) {
    return min(light.r, min(light.g, light.b));
}

// The first three measures are public operations, which use the pixel as it is stored. The others guide an edit, and
// use its unpremultiplied color.
float measure(vec4 pixel, vec3 light, vec3 lab) {
    if (MEASURE == LOG_LUMINANCE) return log2(max(luminance(pixel.rgb), DARKEST));
    if (MEASURE == CHROMA) return length(to_oklab(pixel.rgb).yz);
    if (MEASURE == DARKEST_CHANNEL) return least(pixel.rgb);
    if (MEASURE == OPPONENTS) return bounded(lab).y;
    // A non-finite pixel must not become the minimum of its window.
    return is_finite(lab.x) ? clamp(least(light / params[0].airlight), -MAX_HAZE, MAX_HAZE) : MAX_HAZE;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    ivec2 first = push.tile.area_first + ivec2(group.x * STEPS * gl_WorkGroupSize.x + gl_LocalInvocationIndex, group.y);

    // Beyond the end of a row, this loads the row's last pixel, which another invocation may be writing. That value is
    // never stored.
    vec4 pixels[MAX_STEPS], fits[MAX_STEPS][3];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        ivec2 coord = first + ivec2(step * gl_WorkGroupSize.x, 0);
        pixels[step] = load_source(coord);
        fits[step] = vec4[](load_fit(coord), load_green_red_fit(coord), load_blue_yellow_fit(coord));
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        ivec2 coord = first + ivec2(step * gl_WorkGroupSize.x, 0);
        vec4 pixel = change(pixels[step], vec2(coord) + 0.5, fits[step]);
        vec3 light = color_of(source_format, pixel), lab = to_oklab(light);
        store_target(coord, pixel);
        store_lightness(coord, bounded(lab).xxxx);
        store_measure(coord, vec4(measure(pixel, light, lab)));
        store_second_measure(coord, bounded(lab).zzzz);
    }
}
