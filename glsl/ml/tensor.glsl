// Strided, broadcast, 16-bit and quantized tensors, for users' own kernels. `docs/kernels.md` describes this header.
//
// The build script expands its includes into `ml::TENSOR_GLSL`. Only the names that start with `lapilli` are public.
#ifndef LAPILLI_TENSOR_GLSL
#define LAPILLI_TENSOR_GLSL

// Skips `workgroup.glsl`, since the user's kernel declares its own workgroup size.
#define WORKGROUP_GLSL
#include "strided.glsl"

// Finds the coordinates of quad `index` of a tensor. A quad is up to four consecutive elements of one row. Returns
// false past the last quad.
bool lapilli_quad(uint index, uvec4 shape, out uvec4 place) {
    if (any(equal(shape, uvec4(0)))) return false;
    place = find_item(index, 4u, shape);
    return place.w < shape.w;
}

// Declares an input binding of floats, and `vec4 name(place, shape, strides)`. Elements past the end of the row are
// read as 0.
#define LAPILLI_TENSOR_INPUT(slot, Block, name, element)                                           \
    STRIDED_INPUT(slot, Block, name##_row, element)                                                \
    vec4 name(uvec4 place, uvec4 shape, uvec4 strides) {                                           \
        return name##_row(row_at(place.xyz, shape, strides), place.w);                             \
    }

// Declares an output binding of floats, and `name(place, shape, strides, vec4)`. Nothing is written past the end of the
// row.
#define LAPILLI_TENSOR_OUTPUT(slot, Block, name, element)                                          \
    STRIDED_OUTPUT(slot, Block, name##_row, element)                                               \
    void name(uvec4 place, uvec4 shape, uvec4 strides, vec4 quad) {                                \
        name##_row(row_at(place.xyz, shape, strides), place.w, quad);                              \
    }

#ifdef LAPILLI_QUANTIZED
#define QUANT_FORMAT LAPILLI_QUANTIZED
#include "quant.glsl"

// Every invocation of the workgroup must call this before any of them loads quantized weights.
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
        return quant_vec4(run, place.w / 4u % 4u);                                                 \
    }
#endif

#endif
