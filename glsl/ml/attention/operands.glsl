// What the attention kernels share: their operands, which keys a row sees, and what a score is.
//
// A key's weight is `weight_of(score - top)`, where `top` is the running maximum. `top` starts at LOWEST and so stays
// finite: a masked key has the score -infinity and the weight 0, never NaN.
// @shares attention: Buffers Constants Push
// @element query: u8
// @element keys: u8
// @element values: u8
// @element mask: u8
// @element out: u8
// @element sinks: u8
// @element slopes: u8
#ifndef ATTENTION_OPERANDS_GLSL
#define ATTENTION_OPERANDS_GLSL

#include "../strided.glsl"
#include "vec8.glsl"

// FORMAT is that of the keys. ALIGNED applies to the query, the output, and any keys or values that are floats.
layout(constant_id = 10) const uint QUERY_FORMAT = F32;
layout(constant_id = 11) const uint OUT_FORMAT = F32;
layout(constant_id = 12) const uint MASK_FORMAT = ABSENT;
layout(constant_id = 13) const uint KEY_SIZE = 64u;
layout(constant_id = 14) const uint VALUE_SIZE = 64u;
layout(constant_id = 15) const bool CAPPED = false;
layout(constant_id = 16) const uint SINK_FORMAT = ABSENT;
layout(constant_id = 17) const bool HAS_SLOPES = false;
layout(constant_id = 18) const uint VALUE_FORMAT = F32;
// Whether the values are the first columns of the keys, as in MLA, and the kernel is to load them only once.
layout(constant_id = 19) const bool VALUES_IN_KEYS = false;
const bool MASKED = MASK_FORMAT != ABSENT;

// Strides are those of the batch, the head and the row. They count blocks in a quantized cache.
layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec3 query_strides;
    uint heads_per_key;
    uvec3 key_strides;
    uint rows;
    uvec3 value_strides;
    // The keys at the end of the cache that causality masks for the first row. Each row sees one more.
    uint future;
    uvec3 mask_strides;
    // The keys in the whole cache, of which `bound_keys` are bound, starting at `first_key`.
    uint capacity;
    uvec3 out_strides;
    uint first_key;
    uint bound_keys;
    // The workgroups that share a cache in decoding.
    uint splits;
    // A score is scale * product, or if CAPPED, cap * tanh(scale * product). `scale` is not negative.
    float scale;
    float cap;
} push;

PACKET_INPUT(0, Query, query_packet, QUERY_FORMAT)
PACKET_INPUT(1, Keys, key_packet, FORMAT)
PACKET_INPUT(2, Values, value_packet, VALUE_FORMAT)
CACHE_VEC8S(1, key_vec8, key_packet, FORMAT)
CACHE_VEC8S(2, value_vec8, value_packet, VALUE_FORMAT)
layout(binding = 3) readonly buffer OptionalMask { uint mask_words[]; };
layout(binding = 4) readonly buffer OptionalLength { uint lengths[]; };
STRIDED_OUTPUT(5, Out, store_vec4, (ALIGNED ? ALIGNED_VEC4 + OUT_FORMAT : OUT_FORMAT))
// Each has one number for each query head.
layout(binding = 8) readonly buffer OptionalSinks { uint sink_words[]; };
layout(binding = 9) readonly buffer OptionalSlopes { float slopes[]; };

// Element `at` of a binding of words.
#define LOAD_FLOAT(words, format, at) \
    unpack_vec4(format, uvec4(format == F32 ? words[at] : words[at / 2u] >> at % 2u * 16u), 0u).x

const float LOG2_E = 1.442695041;

// Scores are multiplied by this. With log2(e), a weight takes one instruction less, but a mask of f32's lowest number
// would overflow to -infinity.
#define SCORE_UNIT (MASKED ? 1.0 : LOG2_E)
// The difference of scores that doubles a weight.
#define SCORE_BIT (SCORE_UNIT / LOG2_E)

float weight_of(float difference) {
    return exp2(MASKED ? difference * LOG2_E : difference);
}

vec4 weight_of(vec4 differences) {
    return exp2(MASKED ? differences * LOG2_E : differences);
}

// The whole workgroup must call this before it dequantizes the cache.
void prepare_decoding() {
    if (FORMAT != IQ4_NL && VALUE_FORMAT != IQ4_NL) return;
    for (uint i = gl_LocalInvocationIndex; i < 16u; i += gl_WorkGroupSize.x) codebook[i] = byte_of(IQ4_LEVELS, i);
    barrier();
}

uint start_of(uvec3 strides, uvec3 place) {
    return place.x * strides.x + place.y * strides.y + place.z * strides.z;
}

// A place is a batch, a head and a row. Past the last row the query is zero.
Vec8 load_query(uvec3 place, uint column) {
    uint start = start_of(push.query_strides, place), width = place.z < push.rows ? KEY_SIZE : 0u;
    return LOAD_VEC8(query_packet, QUERY_FORMAT, start, column, width);
}

// Here a place is a batch, a head of the cache and a key. Keys from `end` on are not read, and are zero.
Vec8 load_key(uvec3 place, uint column, uint end) {
    uint start = start_of(push.key_strides, place), width = place.z < end ? KEY_SIZE : 0u;
    return key_vec8(start, column, width);
}

Vec8 load_value(uvec3 place, uint column, uint end) {
    uint start = start_of(push.value_strides, place), width = place.z < end ? VALUE_SIZE : 0u;
    return value_vec8(start, column, width);
}

// Stores the elements of the vec4 at `column` that are in bounds.
void store_out(uvec3 place, uint column, vec4 vec) {
    store_vec4(Row(start_of(push.out_strides, place), 1u, place.z < push.rows ? VALUE_SIZE : 0u), column, vec);
}

uint load_length() {
    return lapilli_bound(push.launch, 4) ? lengths[FIRST(4, F32)] : push.capacity;
}

uint less(uint a, uint b) {
    return a - min(a, b);
}

// How many of the bound keys a row sees, ignoring the mask. The result is at most `bound_keys`, whatever the length.
uint keys_seen(uint row, uint length) {
    return min(less(less(length, less(push.future, row)), push.first_key), push.bound_keys);
}

// What is added to a key's score. A row or a key past the last is clamped, so that no load needs a branch.
float load_bias(uvec3 place, uint key, uint length) {
    place.z = min(place.z, push.rows - 1u);
    float bias = 0.0;
    if (MASKED) {
        uint at = FIRST(3, MASK_FORMAT) + start_of(push.mask_strides, place) + min(key, push.bound_keys - 1u);
        bias = LOAD_FLOAT(mask_words, MASK_FORMAT, at);
        if (HAS_SLOPES) bias *= slopes[FIRST(9, F32) + place.y];
    }
    return key < keys_seen(place.z, length) ? bias : MINUS_INFINITY;
}

// The inverse of any scale that a kernel has applied to the keys.
float key_unit = 1.0;

// The built-in tanh may have only 11 good bits, which the cap would multiply.
float score_of(float product) {
    // If this product were contracted into an FMA with `score - top`, a large top score would not cancel exactly.
    precise float x = product * ((CAPPED ? push.scale : push.scale * SCORE_UNIT) * key_unit);
    if (!CAPPED) return x;
    float large = 1.0 - 2.0 / (exp2(2.0 * LOG2_E * (x > 20.0 ? 20.0 : x)) + 1.0);
    float ratio = abs(x) < 0.0625 ? x - x * x * x / 3.0 : large;
    precise float score = push.cap * SCORE_UNIT * ratio;
    return score;
}

float score_of(float product, float bias) {
    return floatBitsToUint(bias) == MINUS_INFINITY_BITS ? MINUS_INFINITY : score_of(product) + bias;
}

// The factor that turns a row's weighted sum into a mean. A row that saw no key has sums of zero, and so gives zeros.
float normalizer(float total) {
    return 1.0 / max(total, 1e-30);
}

// `factor`, times the share of a row's softmax that the head's sink leaves to the keys. The sink has no value, so it
// need not join the running softmax: a sink whose weight overflows leaves a share of zero.
float with_sink(float factor, uint head, float top, float total) {
    if (SINK_FORMAT == ABSENT) return factor;
    uint at = FIRST(8, SINK_FORMAT) + head;
    float weight = weight_of(LOAD_FLOAT(sink_words, SINK_FORMAT, at) * SCORE_UNIT - top);
    return factor / (1.0 + weight * normalizer(total));
}

// A factor for the output: NaN for a length past the cache, and otherwise 1.
float validity(uint length) {
    return length > push.capacity ? uintBitsToFloat(0x7fc00000u) : 1.0;
}

#endif
