#version 460
// An invocation widens one packet of the table.
// @element table: any

#include "table.glsl"

PACKET_INPUT(0, Table, load_table, FORMAT)
QUAD_OUTPUT(2, Out, store)

void main() {
    Place place;
    if (!find_place(PACKET_LEN, place)) return;
    // The dispatch of the first piece answers for the indices that lie in none.
    bool missing = place.index >= push.table_rows && push.first_row == 0u;
    if (!place.bound && !missing) return;

    uvec4 packet = load_table(place.table_start, place.column, missing ? 0u : push.width);
    // These bits are NaN in every format.
    if (missing) packet = uvec4(0x7fff7fffu);
    [[unroll]] for (uint quad = 0u; quad < QUADS; quad++) {
        store(place.dense_start, place.column + 4u * quad, push.width, unpack_quad(FORMAT, packet, quad));
    }
}
