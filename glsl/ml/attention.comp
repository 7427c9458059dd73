#version 460
// Workgroup (head, split) attends to every `splits`th tile of the cache, so that any length is shared
// evenly. A team takes STEPS rows of a tile, with one packet of the head in each lane, and keeps a
// running softmax of its own until the end.
// @variants REDUCE: subgroup shared
// @element keys: any
// @element values: any

#include "team.glsl"
#include "attention.glsl"

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint head_size;
    uint heads_per_key;
    uint width;
    // The rows of the cache that are bound, and the number in all its pieces.
    uint first_row;
    uint bound_rows;
    uint cache_rows;
    // Zero where one workgroup finishes each head, and `Target` is the output instead of the slots.
    uint splits;
    float scale;
} push;

QUAD_INPUT(0, Query, load_query)
PACKET_INPUT(1, Keys, load_keys, FORMAT)
PACKET_INPUT(2, Values, load_values, FORMAT)
layout(binding = 3) readonly buffer Length { uint lengths[]; };
layout(binding = 4) buffer Target { float target[]; };

// One head for each subgroup or team, whichever is larger.
shared vec4 head_sums[512];
const uint HOLDER = LANES > SUBGROUP ? LANES : SUBGROUP;

// The team's running softmax: see attention.glsl. Each lane has its own packet of `values`.
float top = LOWEST, weights = 0.0;
vec4 values[2] = vec4[](vec4(0), vec4(0));

// Goes on from where the dispatch of the cache's previous piece stopped.
void resume(uint slot) {
    top = target[slot + push.head_size];
    weights = target[slot + push.head_size + 1u];
    [[unroll]] for (uint i = 0u; i < PACKET_LEN; i++) {
        uint column = lane() * PACKET_LEN + i;
        if (column < push.head_size) values[i / 4u][i % 4u] = target[slot + column];
    }
}

// Rows are loaded whether they are in use or not, so that the loads need not wait for the length.
void attend(vec4 query[2], uint head_start, uint tile, uint length) {
    uvec4 keys[MAX_STEPS], packets[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        uint row = tile + step * TEAMS + team(), size = row < push.bound_rows ? push.head_size : 0u;
        keys[step] = load_keys(row * push.width + head_start, lane() * PACKET_LEN, size);
        packets[step] = load_values(row * push.width + head_start, lane() * PACKET_LEN, size);
    }

    float scores[MAX_STEPS], next = top;
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        float score = 0.0;
        [[unroll]] for (uint quad = 0u; quad < QUADS; quad++) {
            score += dot(unpack_quad(FORMAT, keys[step], quad), query[quad]);
        }
        scores[step] = sum_over(LANES, score) * push.scale;
        if (tile + step * TEAMS + team() < length) next = max(next, scores[step]);
    }

    float decay = exp(top - next);
    top = next;
    weights *= decay;
    [[unroll]] for (uint quad = 0u; quad < QUADS; quad++) values[quad] *= decay;
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        if (tile + step * TEAMS + team() < length) {
            float weight = exp(scores[step] - top);
            weights += weight;
            [[unroll]] for (uint quad = 0u; quad < QUADS; quad++) {
                values[quad] += weight * unpack_quad(FORMAT, packets[step], quad);
            }
        }
    }
}

// Leaves the workgroup's `top` and `weights` in every invocation, and its values in `head_sums`.
void join_teams() {
    float all_top = max_over(gl_WorkGroupSize.x, top), decay = exp(top - all_top);
    top = all_top;
    weights = sum_over(gl_WorkGroupSize.x, lane() == 0u ? weights * decay : 0.0);
    [[unroll]] for (uint quad = 0u; quad < QUADS; quad++) {
        vec4 sum = sum_teams_in_subgroup(values[quad] * decay);
        if (invocation() % HOLDER < LANES) head_sums[(invocation() / HOLDER * LANES + lane()) * QUADS + quad] = sum;
    }
    // The slot that `resume` read is about to be written by other invocations.
    if (push.first_row > 0u) memoryBarrierBuffer();
    barrier();
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint head = group.x, split = group.y;
    bool finishes = push.splits == 0u;
    uint start = finishes ? head * push.head_size : slot_start(head, split, push.splits, push.head_size);
    start += FIRST(4, F32);

    uint cache_length = lengths[FIRST(3, F32)];
    vec4 query[2];
    [[unroll]] for (uint quad = 0u; quad < QUADS; quad++) {
        query[quad] = load_query(head * push.head_size, lane() * PACKET_LEN + 4u * quad, push.head_size);
    }
    if (push.first_row > 0u && team() == 0u) resume(start);

    uint length = min(max(cache_length, push.first_row) - push.first_row, push.bound_rows);
    uint tile = split * TEAMS * STEPS;
    do {
        attend(query, head / push.heads_per_key * push.head_size, tile, length);
        tile += max(push.splits, 1u) * TEAMS * STEPS;
    } while (tile < length);
    join_teams();

    for (uint column = invocation(); column < push.head_size; column += gl_WorkGroupSize.x) {
        float sum = 0.0;
        for (uint holder = 0u; holder < gl_WorkGroupSize.x / HOLDER; holder++) {
            sum += head_sums[holder * LANES * QUADS + column / 4u][column % 4u];
        }
        if (finishes) sum = weighted_mean(sum, weights);
        target[start + column] = cache_length > push.cache_rows ? uintBitsToFloat(0x7fc00000u) : sum;
    }
    if (!finishes && invocation() == 0u) {
        target[start + push.head_size] = top;
        target[start + push.head_size + 1u] = weights;
    }
}
