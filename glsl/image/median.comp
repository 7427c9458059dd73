#version 460
// The median of a square window, for each channel separately.

#include "pixel.glsl"

layout(local_size_x = 16, local_size_y = 8) in;
// The radius if it is 1 or 2, so that the window fits in registers, and 0 otherwise.
layout(constant_id = 16) const int SMALL_RADIUS = 0;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    Tile tile;
    int radius;
} push;

SOURCE(0, source)
TARGET(1, target)

ivec2 center;

// Maps the bits of a float to an integer with the same order, and back. Unlike floats, the integers are totally ordered
// even if some are NaN.
ivec4 flip(ivec4 bits) {
    return bits ^ (bits >> 31 & 0x7fffffff);
}

ivec4 key(int x, int y) {
    return flip(floatBitsToInt(load_source(center + ivec2(x, y))));
}

void order(inout ivec4 low, inout ivec4 high) {
    ivec4 least = min(low, high);
    high = max(low, high);
    low = least;
}

// Forgetful selection: in a set that holds half of the window and two more pixels, neither the minimum nor the maximum
// can be the median. Each round drops both and adds the next pixel, until one is left.
ivec4 select_in_registers() {
    const int side = 2 * SMALL_RADIUS + 1, last = side * side / 2 + 1;
    ivec4 kept[14];
    [[unroll]] for (int i = 0; i < last; i++) kept[i] = key(i % side - SMALL_RADIUS, i / side - SMALL_RADIUS);
    [[unroll]] for (int first = 0; first < last - 1; first++) {
        kept[last] = key((last + first) % side - SMALL_RADIUS, (last + first) / side - SMALL_RADIUS);
        [[unroll]] for (int i = 1; i <= last; i++) {
            if (i > first) order(kept[first], kept[i]);
        }
        [[unroll]] for (int i = 1; i < last; i++) {
            if (i > first) order(kept[i], kept[last]);
        }
    }
    return kept[last - 1];
}

// Bisects the range that holds the median, at most 32 times. Each new bound snaps to the nearest key in the window, so
// the usual number of rounds is about log2 of the window's size.
ivec4 select_by_bisection() {
    const ivec4 least = ivec4(0x80000000), most = ivec4(0x7fffffff);
    int radius = push.radius, rank = 2 * radius * (radius + 1);
    ivec4 low = least, high = most;
    // The channels that the image lacks start out converged.
    high = mix(low, high, lessThan(uvec4(0, 1, 2, 3), uvec4(CHANNELS_OF(source_format))));
    while (low != high) {
        ivec4 pivot = (low & high) + ((low ^ high) >> 1), count = ivec4(0), below = low, above = high;
        for (int y = -radius; y <= radius; y++) {
            for (int from = -radius; from <= radius; from += 4) {
                [[unroll]] for (int x = 0; x < 4; x++) {
                    ivec4 value = from + x <= radius ? key(from + x, y) : most;
                    bvec4 is_below = lessThanEqual(value, pivot);
                    count += ivec4(is_below);
                    below = max(below, mix(least, value, is_below));
                    above = min(above, mix(value, most, is_below));
                }
            }
        }
        bvec4 is_lower = greaterThan(count, ivec4(rank));
        low = mix(above, low, is_lower);
        high = mix(high, below, is_lower);
    }
    return low;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    center = push.tile.area_first + ivec2(group.xy * gl_WorkGroupSize.xy + gl_LocalInvocationID.xy);
    if (!IN_AREA(center)) return;
    store_target(center, intBitsToFloat(flip(SMALL_RADIUS > 0 ? select_in_registers() : select_by_bisection())));
}
