// Strided, broadcast, 16-bit and quantized tensors, for users' own kernels. `docs/kernels.md` describes this header.
//
// The build script expands its includes into `ml::TENSOR_GLSL`. Only the names that start with `lapilli` are public.
#ifndef LAPILLI_TENSOR_GLSL
#define LAPILLI_TENSOR_GLSL

// The kernel declares its own workgroup.
#define WORKGROUP_GLSL
#include "strided.glsl"

// Finds quad `index` of a tensor, which is up to four elements of one row. False past the last.
bool lapilli_quad(uint index, uvec4 shape, out uvec4 place) {
    if (any(equal(shape, uvec4(0)))) return false;
    place = find_item(index, 4u, shape);
    return place.w < shape.w;
}

// Declares a binding of floats, and `vec4 name(place, shape, strides)`. Elements past the end of the row are 0.
#define LAPILLI_TENSOR_INPUT(slot, Block, name, element)                                           \
    STRIDED_INPUT(slot, Block, name##_row, element)                                                \
    vec4 name(uvec4 place, uvec4 shape, uvec4 strides) {                                           \
        return name##_row(row_at(place.xyz, shape, strides), place.w);                             \
    }

// Declares a binding of floats, and `name(place, shape, strides, vec4)`. It touches nothing past the end of the row.
#define LAPILLI_TENSOR_OUTPUT(slot, Block, name, element)                                          \
    STRIDED_OUTPUT(slot, Block, name##_row, element)                                               \
    void name(uvec4 place, uvec4 shape, uvec4 strides, vec4 quad) {                                \
        name##_row(row_at(place.xyz, shape, strides), place.w, quad);                              \
    }

#ifdef LAPILLI_QUANTIZED
#define QUANT_FORMAT LAPILLI_QUANTIZED
#include "quant.glsl"

// The whole workgroup must call it before any of it loads quantized weights.
void lapilli_load_codebook() {
    if (!HAS_CODEBOOK) return;
    fill_codebook();
    barrier();
}

// As `LAPILLI_TENSOR_INPUT`, for a tensor of the type LAPILLI_QUANTIZED.
#define LAPILLI_QUANTIZED_INPUT(slot, Block, name)                                                 \
    QUANT_INPUT(slot, Block, name)                                                                 \
    vec4 name(uvec4 place, uvec4 shape, uvec4 strides) {                                           \
        Row row = row_at(place.xyz, shape, strides);                                               \
        if (place.w >= row.width) return vec4(0);                                                  \
        uvec2 pair = quant_place(place.w);                                                         \
        QuantRun run = quant_decode(name##_pair(row.start * QUANT_BLOCK_BYTES, pair.x), pair.y);   \
        return quant_quad(run, place.w / 4u % 4u);                                                 \
    }
#endif

#endif
