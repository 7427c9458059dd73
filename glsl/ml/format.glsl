// Loads of the float types, for every kernel. 16-bit elements are loaded inside 32-bit words, so that no device needs
// 16-bit storage. `narrow.glsl` has the stores.
#ifndef FORMAT_GLSL
#define FORMAT_GLSL

#extension GL_EXT_control_flow_attributes : require
#include <ids.glsl>
#include <ieee.glsl>
#include <lapilli.glsl>

// The format of an optional operand that is not given.
const uint ABSENT = 256u;

// The lowest finite f32.
const float LOWEST = -3.402823466e38;
const uint MINUS_INFINITY_BITS = 0xff800000u;
#define MINUS_INFINITY uintBitsToFloat(MINUS_INFINITY_BITS)

#define ELEMENT_BYTES(format) ((format) == F32 ? 4u : 2u)

// The index of a view's first element in its binding. The push-constant block must be named `push`.
#define FIRST(slot, format) (lapilli_offset(push.launch, slot) / ELEMENT_BYTES(format))

// The two elements in a word of a 16-bit type.
vec2 unpack_pair(uint format, uint word) {
    return format == F16 ? unpackHalf2x16(word) : uintBitsToFloat(uvec2(word << 16, word & 0xffff0000u));
}

// Unpacks vec4 number `vec` of a 16-byte packet. A packet holds one vec4 of f32, or two vec4s of a 16-bit type.
vec4 unpack_vec4(uint format, uvec4 packet, uint vec) {
    if (format == F32) return uintBitsToFloat(packet);
    uvec2 words = vec == 0u ? packet.xy : packet.zw;
    return vec4(unpack_pair(format, words.x), unpack_pair(format, words.y));
}

#endif
