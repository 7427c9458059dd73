#version 460
// Merges the two sorted runs of each group. Each workgroup produces one tile of the result, and each invocation
// STEPS entries of that tile. Both find where their part starts in the two runs by a binary search: the merge path of
// Green, McColl and Bader.

#include "indexed/sorting.glsl"

// How many entries of the first run come before the tile's start, and before its end.
shared uint tile_bounds[2];

Ranking ranking_of(uint workgroup, uint slot) {
    uint tiles = (push.kept_len + SORT_TILE_LEN - 1u) / SORT_TILE_LEN, group = workgroup / tiles, groups = groups_per_row();
    return Ranking(group / groups, group % groups, workgroup % tiles * SORT_TILE_LEN + slot);
}

// Two adjacent sorted runs, in a row of the source or in the tile.
struct Runs {
    bool are_in_tile;
    uint row;
    uint start;
    uint first_len;
    uint second_len;
};

Entry entry_in(Runs runs, uint position) {
    return runs.are_in_tile ? tile_entry(position) : source_entry(runs.row, runs.start + position);
}

// How many of the `count` smallest entries are in the first run. The two runs must have at least `count` entries
// together.
uint taken_from_first(Runs runs, uint count) {
    uint low = count - min(count, runs.second_len), high = min(count, runs.first_len);
    while (low < high) {
        uint middle = (low + high) / 2u;
        if (precedes(entry_in(runs, middle), entry_in(runs, runs.first_len + count - 1u - middle))) low = middle + 1u;
        else high = middle;
    }
    return low;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    Ranking tile = ranking_of(group.x, 0u);
    uint self = gl_LocalInvocationIndex, start = tile.group * push.group_len, len = min(push.group_len, push.shape.w - start);
    // The last group of a row may be short. The whole workgroup returns here, or none of it.
    if (tile.rank >= len) return;
    uint first_len = min(push.group_len / 2u, len), tile_len = min(SORT_TILE_LEN, len - tile.rank);
    Runs whole = Runs(false, tile.row, start, first_len, len - first_len);
    if (self < 2u) tile_bounds[self] = taken_from_first(whole, tile.rank + self * tile_len);
    barrier();

    uint skipped = tile_bounds[0], taken = tile_bounds[1] - skipped;
    for (uint slot = self; slot < tile_len; slot += gl_WorkGroupSize.x) {
        set_tile_entry(slot, entry_in(whole, slot < taken ? skipped + slot : first_len + (tile.rank - skipped) + (slot - taken)));
    }
    barrier();

    uint rank = min(self * STEPS, tile_len);
    uint first = taken_from_first(Runs(true, 0u, 0u, taken, tile_len - taken), rank), second = taken + rank - first;
    Entry merged[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        Entry a = first < taken ? tile_entry(first) : PAST_ALL, b = second < tile_len ? tile_entry(second) : PAST_ALL;
        bool takes_first = precedes(a, b);
        merged[step] = takes_first ? a : b;
        first += uint(takes_first);
        second += uint(!takes_first);
    }
    barrier();
    [[unroll]] for (uint step = 0u; step < STEPS; step++) set_tile_entry(self * STEPS + step, merged[step]);
    barrier();
    write_tile(group.x);
}
