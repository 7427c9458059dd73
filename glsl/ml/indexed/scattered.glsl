// Loads and stores of elements that lie anywhere in a tensor. A *place* is an offset in elements from the tensor's
// first.
#ifndef INDEXED_SCATTERED_GLSL
#define INDEXED_SCATTERED_GLSL

#include "../elementwise/elements.glsl"

// The position of an index that is out of range. No indexed axis has 2^32 elements.
const uint NOWHERE = ~0u;

// As ELEMENTS_INPUT, and also declares `Elements name_at(places, wanted)`. An element that is not wanted is not read,
// and is returned as zero.
#define SCATTERED_INPUT(slot, Block, name, access)                                                 \
    ELEMENTS_INPUT(slot, Block, name, access)                                                      \
    Elements name##_at(uvec4 places, bvec4 wanted) {                                               \
        uint bytes = bytes_of(access), in_word = max(4u / bytes, 1u);                              \
        places += lapilli_offset(push.launch, slot) / bytes;                                       \
        uvec4 low = uvec4(0), high = uvec4(0);                                                     \
        [[unroll]] for (uint i = 0u; i < 4u; i++) {                                                \
            if (!wanted[i]) continue;                                                              \
            uvec2 element = bytes == 8u ? name##_pairs[places[i]] : uvec2(name##_words[places[i] / in_word], 0u); \
            low[i] = element.x;                                                                    \
            high[i] = element.y;                                                                   \
        }                                                                                          \
        return Elements(low >> places % in_word * bytes * 8u & mask_of(access), high);             \
    }

// As ELEMENTS_OUTPUT, and also declares `name_at(places, wanted, Elements)`, which may be called only if the access
// constant does not include ALIGNED_VEC4.
#define SCATTERED_OUTPUT(slot, Block, name, access)                                                \
    ELEMENTS_OUTPUT(slot, Block, name, access)                                                     \
    void name##_at(uvec4 places, bvec4 wanted, Elements vec) {                                     \
        [[unroll]] for (uint i = 0u; i < 4u; i++) {                                                \
            if (wanted[i]) name##_elements(Row(places[i], 0u, 1u), 0u, Elements(uvec4(vec.low[i]), uvec4(vec.high[i])));   \
        }                                                                                          \
    }

uvec4 columns_from(uint column) {
    return column + uvec4(0, 1, 2, 3);
}

bvec4 both(bvec4 a, bvec4 b) {
    return bvec4(a.x && b.x, a.y && b.y, a.z && b.z, a.w && b.w);
}

// Four copies of one element, whose bits are given low word first.
Elements repeated(uvec2 bits) {
    return Elements(bits.xxxx, bits.yyyy);
}

// As `mix`: `b` where `takes_b`, and `a` elsewhere.
Elements blended(Elements a, Elements b, bvec4 takes_b) {
    return Elements(mix(a.low, b.low, takes_b), mix(a.high, b.high, takes_b));
}

// As `convert_vec4`, for `Elements`.
Elements converted(uint from_access, uint to_access, Elements vec) {
    return Elements(convert_vec4(from_access, to_access, vec.low), vec.high);
}

// Converts I64 elements to any integer type, which wraps.
Elements narrowed_integers(uint access, Elements vec) {
    if (format_of(access) == BOOL) return Elements(uvec4(are_nonzero(I64, vec)), uvec4(0));
    return Elements(vec.low & mask_of(access), vec.high);
}

#endif
