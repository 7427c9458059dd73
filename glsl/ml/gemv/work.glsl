// Which weight rows and activation vectors a lane group of a GEMV kernel takes.
//
// A lane group multiplies ROWS weight rows (columns of the output) by VECTORS vectors (rows of the output), so that
// each load serves several sums. Its weight rows come in *row pairs* that are finished together: a gate's row and B's,
// or the two elements that RoPE rotates. The grid is (groups of row pairs, groups of vectors, batches).
// @shares gemv: Push
// @element a: u8
// @element b: u8
// @element gate: u8
// @element norm: u8
#ifndef GEMV_WORK_GLSL
#define GEMV_WORK_GLSL

#include "../lane_group.glsl"
#include "../rotary.glsl"
#include "../compensated.glsl"
#include "../matmul/problem.glsl"

// 2 or 4.
layout(constant_id = 10) const uint ROWS = 2u;
layout(constant_id = 11) const uint VECTORS = 1u;
const uint MAX_ROWS = 4u, MAX_VECTORS = 8u, ROW_PAIRS = ROWS / 2u;

// The format of the weights of an RMS norm of the vectors. They are applied as the vectors are loaded, and the division
// is left to the end, so that nothing waits for the sum of squares.
layout(constant_id = 13) const uint NORM_FORMAT = ABSENT;
const bool NORM = NORM_FORMAT != ABSENT;
// RoPE rotates the first ROTATED elements of each head. HEAD_SIZE is even.
layout(constant_id = 15) const uint ROTATED = 0u;
layout(constant_id = 16) const uint HEAD_SIZE = 2u;
// Whether the kernel's outer loop has only one iteration, and so needs no jump.
layout(constant_id = 28) const bool ONCE = false;
// Whether the vectors are all the choices of one token, and the output is the weighted sum of their experts' results.
// Each choice then has an equal part of the lane group's lanes. A piece must bind every expert.
layout(constant_id = 7) const bool MIXES = false;
// Whether consecutive row pairs go to different workgroups, rather than to the lane groups of one. A last iteration
// that is not full then takes a few lane groups of every workgroup, which spreads it over all the compute units.
layout(constant_id = 24) const bool INTERLEAVED = false;
// The lanes that share a weight row, and the vectors that have an output of their own.
const uint ROW_LANES = MIXES ? LANES / VECTORS : LANES, OUT_VECTORS = MIXES ? 1u : VECTORS;

uint row_lane() {
    return lane() % ROW_LANES;
}

uint own_choice() {
    return lane() / ROW_LANES;
}

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    Problem problem;
    float epsilon;
    // The stride between the vectors' positions, or if MIXES, between the tokens' expert weights.
    uint position_stride;
    // Indices pick each vector's expert, or its row of an output that is a table.
    uint index_batch_stride;
    uint index_stride;
    // The range of experts or table rows that is bound, and their total over all pieces.
    uint first_index;
    uint bound_indices;
    uint all_indices;
    // The stride between experts' biases.
    uint bias_stride;
} push;

// The `width` for a load whose columns are known to be in bounds.
const uint WHOLE_ROW = 0xffffffffu;

FLOAT_INPUT(0, A, load_x, A_FORMAT)
FLOAT_INPUT(7, OptionalNorm, load_norm, NORM_FORMAT)
layout(binding = 8) readonly buffer OptionalIndices { uint indices[]; };

struct Work {
    uint batch;
    uint first_vector;
    // The first of the lane group's row pairs.
    uint first_row_pair;
    // Which matrix of each operand it takes.
    uvec2 matrices;
    bool has_expert;
    bool is_skipped;
};

uint load_index(uint batch, uint vector) {
    return indices[FIRST(8, F32) + batch * push.index_batch_stride + vector * push.index_stride];
}

// False for a workgroup that has nothing to do. With experts, VECTORS is 1 unless the kernel MIXES.
bool find_work(out Work work) {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return false;
    uint place = INTERLEAVED ? lane_group() * lapilli_grid(push.launch).x + group.x : group.x * LANE_GROUPS + lane_group();
    work = Work(0u, group.y * VECTORS, place * ROW_PAIRS, uvec2(0), true, false);
    if (BATCHED) work.batch = group.z;
    if (!EXPERTS) {
        if (BATCHED) work.matrices = group.z / uvec2(PROBLEM.a_repeat, PROBLEM.b_repeat);
        return true;
    }
    // Barriers follow, so only the expert that the whole workgroup shares may decide whether it returns.
    uint common_expert = MIXES ? 0u : load_index(work.batch, group.y);
    uint expert = MIXES ? load_index(work.batch, min(own_choice(), PROBLEM.rows - 1u)) : common_expert;
    work.has_expert = expert < push.all_indices;
    work.is_skipped = expert == SKIPPED;
    work.matrices = uvec2(work.batch, work.has_expert ? expert - push.first_index : 0u);
    return MIXES || (common_expert < push.all_indices ? common_expert - push.first_index : 0u) < push.bound_indices;
}

// The two weight rows of a row pair. They may be out of bounds.
uvec2 rows_of(uint row_pair) {
    if (GATED) return uvec2(row_pair);
    uint pair = row_pair % (HEAD_SIZE / 2u);
    return pair < ROTATED / 2u ? 2u * (row_pair - pair) + places_of(pair, ROTATED) : 2u * row_pair + uvec2(0, 1);
}

// Where a row of the matrix starts. An index past the last is clamped and its results are dropped, so that the loads
// need no branch.
uint start_of_row(Work work, uint index) {
    return work.matrices.y * PROBLEM.b_batch_stride + min(index, PROBLEM.columns - 1u) * PROBLEM.b_stride;
}

// The same for one of the lane group's rows, and for one of its vectors.
uint row_start(Work work, uint row) {
    return start_of_row(work, rows_of(work.first_row_pair + row / 2u)[row % 2u]);
}

uint vector_start(Work work, uint vector) {
    uint index = min(work.first_vector + vector, PROBLEM.rows - 1u);
    return work.matrices.x * PROBLEM.a_batch_stride + index * PROBLEM.a_stride;
}

bool is_of_gate(uint row) {
    return GATED && row % 2u == 0u;
}

// What a lane has summed for one vector: the products with each row, and for the norm its squares.
struct LaneSums {
    vec4 products;
    float squares;
};

void clear(out LaneSums sums[MAX_VECTORS]) {
    [[unroll]] for (uint vector = 0u; vector < VECTORS; vector++) sums[vector] = LaneSums(vec4(0), 0.0);
}

void fold(inout LaneSums totals[MAX_VECTORS], inout LaneSums partials[MAX_VECTORS]) {
    [[unroll]] for (uint vector = 0u; vector < VECTORS; vector++) {
        fold(totals[vector].products, partials[vector].products);
        fold(totals[vector].squares, partials[vector].squares);
    }
}

#endif
