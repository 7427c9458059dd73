#version 460
// The steps between a projection and attention, each optional: an RMS norm of each head, RoPE, and a write to a cache.
//
// A lane group takes a head, in *items* of two vec4s. An item of the rotated part is four whole pairs, and a lane reads
// only the items that it writes, so the kernel can work in place.
// @variants REDUCE: subgroup shared
// @element x: u8
// @element weight: u8
// @element positions: u8
// @element indices: u8
// @element out: u8

#include "lane_group_reduce.glsl"
#include "strided.glsl"
#include "rotary.glsl"
#include "compensated.glsl"

layout(constant_id = 30) const uint X_ACCESS = F32;
layout(constant_id = 31) const uint WEIGHT_ACCESS = ABSENT;
layout(constant_id = 32) const uint OUT_ACCESS = F32;
// The words of an index: 1 or 2, or 0 if the output is not a table.
layout(constant_id = 33) const uint INDEX_WORDS = 0u;
// Whether a lane has one item at most, which then stays in registers between the passes.
layout(constant_id = 34) const bool ONE_TILE = false;
layout(constant_id = 35) const bool HAS_SECTIONS = false;
const bool NORM = WEIGHT_ACCESS != ABSENT;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // The stride between tokens or table rows, and the stride between heads.
    uvec2 x_strides;
    uvec2 out_strides;
    uint tokens;
    uint heads;
    uint head_size;
    // Without RoPE it is zero, and neither positions nor frequencies are read.
    uint rotated;
    float magnitude;
    float epsilon;
    uint position_stride;
    // The stride between the rows of `positions`, of which M-RoPE has four.
    uint coordinate_stride;
    uint index_stride;
    // The rows of the table that are bound.
    uint first_row;
    uint bound_rows;
} push;

STRIDED_INPUT(0, X, load_x, X_ACCESS)
STRIDED_INPUT(1, OptionalWeight, load_weight, WEIGHT_ACCESS)
layout(binding = 2) readonly buffer OptionalPositions { uint positions[]; };
layout(binding = 3) readonly buffer OptionalFrequencies { uvec2 frequencies[]; };
layout(binding = 4) readonly buffer OptionalIndices { uint indices[]; };
STRIDED_OUTPUT(5, Out, store, OUT_ACCESS)
// The row of positions for each pair. A whole buffer, which has no offset.
layout(binding = 6) readonly buffer OptionalCoordinates { uint coordinates[]; };

// Each of an item's two vec4s lies in one *part* of the head: the rotated elements, one half of them, or the rest.
struct Item {
    bool rotates;
    uvec2 part_starts;
    uint part_len;
    uvec2 columns;
};

uint rotated_items() {
    return (push.rotated + 7u) / 8u;
}

// An item past the last lies past the end of its part, so it is read as zeros and is not written.
Item item_at(uint index) {
    if (index >= rotated_items()) {
        return Item(false, uvec2(push.rotated), push.head_size - push.rotated, 8u * (index - rotated_items()) + uvec2(0, 4));
    }
    if (ADJACENT) return Item(true, uvec2(0), push.rotated, 8u * index + uvec2(0, 4));
    return Item(true, uvec2(0, push.rotated / 2u), push.rotated / 2u, uvec2(4u * index));
}

Row part_of(Item item, uint vec, uint head_start) {
    return Row(head_start + item.part_starts[vec], 1u, item.part_len);
}

#define FOR_EACH_ITEM(index) \
    for (uint tile = 0u, index = lane(); tile < (ONE_TILE ? 1u : item_count()); tile += LANES, index += LANES)

uint item_count() {
    return rotated_items() + (push.head_size - push.rotated + 7u) / 8u;
}

uint x_start, first_position;
mat2x4 x, weight;
uvec2 item_frequencies[4];
uvec4 item_positions;

// The weights and the frequencies come with the item, so that a short kernel waits for memory once.
void load_item(uint index) {
    Item item = item_at(index);
    [[unroll]] for (uint vec = 0u; vec < 2u; vec++) {
        x[vec] = load_x(part_of(item, vec, x_start), item.columns[vec]);
        if (NORM) weight[vec] = load_weight(part_of(item, vec, 0u), item.columns[vec]);
    }
    if (!item.rotates) return;
    if (!HAS_SECTIONS) item_positions = uvec4(positions[first_position]);
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        uint pair = min(4u * index + i, push.rotated / 2u - 1u);
        item_frequencies[i] = frequencies[pair];
        if (HAS_SECTIONS) item_positions[i] = positions[first_position + coordinates[pair] * push.coordinate_stride];
    }
}

// The head's inverse RMS, as two factors. The first is a power of two that keeps the squares within f32's range. The
// whole workgroup must call it.
vec2 inverse_rms() {
    uvec4 peaks = uvec4(floatBitsToUint(sqrt(push.epsilon)));
    FOR_EACH_ITEM(index) {
        if (!ONE_TILE) load_item(index);
        peaks = max(peaks, max(floatBitsToUint(x[0]) & MAGNITUDE_BITS, floatBitsToUint(x[1]) & MAGNITUDE_BITS));
    }
    uint peak = reduce(UINT_MAX, max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)), LANES);
    float scale = power_of_two(-clamp(int(peak >> 23) - 127, -126, 126));

    float total = 0.0, squares = 0.0;
    FOR_EACH_ITEM(index) {
        if (!ONE_TILE) load_item(index);
        precise vec4 a = x[0] * scale, b = x[1] * scale;
        squares += dot(a, a) + dot(b, b);
        if (ONE_TILE) total = squares;
        else fold(total, squares);
    }
    // An epsilon that is flushed to zero must still keep a head of zeros from being divided by zero.
    precise float epsilon = push.epsilon * scale * scale;
    float mean_square = sum_over(LANES, total) / float(push.head_size);
    return vec2(scale, inversesqrt(mean_square + (floatBitsToUint(push.epsilon) != 0u ? max(epsilon, 1e-30) : 0.0)));
}

void rotate_item() {
    vec4 a = ADJACENT ? vec4(x[0].xz, x[1].xz) : x[0], b = ADJACENT ? vec4(x[0].yw, x[1].yw) : x[1];
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        vec2 pair = rotate(vec2(a[i], b[i]), item_frequencies[i], item_positions[i]) * push.magnitude;
        a[i] = pair.x;
        b[i] = pair.y;
    }
    x = ADJACENT ? mat2x4(vec4(a.xy, b.xy).xzyw, vec4(a.zw, b.zw).xzyw) : mat2x4(a, b);
}

// A token's row among the bound rows of the output, or at least `bound_rows` if its row is not bound.
uint target_of(uint token) {
    if (INDEX_WORDS == 0u) return token;
    uint at = FIRST(4, F32) + INDEX_WORDS * token * push.index_stride;
    uint row = indices[at] - push.first_row;
    return INDEX_WORDS == 2u && indices[at + 1u] != 0u ? push.bound_rows : row;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    // A lane group past the last head must take part in the reductions. It reads the last head, and writes nothing.
    uint row = group.x * LANE_GROUPS + lane_group(), last = push.tokens * push.heads - 1u;
    // Decoding has one token, and its loads need not wait for a division.
    uint token = 0u;
    [[dont_flatten]] if (push.tokens > 1u) token = min(row, last) / push.heads;
    uint head = min(row, last) - token * push.heads;
    uint target = target_of(token);
    first_position = FIRST(2, F32) + token * push.position_stride;
    x_start = token * push.x_strides.x + head * push.x_strides.y;
    if (ONE_TILE) load_item(lane());

    vec2 factors = vec2(1.0);
    if (NORM) factors = inverse_rms();
    if (row > last || target >= push.bound_rows) return;

    uint out_start = target * push.out_strides.x + head * push.out_strides.y;
    FOR_EACH_ITEM(index) {
        if (!ONE_TILE) load_item(index);
        Item item = item_at(index);
        [[unroll]] for (uint vec = 0u; NORM && vec < 2u; vec++) {
            precise vec4 normalized = x[vec] * factors.x * factors.y;
            x[vec] = normalized * weight[vec];
        }
        if (item.rotates) rotate_item();
        [[unroll]] for (uint vec = 0u; vec < 2u; vec++) store(part_of(item, vec, out_start), item.columns[vec], x[vec]);
    }
}
