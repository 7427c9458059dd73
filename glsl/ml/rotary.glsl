// The arithmetic of rotary position embedding.
//
// Only the first `Rope::rotated` elements of a head turn: that is the `head_size` of the functions here. A kernel
// multiplies what `rotate` returns by `Rope::magnitude`, and leaves the other elements as they are.
#ifndef ROTARY_GLSL
#define ROTARY_GLSL

// Whether a pair is two neighbours, or one element from each half of a head.
layout(constant_id = 8) const bool ADJACENT = false;

// The places in a head of the two elements of a pair.
uvec2 places_of(uint pair, uint head_size) {
    return ADJACENT ? 2u * pair + uvec2(0, 1) : pair + uvec2(0, head_size / 2u);
}

uint pair_of(uint place, uint head_size) {
    return ADJACENT ? place / 2u : place - (place < head_size / 2u ? 0u : head_size / 2u);
}

// The cosine and sine of a 32-bit fraction of a turn. Vulkan lets `sin` and `cos` be off by 2^-11, so
// these are Taylor series about the nearest quarter turn, which are good to 4e-7.
vec2 direction(uint phase) {
    uint quarter = (phase + (1u << 29)) >> 30;
    float x = float(int(phase - (quarter << 30))) * (6.283185307179586 / 4294967296.0), xx = x * x;
    float cosine = 1.0 + xx * (-1.0 / 2.0 + xx * (1.0 / 24.0 + xx * (-1.0 / 720.0 + xx * (1.0 / 40320.0))));
    float sine = x * (1.0 + xx * (-1.0 / 6.0 + xx * (1.0 / 120.0 + xx * (-1.0 / 5040.0))));
    vec2 near = quarter % 2u == 0u ? vec2(cosine, sine) : vec2(-sine, cosine);
    return quarter < 2u ? near : -near;
}

// `frequency` is a 64-bit fraction of a turn, low word first. Whole turns drop out as the product wraps.
// The table of frequencies is a whole buffer, and so has no offset.
vec2 rotate(vec2 pair, uvec2 frequency, uint position) {
    uint carry, low;
    umulExtended(frequency.x, position, carry, low);
    vec2 turn = direction(frequency.y * position + carry);
    return vec2(pair.x * turn.x - pair.y * turn.y, pair.x * turn.y + pair.y * turn.x);
}

#endif
