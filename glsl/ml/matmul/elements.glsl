// Input bindings for matmuls and convolutions. The caller computes the indices and checks the bounds.
#ifndef MATMUL_ELEMENTS_GLSL
#define MATMUL_ELEMENTS_GLSL

#include "../format.glsl"

// Declares a binding, and `float name(index)`: one element of its view.
#define ELEMENT_INPUT(slot, Block, name, format)                                                   \
    layout(binding = slot) readonly buffer Block { uint name##_words[]; };                         \
    float name(uint index) {                                                                       \
        index += FIRST(slot, format);                                                              \
        if (format == F32) return uintBitsToFloat(name##_words[index]);                            \
        return unpack_pair(format, name##_words[index / 2u] >> index % 2u * 16u).x;                \
    }

// Declares a binding whose view starts on a vec4 boundary, and `uvec4 name(index)`: the raw words of the vec4 that
// starts at an element. `unpack_vec4` is a separate step, so that the wait for a load can be deferred.
#define VEC4_INPUT(slot, Block, name, format)                                                      \
    layout(binding = slot) readonly buffer Block { uvec4 name##_wide[]; };                         \
    layout(binding = slot) readonly buffer Block##Narrow { uvec2 name##_narrow[]; };               \
    uvec4 name(uint index) {                                                                       \
        uint vec = (FIRST(slot, format) + index) / 4u;                                             \
        if (format == F32) return name##_wide[vec];                                                \
        return uvec4(name##_narrow[vec], 0u, 0u);                                                  \
    }

#endif
