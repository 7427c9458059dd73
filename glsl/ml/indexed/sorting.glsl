// The code that the two kernels of the merge sort share. A pass splits each row into groups, sorts each group, and
// keeps its first entries. Between passes the entries are in scratch memory, row after row, with no gaps.
// @shares sorting: Buffers Constants Push
// @element x: u8
// @element source: u8
// @element target: u8
// @element values: u8
// @element indices: u8
#ifndef INDEXED_SORTING_GLSL
#define INDEXED_SORTING_GLSL

#include "scattered.glsl"
#include "window.glsl"

layout(constant_id = 8) const uint X_ACCESS = F32;
layout(constant_id = 9) const uint VALUES_ACCESS = ABSENT;
layout(constant_id = 10) const uint INDICES_ACCESS = ABSENT;
// Whether `x` holds indices into a table, which are sorted by their positions in the window.
layout(constant_id = 11) const bool SORTS_POSITIONS = false;
#define HAS_WIDE_KEYS (format_of(X_ACCESS) == I64 && !SORTS_POSITIONS)

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // The last component is the number of entries in a row of this pass's input.
    uvec4 shape;
    uvec4 x_strides;
    uvec4 value_strides;
    uvec4 index_strides;
    Window window;
    uint group_len;
    // The number of entries that this pass keeps from a full group, and from a whole row.
    uint kept_len;
    uint target_len;
    // A mask that is XORed into the keys: all ones for a descending order, and otherwise zero.
    uint inversion;
} push;

SCATTERED_INPUT(0, X, load_x, X_ACCESS)
// The first pass has no source, and the last has no target unless the entries themselves are the result.
layout(binding = 1) readonly buffer OptionalSource { uvec2 source[]; };
layout(binding = 1) readonly buffer OptionalSourceWide { uvec4 wide_source[]; };
layout(binding = 2) writeonly buffer OptionalTarget { uvec2 target[]; };
layout(binding = 2) writeonly buffer OptionalTargetWide { uvec4 wide_target[]; };
ELEMENTS_OUTPUT(3, OptionalValues, store_values, VALUES_ACCESS)
ELEMENTS_OUTPUT(4, OptionalIndices, store_indices, INDICES_ACCESS)

// An entry holds the low word of the key, the element's index in its row, and the high word of a 64-bit key. The index
// breaks ties, so no two entries of a row are equal and the sort is stable.
#define Entry uvec3
const Entry PAST_ALL = Entry(~0u);

bool precedes(Entry a, Entry b) {
    if (HAS_WIDE_KEYS && a.z != b.z) return a.z < b.z;
    return a.x != b.x ? a.x < b.x : a.y < b.y;
}

shared uvec2 tile_entries[SORT_TILE_LEN];
shared uint tile_high_words[SORT_TILE_LEN];

Entry tile_entry(uint slot) {
    return Entry(tile_entries[slot], HAS_WIDE_KEYS ? tile_high_words[slot] : 0u);
}

void set_tile_entry(uint slot, Entry entry) {
    tile_entries[slot] = entry.xy;
    if (HAS_WIDE_KEYS) tile_high_words[slot] = entry.z;
}

Entry source_entry(uint row, uint position) {
    uint at = row * push.shape.w + position, offset = lapilli_offset(push.launch, 1u);
    return HAS_WIDE_KEYS ? wide_source[offset / 16u + at].xyz : Entry(source[offset / 8u + at], 0u);
}

uint groups_per_row() {
    return (push.shape.w + push.group_len - 1u) / push.group_len;
}

bool row_exists(uint row) {
    return row < push.shape.x * push.shape.y * push.shape.z;
}

// A position in the sorted order: a row, one of its groups, and a rank in that group.
struct Ranking {
    uint row;
    uint group;
    uint rank;
};

// Each kernel defines this for the slots of its sorted tile. Every aligned set of four slots must be consecutive ranks
// of one group.
Ranking ranking_of(uint workgroup, uint slot);

void write_entries(uint workgroup) {
    uint offset = lapilli_offset(push.launch, 2u);
    for (uint slot = gl_LocalInvocationIndex; slot < SORT_TILE_LEN; slot += gl_WorkGroupSize.x) {
        Ranking ranking = ranking_of(workgroup, slot);
        uint position = ranking.group * push.kept_len + ranking.rank, at = ranking.row * push.target_len + position;
        if (!row_exists(ranking.row) || ranking.rank >= push.kept_len || position >= push.target_len) continue;
        if (HAS_WIDE_KEYS) wide_target[offset / 16u + at] = uvec4(tile_entry(slot), 0u);
        else target[offset / 8u + at] = tile_entry(slot).xy;
    }
}

// Writes the outputs in the last pass, when each row is one group. The values are read again from `x`, since a key has
// lost the sign of a zero and the payload of a NaN.
void write_results(uint workgroup) {
    uvec4 shape = uvec4(push.shape.xyz, push.target_len);
    for (uint slot = 4u * gl_LocalInvocationIndex; slot < SORT_TILE_LEN; slot += 4u * gl_WorkGroupSize.x) {
        Ranking ranking = ranking_of(workgroup, slot);
        if (!row_exists(ranking.row) || ranking.rank >= push.target_len) continue;
        uvec3 place = place_of(ranking.row, shape);
        uvec4 indices = uvec4(tile_entries[slot].y, tile_entries[slot + 1u].y, tile_entries[slot + 2u].y, tile_entries[slot + 3u].y);
        if (INDICES_ACCESS != ABSENT) {
            store_indices_elements(row_at(place, shape, push.index_strides), ranking.rank, Elements(indices, uvec4(0)));
        }
        if (VALUES_ACCESS != ABSENT) {
            Row x = row_at(place, shape, push.x_strides);
            Elements values = load_x_at(x.start + indices * x.step, lessThan(columns_from(ranking.rank), shape.wwww));
            store_values_elements(row_at(place, shape, push.value_strides), ranking.rank, converted(X_ACCESS, VALUES_ACCESS, values));
        }
    }
}

void write_tile(uint workgroup) {
    if (lapilli_bound(push.launch, 2u)) write_entries(workgroup);
    else write_results(workgroup);
}

#endif
