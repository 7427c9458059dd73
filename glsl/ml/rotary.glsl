// The arithmetic of rotary position embedding.
//
// Only `Rope::rotated` elements of a head are rotated, and that number is the `head_size` of the functions here. A
// kernel multiplies the result of `rotate` by `Rope::magnitude`, and leaves the other elements unchanged.
#ifndef ROTARY_GLSL
#define ROTARY_GLSL

#include "circle.glsl"

// Whether a pair is two adjacent elements, rather than one element from each half of a head.
layout(constant_id = 8) const bool ADJACENT = false;

// The indices within a head of a pair's two elements.
uvec2 places_of(uint pair, uint head_size) {
    return ADJACENT ? 2u * pair + uvec2(0, 1) : pair + uvec2(0, head_size / 2u);
}

// Rotates a pair by the angle for a position. `frequency` is a 64-bit fraction of a full rotation, low word first. The
// table of frequencies is a whole buffer, so it has no offset.
vec2 rotate(vec2 pair, uvec2 frequency, uint position) {
    // A negative position is 2^32 less than its unsigned value.
    vec2 rotation = direction(phase_of(frequency, position) - (int(position) < 0 ? frequency.x : 0u));
    return vec2(pair.x * rotation.x - pair.y * rotation.y, pair.x * rotation.y + pair.y * rotation.x);
}

#endif
