// A tensor of floats with any strides, at binding 0.
#ifndef GEMM_SOURCE_GLSL
#define GEMM_SOURCE_GLSL

// Whether its rows are contiguous, and start and end on vec4 boundaries.
layout(constant_id = 3) const bool ALIGNED = false;

ELEMENT_INPUT(0, Source, source_at, SOURCE_FORMAT)
VEC4_INPUT(0, SourceVec4s, source_vec4, SOURCE_FORMAT)

// The four elements from `first` on, of the row that begins at `start`. Those past its `len` are zero.
vec4 load_vec4(uint start, uint stride, uint first, uint len) {
    vec4 vec = vec4(0);
    if (ALIGNED) {
        if (first < len) vec = unpack_vec4(SOURCE_FORMAT, source_vec4(start + first), 0u);
        return vec;
    }
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        if (first + i < len) vec[i] = source_at(start + (first + i) * stride);
    }
    return vec;
}

mat2x4 load_vec8(uint start, uint stride, uint first, uint len) {
    return mat2x4(load_vec4(start, stride, first, len), load_vec4(start, stride, first + 4u, len));
}

#endif
