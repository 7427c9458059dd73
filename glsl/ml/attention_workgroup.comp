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
// The least width of a matrix, which is that of those with one number for each row. Were they as wide as the scores,
// they would spill registers: 156 TFLOP/s on an H100, against 179.
layout(constant_id = 33) const uint NARROW = 16u;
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
#define Column Tile(float, NARROW)
#define Left(columns) coopmat<float16_t, gl_ScopeWorkgroup, ROWS, columns, gl_MatrixUseA>
#define Right(rows, columns) coopmat<float16_t, gl_ScopeWorkgroup, rows, columns, gl_MatrixUseB>

// Changes nothing, but tells the compiler that it may use wide loads.
#define ON_PACKET(elements, format) ((elements) & ~(16u / ELEMENT_BYTES(format) - 1u))

// A head with `rows` rows of `size` elements.
#define LAYOUT(clamp, format, strides, rows, size) \
    setTensorLayoutStrideNV(setTensorLayoutDimensionNV(createTensorLayoutNV(2, clamp), rows, size), ON_PACKET(strides.z, format), 1u)
// The workgroup's rows of the query or the output, in `padded` columns.
#define OWN_ROWS(format, strides, size, padded) \
    sliceTensorLayoutNV(LAYOUT(ZERO_OUTSIDE, format, strides, push.rows, size), walk.place.z, ROWS, 0u, padded)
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

// Turns a block's products into weights, and scales the sums to the new top. Every row sees all the keys of an `inner`
// block, but for the mask.
Scores weigh(Walk walk, uint key, bool inner, Scores scores, inout Column top, inout Column total, inout Sums sums) {
    // The factor that the scores still lack, which costs no instruction of its own.
    float factor = 1.0;
    if (!inner || kind_at(walk, key) != SHOWS) {
        coopMatPerElementNV(scores, scores, masked_score_at, walk.place.x, walk.place.y, walk.place.z, key, walk.used);
    } else if (CAPPED) {
        coopMatPerElementNV(scores, scores, score_at);
    } else {
        factor = push.scale;
    }

    Column peak, next, decay, weight;
    Scores wide_next, weights;
    Sums wide_decay;
    coopMatReduceNV(peak, scores, gl_CooperativeMatrixReduceRowNV, larger);
    coopMatPerElementNV(next, peak * factor, larger_at, top);
    coopMatPerElementNV(decay, top - next, exp2_at);
    coopMatReduceNV(wide_next, next, gl_CooperativeMatrixReduceRowNV, either);
    coopMatPerElementNV(weights, scores * factor - wide_next, exp2_at);
    coopMatReduceNV(weight, weights, gl_CooperativeMatrixReduceRowNV, added);
    coopMatReduceNV(wide_decay, decay, gl_CooperativeMatrixReduceRowNV, either);
    top = next;
    total = total * decay + weight;
    sums = sums * wide_decay;
    return weights;
}

Left(DEPTH) load_query(Walk walk) {
#define QUERY OWN_ROWS(QUERY_FORMAT, push.query_strides, KEY_SIZE, DEPTH)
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
#define OUT OWN_ROWS(OUT_FORMAT, push.out_strides, VALUE_SIZE, WIDTH)
    uint head = HEAD(5, OUT_FORMAT, push.out_strides, walk.place.xy);
    if (OUT_FORMAT == F16) coopMatStoreTensorNV(Tile(float16_t, WIDTH)(result), out_halves, head, OUT);
    else coopMatStoreTensorNV(result, out_singles, head, OUT);
}

// Takes in the blocks from `key` on while a condition holds. It is a macro for the reason that
// `product_workgroup.comp` gives: each load must go straight to its product.
#define ATTEND_WHILE(condition, clamp, inner)                                                                          \
    {                                                                                                                  \
        tensorLayoutNV<2, clamp> all_keys = LAYOUT(clamp, F16, push.key_strides, walk.end, KEY_SIZE);                  \
        tensorLayoutNV<2, clamp> all_values = LAYOUT(clamp, F16, push.value_strides, walk.end, VALUE_SIZE);            \
        [[dont_unroll]] for (; condition; key = skip_hidden(walk, key + COLUMNS)) {                                    \
            Right(DEPTH, COLUMNS) keys;                                                                                \
            coopMatLoadTensorNV(keys, key_halves, key_head, sliceTensorLayoutNV(all_keys, key, COLUMNS, 0u, DEPTH), turned); \
            Scores weights = weigh(walk, key, inner, coopMatMulAdd(query, keys, Scores(0.0)), top, total, sums);       \
            Right(COLUMNS, WIDTH) values;                                                                              \
            coopMatLoadTensorNV(values, value_halves, value_head, sliceTensorLayoutNV(all_values, key, COLUMNS, 0u, WIDTH)); \
            sums = coopMatMulAdd(Left(COLUMNS)(weights), values, sums);                                                \
        }                                                                                                              \
    }

void main() {
    Walk walk;
    if (!start_walk(walk)) return;
    Left(DEPTH) query = load_query(walk);
    Column top = Column(LOWEST), total = Column(0.0);
    Sums sums = Sums(0.0);
    uint key_head = HEAD(1, F16, push.key_strides, walk.cache), value_head = HEAD(2, F16, push.value_strides, walk.cache);
    tensorViewNV<2, false, 1, 0> turned = createTensorViewNV(2, false, 1, 0);

    // Two loops, so that the long one has no clamp and, without a mask, no branch.
    uint key = skip_hidden(walk, 0u);
    ATTEND_WHILE(key + COLUMNS <= walk.common_end, INNER_CLAMP, true)
    ATTEND_WHILE(key < walk.end, ZERO_OUTSIDE, false)

    Sums factors;
    coopMatPerElementNV(total, total, normalizer_at, walk.used);
    coopMatReduceNV(factors, total, gl_CooperativeMatrixReduceRowNV, either);
    store_out(walk, sums * factors);

    // Never true: see the end of `product_workgroup.comp`.
    if (push.rows == 0u) out_singles[0] = query_singles[0] + float(key_halves[0]) + float(value_halves[0]);
}
