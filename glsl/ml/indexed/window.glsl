// Converts indices into positions in a *window*: the piece of a table that a dispatch binds.
// @shares window: Window
#ifndef INDEXED_WINDOW_GLSL
#define INDEXED_WINDOW_GLSL

#include "scattered.glsl"

// The range of the indexed axis that is bound, and that axis's length in the whole table.
struct Window {
    uint first;
    uint len;
    uint table_len;
};

// Converts indices to positions in the whole table, or to NOWHERE if they are out of range. A negative index counts
// from the end.
uvec4 table_positions(Window window, uint access, Elements indices) {
    uvec4 high = format_of(access) == I32 ? uvec4(ivec4(indices.low) >> 31) : indices.high;
    uvec4 low = indices.low + (uvec4(ivec4(high) >> 31) & window.table_len);
    high += uvec4(lessThan(low, indices.low));
    return mix(uvec4(NOWHERE), mix(uvec4(NOWHERE), low, lessThan(low, uvec4(window.table_len))), equal(high, uvec4(0)));
}

// Converts positions in the whole table to positions in the window, or to NOWHERE if they are outside it.
uvec4 window_positions(Window window, uvec4 positions) {
    positions -= window.first;
    return mix(uvec4(NOWHERE), positions, lessThan(positions, uvec4(window.len)));
}

#endif
