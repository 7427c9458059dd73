#version 460
// A team multiplies ROWS rows of the matrix at once, which share its loads of the vector.
// @variants REDUCE: subgroup shared
// @element matrix: any

#include "team.glsl"

layout(constant_id = 8) const uint ROWS = 1u;
const uint MAX_ROWS = 4u;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint rows;
    uint width;
} push;

PACKET_INPUT(0, Matrix, load_matrix, FORMAT)
QUAD_INPUT(1, X, load_x)
layout(binding = 2) readonly buffer OptionalAddend { float addend[]; };
layout(binding = 3) writeonly buffer Out { float products[]; };

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint first = (group.x * TEAMS + team()) * ROWS;

    // The addend is loaded first, so that the wait for it overlaps the wait for the matrix.
    float sums[MAX_ROWS], added[MAX_ROWS];
    [[unroll]] for (uint row = 0u; row < ROWS; row++) {
        sums[row] = added[row] = 0.0;
        bool adds = lapilli_bound(push.launch, 2u) && lane() == 0u && first + row < push.rows;
        if (adds) added[row] = addend[FIRST(2, F32) + first + row];
    }

    for (uint tile = 0u; tile < push.width; tile += TILE) {
        uvec4 weights[MAX_STEPS][MAX_ROWS];
        vec4 x[MAX_STEPS][2];
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            [[unroll]] for (uint row = 0u; row < ROWS; row++) {
                uint width = first + row < push.rows ? push.width : 0u;
                weights[step][row] = load_matrix((first + row) * push.width, column_of(tile, step), width);
            }
        }
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            [[unroll]] for (uint quad = 0u; quad < QUADS; quad++) {
                x[step][quad] = load_x(0u, column_of(tile, step) + 4u * quad, push.width);
            }
        }
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            [[unroll]] for (uint row = 0u; row < ROWS; row++) {
                [[unroll]] for (uint quad = 0u; quad < QUADS; quad++) {
                    sums[row] += dot(unpack_quad(FORMAT, weights[step][row], quad), x[step][quad]);
                }
            }
        }
    }

    [[unroll]] for (uint row = 0u; row < ROWS; row++) {
        float sum = sum_over(LANES, sums[row]);
        if (lane() == 0u && first + row < push.rows) products[FIRST(3, F32) + first + row] = sum + added[row];
    }
}
