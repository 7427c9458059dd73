#version 460
// A GEMM on cooperative matrices that loads B from memory straight into each subgroup's fragments. That suits a linear
// layer with up to a few hundred rows, where the weights are most of the traffic, and it lets each lane dequantize
// weights in its registers. Both operands are contiguous along K, in whole vec8s.
// @variants WEIGHTS: f16 bf16 small_codebook large_codebook
// @element a: u8
// @element b: u8
// @element gate: u8

#ifdef WEIGHTS_BF16
#define OPERAND_BF16
#endif
#ifdef WEIGHTS_LARGE_CODEBOOK
#define CODEBOOK_LARGE
#endif
#if defined(WEIGHTS_SMALL_CODEBOOK) || defined(WEIGHTS_LARGE_CODEBOOK)
#define WEIGHTS_QUANTIZED
#endif

#extension GL_KHR_shader_subgroup_vote : require
#include "gemm/fragments.glsl"
#include "gemm/direct/layout.glsl"

// A subgroup loads its subtile's lines of B in *passes*, four lanes to a line. If GATED, the first half are the gate's.
const uint PASS_LINES = (SUBGROUP + 3u) / 4u, PASSES = SUBTILE_COLUMNS / PASS_LINES;
uint line_starts[PASSES];

bool is_of_gate(uint pass) {
    return GATED && pass < PASSES / 2u;
}

#ifdef WEIGHTS_QUANTIZED
#include "gemm/direct/quantized.glsl"
#else
#include "gemm/direct/floats.glsl"
#endif
#include "gemm/direct/activations.glsl"
#include "gemm/direct/repair.glsl"

const uint SUBTILE_HEIGHT = SUBTILE_BANDS * BAND_HEIGHT;
#define EACH_SUM(i, j) EACH(i, SUBTILE_HEIGHT) EACH(j, SUBTILE_WIDTH)

// Tensor cores truncate as they accumulate. So if HIGH_LOW, `sums` is added to `totals` and cleared every two chunks,
// and the products of the weights' low parts are accumulated separately.
Sums sums[SUBTILE_HEIGHT][SUBTILE_WIDTH], totals[SUBTILE_HEIGHT][SUBTILE_WIDTH], low_sums[SUBTILE_HEIGHT][SUBTILE_WIDTH];

Right rights[VEC8_STEPS][SUBTILE_WIDTH];

void make_rights(uint chunk, uint vec8, bool is_low) {
    if (MMA_LAYOUT) {
        EACH(j, SUBTILE_WIDTH) {
            uvec4 words = weight_vec8(j, chunk, vec8, is_low);
            EACH(step, VEC8_STEPS) rights[step][j] = right_from(step == 0u ? words.xy : words.zw);
        }
        return;
    }
    uint room = STAGES * STAGE + gl_SubgroupID * B_ROOM;
    subgroupBarrier();
    EACH(pass, PASSES) {
        stages[room + (pass * PASS_LINES + LANE / 4u) * B_PITCH + LANE % 4u] = weight_vec8(pass, chunk, vec8, is_low);
    }
    subgroupBarrier();
    EACH(step, VEC8_STEPS) EACH(j, SUBTILE_WIDTH) {
        uint at = room + j * FRAGMENT_COLUMNS * B_PITCH + step * FRAGMENT_K / 8u;
        coopMatLoad(rights[step][j], stages, at, B_PITCH, gl_CooperativeMatrixLayoutColumnMajor);
    }
}

void multiply(Tile tile, uint stage, uint chunk, uint vec8, bool is_low) {
    make_rights(chunk, vec8, is_low);
    EACH(i, SUBTILE_HEIGHT) {
        // Most experts fill only part of a tile.
        if (EXPERTS && i >= BAND_HEIGHT && OWN_DOWN * SUBTILE_ROWS + i * FRAGMENT_ROWS >= tile.height) continue;
        EACH(step, VEC8_STEPS) {
            Left left = load_left(stage, chunk % PART_CHUNKS, vec8, i, step);
            EACH(j, SUBTILE_WIDTH) {
                if (is_low) low_sums[i][j] = coopMatMulAdd(left, rights[step][j], low_sums[i][j]);
                else sums[i][j] = coopMatMulAdd(left, rights[step][j], sums[i][j]);
            }
        }
    }
}

void multiply_chunk(Tile tile, uint step, uint stage, uint chunk) {
    EACH(vec8, 2u) {
        multiply(tile, stage, chunk, vec8, false);
#ifdef WEIGHTS_QUANTIZED
        if (HIGH_LOW) multiply(tile, stage, chunk, vec8, true);
#else
        reload(tile, step + TILE_K, chunk, vec8);
#endif
    }
    if (HIGH_LOW && (chunk % 2u == 1u || CHUNKS == 1u)) EACH_SUM(i, j) {
        totals[i][j] = totals[i][j] + sums[i][j];
        sums[i][j] = Sums(0.0);
    }
}

// Loads return in order, so A's loads, which hit the cache, are issued before those of the next weights.
void sum_part(Tile tile, uint step, uint part, inout uint stage) {
    barrier();
    stash(STAGES == 2u ? STAGE - stage : stage);
    fetch(tile, step, part + STAGES);
#ifdef WEIGHTS_QUANTIZED
    if (PARTS > 1u && part == 0u) load_weights(tile, step + TILE_K);
#endif
    if (STAGES == 1u) barrier();
    EACH(chunk, PART_CHUNKS) multiply_chunk(tile, step, stage, part * PART_CHUNKS + chunk);
    if (STAGES == 2u) stage = STAGE - stage;
}

void sum_tile(Tile tile, bool is_first_attempt) {
    EACH(pass, PASSES) {
        uint column = OWN_ACROSS * SUBTILE_OUTPUTS + (pass * PASS_LINES + LANE / 4u) % SUBTILE_OUTPUTS;
        line_starts[pass] = b_column_start(tile, column);
    }
    find_rows(tile);
    fetch(tile, tile.begin, 0u);
    load_first_weights(tile);
    if (is_first_attempt) {
        check_layout();
        guess_peaks();
#ifdef WEIGHTS_QUANTIZED
        fill_codebook();
#endif
    }
    barrier();
    EACH_SUM(i, j) sums[i][j] = totals[i][j] = low_sums[i][j] = Sums(0.0);

    uint stage = 0u;
    if (STAGES == 2u) {
        stash(stage);
        fetch(tile, tile.begin, 1u);
    }
    [[dont_unroll]] for (uint step = tile.begin; step < tile.end; step += TILE_K) {
#ifdef WEIGHTS_QUANTIZED
        unpack_weights(tile, step);
        if (PARTS == 1u) load_weights(tile, step + TILE_K);
#endif
        // Unrolled by hand: NVIDIA's compiler does not unroll a loop with a barrier, and would spill the weights.
        sum_part(tile, step, 0u, stage);
        if (PARTS > 1u) sum_part(tile, step, 1u, stage);
        if (PARTS > 2u) sum_part(tile, step, 2u, stage);
        if (PARTS > 3u) sum_part(tile, step, 3u, stage);
    }
    if (HIGH_LOW) EACH_SUM(i, j) sums[i][j] = totals[i][j] + low_sums[i][j];
}

// A barrier for the subgroups that share a subtile.
void slices_barrier() {
    if (SLICES > 1u) barrier();
    else subgroupBarrier();
}

// Adds up one vec4 over all slices, and undoes the operands' scales. `at` is its index in the first slice's strips.
vec4 gather_vec4(uint at, float row_factor) {
    vec4 high = vec4(0), low = vec4(0);
    EACH(slice, SLICES) {
        uint in_slice = at + slice * DOWN * ACROSS * STRIP;
        high += uintBitsToFloat(stages[in_slice]);
        if (HIGH_LOW) low += uintBitsToFloat(stages[in_slice + 8u * STRIP_PITCH]);
    }
    precise vec4 sums = (HIGH_LOW ? high + low / LOW_SCALE : high) * (1.0 / WEIGHT_SCALE) * row_factor;
    return sums;
}

// Delivers a band of the subtile from its slices' strips. The subgroups of those slices share the work.
void deliver_band(Tile tile, uint top) {
    const uint BAND_ROWS = HIGH_LOW ? 8u : 16u, SUBTILE_VEC4S = SUBTILE_OUTPUTS / 4u;
    const uint ROW_STEP = (SLICES * SUBGROUP + SUBTILE_VEC4S - 1u) / SUBTILE_VEC4S;
    const uint ROUNDS = (BAND_ROWS + ROW_STEP - 1u) / ROW_STEP;
    const uint COUNT = ROLLED ? 1u : ROUNDS < MAX_STACK ? ROUNDS : MAX_STACK;
    uint own = OWN_SLICE * SUBGROUP + LANE, x = own % SUBTILE_VEC4S;
    [[dont_unroll]] for (uint y = own / SUBTILE_VEC4S; y < BAND_ROWS; y += COUNT * ROW_STEP) {
        Stack stack = Stack(top + y, ROW_STEP, OWN_ACROSS * SUBTILE_OUTPUTS + 4u * x, COUNT, NO_VEC4S);
        EACH(i, COUNT) {
            uint row = stack.row + i * ROW_STEP, at = gl_SubgroupID % (DOWN * ACROSS) * STRIP + (y + i * ROW_STEP) * STRIP_PITCH + x;
            float factor = CONVERTS ? inverse_row_scale(row_peaks[row]) : A_SCALED ? inverse_row_scale(a_peak_of(tile, row)) : 1.0;
            stack.vec4s[i] = Sums4(gather_vec4(GATED ? at + SUBTILE_VEC4S : at, factor), GATED ? gather_vec4(at, factor) : vec4(0));
        }
        repair(tile, stack);
        deliver(tile, stack);
    }
}

// The sums go through shared memory, a band of each subtile at a time.
void write_tile(Tile tile) {
    barrier();
    [[dont_unroll]] for (uint band = 0u; band < SUBTILE_BANDS && 16u * band < tile.height; band++) {
        // Only constant indices keep the sums in registers.
        EACH(i, SUBTILE_HEIGHT) if (i / BAND_HEIGHT == band) EACH(j, SUBTILE_WIDTH) {
            uint at = gl_SubgroupID * STRIP + i % BAND_HEIGHT * FRAGMENT_ROWS * STRIP_PITCH + j * FRAGMENT_COLUMNS / 4u;
            coopMatStore(sums[i][j], stages, at, STRIP_PITCH, gl_CooperativeMatrixLayoutRowMajor);
        }
        slices_barrier();
        deliver_band(tile, OWN_DOWN * SUBTILE_ROWS + 16u * band);
        if (SUBTILE_BANDS > 1u) slices_barrier();
    }
}

void main() {
    Tile tile;
    if (!first_tile(tile)) return;
    [[dont_unroll]] do {
        bool is_first_attempt = true, tries_again;
        [[dont_unroll]] do {
            sum_tile(tile, is_first_attempt);
            tries_again = CONVERTS && is_first_attempt && corrects_peaks();
            is_first_attempt = false;
        } while (tries_again);
        write_tile(tile);
        conclude(tile);
    } while (next_tile(tile));
}
