#version 460
// Prefill on KHR_cooperative_matrix, in tiles of M x N x K. A subgroup has DOWN tiles of rows, and keeps
// their query, scores and sums in its registers. The workgroup shares the keys and values, and decodes
// quantized ones to f16 on their way to shared memory.
//
// A wide head does not fit in one subgroup's registers, so SLICES subgroups have the same rows, and each has a slice of
// the columns of the query and of the output. They add up their partial scores through shared memory, and each then
// computes the same softmax. The keys and the values then alternate in the same shared memory.
//
// The layout of a cooperative matrix is opaque, so row reductions, and the conversion of an accumulator to an operand,
// go through shared memory. NV_cooperative_matrix2 does both in registers, if N equals K.
//
// The arrays of tiles are local to `main`, and functions take single tiles. NVIDIA's compiler (580) keeps a global
// array of tiles in memory, at a third of the speed. A branch that skips the tiles past the last key or row slows the
// whole kernel as much, so padding is multiplied like any other tile.
// @target vulkan1.3
// @variants OPERAND_TYPE: f16 bf16
// @variants EXCHANGE: shared registers

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_vote : require
#ifdef EXCHANGE_REGISTERS
#extension GL_NV_cooperative_matrix2 : require
#endif
#ifdef OPERAND_TYPE_BF16
#extension GL_EXT_bfloat16 : require
#define Operand bfloat16_t
#define OPERAND_FORMAT BF16
#else
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define Operand float16_t
#define OPERAND_FORMAT F16
#define NATIVE_F16
#endif
#include "attention/prefill.glsl"
#include "row_scale.glsl"

// Powers of two. N and K are at least 8, so that a tile's rows start on packets.
layout(constant_id = 30) const uint M = 16u;
layout(constant_id = 31) const uint N = 16u;
layout(constant_id = 32) const uint K = 16u;
layout(constant_id = 33) const uint SUBGROUP = 32u;
layout(constant_id = 34) const uint DOWN = 1u;
// lavapipe (Mesa 26.2) treats a subgroup barrier as a workgroup barrier, and so fails if only some subgroups reach one.
// Its subgroups are SIMD vectors that run in lockstep, and need no barrier.
layout(constant_id = 35) const bool LOCKSTEP = false;
// VALUES_IN_KEYS may be set only if there are several slices.
layout(constant_id = 36) const uint SLICES = 1u;
const bool SLICED = SLICES > 1u;

#define Left coopmat<Operand, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<Operand, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define EACH(i, count) [[unroll]] for (uint i = 0u; i < (count); i++)
#define EACH_ELEMENT(i, matrix) [[unroll]] for (int i = 0; i < matrix.length(); i++)
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

const uint SUBGROUPS = ROWS / (DOWN * M) * SLICES, INVOCATIONS = SUBGROUPS * SUBGROUP, ACROSS = COLUMNS / N;
// The tiles in one slice of a row, and the packets in the whole row.
const uint KEY_TILES = (KEY_SIZE + SLICES * K - 1u) / (SLICES * K);
const uint VALUE_TILES = (VALUE_SIZE + SLICES * N - 1u) / (SLICES * N);
const uint KEY_PACKETS = SLICES * KEY_TILES * K / 8u, VALUE_PACKETS = SLICES * VALUE_TILES * N / 8u;
// A *slab* is the fewest columns of weights that make whole tiles, both as accumulators and as left operands.
const uint SLAB = LARGER(N, K);

// An odd number of packets between rows puts any eight of them in different banks.
const uint KEY_STRIDE = (SLICED ? LARGER(KEY_PACKETS, VALUE_PACKETS) : KEY_PACKETS) | 1u;
const uint VALUE_STRIDE = SLICED ? KEY_STRIDE : VALUE_PACKETS | 1u, PARTIAL_STRIDE = COLUMNS / 4u | 1u;
const uint FIRST_VALUE = SLICED ? 0u : COLUMNS * KEY_STRIDE, FIRST_PARTIAL = FIRST_VALUE + COLUMNS * VALUE_STRIDE;
// Holds the query at first, and then a block's keys, its values and any partial scores.
shared uvec4 stage[LARGER(ROWS * KEY_STRIDE, FIRST_PARTIAL + (SLICED ? SLICES * ROWS * PARTIAL_STRIDE : 0u))];
// The numbers 0, 1, 2 and so on. Loading them as a tile tells an invocation which elements it holds.
shared vec4 indices[M * N / 4u];

#define SELF (gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID)
#define OWN_ROW(down) ((gl_SubgroupID / SLICES * DOWN + (down)) * M)
#define OWN_SLICE (gl_SubgroupID % SLICES)
#define KEY_COLUMN(tile) ((OWN_SLICE * KEY_TILES + (tile)) * K)
#define VALUE_COLUMN(tile) ((OWN_SLICE * VALUE_TILES + (tile)) * N)

#include "attention/exchange.glsl"

// The keys or values that are in flight from memory while the others are multiplied.
Vec8 ahead[(COLUMNS * LARGER(KEY_PACKETS, VALUE_PACKETS) + INVOCATIONS - 1u) / INVOCATIONS];

// Runs a statement for this invocation's packets of a block. The `i`th is `packet` of `row`.
#define EACH_PACKET(rows, packets, statement)                                              \
    EACH(i, (rows * packets + INVOCATIONS - 1u) / INVOCATIONS) {                           \
        uint at = i * INVOCATIONS + SELF, row = at / packets, packet = at % packets;       \
        if (rows * packets % INVOCATIONS == 0u || row < rows) statement;                   \
    }

// Keys are clamped to the last visible one, so that no load needs a condition. At least one key must be visible.
#define FETCH(load, strides, packets, size) \
    EACH_PACKET(COLUMNS, packets, ahead[i] = load(start_of(strides, uvec3(walk.cache, min(key + row, walk.end - 1u))), 8u * packet, size))

void fetch_keys(Walk walk, uint key) {
    FETCH(key_vec8, push.key_strides, KEY_PACKETS, KEY_SIZE)
}

void fetch_values(Walk walk, uint key) {
    FETCH(value_vec8, push.value_strides, VALUE_PACKETS, VALUE_SIZE)
}

uvec4 to_operands(mat2x4 vec4s) {
    return uvec4(to_operand_pair(OPERAND_FORMAT, vec4s[0].xy), to_operand_pair(OPERAND_FORMAT, vec4s[0].zw),
                 to_operand_pair(OPERAND_FORMAT, vec4s[1].xy), to_operand_pair(OPERAND_FORMAT, vec4s[1].zw));
}

// A dequantized element may be past f16's range. If the workgroup finds one, it makes a second pass over the cache,
// with every element multiplied by SHRINK.
const bool DECODES = IS_QUANTIZED(FORMAT) || IS_QUANTIZED(VALUE_FORMAT);
const float SHRINK = 1.0 / 256.0;
float cache_scale = 1.0, cache_bound = 0.0;
shared bool cache_overflows;

uvec4 decoded_operands(uint format, Vec8 vec8) {
    vec2 factors = factors_of(format, vec8) * cache_scale;
    cache_bound = max(cache_bound, bound_of(format, factors));
    return to_operands(mat2x4(decoded_vec4(format, vec8, 0u, factors), decoded_vec4(format, vec8, 1u, factors)));
}

// A cache that is not quantized has the operands' type.
#define STAGEABLE(format, vec8) (IS_QUANTIZED(format) ? decoded_operands(format, vec8) : vec8.first)

// Whether that second pass is needed, in which case this prepares it. The whole workgroup must call it.
bool shrinks_cache() {
    if (cache_scale == SHRINK) return false;
    if (cache_bound > 65504.0) cache_overflows = true;
    barrier();
    // The vote shows the compiler that the caller's loop is uniform.
    if (!subgroupAny(cache_overflows)) return false;
    cache_scale = SHRINK;
    if (IS_QUANTIZED(FORMAT)) key_unit = 1.0 / SHRINK;
    return true;
}

// A query that is rounded to f16 may be outside its range. If any of the workgroup's rows is, all are scaled, and every
// block goes through `masked`, which knows each score's row.
const bool NARROWS = OPERAND_FORMAT == F16 && QUERY_FORMAT != F16;
shared uint query_peaks[ROWS], rows_out_of_range;
bool is_scaled = false;

uvec4 stageable_query(Walk walk, uint row, uint packet) {
    Vec8 vec8 = load_query(row_of(walk, row), 8u * packet);
    if (QUERY_FORMAT == OPERAND_FORMAT) return vec8.first;
    mat2x4 vec4s = mat2x4(vec4_of(QUERY_FORMAT, vec8, 0u), vec4_of(QUERY_FORMAT, vec8, 1u));
    if (is_scaled) vec4s *= row_scale(query_peaks[row]);
    else if (NARROWS) atomicMax(query_peaks[row], max(peak_of(vec4s[0]), peak_of(vec4s[1])));
    return to_operands(vec4s);
}

// Ends with a barrier.
void stage_query(Walk walk) {
    if (NARROWS) {
        for (uint row = SELF; row < ROWS; row += INVOCATIONS) query_peaks[row] = 0u;
        if (SELF == 0u) rows_out_of_range = 0u;
        barrier();
    }
    EACH_PACKET(ROWS, KEY_PACKETS, stage[row * KEY_STRIDE + packet] = stageable_query(walk, row, packet))
    barrier();
    if (!NARROWS) return;

    // Below 2^-10, f16's subnormal numbers would cost a row more precision than rounding does.
    for (uint row = SELF; row < ROWS; row += INVOCATIONS) {
        float peak = uintBitsToFloat(query_peaks[row]);
        if (peak > 65504.0 || query_peaks[row] != 0u && peak < 1.0 / 1024.0) atomicAdd(rows_out_of_range, 1u);
    }
    barrier();
    is_scaled = rows_out_of_range != 0u;
    if (!is_scaled) return;
    [[dont_unroll]] for (uint at = SELF; at < ROWS * KEY_PACKETS; at += INVOCATIONS) {
        uint row = at / KEY_PACKETS, packet = at % KEY_PACKETS;
        stage[row * KEY_STRIDE + packet] = stageable_query(walk, row, packet);
    }
    barrier();
}

Left staged_query(uint down, uint tile) {
    Left query;
    coopMatLoad(query, stage, OWN_ROW(down) * KEY_STRIDE + KEY_COLUMN(tile) / 8u, KEY_STRIDE, gl_CooperativeMatrixLayoutRowMajor);
    return query;
}

Right staged_keys(uint key, uint tile) {
    Right keys;
    coopMatLoad(keys, stage, key * KEY_STRIDE + KEY_COLUMN(tile) / 8u, KEY_STRIDE, gl_CooperativeMatrixLayoutColumnMajor);
    return keys;
}

Right staged_values(uint key, uint tile) {
    Right values;
    uint first = FIRST_VALUE + key * VALUE_STRIDE + VALUE_COLUMN(tile) / 8u;
    coopMatLoad(values, stage, first, VALUE_STRIDE, gl_CooperativeMatrixLayoutRowMajor);
    return values;
}

uint partial_at(uint slice, uint down, uint across) {
    return FIRST_PARTIAL + (slice * ROWS + OWN_ROW(down)) * PARTIAL_STRIDE + across * N / 4u;
}

void put_partial(Sums products, uint down, uint across) {
    coopMatStore(products, stage, partial_at(OWN_SLICE, down, across), PARTIAL_STRIDE, gl_CooperativeMatrixLayoutRowMajor);
}

// Every slice adds in the same order, and so gets the same bits.
Sums sum_of_partials(uint down, uint across) {
    Sums sum = Sums(0.0), partial;
    EACH(slice, SLICES) {
        coopMatLoad(partial, stage, partial_at(slice, down, across), PARTIAL_STRIDE, gl_CooperativeMatrixLayoutRowMajor);
        sum = sum + partial;
    }
    return sum;
}

Sums unmasked(Sums products) {
    EACH_ELEMENT(i, products) products[i] = score_of(products[i]);
    return products;
}

Sums masked(Sums products, Walk walk, uint row, uint key) {
    Sums own;
    coopMatLoad(own, indices, 0u, N / 4u, gl_CooperativeMatrixLayoutRowMajor);
    EACH_ELEMENT(i, products) {
        uint index = uint(own[i]);
        if (NARROWS) products[i] *= is_scaled ? inverse_row_scale(query_peaks[row + index / N]) : 1.0;
        products[i] = score_of(products[i], load_bias(row_of(walk, row + index / N), key + index % N, walk.used));
    }
    return products;
}

Sums larger_of(Sums a, Sums b) {
    EACH_ELEMENT(i, a) a[i] = max(a[i], b[i]);
    return a;
}

Sums weights_of(Sums tile) {
    EACH_ELEMENT(i, tile) tile[i] = weight_of(tile[i]);
    return tile;
}

Sums normalizers(Sums totals, Sums tops, Walk walk) {
    EACH_ELEMENT(i, totals) {
        totals[i] = with_sink(normalizer(totals[i]), walk.place.y, tops[i], totals[i]) * validity(walk.used);
    }
    return totals;
}

void store_tile(Sums tile, Walk walk, uint first_row, uint column) {
    publish(tile);
    [[dont_unroll]] for (uint at = gl_SubgroupInvocationID; at < M * N / 4u; at += SUBGROUP) {
        uint row = at / (N / 4u), vec = at % (N / 4u);
        store_out(row_of(walk, first_row + row), column + 4u * vec, published(row, vec));
    }
}

#define CLEAR_SUMS(down)                                          \
    {                                                             \
        EACH(tile, VALUE_TILES) sums[down][tile] = Sums(0.0);     \
        tops[down] = Sums(LOWEST);                                \
        totals[down] = Sums(0.0);                                 \
    }

void main() {
    Walk walk;
    if (!start_walk(walk)) return;
    uint key = skip_masked(walk, 0u);
    if (key < walk.end) fetch_keys(walk, key);
    for (uint vec = SELF; vec < M * N / 4u; vec += INVOCATIONS) indices[vec] = vec4(4u * vec + uvec4(0, 1, 2, 3));
    if (DECODES && SELF == 0u) cache_overflows = false;
    prepare_decoding();
    stage_query(walk);

    Left query[DOWN][KEY_TILES];
    // All elements in a row of `tops` are equal, and a row of `totals` adds up to the total weight.
    Sums sums[DOWN][VALUE_TILES], tops[DOWN], totals[DOWN];
    EACH(down, DOWN) {
        EACH(tile, KEY_TILES) query[down][tile] = staged_query(down, tile);
        CLEAR_SUMS(down)
    }
    barrier();

    bool repeats;
    [[dont_unroll]] do {
        // With no mask, the blocks that every row sees in full get their own loop, which has no branch.
        EACH(loop, (MASKED ? 1u : 2u)) {
            bool is_inner = !MASKED && loop == 0u;
            // Without slices, each barrier publishes one half of the stage, and frees the other.
            [[dont_unroll]] while (is_inner ? !is_scaled && key + COLUMNS <= walk.common_end : key < walk.end) {
                uint next = skip_masked(walk, key + COLUMNS);
                // These keys overwrite the previous block's values.
                if (SLICED) barrier();
                EACH_PACKET(COLUMNS, KEY_PACKETS, stage[row * KEY_STRIDE + packet] = STAGEABLE(FORMAT, ahead[i]))
                if (VALUES_IN_KEYS) fetch_keys(walk, next);
                else fetch_values(walk, key);
                barrier();

                Sums scores[DOWN][ACROSS];
                EACH(down, DOWN) EACH(across, ACROSS) scores[down][across] = Sums(0.0);
                EACH(tile, KEY_TILES) EACH(across, ACROSS) {
                    Right keys = staged_keys(across * N, tile);
                    EACH(down, DOWN) scores[down][across] = coopMatMulAdd(query[down][tile], keys, scores[down][across]);
                }
                if (SLICED) {
                    EACH(down, DOWN) EACH(across, ACROSS) put_partial(scores[down][across], down, across);
                    // This also frees the keys' memory for the values.
                    barrier();
                    EACH(down, DOWN) EACH(across, ACROSS) scores[down][across] = sum_of_partials(down, across);
                }
                if (!is_inner && (is_scaled || !is_clear(walk, key))) {
                    EACH(down, DOWN) EACH(across, ACROSS) {
                        scores[down][across] = masked(scores[down][across], walk, OWN_ROW(down), key + across * N);
                    }
                } else {
                    EACH(down, DOWN) EACH(across, ACROSS) scores[down][across] = unmasked(scores[down][across]);
                }

                EACH(down, DOWN) {
                    Sums peaks = scores[down][0];
                    EACH(across, ACROSS) if (across > 0u) peaks = larger_of(peaks, scores[down][across]);
                    if (!must_raise(tops[down], peaks)) continue;
                    // The largest weight becomes 2^7, so that f16 still holds those that are 2^30 times smaller.
                    Sums raised = larger_of(tops[down], reduce_rows(peaks, false) - Sums(7.0 * SCORE_BIT));
                    Sums decay = weights_of(tops[down] - raised);
                    tops[down] = raised;
                    totals[down] = totals[down] * decay;
                    EACH(tile, VALUE_TILES) sums[down][tile] = sums[down][tile] * decay;
                }

                if (!VALUES_IN_KEYS) {
                    EACH_PACKET(COLUMNS, VALUE_PACKETS,
                                stage[FIRST_VALUE + row * VALUE_STRIDE + packet] = STAGEABLE(VALUE_FORMAT, ahead[i]))
                    fetch_keys(walk, next);
                    barrier();
                }

                // A slab's exponentials are computed just before use, so that they overlap the previous slab's matmul.
                EACH(slab, COLUMNS / SLAB) {
                    Left weights[DOWN][SLAB / K];
                    EACH(down, DOWN) {
                        Sums parts[SLAB / N];
                        EACH(part, SLAB / N) {
                            parts[part] = weights_of(scores[down][slab * SLAB / N + part] - tops[down]);
                            totals[down] = totals[down] + parts[part];
                        }
                        TO_OPERANDS(parts, weights[down])
                    }
                    EACH(part, SLAB / K) EACH(tile, VALUE_TILES) {
                        Right values = staged_values(slab * SLAB + part * K, tile);
                        EACH(down, DOWN) sums[down][tile] = coopMatMulAdd(weights[down][part], values, sums[down][tile]);
                    }
                }
                key = next;
            }
        }
        repeats = DECODES && shrinks_cache();
        if (repeats) {
            EACH(down, DOWN) CLEAR_SUMS(down)
            key = skip_masked(walk, 0u);
            fetch_keys(walk, key);
        }
    } while (DECODES && repeats);

    EACH(down, DOWN) {
        Sums factors = normalizers(reduce_rows(totals[down], true), tops[down], walk);
        if (IS_QUANTIZED(VALUE_FORMAT)) factors = factors * (1.0 / cache_scale);
        EACH(tile, VALUE_TILES) store_tile(sums[down][tile] * factors, walk, OWN_ROW(down), VALUE_COLUMN(tile));
    }
}
