// Turns indices into positions in the piece of a table that a dispatch binds.
// @shares window: Window
#ifndef INDEXED_WINDOW_GLSL
#define INDEXED_WINDOW_GLSL

#include "scattered.glsl"

// Along the indexed axis: the range that is bound, and the length of the whole table.
struct Window {
    uint first;
    uint len;
    uint table_len;
};

// Positions in the whole table, or NOWHERE. A negative index counts from the end.
uvec4 table_positions(Window window, uint access, Elements indices) {
    uvec4 high = format_of(access) == I32 ? uvec4(ivec4(indices.low) >> 31) : indices.high;
    uvec4 low = indices.low + (uvec4(ivec4(high) >> 31) & window.table_len);
    high += uvec4(lessThan(low, indices.low));
    return mix(uvec4(NOWHERE), mix(uvec4(NOWHERE), low, lessThan(low, uvec4(window.table_len))), equal(high, uvec4(0)));
}

// Positions in the window, or NOWHERE, from those in the whole table.
uvec4 window_positions(Window window, uvec4 positions) {
    positions -= window.first;
    return mix(uvec4(NOWHERE), positions, lessThan(positions, uvec4(window.len)));
}

#endif
