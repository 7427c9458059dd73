#version 460
// Prefill on NV_cooperative_matrix2, whose matrices span the workgroup and whose driver stages them.
//
// The keys and values are f16, and the query and the output f32 or f16. All four are ALIGNED, and
// their rows do not overlap.
// @target vulkan1.3
// @element query: u8
// @element keys: u8
// @element values: u8
// @element mask: u8
// @element out: u8

#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require
#include "attention/prefill.glsl"

// The sizes of the heads, rounded up to what the matrices allow.
layout(constant_id = 30) const uint DEPTH = 64u;
layout(constant_id = 31) const uint WIDTH = 64u;
// The clamp mode of the blocks within the cache: none, which is faster, unless a size was rounded up.
layout(constant_id = 32) const uint INNER_CLAMP = 0u;
#define ZERO_OUTSIDE gl_CooperativeMatrixClampModeConstantNV

layout(binding = 0) readonly buffer QuerySingles { float query_singles[]; };
layout(binding = 0) readonly buffer QueryHalves { float16_t query_halves[]; };
layout(binding = 1) readonly buffer KeysHalves { float16_t key_halves[]; };
layout(binding = 2) readonly buffer ValuesHalves { float16_t value_halves[]; };
layout(binding = 5) writeonly buffer OutSingles { float out_singles[]; };
layout(binding = 5) writeonly buffer OutHalves { float16_t out_halves[]; };

#define Tile(type, columns) coopmat<type, gl_ScopeWorkgroup, ROWS, columns, gl_MatrixUseAccumulator>
#define Scores Tile(float, COLUMNS)
#define Sums Tile(float, WIDTH)
#define Left(columns) coopmat<float16_t, gl_ScopeWorkgroup, ROWS, columns, gl_MatrixUseA>
#define Right(rows, columns) coopmat<float16_t, gl_ScopeWorkgroup, rows, columns, gl_MatrixUseB>

// Changes nothing, but tells the compiler that it may use wide loads.
#define ON_PACKET(elements, format) ((elements) & ~(16u / element_bytes(format) - 1u))

// `count` rows from `first` and `padded` columns, of a head with `rows` rows of `size` elements.
#define BLOCK(clamp, format, strides, rows, size, first, count, padded)                                \
    sliceTensorLayoutNV(                                                                               \
        setTensorLayoutStrideNV(                                                                       \
            setTensorLayoutDimensionNV(createTensorLayoutNV(2, clamp), rows, size), ON_PACKET(strides.z, format), 1u), \
        first, count, 0u, padded)
#define HEAD(slot, format, strides, head) ON_PACKET(FIRST(slot, format) + start_of(strides, uvec3(head, 0u)), format)

float larger(const in float a, const in float b) {
    return max(a, b);
}

float added(const in float a, const in float b) {
    return a + b;
}

// Reducing rows whose elements are all the same is how a matrix changes its width.
float either(const in float a, const in float b) {
    return a;
}

float larger_at(const in uint row, const in uint column, const in float a, const in float b) {
    return max(a, b);
}

float exp2_at(const in uint row, const in uint column, const in float x) {
    return exp2(x);
}

float score_at(const in uint row, const in uint column, const in float product) {
    return score_of(product);
}

float masked_score_at(const in uint row, const in uint column, const in float product, const in uint batch,
                      const in uint head, const in uint first_row, const in uint key, const in uint length) {
    return score_of(product, load_bias(uvec3(batch, head, first_row + row), key + column, length));
}

float normalizer_at(const in uint row, const in uint column, const in float total, const in uint length) {
    return normalizer(total, length);
}

// Takes in one block. Every row sees all the keys of an `inner` one, but for the mask.
void attend(Walk walk, uint key, bool inner, Left(DEPTH) query, inout Scores top, inout Scores total, inout Sums sums) {
#define KEYS(clamp) BLOCK(clamp, F16, push.key_strides, walk.end, KEY_SIZE, key, COLUMNS, DEPTH)
#define VALUES(clamp) BLOCK(clamp, F16, push.value_strides, walk.end, VALUE_SIZE, key, COLUMNS, WIDTH)
    uint key_head = HEAD(1, F16, push.key_strides, walk.cache), value_head = HEAD(2, F16, push.value_strides, walk.cache);

    Right(DEPTH, COLUMNS) keys;
    tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);
    if (inner) coopMatLoadTensorNV(keys, key_halves, key_head, KEYS(INNER_CLAMP), transposed);
    else coopMatLoadTensorNV(keys, key_halves, key_head, KEYS(ZERO_OUTSIDE), transposed);
    Scores scores = coopMatMulAdd(query, keys, Scores(0.0));

    // The factor that the scores still lack, which costs no instruction of its own.
    float factor = 1.0;
    if (!inner || kind_at(walk, key) != SHOWS) {
        coopMatPerElementNV(scores, scores, masked_score_at, walk.place.x, walk.place.y, walk.place.z, key, walk.used);
    } else if (CAPPED) {
        coopMatPerElementNV(scores, scores, score_at);
    } else {
        factor = push.scale;
    }

    Scores peak, next, decay, weights, weight;
    coopMatReduceNV(peak, scores, gl_CooperativeMatrixReduceRowNV, larger);
    coopMatPerElementNV(next, peak * factor, larger_at, top);
    coopMatPerElementNV(decay, top - next, exp2_at);
    coopMatPerElementNV(weights, scores * factor - next, exp2_at);
    coopMatReduceNV(weight, weights, gl_CooperativeMatrixReduceRowNV, added);
    top = next;
    total = total * decay + weight;

    Right(COLUMNS, WIDTH) values;
    if (inner) coopMatLoadTensorNV(values, value_halves, value_head, VALUES(INNER_CLAMP));
    else coopMatLoadTensorNV(values, value_halves, value_head, VALUES(ZERO_OUTSIDE));
    Sums wide_decay;
    coopMatReduceNV(wide_decay, decay, gl_CooperativeMatrixReduceRowNV, either);
    sums = coopMatMulAdd(Left(COLUMNS)(weights), values, sums * wide_decay);
}

Left(DEPTH) load_query(Walk walk) {
#define QUERY BLOCK(ZERO_OUTSIDE, QUERY_FORMAT, push.query_strides, push.rows, KEY_SIZE, walk.place.z, ROWS, DEPTH)
    uint head = HEAD(0, QUERY_FORMAT, push.query_strides, walk.place.xy);
    Left(DEPTH) query;
    if (QUERY_FORMAT == F16) {
        coopMatLoadTensorNV(query, query_halves, head, QUERY);
    } else {
        Tile(float, DEPTH) singles;
        coopMatLoadTensorNV(singles, query_singles, head, QUERY);
        query = Left(DEPTH)(singles);
    }
    return query;
}

void store_out(Walk walk, Sums result) {
#define OUT BLOCK(ZERO_OUTSIDE, OUT_FORMAT, push.out_strides, push.rows, VALUE_SIZE, walk.place.z, ROWS, WIDTH)
    uint head = HEAD(5, OUT_FORMAT, push.out_strides, walk.place.xy);
    if (OUT_FORMAT == F16) coopMatStoreTensorNV(Tile(float16_t, WIDTH)(result), out_halves, head, OUT);
    else coopMatStoreTensorNV(result, out_singles, head, OUT);
}

void main() {
    Walk walk;
    if (!start_walk(walk)) return;
    Left(DEPTH) query = load_query(walk);
    Scores top = Scores(LOWEST), total = Scores(0.0);
    Sums sums = Sums(0.0);

    // Two loops, so that the long one has no clamp and, without a mask, no branch.
    uint key = skip_hidden(walk, 0u);
    [[dont_unroll]] for (; key + COLUMNS <= walk.common_end; key = skip_hidden(walk, key + COLUMNS)) {
        attend(walk, key, true, query, top, total, sums);
    }
    [[dont_unroll]] for (; key < walk.end; key = skip_hidden(walk, key + COLUMNS)) {
        attend(walk, key, false, query, top, total, sums);
    }

    Sums factors;
    coopMatPerElementNV(total, total, normalizer_at, walk.used);
    coopMatReduceNV(factors, total, gl_CooperativeMatrixReduceRowNV, either);
    store_out(walk, sums * factors);
}
