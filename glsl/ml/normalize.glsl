// What softmax and rms_norm share. A team passes over its row twice: for a statistic, then to scale it.
#ifndef NORMALIZE_GLSL
#define NORMALIZE_GLSL

#include "team.glsl"

// Whether a row is one tile, which then stays in registers between the passes.
layout(constant_id = 8) const bool ONE_TILE = false;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint rows;
    uint width;
    float epsilon;
} push;

QUAD_INPUT(0, X, load_x)
QUAD_OUTPUT(1, Out, store)

struct Row {
    uint start;
    uint width;
};

// A team past the last row gets an empty one, since it must still take part in the reductions.
Row team_row(uvec3 group) {
    uint row = group.x * TEAMS + team();
    return Row(row * push.width, row < push.rows ? push.width : 0u);
}

#define FOR_EACH_TILE(tile) for (uint tile = 0u; tile < (ONE_TILE ? TILE : push.width); tile += TILE)

#endif
