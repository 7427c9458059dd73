#version 460
// Sorts the choices of all tokens by expert, and splits each expert's rows into GEMM tiles. The grid is one workgroup.
//
// The order among experts, and within one, varies from run to run. No sum depends on it.
// @element indices: u8

#include "format.glsl"

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint tokens;
    uint chosen;
    uvec2 index_strides;
    // The range of experts that the GEMM binds, and their total over all pieces.
    uint first_expert;
    uint bound_experts;
    uint all_experts;
    uint bias_stride;
    uint tile_rows;
    // The length of `tiles`, which no routing exceeds.
    uint max_tiles;
} push;

layout(binding = 0) readonly buffer Indices { uint indices[]; };
// For each tile: its first index in `rows`, its number of rows, its expert, and where that expert's biases start.
// Unused tiles have no rows. The index −1 has its own tiles, whose expert is −1. Other indices out of range get −2.
layout(binding = 1) writeonly buffer Tiles { uvec4 tiles[]; };
// For each row: its token, and which of that token's choices it is.
layout(binding = 2) writeonly buffer Rows { uvec2 rows[]; };

// For each bound expert, then for −1, and then for the other indices out of range: first a count of rows, and later the
// next free place.
shared uint cursors[MAX_EXPERTS + 2u];
#define CURSORS (push.bound_experts + 2u)
shared uint used_rows, used_tiles;

// The cursor of a choice's expert, or ~0 if another piece binds that expert.
uint cursor_of(uvec2 choice) {
    uint expert = indices[FIRST(0, F32) + choice.x * push.index_strides.x + choice.y * push.index_strides.y];
    if (expert >= push.all_experts) return push.bound_experts + uint(expert != ~0u);
    return expert - push.first_expert < push.bound_experts ? expert - push.first_expert : ~0u;
}

#define FOR_EACH_OWN(i, count) for (uint i = gl_LocalInvocationID.x; i < (count); i += gl_WorkGroupSize.x)

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    FOR_EACH_OWN(i, CURSORS) cursors[i] = 0u;
    if (gl_LocalInvocationID.x == 0u) used_rows = used_tiles = 0u;
    barrier();

    FOR_EACH_OWN(i, push.tokens * push.chosen) {
        uint cursor = cursor_of(uvec2(i / push.chosen, i % push.chosen));
        if (cursor < CURSORS) atomicAdd(cursors[cursor], 1u);
    }
    barrier();

    FOR_EACH_OWN(i, CURSORS) {
        uint count = cursors[i], first = atomicAdd(used_rows, count);
        uint tile = atomicAdd(used_tiles, (count + push.tile_rows - 1u) / push.tile_rows);
        uvec2 expert = i < push.bound_experts ? uvec2(i, i * push.bias_stride) : uvec2(~(i - push.bound_experts), 0u);
        cursors[i] = first;
        for (uint done = 0u; done < count; done += push.tile_rows) {
            tiles[tile++] = uvec4(first + done, min(push.tile_rows, count - done), expert);
        }
    }
    barrier();

    FOR_EACH_OWN(i, push.tokens * push.chosen) {
        uvec2 choice = uvec2(i / push.chosen, i % push.chosen);
        uint cursor = cursor_of(choice);
        if (cursor < CURSORS) rows[atomicAdd(cursors[cursor], 1u)] = choice;
    }
    FOR_EACH_OWN(i, push.max_tiles - used_tiles) tiles[used_tiles + i] = uvec4(0);
}
