// Locates a quad (four consecutive elements of a row) by its index, in tensors that have one shape.
//
// The kernel must first declare `RANK` and `uint word_of(uint list, uint axis)`. List 0 is the shape, and each other
// list is a set of strides. Axis 0 is the innermost.
#ifndef ELEMENTWISE_WALK_GLSL
#define ELEMENTWISE_WALK_GLSL

const uint SHAPE = 0u;

// The column of a quad's first element.
uint column_of(uint quad) {
    return 4u * (RANK == 1u ? quad : quad % ((word_of(SHAPE, 0u) + 3u) / 4u));
}

// A quad's row, in the tensor whose strides are the list `strides`. A row past the last is empty.
Row row_of(uint quad, uint strides) {
    Row row = Row(0u, word_of(strides, 0u), word_of(SHAPE, 0u));
    if (RANK == 1u) return row;
    uint rest = quad / ((row.width + 3u) / 4u);
    [[unroll]] for (uint axis = 1u; axis < RANK; axis++) {
        // Most tensors have few axes, and this branch skips the divisions for the axes that they lack.
        uint len = word_of(SHAPE, axis), outer = 0u;
        [[dont_flatten]] if (rest >= len) outer = rest / len;
        row.start += (rest - outer * len) * word_of(strides, axis);
        rest = outer;
    }
    if (rest > 0u) row.width = 0u;
    return row;
}

#endif
