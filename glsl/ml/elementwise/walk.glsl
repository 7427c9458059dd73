// Locates a vec4 by its index, in tensors that have one shape.
//
// The kernel must first declare `RANK`, and `push.words` with WORDS elements. Those words hold RECIPROCALS reciprocals,
// and then lists of RANK words. List 0 is the shape, and each other list is a set of strides. Axis 0 is the innermost.
// The host's side is `elementwise/walk.rs`.
#ifndef ELEMENTWISE_WALK_GLSL
#define ELEMENTWISE_WALK_GLSL

// The number of axes, from the innermost, for which the host gives `(2^32 - 1) / length`. Axis 0 is measured in vec4s.
layout(constant_id = 7) const uint RECIPROCALS = 0u;

// NO_STRIDES stands for the zero strides of a broadcast scalar, and takes no words.
const uint SHAPE = 0u, NO_STRIDES = 15u;

uint word_of(uint list, uint axis) {
    return list == NO_STRIDES ? 0u : push.words[min(RECIPROCALS + list * RANK + axis, WORDS - 1u)];
}

// The quotient and the remainder of `index` by the length of an axis. GPUs have no integer divider, and a compiler's
// division takes some 20 instructions.
uvec2 divide(uint index, uint axis) {
    uint len = axis == 0u ? (word_of(SHAPE, 0u) + 3u) / 4u : word_of(SHAPE, axis);
    if (axis >= RECIPROCALS) return uvec2(index / len, index % len);
    // The estimate is the quotient, or one less.
    uint estimate, fraction;
    umulExtended(index, push.words[axis], estimate, fraction);
    uint rest = index - estimate * len;
    return rest < len ? uvec2(estimate, rest) : uvec2(estimate + 1u, rest - len);
}

// The column of a vec4's first element.
uint column_of(uint vec) {
    return 4u * (RANK == 1u ? vec : divide(vec, 0u).y);
}

// A vec4's row, in the tensor whose strides are the list `strides`. A row past the last is empty.
Row row_of(uint vec, uint strides) {
    Row row = Row(0u, word_of(strides, 0u), word_of(SHAPE, 0u));
    if (RANK == 1u) return row;
    uint rest = divide(vec, 0u).x;
    [[unroll]] for (uint axis = 1u; axis < RANK - 1u; axis++) {
        uvec2 parts = divide(rest, axis);
        row.start += parts.y * word_of(strides, axis);
        rest = parts.x;
    }
    row.start += rest * word_of(strides, RANK - 1u);
    if (rest >= word_of(SHAPE, RANK - 1u)) row.width = 0u;
    return row;
}

// Like ELEMENTS_INPUT, and also declares `Elements name_vec4(vec, strides)`. The access constant may include
// BROADCAST_ROWS, which says that a row repeats one element. That element is then loaded once for the vec4.
#define WALKED_INPUT(slot, Block, name, access)                                                    \
    ELEMENTS_INPUT(slot, Block, name, ((access) % BROADCAST_ROWS))                                 \
    Elements name##_vec4(uint vec, uint strides) {                                                 \
        Row row = row_of(vec, strides);                                                            \
        uint column = column_of(vec);                                                              \
        bool repeats = (access) >= BROADCAST_ROWS;                                                 \
        if (repeats) row = Row(row.start, 0u, column < row.width ? 1u : 0u);                       \
        Elements loaded = name##_elements(row, repeats ? 0u : column);                             \
        return repeats ? Elements(loaded.low.xxxx, loaded.high.xxxx) : loaded;                     \
    }

#endif
