#version 460
// The linear recurrences: the gated delta rule and the selective scan. At each token, a row of the state decays, has a
// multiple of the key added, and is multiplied by the query to give one element of the output. In the scan, the key is
// B, the query is C, the value is x, the gate is A, and beta is the step size before the softplus.
//
// Rows are independent, so a lane group keeps one row in its registers for all the tokens. The rows of a workgroup
// share their keys and queries, which are staged in shared memory a chunk of tokens at a time, while the next chunk is
// being loaded. The grid's axes are blocks of rows, heads (for the scan, groups of heads), and sequences.
// @variants REDUCE: subgroup shared
// @element query: any
// @element key: any
// @element value: any
// @element gate: any
// @element beta: any
// @element initial: any
// @element indices: any
// @element lengths: any
// @element out: any
// @element snapshots: any

#include "strided.glsl"
#include "elementwise/special.glsl"
#ifdef REDUCE_SUBGROUP
#include "lane_group_reduce.glsl"
#else
#include "lane_group.glsl"
#endif

layout(constant_id = 8) const bool SCAN = false;
// Whether the gate has an element for each column of the state.
layout(constant_id = 9) const bool WIDE_GATE = false;
layout(constant_id = 10) const bool TILED_HEADS = false;
layout(constant_id = 11) const bool SEVERAL_SNAPSHOTS = false;
layout(constant_id = 12) const bool OLDEST_FIRST = false;
layout(constant_id = 13) const uint QUERY_ACCESS = F32;
layout(constant_id = 14) const uint KEY_ACCESS = F32;
layout(constant_id = 15) const uint VALUE_FORMAT = F32;
layout(constant_id = 16) const uint GATE_ACCESS = F32;
layout(constant_id = 17) const uint BETA_FORMAT = F32;
layout(constant_id = 18) const uint INITIAL_ACCESS = F32;
layout(constant_id = 19) const uint OUT_FORMAT = F32;
layout(constant_id = 20) const uint SNAPSHOT_ACCESS = F32;
// Whether each query and each key is divided by its length, or by NORM_EPSILON if that is larger.
layout(constant_id = 21) const bool NORMALIZES = false;
layout(constant_id = 22) const float NORM_EPSILON = 0.0;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // Each pair is the strides between tokens and between heads. A sequence starts `pitch` tokens after the previous
    // one.
    uvec2 query_strides;
    uvec2 key_strides;
    uvec2 value_strides;
    uvec2 gate_strides;
    uvec2 beta_strides;
    uvec2 out_strides;
    // The strides between snapshots and between sequences.
    uvec2 snapshot_strides;
    uint initial_stride;
    uint initial_count;
    uint snapshot_count;
    uint pitch;
    uint tokens;
    // The number of tokens that earlier dispatches processed.
    uint skipped;
    // The shape of one head's state.
    uint rows;
    uint columns;
    // The number of key heads if TILED_HEADS, and otherwise the number of heads that share a key head.
    uint head_divisor;
    float scale;
} push;

STRIDED_INPUT(0, Query, load_query, QUERY_ACCESS)
STRIDED_INPUT(1, Key, load_key, KEY_ACCESS)
STRIDED_INPUT(2, Value, load_value, VALUE_FORMAT)
STRIDED_INPUT(3, Gate, load_gate, GATE_ACCESS)
STRIDED_INPUT(4, Beta, load_beta, BETA_FORMAT)
STRIDED_INPUT(5, Initial, load_initial, INITIAL_ACCESS)
layout(binding = 6) readonly buffer OptionalIndices { uint indices[]; };
layout(binding = 7) readonly buffer OptionalLengths { uint lengths[]; };
STRIDED_OUTPUT(8, OptionalOut, store_out, OUT_FORMAT)
STRIDED_OUTPUT(9, OptionalSnapshots, store_snapshot, SNAPSHOT_ACCESS)

// A lane group has 4 to 16 lanes, each with up to MAX_HELD vec4s of the row. The shared arrays then take 16 KiB.
const uint WORKGROUP = 128u, MAX_HELD = 4u, MAX_CHUNK = 8u, STAGED_VEC4S = 512u;
// The most vec4s of one tensor, and the most cells, that an invocation stages for a chunk. A cell is one row at one
// token.
const uint MAX_SHARE = 2u;

const uint ROWS = WORKGROUP / LANES;
const uint ROW_VEC4S = LANES * STEPS;
// The scan's wide gate is the same at every token, and stays in registers.
const bool STAGES_GATE = WIDE_GATE && !SCAN;
const uint TENSOR_VEC4S = STAGES_GATE ? STAGED_VEC4S / 4u : STAGED_VEC4S / 2u;
const uint CHUNK = TENSOR_VEC4S / ROW_VEC4S < MAX_CHUNK ? TENSOR_VEC4S / ROW_VEC4S : MAX_CHUNK;
const uint VEC4_SHARE = (CHUNK * ROW_VEC4S + WORKGROUP - 1u) / WORKGROUP;
const uint CELL_SHARE = (CHUNK * ROWS + WORKGROUP - 1u) / WORKGROUP;

// The keys, then the queries, and then the decays of a wide gate.
shared vec4 vectors[STAGED_VEC4S];
shared float values[MAX_SHARE * WORKGROUP], betas[MAX_SHARE * WORKGROUP], decays[MAX_SHARE * WORKGROUP];
// Each invocation's partial sum of the output, for each token. The partial sums are added up at the end of the chunk,
// so that no token waits for that reduction.
shared float terms[MAX_CHUNK * WORKGROUP];

#ifdef REDUCE_SUBGROUP

// The sum or the maximum over a lane group, which is no wider than a subgroup.
float lane_group_reduce(bool is_sum, float term) {
    return is_sum ? sum_over(LANES, term) : max_over(LANES, term);
}

#else

// Successive reductions alternate between the two halves of this array, so that each needs only one barrier.
shared float exchanged[2u * WORKGROUP];
uint exchange_start = 0u;

float lane_group_reduce(bool is_sum, float term) {
    exchange_start ^= WORKGROUP;
    uint first = exchange_start + lane_group() * LANES;
    exchanged[first + lane()] = term;
    barrier();
    float result = exchanged[first];
    [[unroll]] for (uint i = 1u; i < LANES; i++) result = is_sum ? result + exchanged[first + i] : max(result, exchanged[first + i]);
    return result;
}

#endif

uvec3 group;
// The tokens of this dispatch that lie within the sequence's length.
uint live_tokens;

// Identifies a row of the state. If `exists` is false, `head` and `row` are meaningless.
struct Place {
    uint head;
    uint row;
    bool exists;
};

// In the scan, a workgroup's rows may span several heads, because a head of Mamba 1 has only one row.
Place place_in_block(uint index) {
    uint row = group.x * ROWS + index;
    if (!SCAN) return Place(group.y, row, row < push.rows);
    return Place(group.y * push.head_divisor + row / push.rows, row % push.rows, row / push.rows < push.head_divisor);
}

uint start_of(uint token, uint head, uvec2 strides) {
    return (group.z * push.pitch + token) * strides.x + head * strides.y;
}

Row state_row(Place place, uint start) {
    return Row(start + (place.head * push.rows + place.row) * push.columns, 1u, place.exists ? push.columns : 0u);
}

uint column_at(uint step) {
    return 4u * (step * LANES + lane());
}

// The next chunk's inputs, prefetched into registers before they are staged. They are zero past the sequence's length.
vec4 next_keys[MAX_SHARE], next_queries[MAX_SHARE], next_wide_gates[MAX_SHARE];
float next_values[MAX_SHARE], next_betas[MAX_SHARE], next_gates[MAX_SHARE];

// The index within a chunk of this invocation's vec4 or cell number `i`. All of an invocation's cells are in the same
// row.
uint item_at(uint i) {
    return i * WORKGROUP + invocation();
}

void fetch(uint first, uint key_head, Place place) {
    uint end = min(first + CHUNK, live_tokens);
    [[unroll]] for (uint i = 0u; i < VEC4_SHARE; i++) {
        uint token = first + item_at(i) / ROW_VEC4S, column = item_at(i) % ROW_VEC4S * 4u;
        uint width = token < end ? push.columns : 0u;
        next_keys[i] = load_key(Row(start_of(token, key_head, push.key_strides), 1u, width), column);
        next_queries[i] = load_query(Row(start_of(token, key_head, push.query_strides), 1u, width), column);
        if (STAGES_GATE) next_wide_gates[i] = load_gate(Row(start_of(token, group.y, push.gate_strides), 1u, width), column);
    }
    [[unroll]] for (uint i = 0u; i < CELL_SHARE; i++) {
        uint token = first + item_at(i) / ROWS;
        next_values[i] = next_betas[i] = next_gates[i] = 0.0;
        if (token >= end || !place.exists) continue;
        next_values[i] = load_value(Row(start_of(token, place.head, push.value_strides) + place.row, 0u, 1u), 0u).x;
        next_betas[i] = load_beta(Row(start_of(token, place.head, push.beta_strides), 0u, 1u), 0u).x;
        if (!WIDE_GATE) next_gates[i] = load_gate(Row(start_of(token, place.head, push.gate_strides), 0u, 1u), 0u).x;
    }
}

// A token past the sequence's length gets a decay of one and a beta of zero, and so leaves the state as it is.
void stage(uint first) {
    [[unroll]] for (uint i = 0u; i < VEC4_SHARE; i++) {
        vectors[item_at(i)] = next_keys[i];
        vectors[TENSOR_VEC4S + item_at(i)] = next_queries[i];
        if (STAGES_GATE) vectors[2u * TENSOR_VEC4S + item_at(i)] = exp(next_wide_gates[i]);
    }
    [[unroll]] for (uint i = 0u; i < CELL_SHARE; i++) {
        float beta = next_betas[i];
        if (SCAN) beta = first + item_at(i) / ROWS < live_tokens ? softplus(vec4(beta)).x : 0.0;
        values[item_at(i)] = SCAN ? beta * next_values[i] : next_values[i];
        betas[item_at(i)] = beta;
        if (!WIDE_GATE) decays[item_at(i)] = exp(SCAN ? beta * next_gates[i] : next_gates[i]);
    }
}

// This lane's part of its row, and of the scan's wide gate.
vec4 state[MAX_HELD], rates[MAX_HELD];

float sum_of(vec4 vec) {
    return (vec.x + vec.y) + (vec.z + vec.w);
}

// Loads this lane's part of a staged key or query. The whole workgroup must call it.
void load_vector(uint first, out vec4 part[MAX_HELD]) {
    [[unroll]] for (uint step = 0u; step < STEPS; step++) part[step] = vectors[first + step * LANES];
    if (!NORMALIZES) return;

    // Scaling by a power of two keeps the squares within f32's range.
    vec4 peaks = vec4(NORM_EPSILON), squares = vec4(0);
    [[unroll]] for (uint step = 0u; step < STEPS; step++) peaks = max(peaks, abs(part[step]));
    float peak = lane_group_reduce(false, max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)));
    float scale = uintBitsToFloat((254u - clamp(floatBitsToUint(peak) >> 23, 1u, 253u)) << 23);
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        precise vec4 scaled = part[step] * scale;
        part[step] = scaled;
        squares = fma(scaled, scaled, squares);
    }
    precise float least = NORM_EPSILON * scale;
    float total = max(lane_group_reduce(true, sum_of(squares)), least * least);
    [[unroll]] for (uint step = 0u; step < STEPS; step++) part[step] *= total == 0.0 ? 0.0 : inversesqrt(total);
}

// Processes one token of the chunk. The whole workgroup must call it.
void advance(uint token) {
    uint cell = token * ROWS + lane_group(), first = token * ROW_VEC4S + lane();
    float change = values[cell];
    vec4 keys[MAX_HELD], queries[MAX_HELD], recalled = vec4(0), result = vec4(0);
    load_vector(first, keys);
    load_vector(TENSOR_VEC4S + first, queries);
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        uint vec = first + step * LANES;
        if (STAGES_GATE) state[step] *= vectors[2u * TENSOR_VEC4S + vec];
        else if (WIDE_GATE) state[step] *= exp(betas[cell] * rates[step]);
        else state[step] *= decays[cell];
        recalled = fma(state[step], keys[step], recalled);
    }
    if (!SCAN) {
        float beta = betas[cell];
        change = beta * (change - lane_group_reduce(true, sum_of(recalled)));
    }
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        state[step] = fma(keys[step], vec4(change), state[step]);
        result = fma(state[step], queries[step], result);
    }
    terms[token * WORKGROUP + invocation()] = sum_of(result);
}

void store_outputs(uint first, Place place) {
    const uint BANKS = 32u;
    [[unroll]] for (uint i = 0u; i < CELL_SHARE; i++) {
        uint cell = item_at(i), token = first + cell / ROWS;
        if (token >= min(first + CHUNK, push.tokens) || !place.exists) continue;
        // Rows whose terms start in the same bank read them in different orders, to avoid bank conflicts.
        uint rotation = cell % ROWS * LANES / BANKS;
        float sum = 0.0;
        [[unroll]] for (uint term = 0u; term < LANES; term++) sum += terms[cell * LANES + (term + rotation) % LANES];
        Row element = Row(start_of(token, place.head, push.out_strides) + place.row, 0u, 1u);
        store_out(element, 0u, vec4(token < live_tokens ? push.scale * sum : 0.0));
    }
}

void load_state(Place place) {
    uint index = lapilli_bound(push.launch, 6u) ? indices[FIRST(6u, F32) + group.z] : group.z;
    Row row = state_row(place, index * push.initial_stride);
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        state[step] = vec4(QUIET_NAN);
        if (index < push.initial_count) state[step] = load_initial(row, column_at(step));
        if (SCAN && WIDE_GATE) rates[step] = load_gate(Row(place.head * push.gate_strides.y, 1u, row.width), column_at(step));
    }
}

// Stores a snapshot. `age` is the number of tokens that this dispatch has yet to process.
void store_state(Place place, uint age) {
    uint snapshot = OLDEST_FIRST ? push.snapshot_count - 1u - age : age;
    Row row = state_row(place, snapshot * push.snapshot_strides.x + group.z * push.snapshot_strides.y);
    [[unroll]] for (uint step = 0u; step < STEPS; step++) store_snapshot(row, column_at(step), state[step]);
}

void main() {
    if (!lapilli_group(push.launch, group)) return;
    live_tokens = push.tokens;
    if (lapilli_bound(push.launch, 7u)) {
        live_tokens = min(push.tokens, max(lengths[FIRST(7u, F32) + group.z], push.skipped) - push.skipped);
    }
    uint key_head = SCAN ? group.y : TILED_HEADS ? group.y % push.head_divisor : group.y / push.head_divisor;
    Place held = place_in_block(lane_group()), staged = place_in_block(invocation() % ROWS);

    fetch(0u, key_head, staged);
    load_state(held);
    for (uint first = 0u; first < push.tokens; first += CHUNK) {
        stage(first);
        barrier();
        if (first + CHUNK < push.tokens) fetch(first + CHUNK, key_head, staged);
        uint count = min(CHUNK, push.tokens - first);
        for (uint token = 0u; token < count; token++) {
            advance(token);
            uint age = push.tokens - 1u - (first + token);
            if (SEVERAL_SNAPSHOTS && age > 0u && age < push.snapshot_count) store_state(held, age);
        }
        barrier();
        if (lapilli_bound(push.launch, 8u)) store_outputs(first, staged);
    }
    if (lapilli_bound(push.launch, 9u)) store_state(held, 0u);
}
