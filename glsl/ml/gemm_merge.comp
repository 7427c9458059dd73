#version 460
// Adds up the partial sums of a GEMM's split tiles, and runs the epilogue. The grid is (tiles, parts of a tile).

#include "gemm/split.glsl"

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    Tile tile = tile_at(group.x);
    uint first = group.y * MERGE_WIDTH * gl_WorkGroupSize.x;
    if (first < tile.height * ROW_VEC4S) merge(tile, first);
}
