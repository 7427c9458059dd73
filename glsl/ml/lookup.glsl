// What the kernels share that move rows between a dense tensor and a piece of a table. Strides of a quantized tensor
// count blocks.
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
// Without indices, each dense row goes with the table's row of the same number.
layout(constant_id = 11) const bool HAS_INDICES = true;
layout(constant_id = 13) const bool HAS_I64_INDICES = false;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // Of the dense tensor, which has a row for each index.
    uvec4 shape;
    uvec4 dense_strides;
    uvec4 index_strides;
    uvec4 table_strides;
    // The rows of the table that are bound, and the number in all its pieces.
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
    // Whether a gather must give NaN. The dispatch of the first piece answers for the indices that lie in none.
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

// All ones are NaN in every float type, and an index that is out of range.
#define MISSING_BITS uvec4(mask_of(TARGET_ACCESS))

#endif
