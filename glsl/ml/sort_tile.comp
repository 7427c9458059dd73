#version 460
// Sorts groups in shared memory with a bitonic network. A group's length is a power of two from 4 to SORT_TILE_LEN, and
// a workgroup handles as many groups as fill its tile.
//
// Once the sorted sequences are as long as the number of entries to keep, each merge drops its larger half. The work
// then halves from merge to merge, which makes this a selection: the bitonic top-k of Shanbhag, Pirk and Madden.

#include "indexed/order.glsl"
#include "indexed/sorting.glsl"

// Before the sort, the rank is the position in the group.
Ranking ranking_of(uint workgroup, uint slot) {
    uint bits = findLSB(push.group_len), group = workgroup * (SORT_TILE_LEN >> bits) + (slot >> bits), groups = groups_per_row();
    return Ranking(group / groups, group % groups, slot & push.group_len - 1u);
}

uvec2 key_of(uint low, uint high) {
    uint format = format_of(X_ACCESS);
    if (is_float(format)) return uvec2(float_key(format, low), 0u);
    Int64 value = widen_integer(format, low, high);
    return format == I64 ? value ^ INT64_LEAST : uvec2(format == U32 ? value.x : value.x ^ SIGN_BIT, 0u);
}

void read_elements(uint workgroup) {
    for (uint slot = 4u * gl_LocalInvocationIndex; slot < SORT_TILE_LEN; slot += 4u * gl_WorkGroupSize.x) {
        Ranking ranking = ranking_of(workgroup, slot);
        Row row = row_at(place_of(ranking.row, push.shape), push.shape, push.x_strides);
        uint column = ranking.group * push.group_len + ranking.rank;
        Elements vec = load_x_elements(row, column);
        if (SORTS_POSITIONS) vec.low = window_positions(push.window, table_positions(push.window, X_ACCESS, vec));
        [[unroll]] for (uint i = 0u; i < 4u; i++) {
            uvec2 key = SORTS_POSITIONS ? uvec2(vec.low[i], 0u) : key_of(vec.low[i], vec.high[i]) ^ push.inversion;
            set_tile_entry(slot + i, column + i < row.width ? Entry(key.x, column + i, key.y) : PAST_ALL);
        }
    }
}

void read_entries(uint workgroup) {
    for (uint slot = gl_LocalInvocationIndex; slot < SORT_TILE_LEN; slot += gl_WorkGroupSize.x) {
        Ranking ranking = ranking_of(workgroup, slot);
        uint position = ranking.group * push.group_len + ranking.rank;
        set_tile_entry(slot, row_exists(ranking.row) && position < push.shape.w ? source_entry(ranking.row, position) : PAST_ALL);
    }
}

void put_in_order(uint first, uint second) {
    Entry a = tile_entry(first), b = tile_entry(second);
    if (!precedes(b, a)) return;
    set_tile_entry(first, b);
    set_tile_entry(second, a);
}

uint low_bits(uint value, uint count) {
    return value & (1u << count) - 1u;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    if (lapilli_bound(push.launch, 1u)) read_entries(group.x);
    else read_elements(group.x);
    barrier();

    // The `_bits` variables are base-2 logarithms of lengths. Each half of a block starts with a sorted sequence.
    uint group_bits = findLSB(push.group_len), kept_bits = findMSB(2u * push.kept_len - 1u);
    [[dont_unroll]] for (uint block_bits = 1u; block_bits <= group_bits; block_bits++) {
        uint blocks = SORT_TILE_LEN >> block_bits, run_bits = min(block_bits - 1u, kept_bits), live_bits = min(block_bits, kept_bits);
        // Compares the first sequence with the second in reverse order. Both become bitonic, and the first gets the
        // smaller entries.
        for (uint pair = gl_LocalInvocationIndex; pair < blocks << run_bits; pair += gl_WorkGroupSize.x) {
            uint block = pair >> run_bits << block_bits;
            put_in_order(block + low_bits(pair, run_bits), block + (1u << block_bits - 1u) + low_bits(~pair, run_bits));
        }
        barrier();
        [[dont_unroll]] for (uint stride = 1u << run_bits >> 1; stride > 0u; stride >>= 1) {
            for (uint pair = gl_LocalInvocationIndex; pair < blocks << live_bits - 1u; pair += gl_WorkGroupSize.x) {
                uint live = 2u * pair - (pair & stride - 1u), first = (live >> live_bits << block_bits) + low_bits(live, live_bits);
                put_in_order(first, first + stride);
            }
            barrier();
        }
    }
    write_tile(group.x);
}
