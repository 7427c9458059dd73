#version 460
// Gathers rows from a piece of a table, or scatters them to it. An invocation moves one quad.
// @element source: any
// @element indices: any
// @element target: any

#include "strided.glsl"
#include "quant.glsl"

layout(constant_id = 8) const bool SCATTERS = false;
layout(constant_id = 9) const uint SOURCE_ACCESS = F32;
layout(constant_id = 10) const uint TARGET_ACCESS = F32;
// The format of a quantized source, whose strides count blocks, or else 0.
layout(constant_id = 11) const uint QUANTIZED = 0u;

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

STRIDED_INPUT(0, Source, load, SOURCE_ACCESS)
layout(binding = 1) readonly buffer Indices { uint indices[]; };
STRIDED_OUTPUT(2, Target, store, TARGET_ACCESS)
QUANT_READER(load_run, QUANTIZED, load_words, load_packets)

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec4 item = find_item(group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex, 4u, push.shape);
    uint column = item.w;
    if (column >= push.shape.w) return;

    uint index = indices[FIRST(1, F32) + row_at(item.xyz, push.shape, push.index_strides.yzwx).start];
    Row dense = row_at(item.xyz, push.shape, push.dense_strides);
    Row table = row_at(uvec3(item.xy, index - push.first_row), push.shape, push.table_strides);
    if (index - push.first_row >= push.bound_rows) {
        // The dispatch of the first piece answers for the indices that lie in none. All ones are NaN in every format.
        bool missing = !SCATTERS && index >= push.table_rows && push.first_row == 0u;
        if (missing) store_bits(dense, column, uvec4(format_of(TARGET_ACCESS) == F32 ? ~0u : 0xffffu));
    } else if (QUANTIZED != 0u) {
        uint start = lapilli_offset(push.launch, 0u) + table.start * quant_layout(QUANTIZED).block_bytes;
        store(dense, column, quant_quad(load_run(start, column), column % QUANT_RUN_LEN / 4u));
    } else {
        uvec4 bits = load_bits(SCATTERS ? dense : table, column);
        store_bits(SCATTERS ? table : dense, column, convert_quad(SOURCE_ACCESS, TARGET_ACCESS, bits));
    }
}
