// The common part of the kernels that move rows between a dense tensor and a piece of a table. The strides of a
// quantized tensor count blocks.
// @shares lookup: Buffers Constants Push
// @element source: u8
// @element indices: u8
// @element target: u8
#ifndef LOOKUP_GLSL
#define LOOKUP_GLSL

#include "strided.glsl"

layout(constant_id = 8) const bool SCATTERS = false;
layout(constant_id = 9) const uint SOURCE_ACCESS = F32;
layout(constant_id = 10) const uint TARGET_ACCESS = F32;
// Without indices, each dense row corresponds to the table's row with the same number.
layout(constant_id = 11) const bool HAS_INDICES = true;
layout(constant_id = 13) const bool HAS_I64_INDICES = false;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // The shape of the dense tensor, which has a row for each index.
    uvec4 shape;
    uvec4 dense_strides;
    uvec4 index_strides;
    uvec4 table_strides;
    // The range of the table's rows that is bound, and the number of rows in the whole table.
    uint first_row;
    uint bound_rows;
    uint table_rows;
} push;

layout(binding = 1) readonly buffer OptionalIndices { uint indices[]; };

struct Lookup {
    Row dense;
    Row table;
    // Whether the table's row is in this piece.
    bool is_bound;
    // Whether a gather must write NaN for an index that is out of range. Only the dispatch for the first piece does so.
    bool is_missing;
};

Lookup look_up_row(uvec3 place) {
    uint index = place.z;
    if (HAS_INDICES) {
        uint word = FIRST(1, F32) + row_at(place, push.shape, push.index_strides.yzwx).start * (HAS_I64_INDICES ? 2u : 1u);
        index = indices[word];
        if (HAS_I64_INDICES && indices[word + 1u] != 0u) index = ~0u;
    }
    return Lookup(row_at(place, push.shape, push.dense_strides),
                  row_at(uvec3(place.xy, index - push.first_row), push.shape, push.table_strides),
                  index - push.first_row < push.bound_rows,
                  !SCATTERS && index >= push.table_rows && push.first_row == 0u);
}

// A pattern of all ones is NaN in every float type, and is out of range as an index.
#define MISSING_BITS uvec4(mask_of(TARGET_ACCESS))

#endif
