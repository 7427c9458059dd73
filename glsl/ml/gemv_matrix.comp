#version 460
// A GEMV with quantized weights for up to 8 vectors, on NVIDIA's cooperative matrices. It fuses the same steps as the
// other GEMVs, except the update and experts. It needs no dispatch to pack the vectors or to reduce over K.
//
// The weights are the left operand. A *group* of eight row pairs makes its 16 rows, and a workgroup takes every
// `grid.x`th group. Each subgroup takes a *slice* of 128 along K, and keeps that slice of every vector in its registers
// while it passes over the groups. A *sweep* is one such pass, after which the subgroups move on to the next slices.
// @variants CODEBOOK: small large

#extension GL_KHR_shader_subgroup_vote : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define NATIVE_F16
#define STORES_HALVES
#define REDUCE_SUBGROUP

#include "gemv/ending.glsl"
#include "gemv/weights.glsl"
#include "row_scale.glsl"

// Whether sums keep about 20 bits of both operands rather than 11. Each value is then a high and a low f16.
layout(constant_id = 32) const bool HIGH_LOW = false;
// The subgroups of a workgroup.
layout(constant_id = 30) const uint SLICES = 1u;
// The groups whose weights are in flight: 1 or 2.
layout(constant_id = 26) const uint STAGES = 1u;
// The most groups that a workgroup takes.
layout(constant_id = 21) const uint GROUPS = 1u;

#define Operand float16_t
#define Left coopmat<Operand, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define Right coopmat<Operand, gl_ScopeSubgroup, 16, 8, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, 16, 8, gl_MatrixUseAccumulator>
#define EACH(i, count) [[unroll]] for (uint i = 0u; i < (count); i++)
#include "matmul/mma.glsl"
#include "quant/common/halves.glsl"

// Vulkan leaves the fragment layout to the driver, so the kernel checks it while its first loads are in flight. Line
// `n` of both operands is `n + 1` times the numbers 1 to 16, and only the correct pairing gives their sum of squares.
bool has_mma_layout() {
    const float SUM_OF_SQUARES = 1496.0;
    float line = float(gl_SubgroupInvocationID / 4u + 1u), quarter = float(gl_SubgroupInvocationID % 4u);
    f16vec2 early = f16vec2(4.0 * quarter + vec2(1, 2)), late = early + 2.0hf;
    float16_t upper = float16_t(line), lower = upper + 8.0hf;
    uvec4 words = uvec4(packFloat2x16(upper * early), packFloat2x16(lower * early), packFloat2x16(upper * late),
                        packFloat2x16(lower * late));
    Sums sums = coopMatMulAdd(left_from(words), right_from(words.xz), Sums(0.0));
    vec4 expected = SUM_OF_SQUARES * (line + vec4(0, 0, 8, 8)) * (2.0 * quarter + vec4(1, 2, 1, 2));
    return subgroupAll(vec4(sums[0], sums[1], sums[2], sums[3]) == expected);
}

#define LANE (gl_SubgroupInvocationID % 32u)
#define OWN_SLICE gl_SubgroupID
const uint INVOCATIONS = 32u * SLICES, SLICE_PAIRS = 4u, GROUP_ROW_PAIRS = 8u;
// The sums of a group with all the vectors. They are ordered by their index within a lane's fragment, and then by lane.
const uint GROUP_SUMS = 128u, STAGED_SUMS = STAGES * GROUP_SUMS;

// Each slice's sums for the current groups, double-buffered to save a barrier, and their totals over slices and sweeps.
shared float partials[2u * SLICES * STAGED_SUMS], totals[GROUPS * GROUP_SUMS];
shared float slice_squares[SLICES * VECTORS];

uint first_group, grid_width;

uint row_pair_of(uint group, uint member) {
    return (first_group + group * grid_width) * GROUP_ROW_PAIRS + member;
}

// The lane's pair of runs in a sweep. Past K it is clamped, and multiplied by zeros.
uint own_pair(uint sweep) {
    return min((sweep * SLICES + OWN_SLICE) * SLICE_PAIRS + LANE % 4u, PROBLEM.k_len / QUANT_PAIR_LEN - 1u);
}

QuantBits[2] load_row_pair(Work work, uint group, uint sweep) {
    uvec2 rows = rows_of(row_pair_of(group, LANE / 4u));
    uvec2 starts = uvec2(start_of_row(work, rows.x), start_of_row(work, rows.y));
    QuantBits bits[2];
    if (GATED) bits[0] = load_gate(starts.x, own_pair(sweep));
    else bits[0] = load_matrix(starts.x, own_pair(sweep));
    bits[1] = load_matrix(starts.y, own_pair(sweep));
    return bits;
}

// The slice of the vectors, as high and low parts if HIGH_LOW.
Right highs[8], lows[8];
// The inverse scales of the two vectors whose sums the lane holds, and the squares of the vector that it loads.
vec2 factors;
float squares = 0.0;

// A vec4 in the order of `half_vec4`.
uvec2 narrow(vec4 vec) {
    return uvec2(to_f16_pair(vec.xz), to_f16_pair(vec.yw));
}

// The first 11 bits of each value, which f16 then holds exactly unless the value is subnormal there.
vec4 high_part(vec4 vec) {
    return uintBitsToFloat(floatBitsToUint(vec) & 0xffffe000u);
}

// Loads the values of one vector that multiply the lane's pair of runs, applies the norm's weights, and scales them
// into f16's range.
void take_slice(Work work, uint sweep, float poison) {
    vec4 vec4s[8], largest = vec4(0), own_squares = vec4(0);
    EACH(i, 8u) {
        uint column = quant_column(own_pair(sweep), i / 4u) + i % 4u * 4u;
        vec4s[i] = load_x(vector_start(work, LANE / 4u), column, WHOLE_ROW);
        if (NORM) {
            own_squares += vec4s[i] * vec4s[i];
            vec4s[i] *= load_norm(0u, column, WHOLE_ROW);
        }
        largest = max(largest, abs(vec4s[i]));
    }
    // A mask avoids a branch, which would separate the loads from their uses.
    uint exists = -uint((sweep * SLICES + OWN_SLICE) * SLICE_PAIRS + LANE % 4u < PROBLEM.k_len / QUANT_PAIR_LEN) | OPAQUE_ZERO;
    if (NORM) squares += uintBitsToFloat(floatBitsToUint(dot(own_squares, vec4(1))) & exists);
    uint peak = floatBitsToUint(max(max(largest.x, largest.y), max(largest.z, largest.w))) & exists;
    EACH(i, 2u) peak = max(peak, subgroupShuffleXor(peak, 1u << i));

    float inverse = poison * inverse_row_scale(peak);
    factors = vec2(subgroupShuffle(inverse, LANE % 4u * 8u), subgroupShuffle(inverse, LANE % 4u * 8u + 4u));
    EACH(i, 8u) {
        precise vec4 vec = vec4s[i] * uintBitsToFloat(floatBitsToUint(row_scale(peak)) & exists);
        highs[i] = right_from(narrow(HIGH_LOW ? high_part(vec) : vec));
        if (HIGH_LOW) lows[i] = right_from(narrow(vec - high_part(vec)));
    }
}

Left weights_of(HalfRun upper[2], HalfRun lower[2], uint vec, bool is_low) {
    uint run = vec / 4u;
    return left_from(uvec4(half_vec4(upper[run], run, vec % 4u, is_low), half_vec4(lower[run], run, vec % 4u, is_low)).xzyw);
}

// Multiplies a group by the slice, and stores the sums in `partials` from `first_partial` on.
void multiply(QuantBits bits[2], uint sweep, uint first_partial) {
    HalfRun upper[2] = half_runs(decode_pair(bits[0], own_pair(sweep)));
    HalfRun lower[2] = half_runs(decode_pair(bits[1], own_pair(sweep)));
    // Tensor cores truncate as they accumulate, so the small products are summed separately.
    Sums sums = Sums(0.0), low_sums = Sums(0.0);
    EACH(i, 8u) {
        Left weights = weights_of(upper, lower, i, false);
        sums = coopMatMulAdd(weights, highs[i], sums);
        if (HIGH_LOW) low_sums = coopMatMulAdd(weights, lows[i], low_sums);
        if (HIGH_LOW) low_sums = coopMatMulAdd(weights_of(upper, lower, i, true), highs[i], low_sums);
    }
    EACH(i, 4u) partials[first_partial + 32u * i + LANE] = (HIGH_LOW ? sums[i] + low_sums[i] : sums[i]) * factors[i % 2u];
}

// Adds up the slices' sums for `count` groups from `first` on. The whole workgroup must call it.
void add_partials(uint first_partial, uint first, uint count, bool is_first_sweep) {
    barrier();
    [[dont_unroll]] for (uint at = invocation(); at < count * GROUP_SUMS; at += INVOCATIONS) {
        vec2 sums = vec2(0);
        EACH(slice, SLICES) sums[slice % 2u] += partials[first_partial + slice * STAGED_SUMS + at];
        totals[first * GROUP_SUMS + at] = sums.x + sums.y + (is_first_sweep ? 0.0 : totals[first * GROUP_SUMS + at]);
    }
}

// An invocation finishes the same vector of every row pair that it takes.
Ending own_ending(Work work, uint item) {
    return load_ending(work, row_pair_of(item / (GROUP_ROW_PAIRS * VECTORS), item / VECTORS % GROUP_ROW_PAIRS), item % VECTORS);
}

void finish_row_pairs(Work work, uint groups, Ending ending) {
    uint vector = invocation() % VECTORS;
    float all_squares = 0.0;
    EACH(slice, (NORM ? SLICES : 0u)) all_squares += slice_squares[slice * VECTORS + vector];
    uint item = invocation();
    [[dont_unroll]] while (item < groups * GROUP_ROW_PAIRS * VECTORS) {
        uint group = item / (GROUP_ROW_PAIRS * VECTORS), member = item / VECTORS % GROUP_ROW_PAIRS;
        uint at = group * GROUP_SUMS + vector % 2u * 32u + 4u * member + vector / 2u;
        vec2 sums = vec2(totals[at], totals[at + 64u]) * (1.0 / WEIGHT_SCALE);
        finish(work, ending, sums, all_squares, true);
        item += INVOCATIONS;
        if (GROUPS * GROUP_ROW_PAIRS * VECTORS <= INVOCATIONS) break;
        ending = own_ending(work, item);
    }
}

void main() {
    Work work;
    uvec3 place;
    if (!find_work(work) || !lapilli_group(push.launch, place)) return;
    first_group = place.x;
    grid_width = lapilli_grid(push.launch).x;
    uint row_pairs = GATED ? PROBLEM.columns : (PROBLEM.columns + 1u) / 2u, groups = GROUPS;
    [[dont_unroll]] while (groups > 1u && row_pair_of(groups - 1u, 0u) >= row_pairs) groups--;

    // The stages are unrolled by hand, because NVIDIA's compiler does not unroll so long a loop.
    QuantBits early[2] = load_row_pair(work, 0u, 0u), late[2];
    if (STAGES > 1u) late = load_row_pair(work, 1u, 0u);
    if (HAS_CODEBOOK) {
        fill_codebook();
        barrier();
    }
    // An unexpected layout makes the sums NaN, which sends them to the slow path.
    float poison = has_mma_layout() ? 1.0 : NOT_A_NUMBER;

    uint sweep = 0u, room = 0u;
    bool goes_on;
    [[dont_unroll]] do {
        goes_on = !ONCE && (sweep + 1u) * SLICES * SLICE_PAIRS * QUANT_PAIR_LEN < PROBLEM.k_len;
        take_slice(work, sweep, poison);

        uint first = 0u;
        bool ends_sweep;
        [[dont_unroll]] do {
            QuantBits own_early[2] = early, own_late[2] = late;
            ends_sweep = GROUPS <= STAGES || first + STAGES >= groups;
            if (!ends_sweep || goes_on) {
                uint next = ends_sweep ? 0u : first + STAGES;
                early = load_row_pair(work, next, sweep + uint(ends_sweep));
                if (STAGES > 1u) late = load_row_pair(work, min(next + 1u, groups - 1u), sweep + uint(ends_sweep));
            }
            // The branches also keep the compiler from moving those loads, or the wait for them, into the arithmetic.
            uint own_room = room + OWN_SLICE * STAGED_SUMS;
            if (first + OPAQUE_ZERO < groups) multiply(own_early, sweep, own_room);
            if (STAGES > 1u && first + 1u < groups) multiply(own_late, sweep, own_room + GROUP_SUMS);
            add_partials(room, first, min(STAGES, groups - first), sweep == 0u);
            room = SLICES * STAGED_SUMS - room;
            first += STAGES;
        } while (!ends_sweep);
        sweep++;
    } while (goes_on);

    Ending ending = own_ending(work, invocation());
    if (NORM) {
        EACH(i, 2u) squares += subgroupShuffleXor(squares, 1u << i);
        if (LANE % 4u == 0u) slice_squares[OWN_SLICE * VECTORS + LANE / 4u] = squares;
    }
    barrier();
    finish_row_pairs(work, groups, ending);
}
