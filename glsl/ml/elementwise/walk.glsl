// Finds a quad in tensors that have one shape.
//
// The kernel first declares `RANK`, and `uint word_of(uint list, uint axis)`. List 0 is the shape, and each other list is a
// set of strides. Axis 0 is the innermost.
#ifndef ELEMENTWISE_WALK_GLSL
#define ELEMENTWISE_WALK_GLSL

const uint SHAPE = 0u;

// The column of a quad, by its number.
uint column_of(uint quad) {
    return 4u * (RANK == 1u ? quad : quad % ((word_of(SHAPE, 0u) + 3u) / 4u));
}

// Its row in the tensor that has those strides. A row past the last is empty.
Row row_of(uint quad, uint strides) {
    Row row = Row(0u, word_of(strides, 0u), word_of(SHAPE, 0u));
    if (RANK == 1u) return row;
    uint rest = quad / ((row.width + 3u) / 4u);
    [[unroll]] for (uint axis = 1u; axis < RANK; axis++) {
        // Most tensors have few axes, and this spares them the divisions of the others.
        uint len = word_of(SHAPE, axis), outer = 0u;
        [[dont_flatten]] if (rest >= len) outer = rest / len;
        row.start += (rest - outer * len) * word_of(strides, axis);
        rest = outer;
    }
    if (rest > 0u) row.width = 0u;
    return row;
}

#endif
