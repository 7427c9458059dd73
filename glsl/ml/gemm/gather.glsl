// The A of an implicit GEMM, which is never materialized. A row is the *window* of one output pixel, and K runs through
// its taps and, within a tap, through a group's channels. Taps in the padding give zeros. Pairs are (y, x).
#ifndef GEMM_GATHER_GLSL
#define GEMM_GATHER_GLSL

#include "operands.glsl"

layout(constant_id = 15) const uint STRIDE_X = 1u;
layout(constant_id = 16) const uint STRIDE_Y = 1u;
layout(constant_id = 19) const uint TAPS_Y = 1u;
// Whether elements are loaded one by one. Otherwise the channels of a tap are whole, aligned packets.
layout(constant_id = 20) const bool GATHERS_ELEMENTS = false;
layout(constant_id = 32) const uint PADDING_X = 0u;
layout(constant_id = 33) const uint PADDING_Y = 0u;

layout(binding = 0) readonly buffer AWords { uint a_words[]; };

// The push constants are full. The residual uses the output's strides here, so its three fields hold the input's.
#define IMAGE_STRIDE PROBLEM.residual_batch_stride
#define IMAGE_ROW_STRIDE PROBLEM.residual_row_stride
#define CHANNEL_STRIDE (GATHERS_ELEMENTS ? PROBLEM.residual_column_stride : 1u)

// Up to this many taps along each axis, a window's bounds take one register, and one subtraction tests all four.
const uint BYTE_TAPS = 128u, TOP_BITS = 0x80808080u;
const bool HAS_BYTE_BOUNDS = TAPS_Y <= BYTE_TAPS && TAPS_X <= BYTE_TAPS;

struct Window {
    // The index of its first element, which wraps around if that is padding.
    uint start;
    // If HAS_BYTE_BOUNDS, the bytes of `x` count the taps before the image along y and x, and then how many of
    // BYTE_TAPS taps would lie past it. Otherwise this is the pixel of the first tap.
    uvec2 bounds;
};

uint bytes_of_pairs(uvec2 low, uvec2 high) {
    return low.x | low.y << 8 | high.x << 16 | high.y << 24;
}

// The taps that lie less than `distance` pixels from the first.
uvec2 taps_within(ivec2 distance) {
    uvec2 dilation = uvec2(DILATION_Y, DILATION_X);
    return min((uvec2(max(distance, 0)) + dilation - 1u) / dilation, BYTE_TAPS);
}

// The window of a row of the tile. A row past the last is clamped.
Window window_of(Tile tile, uint row) {
    uvec3 pixel = pixel_of(place_of_row(tile, row).y);
    uvec2 corner = pixel.yz * uvec2(STRIDE_Y, STRIDE_X) - uvec2(PADDING_Y, PADDING_X);
    uint start = a_start(tile) + pixel.x * IMAGE_STRIDE + corner.x * IMAGE_ROW_STRIDE + corner.y * PROBLEM.a_stride;
    if (!HAS_BYTE_BOUNDS) return Window(start, corner);
    uvec2 end = taps_within(ivec2(uvec2(push.in_height, push.in_width) - corner));
    return Window(start, uvec2(bytes_of_pairs(taps_within(-ivec2(corner)), BYTE_TAPS - end), 0u));
}

// Finds element `k` of a window in the input. False if it is padding, or past K.
bool find_in_window(Window window, uint k, out uint index) {
    uint number = k / max(TAP_K, 1u);
    uvec2 tap = uvec2(number / TAPS_X, number % TAPS_X), reach = tap * uvec2(DILATION_Y, DILATION_X);
    index = window.start + (reach.x * IMAGE_ROW_STRIDE + reach.y * PROBLEM.a_stride + (k - number * TAP_K) * CHANNEL_STRIDE);
    // A byte keeps its top bit if the tap is within that bound, and never borrows from the next.
    uint margins = (bytes_of_pairs(tap, BYTE_TAPS - 1u - tap) | TOP_BITS) - window.bounds.x;
    bool is_inside = HAS_BYTE_BOUNDS ? (margins & TOP_BITS) == TOP_BITS
                                     : all(lessThan(window.bounds + reach, uvec2(push.in_height, push.in_width)));
    return is_inside && tap.x < TAPS_Y;
}

// Gathers `count` elements from `k` on, packed as one wide load would return them.
uvec4 gather_elements(Window window, uint k, uint count) {
    uvec4 words = uvec4(0);
    [[unroll]] for (uint i = 0u; i < count; i++) {
        uint index, word = 0u;
        bool exists = find_in_window(window, k + i, index);
        index += FIRST(0, A_FORMAT);
        if (exists) word = a_words[A_FORMAT == F32 ? index : index / 2u];
        if (A_FORMAT == F32) words[i % 4u] = word;
        else words[i / 2u] |= (word >> index % 2u * 16u & 0xffffu) << i % 2u * 16u;
    }
    return words;
}

#endif
