#version 460
// Copies pixels from one format to another, optionally mirrored or transposed.

#include "pixel.glsl"
#include "shared_pixels.glsl"

layout(local_size_x_id = 16) in;
// A workgroup writes a block of this width, with `STEPS` pixels for each invocation.
layout(constant_id = 17) const uint WIDTH = 32u;
layout(constant_id = 18) const uint STEPS = 8u;
layout(constant_id = 19) const bool TRANSPOSES = false;
// Arrays have this fixed size, because Metal cannot size an array by a specialization constant.
const uint MAX_STEPS = 8u;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    Tile tile;
    // The source coordinates are `corner + direction * coord`, where `coord` has already been transposed.
    ivec2 corner;
    ivec2 direction;
} push;

SOURCE(0, source)
TARGET(1, target)

const bool CHANGES_ALPHA =
    CHANNELS_OF(target_format) == 4u && HAS_STRAIGHT_ALPHA(source_format) != HAS_STRAIGHT_ALPHA(target_format);

uvec2 in_block(uint step, uint width) {
    uint index = step * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    return uvec2(index % width, index / width);
}

// The XOR swizzle spreads a column over the banks.
uint shared_index(uvec2 coord) {
    return coord.y * WIDTH + (coord.x ^ coord.y % WIDTH);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint height = gl_WorkGroupSize.x * STEPS / WIDTH;
    ivec2 first = push.tile.area_first + ivec2(group.xy * uvec2(WIDTH, height));

    // Consecutive invocations load along a row of the source, and store along a row of the target.
    vec4 pixels[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        ivec2 coord = (TRANSPOSES ? first.yx : first) + ivec2(in_block(step, TRANSPOSES ? height : WIDTH));
        pixels[step] = load_source(push.corner + push.direction * coord);
        if (CHANGES_ALPHA) {
            pixels[step] = unpremultiplied(target_format, premultiplied(source_format, pixels[step]));
        }
    }
    if (TRANSPOSES) {
        const uint channels = CHANNELS_OF(target_format);
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            store_shared(channels, shared_index(in_block(step, height).yx), pixels[step]);
        }
        barrier();
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            pixels[step] = load_shared(channels, shared_index(in_block(step, WIDTH)));
        }
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        store_target(first + ivec2(in_block(step, WIDTH)), pixels[step]);
    }
}
