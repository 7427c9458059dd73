// A tensor of floats with any strides, at binding 0.
#ifndef GEMM_SOURCE_GLSL
#define GEMM_SOURCE_GLSL

// Whether its runs are contiguous, and are whole quads that start on whole quads.
layout(constant_id = 3) const bool ALIGNED = false;

ELEMENT_INPUT(0, Source, source_at, SOURCE_FORMAT)
QUAD_INPUT(0, SourceQuads, source_quad, SOURCE_FORMAT)

// The four elements from `first` on, of the run that begins at `start`. Those past its `len` are zero.
vec4 load_quad(uint start, uint stride, uint first, uint len) {
    vec4 quad = vec4(0);
    if (ALIGNED) {
        if (first < len) quad = unpack_quad(SOURCE_FORMAT, source_quad(start + first), 0u);
        return quad;
    }
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        if (first + i < len) quad[i] = source_at(start + (first + i) * stride);
    }
    return quad;
}

mat2x4 load_octet(uint start, uint stride, uint first, uint len) {
    return mat2x4(load_quad(start, stride, first, len), load_quad(start, stride, first + 4u, len));
}

#endif
