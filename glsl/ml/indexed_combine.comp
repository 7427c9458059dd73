#version 460
// One level of a segmented reduction, which combines rows into a table in the order of their sorted indices.
//
// Each invocation handles COLUMNS columns of a chunk of SEGMENT_CHUNK rows. A segment is the rows that have the same
// index. A segment in the interior of the chunk is complete, and is combined into the table. The chunk's first and last
// segments may continue in the neighbouring chunks, so their results become two rows of the next level. The last level
// is a single chunk. Each element of the table is therefore updated only once.
// @element source: any
// @element sorted: any
// @element old: any
// @element table: any
// @element partials: any

#include "indexed/scattered.glsl"

layout(constant_id = 8) const uint OPERATION = ELEMENTWISE_ADD;
// 4 if all the columns of a row have the same index, and otherwise 1.
layout(constant_id = 9) const uint COLUMNS = 1u;
layout(constant_id = 10) const uint SOURCE_ACCESS = F32;
layout(constant_id = 11) const uint TABLE_ACCESS = F32;
// The format of the partial results is also that of the arithmetic: F32 or I64.
layout(constant_id = 12) const uint PARTIAL_ACCESS = F32;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // Two batch axes, this level's rows, and the columns.
    uvec4 shape;
    uvec4 source_strides;
    uvec4 sorted_strides;
    uvec4 table_strides;
    uvec4 partial_strides;
    uint level;
    // The number of rows at level 0.
    uint sorted_len;
} push;

ELEMENTS_INPUT(0, Source, load, SOURCE_ACCESS)
// For each row, its position in the table and its index in the source, in ascending order.
layout(binding = 1) readonly buffer Sorted { uvec2 sorted[]; };
// A second, read-only binding of the table.
ELEMENTS_INPUT(2, Old, load_old, TABLE_ACCESS)
ELEMENTS_OUTPUT(3, Table, store, TABLE_ACCESS)
ELEMENTS_OUTPUT(4, OptionalPartials, store_partial, PARTIAL_ACCESS)

#define HAS_FLOATS (format_of(PARTIAL_ACCESS) == F32)

const uint MINUS_ZERO_BITS = 0x80000000u;

Elements identity() {
    if (OPERATION == ELEMENTWISE_ADD) return repeated(HAS_FLOATS ? uvec2(MINUS_ZERO_BITS, 0u) : Int64(0));
    if (OPERATION == ELEMENTWISE_MUL) return repeated(uvec2(HAS_FLOATS ? floatBitsToUint(1.0) : 1u, 0u));
    if (OPERATION == ELEMENTWISE_MINIMUM) return repeated(HAS_FLOATS ? uvec2(INFINITY_BITS, 0u) : ~INT64_LEAST);
    return repeated(HAS_FLOATS ? uvec2(MINUS_INFINITY_BITS, 0u) : INT64_LEAST);
}

Elements widened(uint access, Elements vec) {
    if (HAS_FLOATS) return converted(access, F32, vec);
    [[unroll]] for (uint i = 0u; i < COLUMNS; i++) {
        Int64 value = widen_integer(format_of(access), vec.low[i], vec.high[i]);
        vec.low[i] = value.x;
        vec.high[i] = value.y;
    }
    return vec;
}

Elements combined(Elements a, Elements b) {
    if (HAS_FLOATS) {
        vec4 x = uintBitsToFloat(a.low), y = uintBitsToFloat(b.low);
        precise vec4 result = OPERATION == ELEMENTWISE_ADD ? x + y : x * y;
        if (OPERATION == ELEMENTWISE_MINIMUM) result = minimum(x, y);
        if (OPERATION == ELEMENTWISE_MAXIMUM) result = maximum(x, y);
        return Elements(floatBitsToUint(result), uvec4(0));
    }
    [[unroll]] for (uint i = 0u; i < COLUMNS; i++) {
        Int64 x = Int64(a.low[i], a.high[i]), y = Int64(b.low[i], b.high[i]);
        Int64 result = is_less(x, y) == (OPERATION == ELEMENTWISE_MINIMUM) ? x : y;
        if (OPERATION == ELEMENTWISE_ADD) result = sum(x, y);
        if (OPERATION == ELEMENTWISE_MUL) result = product(x, y);
        a.low[i] = result.x;
        a.high[i] = result.y;
    }
    return a;
}

// This invocation's columns of one row, in the tensor that has these strides.
Row columns_of(uvec4 item, uint row, uvec4 strides) {
    uvec4 terms = uvec4(item.xy, row, item.w) * strides;
    return Row(terms.x + terms.y + terms.z + terms.w, strides.w, COLUMNS == 1u ? 1u : min(COLUMNS, push.shape.w - item.w));
}

// For a row of this level, its position in the table and its index in this level's source. Above level 0, the rows
// stand for the first and the last row of each chunk of the level below.
uvec2 entry_of(uvec4 item, uint row) {
    uint at = row;
    for (uint level = 0u; level < push.level; level++) at = min(at / 2u * SEGMENT_CHUNK + at % 2u * (SEGMENT_CHUNK - 1u), push.sorted_len - 1u);
    uvec2 entry = sorted[lapilli_offset(push.launch, 1u) / 8u + columns_of(item, at, push.sorted_strides).start];
    return uvec2(entry.x, push.level == 0u ? entry.y : row);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint chunks = (push.shape.z + SEGMENT_CHUNK - 1u) / SEGMENT_CHUNK;
    uvec4 item = find_item(group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex, COLUMNS, uvec4(push.shape.xy, chunks, push.shape.w));
    if (item.w >= push.shape.w) return;

    uint row = item.z * SEGMENT_CHUNK, end = min(row + SEGMENT_CHUNK, push.shape.z);
    uvec2 next = entry_of(item, row);
    Elements total = identity();
    bool is_first = true;
    [[dont_unroll]] for (; row < end; row++) {
        uvec2 entry = next;
        bool is_last = row + 1u == end;
        if (!is_last) next = entry_of(item, row + 1u);
        if (entry.x != NOWHERE) {
            total = combined(total, widened(SOURCE_ACCESS, load_elements(columns_of(item, entry.y, push.source_strides), 0u)));
        }
        if (!is_last && next.x == entry.x) continue;

        if (chunks > 1u && (is_first || is_last)) {
            store_partial_elements(columns_of(item, 2u * item.z + uint(!is_first), push.partial_strides), 0u, total);
            if (is_first && is_last) store_partial_elements(columns_of(item, 2u * item.z + 1u, push.partial_strides), 0u, identity());
        } else if (entry.x != NOWHERE) {
            Row target = columns_of(item, entry.x, push.table_strides);
            total = combined(widened(TABLE_ACCESS, load_old_elements(target, 0u)), total);
            store_elements(target, 0u, HAS_FLOATS ? converted(F32, TABLE_ACCESS, total) : narrowed_integers(TABLE_ACCESS, total));
        }
        total = identity();
        is_first = false;
    }
}
