// The code that softmax and the norms share. A lane group reads its row to find the statistics, and again to scale it.
#ifndef NORMALIZE_GLSL
#define NORMALIZE_GLSL

#include "lane_group_reduce.glsl"
#include "strided.glsl"
#include "compensated.glsl"

// Whether the whole row is one tile, which then stays in registers between the passes.
layout(constant_id = 8) const bool ONE_TILE = false;
layout(constant_id = 9) const uint X_ACCESS = F32;
layout(constant_id = 10) const uint OUT_ACCESS = F32;

// The coordinates of this lane group's row. A lane group past the last row gets an empty row, since it must still take
// part in the reductions.
uvec3 lane_group_place(uvec3 group, uvec4 shape) {
    return place_of(group.x * LANE_GROUPS + lane_group(), shape);
}

#define FOR_EACH_TILE(tile) for (uint tile = 0u; tile < (ONE_TILE ? TILE : push.shape.w); tile += TILE)

#endif
