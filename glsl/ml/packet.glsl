// Loads and stores of rows, a packet at a time. A packet is 16 bytes: one quad of f32, or two quads
// of a 16-bit type. Those types travel inside 32-bit words, so no device needs 16-bit storage.
#ifndef PACKET_GLSL
#define PACKET_GLSL

#extension GL_EXT_control_flow_attributes : require
#include <lapilli.glsl>

layout(local_size_x_id = 0) in;

// The packets that an invocation loads before it uses the first.
layout(constant_id = 1) const uint STEPS = 1u;
// Arrays take this size instead, since Metal cannot size one by a specialization constant.
const uint MAX_STEPS = 8u;

// Whether every row starts and ends on a packet. If not, packets are put together from elements.
layout(constant_id = 2) const bool ALIGNED = false;

// The type of the kernel's matrix, table or cache.
const uint F32 = 0u, F16 = 1u, BF16 = 2u;
layout(constant_id = 3) const uint FORMAT = F32;
const uint QUADS = FORMAT == F32 ? 1u : 2u;
const uint PACKET_LEN = 4u * QUADS;

// The lowest finite f32.
const float LOWEST = -3.402823466e38;

uint element_bytes(uint format) {
    return format == F32 ? 4u : 2u;
}

vec4 unpack_quad(uint format, uvec4 packet, uint quad) {
    if (format == F32) return uintBitsToFloat(packet);
    uvec2 words = quad == 0u ? packet.xy : packet.zw;
    if (format == F16) return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y));
    return uintBitsToFloat(uvec4(words << 16, words & 0xffff0000u).xzyw);
}

// Which elements of the quad at `column` lie in a row of `width`.
bvec4 in_row(uint column, uint width) {
    return ALIGNED ? bvec4(column < width) : lessThan(column + uvec4(0, 1, 2, 3), uvec4(width));
}

// The index of a view's first element in its binding. The push-constant block must be named `push`.
#define FIRST(slot, format) (lapilli_offset(push.launch, slot) / element_bytes(format))

// Declares a binding, and `uvec4 name(start, column, width)`: the packet at `column` of the row that
// starts at element `start`. Elements past `width` are not read, and are zero.
#define PACKET_INPUT(slot, Block, name, format)                                                    \
    layout(binding = slot) readonly buffer Block { uint name##_words[]; };                         \
    layout(binding = slot) readonly buffer Block##Packets { uvec4 name##_packets[]; };             \
    uvec4 name(uint start, uint column, uint width) {                                              \
        uint size = element_bytes(format), per_word = 4u / size;                                   \
        uint first = FIRST(slot, format) + start + column;                                         \
        uvec4 packet = uvec4(0);                                                                   \
        if (ALIGNED) {                                                                             \
            if (column < width) packet = name##_packets[first / (4u * per_word)];                  \
            return packet;                                                                         \
        }                                                                                          \
        [[unroll]] for (uint i = 0u; i < 8u; i++) {                                                \
            if (i < 4u * per_word && column + i < width) {                                         \
                uint word = name##_words[(first + i) / per_word];                                  \
                if (size == 2u) word = (word >> (first + i) % 2u * 16u & 0xffffu) << i % 2u * 16u; \
                packet[i / per_word % 4u] |= word;                                                 \
            }                                                                                      \
        }                                                                                          \
        return packet;                                                                             \
    }

// The same for f32, with `vec4 name(start, column, width)`.
#define QUAD_INPUT(slot, Block, name)                                                              \
    layout(binding = slot) readonly buffer Block { float name##_elements[]; };                     \
    layout(binding = slot) readonly buffer Block##Packets { vec4 name##_packets[]; };              \
    vec4 name(uint start, uint column, uint width) {                                               \
        uint first = FIRST(slot, F32) + start + column;                                            \
        vec4 quad = vec4(0);                                                                       \
        if (ALIGNED) {                                                                             \
            if (column < width) quad = name##_packets[first / 4u];                                 \
            return quad;                                                                           \
        }                                                                                          \
        [[unroll]] for (uint i = 0u; i < 4u; i++) {                                                \
            if (column + i < width) quad[i] = name##_elements[first + i];                          \
        }                                                                                          \
        return quad;                                                                               \
    }

// Declares a binding of f32, and `name(start, column, width, quad)`, which writes what lies in the row.
#define QUAD_OUTPUT(slot, Block, name)                                                             \
    layout(binding = slot) writeonly buffer Block { float name##_elements[]; };                    \
    layout(binding = slot) writeonly buffer Block##Packets { vec4 name##_packets[]; };             \
    void name(uint start, uint column, uint width, vec4 quad) {                                    \
        uint first = FIRST(slot, F32) + start + column;                                            \
        if (ALIGNED) {                                                                             \
            if (column < width) name##_packets[first / 4u] = quad;                                 \
            return;                                                                                \
        }                                                                                          \
        [[unroll]] for (uint i = 0u; i < 4u; i++) {                                                \
            if (column + i < width) name##_elements[first + i] = quad[i];                          \
        }                                                                                          \
    }

#endif
