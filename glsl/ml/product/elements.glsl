// The float types as the kernels of matrix products and convolutions read and write them: inside 32-bit
// words, so that no device needs 16-bit storage. The push-constant block must be named `push`.
#ifndef PRODUCT_ELEMENTS_GLSL
#define PRODUCT_ELEMENTS_GLSL

#extension GL_EXT_control_flow_attributes : require
#include <lapilli.glsl>
#include "../narrow.glsl"

const uint F32 = 0u, F16 = 1u, BF16 = 2u;
// The format of an optional operand that was left out.
const uint ABSENT = 0xffffffffu;

// The index of a view's first element in its binding.
#define FIRST(slot, format) (lapilli_offset(push.launch, slot) / (format == F32 ? 4u : 2u))

vec2 widen_pair(uint format, uint word) {
    return format == F16 ? unpackHalf2x16(word) : uintBitsToFloat(uvec2(word << 16, word & 0xffff0000u));
}

// Four elements, which take only the first two words if they are of a 16-bit type.
vec4 widen_quad(uint format, uvec4 words) {
    return format == F32 ? uintBitsToFloat(words) : vec4(widen_pair(format, words.x), widen_pair(format, words.y));
}

// Declares a binding, and `float name(index)`: one element of its view.
#define ELEMENT_INPUT(slot, Block, name, format)                                                   \
    layout(binding = slot) readonly buffer Block { uint name##_words[]; };                         \
    float name(uint index) {                                                                       \
        index += FIRST(slot, format);                                                              \
        if (format == F32) return uintBitsToFloat(name##_words[index]);                            \
        return widen_pair(format, name##_words[index / 2u] >> index % 2u * 16u).x;                 \
    }

// Declares a binding whose view starts on a whole quad, and `uvec4 name(index)`: the words of the quad that
// starts at an element, for `widen_quad`. They are apart so that a load need not be waited for where it is made.
#define QUAD_INPUT(slot, Block, name, format)                                                      \
    layout(binding = slot) readonly buffer Block { uvec4 name##_wide[]; };                         \
    layout(binding = slot) readonly buffer Block##Narrow { uvec2 name##_narrow[]; };               \
    uvec4 name(uint index) {                                                                       \
        uint quad = (FIRST(slot, format) + index) / 4u;                                            \
        if (format == F32) return name##_wide[quad];                                               \
        return uvec4(name##_narrow[quad], 0u, 0u);                                                 \
    }

#endif
