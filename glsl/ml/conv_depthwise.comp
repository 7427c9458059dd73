#version 460
// A depthwise convolution with channels last. An invocation sums four channels of PIXELS neighbours in an image row.
// For each filter row it loads the inputs under all of its windows once, and each weight once.
//
// Emulated rounding to f16 takes more instructions than a 3×3 filter does, so one variant converts natively.
// @variants ROUNDING: emulated native
//
// A small image leaves the device idle while each invocation waits for one filter row after another. In the `parallel`
// variant, DEPTHWISE_SLICES invocations share the rows of a filter, and add their sums in shared memory.
// @variants FILTER_ROWS: serial parallel

#ifdef ROUNDING_NATIVE
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define NATIVE_F16
#endif
#include "conv/operands.glsl"

layout(constant_id = 13) const uint PIXELS = 4u;
// These two determine which input a tap reads, and only constant indices keep the inputs in registers.
layout(constant_id = 14) const uint STRIDE_X = 1u;
layout(constant_id = 15) const uint DILATION_X = 1u;
// Whether the weights of four neighbouring filters at one tap make an aligned vec4.
layout(constant_id = 16) const bool FILTERS_ALIGNED = false;

VEC4_INPUT(1, FilterVec4s, filter_vec4, FILTER_FORMAT)

// Metal cannot size an array by a specialization constant. `direct.rs` has the same limits.
const uint MAX_PIXELS = 8u, MAX_SPAN = 24u;
const uint SPAN = (PIXELS - 1u) * STRIDE_X + (TAPS_X - 1u) * DILATION_X + 1u;

// The format of the words that `weights_at` returns: four filters' weights at one tap.
const uint WEIGHTS_FORMAT = FILTERS_ALIGNED ? FILTER_FORMAT : F32;

uvec4 weights_at(uint channel, uint y, uint x) {
    uint index = index_of(uvec4(channel, y, x, 0u), push.filter_strides), step = push.filter_strides.x;
    if (FILTERS_ALIGNED) return filter_vec4(index);
    vec4 weights = vec4(filter_at(index), filter_at(index + step), filter_at(index + 2u * step), filter_at(index + 3u * step));
    return floatBitsToUint(weights);
}

#ifdef FILTER_ROWS_PARALLEL
const uint SLICES = DEPTHWISE_SLICES;
// PIXELS is at most 4 here, and a workgroup has at most 128 invocations.
shared vec4 slice_sums[4][128];
#else
const uint SLICES = 1u;
#endif

vec4 sums[MAX_PIXELS];

// Adds one filter row to the sums of the outputs from `first` on.
void add_filter_row(uvec4 first, uint tap_y) {
    uvec4 inputs[MAX_SPAN], weights[MAX_SPAN];
    if (SLICES > 1u) [[unroll]] for (uint tap_x = 0u; tap_x < TAPS_X; tap_x++) weights[tap_x] = weights_at(first.w, tap_y, tap_x);
    // In the padding before an image, these wrap to large numbers.
    uvec2 corner = first.yz * push.stride - push.padding;
    uint y = corner.x + tap_y * push.dilation.x, start = index_of(uvec4(first.x, y, corner.y, first.w), push.strides);
    [[unroll]] for (uint i = 0u; i < SPAN; i++) {
        inputs[i] = uvec4(0);
        if (y < push.size.x && corner.y + i < push.size.y) inputs[i] = source_vec4(start + i * push.strides.z);
    }
    [[unroll]] for (uint tap_x = 0u; tap_x < TAPS_X; tap_x++) {
        vec4 tap_weights = unpack_vec4(WEIGHTS_FORMAT, SLICES > 1u ? weights[tap_x] : weights_at(first.w, tap_y, tap_x), 0u);
        [[unroll]] for (uint i = 0u; i < PIXELS; i++) {
            sums[i] = fma(unpack_vec4(SOURCE_FORMAT, inputs[i * STRIDE_X + tap_x * DILATION_X], 0u), tap_weights, sums[i]);
        }
    }
}

void finish_pixel(uvec4 first, uint pixel, vec4 values) {
    if (first.z + pixel < push.out_shape.z) finish(index_of(first, push.out_strides) + pixel * push.out_strides.z, 1u, 4u, values);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint slice_len = gl_WorkGroupSize.x / SLICES, slice = SLICES > 1u ? gl_LocalInvocationID.x / slice_len : 0u;
    uint in_slice = gl_LocalInvocationID.x - slice * slice_len, index = group.x * slice_len + in_slice;
    uint vec4s = push.out_shape.w / 4u, blocks = (push.out_shape.z + PIXELS - 1u) / PIXELS;
    uint block = index / vec4s, image_row = block / blocks;
    uvec4 first = uvec4(image_row / push.out_shape.y, image_row % push.out_shape.y, block % blocks * PIXELS, index % vec4s * 4u);
    bool is_inside = first.x < push.out_shape.x;
#ifdef FILTER_ROWS_PARALLEL
    vec4 biases = biases_of(first.w + uvec4(0, 1, 2, 3));
#else
    if (!is_inside) return;
#endif

    const bool FOLDS = (TAPS_Y + SLICES - 1u) / SLICES * TAPS_X > TERMS_PER_FOLD;
    vec4 totals[MAX_PIXELS];
    [[unroll]] for (uint i = 0u; i < PIXELS; i++) sums[i] = totals[i] = vec4(0);
    for (uint tap_y = 0u; tap_y < TAPS_Y; tap_y += SLICES) {
        if (SLICES == 1u || is_inside && tap_y + slice < TAPS_Y) add_filter_row(first, tap_y + slice);
        if (FOLDS) [[unroll]] for (uint i = 0u; i < PIXELS; i++) fold(totals[i], sums[i]);
    }
    if (FOLDS) [[unroll]] for (uint i = 0u; i < PIXELS; i++) sums[i] += totals[i];

#ifdef FILTER_ROWS_PARALLEL
    [[unroll]] for (uint i = 0u; i < PIXELS; i++) slice_sums[i][gl_LocalInvocationID.x] = sums[i];
    barrier();
    // The first slices each finish one pixel.
    if (!is_inside || slice >= PIXELS) return;
    vec4 sum = vec4(0);
    [[unroll]] for (uint other = 0u; other < SLICES; other++) sum += slice_sums[slice][other * slice_len + in_slice];
    finish_pixel(first, slice, sum + biases);
#else
    vec4 biases = biases_of(first.w + uvec4(0, 1, 2, 3));
    [[unroll]] for (uint i = 0u; i < PIXELS; i++) finish_pixel(first, i, sums[i] + biases);
#endif
}
