// What both kernels of a matrix-vector product are told, and which rows and vectors a team takes.
//
// A team multiplies ROWS rows by VECTORS vectors, so that each load serves several products. Its rows come in
// *couples* that are finished together: a gate's row and the matrix's, or the two elements that RoPE turns.
// The grid is groups of couples, by groups of vectors, by batches. Strides are in elements, or in blocks for a
// quantized matrix.
#ifndef MATVEC_PROBLEM_GLSL
#define MATVEC_PROBLEM_GLSL

#include "../team.glsl"
#include "../rotary.glsl"
#include "../compensated.glsl"

// 2 or 4.
layout(constant_id = 10) const uint ROWS = 2u;
layout(constant_id = 11) const uint VECTORS = 1u;
const uint MAX_ROWS = 4u, MAX_VECTORS = 8u, COUPLES = ROWS / 2u;

// Whether there are several batches. Finding one takes a division, which would delay a small product's first load.
layout(constant_id = 12) const bool BATCHED = false;
// Whether the vectors are RMS-normalized. The weights of the norm are applied as they are loaded, and the division
// is left to the end, so that nothing waits for the sum of squares.
layout(constant_id = 13) const bool NORM = false;
// Whether a couple's first row is of the gate, which has the matrix's format and strides.
layout(constant_id = 14) const bool GATED = false;
// RoPE turns the first ROTATED elements of each head. HEAD_SIZE is even.
layout(constant_id = 15) const uint ROTATED = 0u;
layout(constant_id = 16) const uint HEAD_SIZE = 2u;
// Whether the kernel's outer loop has only one turn, and so needs no jump.
layout(constant_id = 28) const bool ONCE = false;
// Whether a lane adds so many terms that its sums must be compensated.
layout(constant_id = 29) const bool COMPENSATED = false;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint rows;
    uint width;
    uint vectors;
    uint inner_batches;
    uint matrix_stride;
    uint x_stride;
    // From one vector's results to the next's, and from one row's to the next's.
    uvec2 out_strides;
    uvec2 residual_strides;
    // Along the outer and the inner axis of batches.
    uvec2 matrix_batch_strides;
    uvec2 x_batch_strides;
    uvec2 out_batch_strides;
    uvec2 residual_batch_strides;
    float scale;
    float epsilon;
    uint position_stride;
    uint index_stride;
    // With indices, the output is these rows of a table.
    uint first_table_row;
    uint table_rows;
} push;

F32_PACKET_INPUT(2, X, load_x)
F32_PACKET_INPUT(3, OptionalNorm, load_norm)

struct Work {
    uvec2 batch;
    uint first_vector;
    // The team's.
    uint first_couple;
};

Work find_work(uvec3 group) {
    uvec2 batch = BATCHED ? uvec2(group.z / push.inner_batches, group.z % push.inner_batches) : uvec2(0);
    return Work(batch, group.y * VECTORS, (group.x * TEAMS + team()) * COUPLES);
}

uint offset_of(uvec2 place, uvec2 strides) {
    return place.x * strides.x + place.y * strides.y;
}

// They may lie past the last row.
uvec2 rows_of(uint couple) {
    if (GATED) return uvec2(couple);
    uint pair = couple % (HEAD_SIZE / 2u);
    return pair < ROTATED / 2u ? 2u * (couple - pair) + places_of(pair, ROTATED) : 2u * couple + uvec2(0, 1);
}

// Where one of the team's rows and vectors start. Past the last they give the last, whose results are then
// dropped: that keeps branches away from the loads.
uint row_start(Work work, uint row) {
    uint index = min(rows_of(work.first_couple + row / 2u)[row % 2u], push.rows - 1u);
    return offset_of(work.batch, push.matrix_batch_strides) + index * push.matrix_stride;
}

uint vector_start(Work work, uint vector) {
    uint index = min(work.first_vector + vector, push.vectors - 1u);
    return offset_of(work.batch, push.x_batch_strides) + index * push.x_stride;
}

bool is_of_gate(uint row) {
    return GATED && row % 2u == 0u;
}

// What a lane has summed for one vector: the products with each row, and for the norm its squares.
struct Sums {
    vec4 products;
    float squares;
};

void clear(out Sums sums[MAX_VECTORS]) {
    [[unroll]] for (uint vector = 0u; vector < VECTORS; vector++) sums[vector] = Sums(vec4(0), 0.0);
}

void fold(inout Sums totals[MAX_VECTORS], inout Sums partials[MAX_VECTORS]) {
    [[unroll]] for (uint vector = 0u; vector < VECTORS; vector++) {
        fold(totals[vector].products, partials[vector].products);
        fold(totals[vector].squares, partials[vector].squares);
    }
}

#endif
