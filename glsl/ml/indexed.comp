#version 460
// Gathers rows from a piece of a table, or scatters them to it. An invocation moves one quad.

#include "lookup.glsl"

STRIDED_INPUT(0, Source, load, SOURCE_ACCESS)
STRIDED_OUTPUT(2, Target, store, TARGET_ACCESS)

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec4 item = find_item(group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex, 4u, push.shape);
    uint column = item.w;
    if (column >= push.shape.w) return;

    Lookup rows = look_up_row(item.xyz);
    if (rows.is_bound) {
        uvec4 bits = load_bits(SCATTERS ? rows.dense : rows.table, column);
        store_bits(SCATTERS ? rows.table : rows.dense, column, convert_quad(SOURCE_ACCESS, TARGET_ACCESS, bits));
    } else if (rows.is_missing) {
        store_bits(rows.dense, column, MISSING_BITS);
    }
}
