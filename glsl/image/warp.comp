#version 460
// Maps each target pixel through a perspective transform and a lens model, and samples the source there.

#include "pixel.glsl"

layout(local_size_x = 16, local_size_y = 8) in;
// The filter's taps along each axis: 1 for nearest, 2 for bilinear and 4 for bicubic.
layout(constant_id = 16) const int TAPS = 2;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    Tile tile;
    // The size of the whole source.
    ivec2 size;
    // A source that is too large to bind is processed in cells. This dispatch writes the pixels that map into this
    // cell.
    ivec2 cell_first, cell_last;
} push;

SOURCE(0, source)
TARGET(1, target)
TARGET(2, coverage)

struct Params {
    vec3 to_x;
    float lens_2;
    vec3 to_y;
    float lens_4;
    vec3 to_w;
    float lens_6;
    // 1 if alpha is multiplied by the coverage.
    float fades_outside;
};
layout(binding = 3) readonly buffer Settings { Params params[]; };

// The taps' weights for a point at the fraction `t` of the way between the two middle taps.
vec4 weights(float t) {
    if (TAPS == 1) return vec4(1);
    if (TAPS == 2) return vec4(1.0 - t, t, 0, 0);
    return vec4(((-0.5 * t + 1.0) * t - 0.5) * t, (1.5 * t - 2.5) * t * t + 1.0,
                ((-1.5 * t + 2.0) * t + 0.5) * t, (0.5 * t - 0.5) * t * t);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    ivec2 pixel = push.tile.area_first + ivec2(group.xy * gl_WorkGroupSize.xy + gl_LocalInvocationID.xy);
    Params warp = params[0];

    vec3 center = vec3(vec2(pixel) + 0.5, 1);
    float w = dot(warp.to_w, center);
    vec2 size = vec2(push.size), coord = vec2(dot(warp.to_x, center), dot(warp.to_y, center)) / w;
    vec2 offset = coord - 0.5 * size;
    float square = 4.0 * dot(offset, offset) / dot(size, size);
    coord += offset * square * (warp.lens_2 + square * (warp.lens_4 + square * warp.lens_6));
    // A point that is behind the horizon or has overflowed counts as outside the source.
    if (!(w > 0.0) || any(isnan(coord))) coord = vec2(-2);
    coord = clamp(coord, vec2(-2), size + 2.0);

    ivec2 under = clamp(ivec2(floor(coord)), ivec2(0), push.size - 1);
    if (any(lessThan(under, push.cell_first)) || any(greaterThan(under, push.cell_last))) return;

    vec2 corner = TAPS == 1 ? floor(coord) : floor(coord - 0.5);
    vec4 across = weights(coord.x - 0.5 - corner.x), down = weights(coord.y - 0.5 - corner.y), sum = vec4(0);
    ivec2 first = ivec2(corner) - (TAPS - 1) / 2;
    [[unroll]] for (int y = 0; y < TAPS; y++) {
        vec4 row = vec4(0);
        [[unroll]] for (int x = 0; x < TAPS; x++) {
            vec4 tap = load_source(first + ivec2(x, y));
            row += across[x] * (TAPS == 1 ? tap : premultiplied(source_format, tap));
        }
        sum += down[y] * row;
    }
    if (TAPS > 1) sum = unpremultiplied(source_format, sum);

    vec2 inside = clamp(min(coord, size - coord) + 0.5, 0.0, 1.0);
    float covered = inside.x * inside.y, fade = mix(1.0, covered, warp.fades_outside);
    store_target(pixel, HAS_STRAIGHT_ALPHA(target_format) ? vec4(sum.rgb, sum.a * fade) : sum * fade);
    store_coverage(pixel, vec4(covered));
}
