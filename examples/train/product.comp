#version 460
// C = A B, where A is m by k and B is k by n. Each workgroup makes one tile of C, from pieces of A and B
// that it stages in shared memory. One dispatch sums the terms from `start` to `end`.

#extension GL_EXT_control_flow_attributes : require
#include <lapilli.glsl>

layout(constant_id = 0) const bool A_IS_TRANSPOSED = false;
layout(constant_id = 1) const bool B_IS_TRANSPOSED = false;
// The invocations across and down a tile, and the elements across and down that each of them makes.
layout(local_size_x_id = 2, local_size_y_id = 3) in;
layout(constant_id = 4) const uint EACH = 1;
// The terms that are staged at once.
layout(constant_id = 5) const uint DEPTH = 1;

const uint ACROSS = gl_WorkGroupSize.x, DOWN = gl_WorkGroupSize.y;
const uint COLUMNS = ACROSS * EACH, ROWS = DOWN * EACH;

layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) buffer C { float c[]; };

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint m, n, k;
    uint start, end;
} push;

#define FIRST(binding) (lapilli_offset(push.launch, binding) / 4u)

shared float staged_a[DEPTH * ROWS];
shared float staged_b[DEPTH * COLUMNS];

// Stages `COUNT` rows of A or columns of B from `first` on, of which the matrix has `side`, with zeros past its
// edges. Neighbouring invocations read neighbouring elements, whichever way the matrix lies.
#define STAGE(staged, matrix, binding, COUNT, first, side, TERMS_ARE_ADJACENT)                       \
    for (uint i = gl_LocalInvocationIndex; i < DEPTH * COUNT; i += ACROSS * DOWN) {                  \
        uvec2 place = TERMS_ARE_ADJACENT ? uvec2(i / DEPTH, i % DEPTH) : uvec2(i % COUNT, i / COUNT); \
        uint line = first + place.x, term = first_term + place.y;                                    \
        uint index = TERMS_ARE_ADJACENT ? line * push.k + term : term * side + line;                 \
        float value = 0.0;                                                                           \
        if (line < side && term < push.end) value = matrix[FIRST(binding) + index];                  \
        staged[place.y * COUNT + place.x] = value;                                                   \
    }

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec2 corner = group.xy * uvec2(COLUMNS, ROWS), own = gl_LocalInvocationID.xy;

    float sums[EACH * EACH];
    [[unroll]] for (uint i = 0; i < EACH * EACH; i++) sums[i] = 0.0;

    for (uint first_term = push.start; first_term < push.end; first_term += DEPTH) {
        STAGE(staged_a, a, 0, ROWS, corner.y, push.m, !A_IS_TRANSPOSED)
        STAGE(staged_b, b, 1, COLUMNS, corner.x, push.n, B_IS_TRANSPOSED)
        barrier();
        for (uint term = 0; term < DEPTH; term++) {
            [[unroll]] for (uint i = 0; i < EACH * EACH; i++) {
                sums[i] += staged_a[term * ROWS + i / EACH * DOWN + own.y]
                    * staged_b[term * COLUMNS + i % EACH * ACROSS + own.x];
            }
        }
        barrier();
    }

    [[unroll]] for (uint i = 0; i < EACH * EACH; i++) {
        uint row = corner.y + i / EACH * DOWN + own.y, column = corner.x + i % EACH * ACROSS + own.x;
        if (row < push.m && column < push.n) {
            uint index = FIRST(2) + row * push.n + column;
            c[index] = push.start == 0 ? sums[i] : c[index] + sums[i];
        }
    }
}
