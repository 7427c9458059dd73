#version 460
// Gathers rows from a piece of a table, or scatters rows to it. Each invocation moves one vec4.

#include "indexed/scattered.glsl"
#include "lookup.glsl"

ELEMENTS_INPUT(0, Source, load, SOURCE_ACCESS)
ELEMENTS_OUTPUT(2, Target, store, TARGET_ACCESS)

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec4 item = find_item(group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex, 4u, push.shape);
    uint column = item.w;
    if (column >= push.shape.w) return;

    Lookup rows = look_up_row(item.xyz);
    if (rows.is_bound) {
        Elements vec = load_elements(SCATTERS ? rows.dense : rows.table, column);
        store_elements(SCATTERS ? rows.table : rows.dense, column, converted(SOURCE_ACCESS, TARGET_ACCESS, vec));
    } else if (rows.is_missing) {
        store_elements(rows.dense, column, Elements(MISSING_BITS, MISSING_BITS));
    }
}
