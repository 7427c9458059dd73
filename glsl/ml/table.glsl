// What gather and scatter share: `count` dense rows, an index for each, and a piece of a table.
#ifndef TABLE_GLSL
#define TABLE_GLSL

#include "packet.glsl"

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint count;
    uint width;
    // The rows of the table that are bound, and the number in all its pieces.
    uint first_row;
    uint bound_rows;
    uint table_rows;
    uint head_size;
} push;

layout(binding = 1) readonly buffer Indices { uint indices[]; };

struct Place {
    uint dense_start;
    uint column;
    uint index;
    // Whether the index names a row that is bound. `table_start` means nothing otherwise.
    bool bound;
    uint table_start;
};

// Finds the `each` elements that this invocation moves, if any are left for it.
bool find_place(uint each, out Place place) {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return false;
    uint item = group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    uint per_row = (push.width + each - 1u) / each, row = item / per_row;
    if (row >= push.count) return false;

    uint index = indices[FIRST(1, F32) + row], in_piece = index - push.first_row;
    place = Place(row * push.width, item % per_row * each, index, in_piece < push.bound_rows, in_piece * push.width);
    return true;
}

#endif
