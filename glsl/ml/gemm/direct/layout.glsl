// How `gemm_direct.comp` divides a step among its invocations, and how their registers become fragments.
//
// A subgroup accumulates one subtile over one *slice* of each step. A slice is up to four *chunks* of 64 along K. Four
// lanes share each line of B, and each holds two *vec8s* of a chunk: eight elements in four words. The four lanes'
// first vec8s are multiplied at once, and then their second ones. This permutes K, which is harmless because A is
// permuted in the same way.
#ifndef GEMM_DIRECT_LAYOUT_GLSL
#define GEMM_DIRECT_LAYOUT_GLSL

#include "../../matmul/mma.glsl"

// The slices of a step, and the number of *parts* in which each slice of A is staged in shared memory.
layout(constant_id = 30) const uint SLICES = 1u;
layout(constant_id = 31) const uint PARTS = 1u;
// Whether sums keep about 20 bits of both operands rather than 11. Each value is then a high and a low f16, the tile
// has 8 rows, and its fragments have their low halves as rows 8 to 15.
layout(constant_id = 32) const bool HIGH_LOW = false;
// Whether fragments are 16 × 8 × 16 of f16, and laid out as for NVIDIA's `mma.sync`, so that they can be filled from
// registers. Otherwise B's fragments pass through shared memory that is private to the subgroup.
layout(constant_id = 33) const bool MMA_LAYOUT = false;

const uint SLICE_K = TILE_K / SLICES, CHUNKS = SLICE_K / 64u, PART_CHUNKS = CHUNKS / PARTS;
const uint DOWN = TILE_ROWS / SUBTILE_ROWS, ACROSS = TILE_COLUMNS / SUBTILE_COLUMNS;
const uint SUBGROUPS = SLICES * DOWN * ACROSS, INVOCATIONS = SUBGROUPS * SUBGROUP;
// A's lines come in bands of 16.
const uint SUBTILE_BANDS = HIGH_LOW ? 1u : SUBTILE_ROWS / 16u, BANDS = DOWN * SUBTILE_BANDS;
// The fragments in a band, across a subtile, and along the 32 elements that four vec8s make.
const uint BAND_HEIGHT = 16u / FRAGMENT_ROWS, SUBTILE_WIDTH = SUBTILE_COLUMNS / FRAGMENT_COLUMNS;
const uint VEC8_STEPS = 32u / FRAGMENT_K;
// A subtile's columns of the output.
const uint SUBTILE_OUTPUTS = GATED ? SUBTILE_COLUMNS / 2u : SUBTILE_COLUMNS;

#define LANE (gl_SubgroupInvocationID % SUBGROUP)
#define OWN_SLICE (gl_SubgroupID / (DOWN * ACROSS) % SLICES)
#define OWN_DOWN (gl_SubgroupID / ACROSS % DOWN)
#define OWN_ACROSS (gl_SubgroupID % ACROSS)

// The stages of A, and then each subgroup's space for B. After the main loop it holds a band of each subtile's sums.
const uint STAGE_CHUNKS = SLICES * PART_CHUNKS, STAGE_PITCH = 8u * STAGE_CHUNKS + (MMA_LAYOUT ? 0u : 1u);
const uint STAGE = 16u * BANDS * STAGE_PITCH, B_PITCH = 5u, B_ROOM = MMA_LAYOUT ? 0u : SUBTILE_COLUMNS * B_PITCH;
const uint STRIP_PITCH = SUBTILE_COLUMNS / 4u + 1u, STRIP = 16u * STRIP_PITCH;
const uint LOOP_PACKETS = STAGES * STAGE + SUBGROUPS * B_ROOM;
shared uvec4 stages[LOOP_PACKETS > SUBGROUPS * STRIP ? LOOP_PACKETS : SUBGROUPS * STRIP];

// Clamps a prefetched step to the tile's last, which avoids a branch.
uint existing_step(Tile tile, uint step) {
    return min(step, (tile.end - 1u) / TILE_K * TILE_K);
}

// Vulkan leaves the fragment layout to the driver, so every workgroup checks it while its first loads are in flight. If
// it is not that of `mma.sync`, `repair.glsl` computes the tile.
shared uvec4 sample_matrix[32];
shared bool layout_differs;

// Two f16 elements whose values encode their positions.
uint sample_word(uint line, uint k) {
    return (0x3c00u + 16u * line + k) * 0x10001u + 0x10000u;
}

// A barrier must follow.
void check_layout() {
    if (!MMA_LAYOUT || gl_SubgroupID != 0u) return;
    EACH(i, 4u) sample_matrix[LANE][i] = sample_word(LANE / 2u, LANE % 2u * 8u + 2u * i);
    if (LANE == 0u) layout_differs = false;
    subgroupBarrier();

    Left left;
    Right right;
    coopMatLoad(left, sample_matrix, 0u, 2u, gl_CooperativeMatrixLayoutRowMajor);
    coopMatLoad(right, sample_matrix, 0u, 2u, gl_CooperativeMatrixLayoutColumnMajor);
    uvec4 words;
    EACH(i, 4u) words[i] = sample_word(LANE / 4u + i % 2u * 8u, LANE % 4u * 2u + i / 2u * 8u);
    Left expected_left = left_from(words);
    Right expected_right = right_from(words.xz);
    bool differs = false;
    EACH(i, 8u) differs = differs || float(left[i]) != float(expected_left[i]);
    EACH(i, 4u) differs = differs || float(right[i]) != float(expected_right[i]);
    if (differs) layout_differs = true;
}

#endif
