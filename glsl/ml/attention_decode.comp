#version 460
// Attention for few rows. The *members* of a KV head are the rows of all the query heads that share it. A workgroup
// takes GROUP members, and every `splits`th tile of the cache, so that any length is divided evenly. The grid is
// (splits, groups of each KV head in turn, batch).
//
// A lane group of LANES invocations takes four keys of each tile, and keeps its own online softmax. Each lane holds
// every LANESth vec8 of a key. The first invocations also act as *scorers*, one for each member and lane group. A
// scorer adds up the lanes' products and turns them into weights. So each exponential is computed once, each element of
// the mask is loaded once, and no subgroup operation is needed.
// @element slots: f32

#include "attention/running.glsl"

// A power of two from 8 to 32.
layout(constant_id = 20) const uint LANES = 8u;
layout(constant_id = 21) const uint GROUP = 1u;
// Up to this many keys, merging takes longer than reading the cache once for each member.
layout(constant_id = 22) const uint SHORT = 0u;
// The workgroup size, for sizing arrays. Metal sizes arrays by the default, so the host keeps the default there.
layout(constant_id = 23) const uint ROOM = 128u;
// Either one dispatch does the WHOLE work, or one for each PIECE of the cache fills the slots and a MERGE follows.
const uint WHOLE = 0u, PIECE = 1u, MERGE = 2u;
layout(constant_id = 24) const uint STAGE = WHOLE;
// The loads in flight in a latency-bound loop: a power of two up to 16.
layout(constant_id = 25) const uint AT_ONCE = 16u;
// Whether there are slots, and so whether workgroups may share the cache.
layout(constant_id = 26) const bool SPLITS = false;

#include "attention/slots.glsl"

#define SELF gl_LocalInvocationIndex
#define LANE_GROUP (SELF / LANES)
#define LANE (SELF % LANES)
#define LANE_GROUPS (gl_WorkGroupSize.x / LANES)
#define TILE (4u * LANE_GROUPS)

// A lane's vec8s of a key and of a value: one, unless the head is wider than 256.
const uint KEY_VEC8S = (KEY_SIZE + 8u * LANES - 1u) / (8u * LANES);
const uint VALUE_VEC8S = (VALUE_SIZE + 8u * LANES - 1u) / (8u * LANES);
#define COLUMN(vec8) (8u * (vec8 * LANES + LANE))

// Unrolled loops keep arrays in registers.
const uint MAX_GROUP = 4u, MAX_VEC8S = 3u;
#define EACH_VEC8(vec8, vec8s) [[unroll]] for (uint vec8 = 0u; vec8 < vec8s; vec8++)
#define EACH_MEMBER(member) [[unroll]] for (uint member = 0u; member < GROUP; member++) if (member < count)
#define EACH_STEP(step) [[unroll]] for (uint step = 0u; step < 4u; step++)
#define EACH_VEC4(vec) [[unroll]] for (uint vec = 0u; vec < 2u; vec++)
#define EACH_SHARED(i, len)                                              \
    [[dont_unroll]] for (uint first = 0u; first < len; first += AT_ONCE) \
        [[unroll]] for (uint next = 0u, i = first; next < min(AT_ONCE, len); next++, i++)

// A scorer's index is member * LANE_GROUPS + LANE_GROUP. Its lanes' partial products are contiguous, with padding
// against bank conflicts.
const uint SCORERS = ROOM / 8u * MAX_GROUP;
shared vec4 parts[SCORERS * 9u], weights[SCORERS];
shared vec2 factors[SCORERS];
shared float tops[SCORERS], member_tops[MAX_GROUP];

// The workgroup's batch and head of the cache, its first member, and its first slot.
uvec2 cache;
uint first_member, first_slot;
uint length, end;

vec4 query[MAX_GROUP][MAX_VEC8S][2], means[MAX_GROUP][MAX_VEC8S][2];
Vec8 keys[MAX_VEC8S][4], values[MAX_VEC8S][4];
// A scorer's softmax state.
Running scored = NO_KEYS;

// A member past the last has a row past the last, which is neither read nor written.
uvec3 member_at(uint member) {
    uint index = first_member + member;
    return uvec3(cache.x, cache.y * push.heads_per_key + index % push.heads_per_key, index / push.heads_per_key);
}

// Frameworks pad a cache and mask the padding. llama.cpp pads to a multiple of this many keys.
const uint USUAL_PADDING = 256u;
shared uint visible_end;

// Drops the trailing keys that are masked for all of the first `count` members. The whole workgroup must call it.
void trim_end(uint count) {
    if (!MASKED || STAGE != WHOLE) return;
    uint first = less(end, USUAL_PADDING), own_end = first;
    [[unroll]] for (uint round = 0u; round < USUAL_PADDING; round += gl_WorkGroupSize.x) EACH_MEMBER(member) {
        uint key = first + round + SELF;
        if (floatBitsToUint(load_bias(member_at(member), key, length)) != MINUS_INFINITY_BITS) own_end = key + 1u;
    }
    if (SELF == 0u) visible_end = first;
    barrier();
    if (own_end > first) atomicMax(visible_end, own_end);
    barrier();
    end = visible_end;
}

void load_keys(uint tile, uint end) {
    EACH_VEC8(vec8, KEY_VEC8S) EACH_STEP(step) {
        keys[vec8][step] = load_key(uvec3(cache, tile + step * LANE_GROUPS + LANE_GROUP), COLUMN(vec8), end);
    }
}

void load_values(uint tile, uint end) {
    if (!VALUES_IN_KEYS) EACH_VEC8(vec8, VALUE_VEC8S) EACH_STEP(step) {
        values[vec8][step] = load_value(uvec3(cache, tile + step * LANE_GROUPS + LANE_GROUP), COLUMN(vec8), end);
    }
}

void multiply_keys(uint count) {
    vec4 products[MAX_GROUP];
    EACH_VEC8(vec8, KEY_VEC8S) EACH_MEMBER(member) {
        if (vec8 == 0u) products[member] = vec4(0);
        EACH_STEP(step) EACH_VEC4(vec) {
            vec4 key = CACHED_VEC4(FORMAT, keys[vec8][step], vec);
            [[unroll]] for (uint i = 0u; i < 4u; i++) products[member][step] += key[i] * query[member][vec8][vec][i];
        }
        if (vec8 + 1u == KEY_VEC8S) parts[(member * LANE_GROUPS + LANE_GROUP) * (LANES + 1u) + LANE] = products[member];
    }
}

void weigh(vec4 bias) {
    vec4 scores = vec4(0);
    EACH_SHARED(lane, LANES) scores += parts[SELF * (LANES + 1u) + lane];
    EACH_STEP(step) scores[step] = score_of(scores[step], bias[step]);
    raise_top(scored, max(max(scores.x, scores.y), max(scores.z, scores.w)));
    vec4 own = weight_of(scores - scored.top);
    factors[SELF] = add_weight(scored, dot(own, vec4(1)));
    weights[SELF] = own * normalizer(scored.total);
}

void add_values(uint count) {
    EACH_VEC8(vec8, VALUE_VEC8S) EACH_MEMBER(member) {
        vec4 own = weights[member * LANE_GROUPS + LANE_GROUP];
        EACH_VEC4(vec) {
            vec4 block = own[0] * CACHED_VEC4(VALUE_FORMAT, values[vec8][0], vec);
            EACH_STEP(step) if (step > 0u) block += own[step] * CACHED_VEC4(VALUE_FORMAT, values[vec8][step], vec);
            means[member][vec8][vec] = blend(means[member][vec8][vec], block, factors[member * LANE_GROUPS + LANE_GROUP]);
        }
    }
}

// Combines one vec4 of a member's mean over all lane groups, each of which has stored its own at `part`. `earlier` is
// the slot's header, if the slot is resumed.
void finish_vec4(uint member, uint vec, uint part, uint slot, bool finishes, bool resumes, Running earlier) {
    vec4 sum = vec4(0);
    float total = 0.0;
    EACH_SHARED(lane_group, LANE_GROUPS) {
        float weight = factors[member * LANE_GROUPS + lane_group].x;
        sum += weight * parts[2u * (member % 2u * gl_WorkGroupSize.x + lane_group * LANES) + part];
        total += weight;
    }
    if (finishes) {
        float factor = with_sink(normalizer(total), member_at(member).y, member_tops[member], total);
        store_out(member_at(member), 4u * vec, sum * (factor * validity(length)));
    } else if (resumes) {
        raise_top(earlier, member_tops[member]);
        float rescale = weight_of(member_tops[member] - earlier.top);
        vec2 blending = add_weight(earlier, total * rescale);
        vec4 block = sum * (rescale * normalizer(earlier.total));
        store_slot(slot, vec, blend(slots[slot + vec], block, blending), earlier);
    } else {
        store_slot(slot, vec, sum * normalizer(total), Running(member_tops[member], total, 0.0));
    }
}

// Averages over the lane groups, one vec8 of two members at a time, into the output or else the slots of `split`.
void join_lane_groups(uint count, uint split, bool finishes) {
    bool scores = SELF < count * LANE_GROUPS;
    if (scores) tops[SELF] = scored.top;
    barrier();
    if (scores) {
        float highest = scored.top;
        EACH_SHARED(lane_group, LANE_GROUPS) highest = max(highest, tops[SELF / LANE_GROUPS * LANE_GROUPS + lane_group]);
        factors[SELF].x = weight_of(scored.top - highest) * scored.total;
        if (SELF % LANE_GROUPS == 0u) member_tops[SELF / LANE_GROUPS] = highest;
    }
    Running earlier;
    const uint ITERATIONS = (GROUP + 1u) / 2u * VALUE_VEC8S;
    // Mesa (25.0) does not unroll this loop, so `means` is indexed only by the loops within it.
    [[unroll]] for (uint iteration = 0u; iteration < ITERATIONS; iteration++) if (iteration / VALUE_VEC8S * 2u < count) {
        uint pair = iteration / VALUE_VEC8S, vec8 = iteration % VALUE_VEC8S;
        uint member = 2u * pair + SELF / (2u * LANES), part = SELF % (2u * LANES), vec = 2u * LANES * vec8 + part;
        uint slot = slot_of(first_slot, member, split);
        bool joins = member < min(2u * pair + 2u, count) && vec < SLOT_VEC4S;
        // The dispatch for the cache's previous piece left its result in the slot. The header is read before the first
        // vec8's barrier, after which another invocation writes it.
        bool resumes = joins && STAGE == PIECE && push.first_key > 0u;
        if (vec8 == 0u) earlier = resumes ? load_header(slot) : NO_KEYS;

        if (iteration > 0u) barrier();
        EACH_MEMBER(own) EACH_VEC8(each, VALUE_VEC8S) if (own / 2u == pair && each == vec8) EACH_VEC4(half_vec8) {
            parts[2u * (own % 2u * gl_WorkGroupSize.x + SELF) + half_vec8] = means[own][each][half_vec8];
        }
        barrier();
        if (joins) finish_vec4(member, vec, part, slot, finishes, resumes, earlier);
    }
}

void start(uint count, uint split) {
    // Without splits, the first loads need not wait for the length.
    load_keys(split * TILE, SPLITS || VALUES_IN_KEYS ? end : push.bound_keys);
    load_values(split * TILE, SPLITS ? end : push.bound_keys);
    EACH_MEMBER(member) {
        EACH_VEC8(vec8, KEY_VEC8S) {
            Vec8 loaded = load_query(member_at(member), COLUMN(vec8));
            EACH_VEC4(vec) query[member][vec8][vec] = vec4_of(QUERY_FORMAT, loaded, vec);
        }
        EACH_VEC8(vec8, VALUE_VEC8S) EACH_VEC4(vec) means[member][vec8][vec] = vec4(0);
    }
    if (!SPLITS) trim_end(count);
    if (!SPLITS && !VALUES_IN_KEYS) EACH_VEC8(vec8, VALUE_VEC8S) EACH_STEP(step) {
        if (step * LANE_GROUPS + LANE_GROUP >= end) values[vec8][step] = ZERO_VEC8;
    }
    prepare_decoding();
}

// The next keys are prefetched once the current ones are used, and likewise the values, so a load is always in flight.
void take_tiles(uint count, uint split, uint splits) {
    bool scores = SELF < count * LANE_GROUPS;
    uvec3 place = member_at(SELF / LANE_GROUPS);
    for (uint tile = split * TILE; tile < end; tile += splits * TILE) {
        vec4 bias = vec4(0);
        if (scores) EACH_STEP(step) bias[step] = load_bias(place, tile + step * LANE_GROUPS + SELF % LANE_GROUPS, length);
        multiply_keys(count);
        if (VALUES_IN_KEYS) EACH_VEC8(vec8, VALUE_VEC8S) EACH_STEP(step) values[vec8][step] = keys[vec8][step];
        load_keys(tile + splits * TILE, end);
        barrier();
        if (scores) weigh(bias);
        barrier();
        add_values(count);
        load_values(tile + splits * TILE, end);
    }
}

void merge(uint splits) {
    for (uint at = SELF; at < GROUP * SLOT_VEC4S; at += gl_WorkGroupSize.x) {
        uint member = at / SLOT_VEC4S, vec = at % SLOT_VEC4S;
        vec4 mean = merge_slots(slot_of(first_slot, member, 0u), splits, member_at(member).y, vec);
        store_out(member_at(member), 4u * vec, mean * validity(length));
    }
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    length = load_length();
    end = keys_seen(push.rows - 1u, length);

    uint groups = (push.heads_per_key * push.rows + GROUP - 1u) / GROUP, split = group.x;
    uint group_index = group.z * lapilli_grid(push.launch).y + group.y;
    cache = uvec2(group.z, group.y / groups);
    first_member = group.y % groups * GROUP;
    first_slot = group_index * GROUP * push.splits;
    if (STAGE == MERGE) {
        merge(push.splits);
        return;
    }

    uint count = GROUP, splits = push.splits;
    if (SPLITS) trim_end(GROUP);
    if (STAGE == WHOLE && (!SPLITS || end <= SHORT) && (GROUP == 1u || splits >= GROUP)) {
        if (split >= GROUP) return;
        first_member += split;
        split = 0u;
        count = splits = 1u;
    } else if (STAGE == WHOLE) {
        splits = SPLITS ? clamp((end + TILE - 1u) / TILE, 1u, splits) : 1u;
        if (split >= splits) return;
    }

    start(count, split);
    // With a constant count, the loop has no branch for each member.
    if (GROUP > 1u && count == GROUP) take_tiles(GROUP, split, splits);
    else take_tiles(1u, split, splits);
    join_lane_groups(count, split, STAGE == WHOLE && splits == 1u);
    if (STAGE == WHOLE && splits > 1u && is_last_to_arrive(group_index, splits)) merge(splits);
}
