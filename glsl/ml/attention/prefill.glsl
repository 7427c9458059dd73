// The traversal that the prefill kernels share. A workgroup takes ROWS rows of one head, and loops over the cache in
// blocks of COLUMNS keys. The grid is (heads, blocks of rows, batch).
#ifndef ATTENTION_PREFILL_GLSL
#define ATTENTION_PREFILL_GLSL

#include "operands.glsl"
#include "kinds.glsl"

// The heads that run at the same time, whose keys and values should fit in the GPU's last-level cache. On an H100, at
// 32 heads of 4096 by 128, 8 give 148 TFLOP/s where 32 give 145.
const uint HEADS_TOGETHER = 8u;

// The output of attention_mask.comp. The binding has no offset.
layout(binding = 6) readonly buffer OptionalKinds { uint kinds[]; };

struct Walk {
    // The batch, head and first row, and the batch and head in the cache.
    uvec3 place;
    uvec2 cache;
    // The length of the cache.
    uint used;
    // The number of keys that the first row sees, and that the last row sees.
    uint common_end, end;
    uint first_kind;
};

bool start_walk(out Walk walk) {
    uvec3 group, grid = lapilli_grid(push.launch);
    if (!lapilli_group(push.launch, group)) return false;

    // Workgroups start in the grid's order. Later rows see more keys, so they go first and short ones fill the tail.
    uint index = group.y * grid.x + group.x, first_head = index / (HEADS_TOGETHER * grid.y) * HEADS_TOGETHER;
    uint heads = min(HEADS_TOGETHER, grid.x - first_head), offset = index - first_head * grid.y;
    uint head = first_head + offset % heads, block = grid.y - 1u - offset / heads;

    walk.place = uvec3(group.z, head, block * ROWS);
    walk.cache = uvec2(group.z, head / push.heads_per_key);
    walk.used = load_length();
    walk.common_end = keys_seen(walk.place.z, walk.used);
    walk.end = keys_seen(min(walk.place.z + ROWS, push.rows) - 1u, walk.used);

    // A mask that is broadcast along an axis has its kinds only once.
    uint matrix = push.mask_strides.x == 0u ? 0u : group.z;
    if (push.mask_strides.y != 0u) matrix = matrix * grid.x + head;
    walk.first_kind = (matrix * grid.y + block) * ((push.capacity + COLUMNS - 1u) / COLUMNS);
    return true;
}

uint kind_at(Walk walk, uint key) {
    return MASKED ? kinds[walk.first_kind + key / COLUMNS] : SHOWS;
}

// The first block from `key` on that is not fully masked. If there is none, the result is at least `walk.end`.
uint skip_masked(Walk walk, uint key) {
    while (MASKED && key < walk.end && (kind_at(walk, key) & SHOWS) == 0u) key += COLUMNS;
    return key;
}

// Whether every row sees every key of a block, with no bias.
bool is_clear(Walk walk, uint key) {
    return key + COLUMNS <= walk.common_end && kind_at(walk, key) == SHOWS;
}

uvec3 row_of(Walk walk, uint row) {
    return walk.place + uvec3(0u, 0u, row);
}

#endif
