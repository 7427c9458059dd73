#version 460
// A depthwise convolution with channels last. An invocation sums four channels of PIXELS neighbours in a line. For each
// line of taps it loads the inputs under all of its windows once, and each weight once.
//
// Rounding a sum to f16 with integers takes more instructions than the sum of a 3×3 filter does, so one variant converts natively.
// @variants ROUNDING: emulated native

#ifdef ROUNDING_NATIVE
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define NATIVE_F16
#endif
#include "conv/operands.glsl"

layout(constant_id = 13) const uint PIXELS = 4u;
// These two say which input a tap meets, and only a constant index leaves the inputs in registers.
layout(constant_id = 14) const uint STRIDE_X = 1u;
layout(constant_id = 15) const uint DILATION_X = 1u;
// Whether four neighbouring filters have each tap in one aligned quad.
layout(constant_id = 16) const bool FILTERS_ALIGNED = false;

QUAD_INPUT(1, FilterQuads, filter_quad, FILTER_FORMAT)

// Metal cannot size an array by a specialization constant. `direct.rs` has the same limits.
const uint MAX_PIXELS = 8u, MAX_SPAN = 24u;
const uint SPAN = (PIXELS - 1u) * STRIDE_X + (TAPS_X - 1u) * DILATION_X + 1u;

vec4 weights_at(uint channel, uint y, uint x) {
    uint index = index_of(uvec4(channel, y, x, 0u), push.filter_strides), step = push.filter_strides.x;
    if (FILTERS_ALIGNED) return unpack_quad(FILTER_FORMAT, filter_quad(index), 0u);
    return vec4(filter_at(index), filter_at(index + step), filter_at(index + 2u * step), filter_at(index + 3u * step));
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint index = group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    uint quads = push.out_shape.w / 4u, blocks = (push.out_shape.z + PIXELS - 1u) / PIXELS;
    uint block = index / quads, line = block / blocks;
    uvec4 first = uvec4(line / push.out_shape.y, line % push.out_shape.y, block % blocks * PIXELS, index % quads * 4u);
    if (first.x >= push.out_shape.x) return;

    vec4 sums[MAX_PIXELS], totals[MAX_PIXELS];
    [[unroll]] for (uint i = 0u; i < PIXELS; i++) sums[i] = totals[i] = vec4(0);
    // In the padding before an image, these wrap to large numbers.
    uvec2 corner = first.yz * push.stride - push.padding;
    for (uint tap_y = 0u; tap_y < TAPS_Y; tap_y++) {
        uint y = corner.x + tap_y * push.dilation.x, start = index_of(uvec4(first.x, y, corner.y, first.w), push.strides);
        uvec4 inputs[MAX_SPAN];
        [[unroll]] for (uint i = 0u; i < SPAN; i++) {
            inputs[i] = uvec4(0);
            if (y < push.size.x && corner.y + i < push.size.y) inputs[i] = source_quad(start + i * push.strides.z);
        }
        [[unroll]] for (uint tap_x = 0u; tap_x < TAPS_X; tap_x++) {
            vec4 weights = weights_at(first.w, tap_y, tap_x);
            [[unroll]] for (uint i = 0u; i < PIXELS; i++) {
                sums[i] = fma(unpack_quad(SOURCE_FORMAT, inputs[i * STRIDE_X + tap_x * DILATION_X], 0u), weights, sums[i]);
            }
        }
        if (TAPS_Y * TAPS_X > TERMS_PER_FOLD) [[unroll]] for (uint i = 0u; i < PIXELS; i++) fold(totals[i], sums[i]);
    }

    vec4 biases = biases_of(first.w + uvec4(0, 1, 2, 3));
    [[unroll]] for (uint i = 0u; i < PIXELS; i++) {
        if (TAPS_Y * TAPS_X > TERMS_PER_FOLD) sums[i] += totals[i];
        if (first.z + i >= push.out_shape.z) continue;
        finish(index_of(first, push.out_strides) + i * push.out_strides.z, 1u, 4u, sums[i] + biases);
    }
}
