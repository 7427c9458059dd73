#version 460
// Prefill on KHR_cooperative_matrix, in tiles of M x N x K. A subgroup has DOWN tiles of rows, and keeps
// their query, scores and sums in its registers. The workgroup shares the keys and values.
//
// The extension hides which invocation has which element, so a reduction along a row goes through
// shared memory. It is seldom needed: `top` only has to keep the weights in range, so it is left alone
// until a score passes it by SLACK, and the weights are summed along the rows just once, at the end.
// @target vulkan1.3
// @variants FACTORS: f16 bf16
// @element query: u8
// @element keys: u8
// @element values: u8
// @element mask: u8
// @element out: u8

#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_vote : require
#ifdef FACTORS_BF16
#extension GL_EXT_bfloat16 : require
#define Factor bfloat16_t
#else
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define Factor float16_t
#endif
#include "attention/prefill.glsl"

// Powers of two. N and K are at least 8, so that a tile's rows start on packets.
layout(constant_id = 30) const uint M = 16u;
layout(constant_id = 31) const uint N = 16u;
layout(constant_id = 32) const uint K = 16u;
layout(constant_id = 33) const uint SUBGROUP = 32u;
layout(constant_id = 34) const uint DOWN = 1u;
// lavapipe (Mesa 26.2) takes a subgroup's barrier for the workgroup's, and so goes wrong where only some subgroups
// reach one. Its subgroups are vectors, and need none.
layout(constant_id = 35) const bool LOCKSTEP = false;

#define Left coopmat<Factor, gl_ScopeSubgroup, M, K, gl_MatrixUseA>
#define Right coopmat<Factor, gl_ScopeSubgroup, K, N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>
#define EACH(i, count) [[unroll]] for (uint i = 0u; i < (count); i++)
#define EACH_ELEMENT(i, matrix) [[unroll]] for (int i = 0; i < matrix.length(); i++)
#define LARGER(a, b) ((a) > (b) ? (a) : (b))

// In bits. Weights reach 256, which f16 holds as exactly as it does 1.
const float SLACK = 8.0;

const uint SUBGROUPS = ROWS / (DOWN * M), INVOCATIONS = SUBGROUPS * SUBGROUP;
const uint KEY_TILES = (KEY_SIZE + K - 1u) / K, VALUE_TILES = (VALUE_SIZE + N - 1u) / N, ACROSS = COLUMNS / N;
const uint KEY_PACKETS = KEY_TILES * K / 8u, VALUE_PACKETS = VALUE_TILES * N / 8u;
// The columns of weights that are whole tiles both as sums and as left factors.
const uint SLAB = LARGER(N, K);

// An odd number of packets between rows puts any eight of them in different banks.
const uint KEY_STRIDE = KEY_PACKETS | 1u, VALUE_STRIDE = VALUE_PACKETS | 1u;
const uint EXCHANGE_STRIDE = SLAB / 4u | 1u;
const uint FIRST_VALUE = COLUMNS * KEY_STRIDE;
// First the query, and from then on a block's keys and its values.
shared uvec4 stage[LARGER(ROWS * KEY_STRIDE, FIRST_VALUE + COLUMNS * VALUE_STRIDE)];
// One tile or slab for each subgroup.
shared uvec4 exchange[SUBGROUPS * M * EXCHANGE_STRIDE];
// The numbers from 0, whose load tells an invocation which elements of a tile it has.
shared vec4 indices[M * N / 4u];

#define SELF (gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID)
#define OWN_EXCHANGE (gl_SubgroupID * M * EXCHANGE_STRIDE)
#define OWN_ROW(down) ((gl_SubgroupID * DOWN + (down)) * M)

Left query[DOWN][KEY_TILES];
Sums scores[DOWN][ACROSS], sums[DOWN][VALUE_TILES];
// All of a row of `tops` is the same, and a row of `totals` adds up to the total weight.
Sums tops[DOWN], totals[DOWN];

// The keys or values that are in flight from memory while the others are multiplied.
uvec4 ahead[(COLUMNS * LARGER(KEY_PACKETS, VALUE_PACKETS) + INVOCATIONS - 1u) / INVOCATIONS];

// Runs a statement for this invocation's packets of a block. The `i`th is `packet` of `row`.
#define EACH_PACKET(rows, packets, statement)                                              \
    EACH(i, (rows * packets + INVOCATIONS - 1u) / INVOCATIONS) {                           \
        uint at = i * INVOCATIONS + SELF, row = at / packets, packet = at % packets;       \
        if (rows * packets % INVOCATIONS == 0u || row < rows) statement;                   \
    }

void fetch_keys(Walk walk, uint key) {
    EACH_PACKET(COLUMNS, KEY_PACKETS, ahead[i] = load_key(uvec3(walk.cache, key + row), 8u * packet, walk.end).first)
}

void fetch_values(Walk walk, uint key) {
    EACH_PACKET(COLUMNS, VALUE_PACKETS, ahead[i] = load_value(uvec3(walk.cache, key + row), 8u * packet, walk.end).first)
}

// Unlike `subgroupBarrier`, it does not concern the loads that are in flight.
void exchange_barrier() {
    if (LOCKSTEP) memoryBarrier(gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
    else controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

uvec4 to_factors(Octet octet) {
    if (QUERY_FORMAT == FORMAT) return octet.first;
    uvec4 words;
    EACH(i, 4u) {
        vec4 quad = quad_of(QUERY_FORMAT, octet, i / 2u);
        vec2 pair = i % 2u == 0u ? quad.xy : quad.zw;
        words[i] = to_factor_pair(FORMAT, pair);
    }
    return words;
}

void start(Walk walk) {
    EACH_PACKET(ROWS, KEY_PACKETS, stage[row * KEY_STRIDE + packet] = to_factors(load_query(row_of(walk, row), 8u * packet)))
    for (uint quad = SELF; quad < M * N / 4u; quad += INVOCATIONS) indices[quad] = vec4(4u * quad + uvec4(0, 1, 2, 3));
    barrier();
    EACH(down, DOWN) {
        EACH(tile, KEY_TILES) {
            uint first = OWN_ROW(down) * KEY_STRIDE + tile * K / 8u;
            coopMatLoad(query[down][tile], stage, first, KEY_STRIDE, gl_CooperativeMatrixLayoutRowMajor);
        }
        EACH(tile, VALUE_TILES) sums[down][tile] = Sums(0.0);
        tops[down] = Sums(LOWEST);
        totals[down] = Sums(0.0);
    }
    barrier();
}

void publish(Sums tile) {
    exchange_barrier();
    coopMatStore(tile, exchange, OWN_EXCHANGE, EXCHANGE_STRIDE, gl_CooperativeMatrixLayoutRowMajor);
    exchange_barrier();
}

// Fills each row with its sum, or else its maximum.
Sums reduce_rows(Sums tile, bool adds) {
    publish(tile);
    EACH(turn, (M + SUBGROUP - 1u) / SUBGROUP) {
        uint row = turn * SUBGROUP + gl_SubgroupInvocationID, first = OWN_EXCHANGE + row * EXCHANGE_STRIDE;
        if (row < M) {
            float result = adds ? 0.0 : LOWEST;
            EACH(i, N) {
                float element = uintBitsToFloat(exchange[first + i / 4u][i % 4u]);
                result = adds ? result + element : max(result, element);
            }
            EACH(quad, N / 4u) exchange[first + quad] = uvec4(floatBitsToUint(result));
        }
    }
    exchange_barrier();
    coopMatLoad(tile, exchange, OWN_EXCHANGE, EXCHANGE_STRIDE, gl_CooperativeMatrixLayoutRowMajor);
    return tile;
}

void multiply_keys() {
    EACH(down, DOWN) EACH(across, ACROSS) scores[down][across] = Sums(0.0);
    EACH(tile, KEY_TILES) EACH(across, ACROSS) {
        Right keys;
        coopMatLoad(keys, stage, across * N * KEY_STRIDE + tile * K / 8u, KEY_STRIDE, gl_CooperativeMatrixLayoutColumnMajor);
        EACH(down, DOWN) scores[down][across] = coopMatMulAdd(query[down][tile], keys, scores[down][across]);
    }
}

// Caps and masks the products. Returns the factor that they still lack, which then costs no instruction of its own.
float finish_scores(Walk walk, uint key) {
    if (is_clear(walk, key)) {
        if (!CAPPED) return push.scale;
        EACH(down, DOWN) EACH(across, ACROSS) EACH_ELEMENT(i, tops[0]) {
            scores[down][across][i] = score_of(scores[down][across][i]);
        }
        return 1.0;
    }
    Sums own;
    coopMatLoad(own, indices, 0u, N / 4u, gl_CooperativeMatrixLayoutRowMajor);
    EACH_ELEMENT(i, own) EACH(down, DOWN) EACH(across, ACROSS) {
        uint index = uint(own[i]);
        float bias = load_bias(row_of(walk, OWN_ROW(down) + index / N), key + across * N + index % N, walk.used);
        scores[down][across][i] = score_of(scores[down][across][i], bias);
    }
    return 1.0;
}

void raise_tops(float factor) {
    EACH(down, DOWN) {
        Sums peaks = scores[down][0];
        bool passes = false;
        EACH_ELEMENT(i, peaks) {
            float peak = peaks[i];
            EACH(across, ACROSS) peak = max(peak, scores[down][across][i]);
            peaks[i] = peak * factor;
            passes = passes || peak * factor - tops[down][i] > SLACK;
        }
        if (subgroupAny(passes)) {
            Sums decay = reduce_rows(peaks, false);
            EACH_ELEMENT(i, decay) {
                float top = max(tops[down][i], decay[i]);
                decay[i] = exp2(tops[down][i] - top);
                tops[down][i] = top;
            }
            totals[down] = totals[down] * decay;
            EACH(tile, VALUE_TILES) sums[down][tile] = sums[down][tile] * decay;
        }
    }
}

Sums weigh(uint down, uint across, float factor) {
    Sums weights = scores[down][across];
    EACH_ELEMENT(i, weights) weights[i] = exp2(weights[i] * factor - tops[down][i]);
    totals[down] = totals[down] + weights;
    return weights;
}

uint round_pair(uvec2 bits) {
    vec2 pair = uintBitsToFloat(bits);
#ifdef FACTORS_BF16
    return to_bf16_pair(pair);
#else
    return packFloat2x16(f16vec2(pair));
#endif
}

// Rounds the slab of floats in the exchange to factors. A conversion of the matrices would take an accumulator of
// the factors' type, which a device need not list: an H100 has none in bf16.
void round_slab() {
    const uint PACKETS = SLAB / 8u, TURNS = (M * PACKETS + SUBGROUP - 1u) / SUBGROUP;
    uvec4 rounded[TURNS];
    exchange_barrier();
    EACH(turn, TURNS) {
        uint at = (turn * SUBGROUP + gl_SubgroupInvocationID) % (M * PACKETS);
        uint first = OWN_EXCHANGE + at % M * EXCHANGE_STRIDE + at / M * 2u;
        uvec4 low = exchange[first], high = exchange[first + 1u];
        rounded[turn] = uvec4(round_pair(low.xy), round_pair(low.zw), round_pair(high.xy), round_pair(high.zw));
    }
    exchange_barrier();
    EACH(turn, TURNS) {
        uint at = turn * SUBGROUP + gl_SubgroupInvocationID;
        if (at < M * PACKETS) exchange[OWN_EXCHANGE + at % M * EXCHANGE_STRIDE + at / M] = rounded[turn];
    }
    exchange_barrier();
}

// A slab is weighed just before it is used, so that its exponentials overlap the products of the one before.
void add_values(float factor) {
    EACH(slab, COLUMNS / SLAB) {
        Left weights[DOWN][SLAB / K];
        EACH(down, DOWN) {
            exchange_barrier();
            EACH(part, SLAB / N) {
                Sums tile = weigh(down, slab * SLAB / N + part, factor);
                coopMatStore(tile, exchange, OWN_EXCHANGE + part * N / 4u, EXCHANGE_STRIDE, gl_CooperativeMatrixLayoutRowMajor);
            }
            round_slab();
            EACH(part, SLAB / K) {
                uint first = OWN_EXCHANGE + part * K / 8u;
                coopMatLoad(weights[down][part], exchange, first, EXCHANGE_STRIDE, gl_CooperativeMatrixLayoutRowMajor);
            }
        }
        EACH(part, SLAB / K) EACH(tile, VALUE_TILES) {
            Right values;
            uint first = FIRST_VALUE + (slab * SLAB + part * K) * VALUE_STRIDE + tile * N / 8u;
            coopMatLoad(values, stage, first, VALUE_STRIDE, gl_CooperativeMatrixLayoutRowMajor);
            EACH(down, DOWN) sums[down][tile] = coopMatMulAdd(weights[down][part], values, sums[down][tile]);
        }
    }
}

void finish(Walk walk) {
    EACH(down, DOWN) {
        Sums factors = reduce_rows(totals[down], true);
        EACH_ELEMENT(i, factors) factors[i] = normalizer(factors[i], walk.used);
        EACH(tile, VALUE_TILES) {
            publish(sums[down][tile] * factors);
            [[dont_unroll]] for (uint at = gl_SubgroupInvocationID; at < M * N / 4u; at += SUBGROUP) {
                uint row = at / (N / 4u), quad = at % (N / 4u);
                vec4 result = uintBitsToFloat(exchange[OWN_EXCHANGE + row * EXCHANGE_STRIDE + quad]);
                store_out(row_of(walk, OWN_ROW(down) + row), tile * N + 4u * quad, result);
            }
        }
    }
}

void main() {
    Walk walk;
    if (!start_walk(walk)) return;
    uint key = skip_hidden(walk, 0u);
    fetch_keys(walk, key);
    start(walk);

    // Each barrier publishes one half of the stage, and frees the other.
    [[dont_unroll]] while (key < walk.end) {
        uint next = skip_hidden(walk, key + COLUMNS);
        EACH_PACKET(COLUMNS, KEY_PACKETS, stage[row * KEY_STRIDE + packet] = ahead[i])
        fetch_values(walk, key);
        barrier();
        multiply_keys();
        float factor = finish_scores(walk, key);
        raise_tops(factor);

        EACH_PACKET(COLUMNS, VALUE_PACKETS, stage[FIRST_VALUE + row * VALUE_STRIDE + packet] = ahead[i])
        fetch_keys(walk, next);
        barrier();
        add_values(factor);
        key = next;
    }
    finish(walk);
}
