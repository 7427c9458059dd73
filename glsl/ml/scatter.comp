#version 460
// An invocation writes one quad of a table's row, and may first turn it to the row's position.
// @element table: any

#include "table.glsl"
#include "narrow.glsl"
#include "rotary.glsl"

layout(constant_id = 9) const bool ROTATE = false;

QUAD_INPUT(0, X, load_x)
layout(binding = 2) readonly buffer OptionalFrequencies { uvec2 frequencies[]; };
layout(binding = 3) buffer Table { uint words[]; };
layout(binding = 3) buffer TablePairs { uvec2 word_pairs[]; };
layout(binding = 3) buffer TablePackets { uvec4 packets[]; };

vec4 load_rotated(Place place) {
    vec4 quad;
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        uint column = min(place.column + i, push.width - 1u), in_head = column % push.head_size;
        uint pair = pair_of(in_head, push.head_size);
        uvec2 places = places_of(pair, push.head_size);
        uvec2 from = FIRST(0, F32) + place.dense_start + column - in_head + places;
        vec2 values = vec2(load_x_elements[from.x], load_x_elements[from.y]);
        values = rotate(values, frequencies[pair], place.index);
        quad[i] = in_head == places.x ? values.x : values.y;
    }
    return quad;
}

uint narrow(float value) {
    return FORMAT == F32 ? floatBitsToUint(value) : FORMAT == F16 ? to_f16(value) : to_bf16(value);
}

void store_element(uint index, uint bits) {
    if (FORMAT == F32) {
        words[index] = bits;
    } else {
        // The other half of the word belongs to another invocation, or to another view.
        uint shift = index % 2u * 16u;
        atomicAnd(words[index / 2u], ~(0xffffu << shift));
        atomicOr(words[index / 2u], bits << shift);
    }
}

void main() {
    Place place;
    if (!find_place(4u, place)) return;
    vec4 quad = ROTATE ? load_rotated(place) : load_x(place.dense_start, place.column, push.width);
    if (!place.bound) return;

    uvec4 bits = uvec4(narrow(quad.x), narrow(quad.y), narrow(quad.z), narrow(quad.w));
    uint first = FIRST(3, FORMAT) + place.table_start + place.column;
    if (!ALIGNED) {
        [[unroll]] for (uint i = 0u; i < 4u; i++) {
            if (place.column + i < push.width) store_element(first + i, bits[i]);
        }
    } else if (FORMAT == F32) {
        packets[first / 4u] = bits;
    } else {
        word_pairs[first / 4u] = bits.xz | bits.yw << 16;
    }
}
