#version 460
// Scales each line of a tensor of floats into f16's range, and pads it with zeros to whole vec8s.
// @element source: u8
// @element target: u8
// @element peaks: u8

#include "gemm/lines.glsl"
#include "gemm/source.glsl"

// The vec8s that a lane loads at once.
layout(constant_id = 5) const uint STEPS = 1u;
// Whether those cover the whole line, which then stays in registers between the two passes.
layout(constant_id = 6) const bool ONE_TILE = false;

const uint MAX_STEPS = 4u, TILE = LANES * STEPS;
#define FOR_EACH_TILE(tile) for (uint tile = 0u; tile < (ONE_TILE ? TILE : count); tile += TILE)

mat2x4 vec8s[MAX_STEPS];

void load_tile(Line line, uint tile) {
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        vec8s[step] = load_vec8(line.start, push.strides.w, 8u * (tile + step * LANES + LANE), push.shape.w);
    }
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    Line line = find_line(group);
    uint count = (push.shape.w + 7u) / 8u, peak = 0u;
    if (ONE_TILE) load_tile(line, 0u);
    clear_peaks();

    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) load_tile(line, tile);
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            peak = max(peak, max(peak_of(vec8s[step][0]), peak_of(vec8s[step][1])));
        }
    }
    float scale = scale_line(line, peak);

    FOR_EACH_TILE(tile) {
        if (!ONE_TILE) load_tile(line, tile);
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            uint vec8 = tile + step * LANES + LANE;
            if (line.exists && vec8 < count) store_vec8(line.index * count + vec8, vec8s[step] * scale);
        }
    }
}
