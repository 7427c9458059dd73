#version 460
// Normalizes each element by the statistics of its group of channels, and applies its channel's weight and bias.
//
// The axes are [batch, spatial, channel, spatial], or [batch, spatial, spatial, channel] if CHANNELS_LAST. All the
// vec4s of an invocation belong to the same channels, so it computes their coefficients once.
// @element x: any
// @element means: any
// @element variances: any
// @element weight: any
// @element bias: any
// @element out: any

#include "elementwise/elements.glsl"
#include "activation.glsl"
#include "reduce/moments.glsl"

layout(constant_id = 8) const bool CHANNELS_LAST = false;
layout(constant_id = 9) const uint ACTIVATION = ACTIVATION_IDENTITY;
layout(constant_id = 10) const uint X_ACCESS = F32;
layout(constant_id = 11) const uint OUT_ACCESS = F32;
// Each of these two formats is a float type, or I64 if the tensor holds its half of a state of `reduce/moments.glsl`.
layout(constant_id = 12) const uint MEANS_FORMAT = F32;
layout(constant_id = 13) const uint VARIANCES_FORMAT = F32;
layout(constant_id = 14) const uint WEIGHT_FORMAT = ABSENT;
layout(constant_id = 15) const uint BIAS_FORMAT = ABSENT;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 shape;
    uvec4 x_strides;
    uvec4 out_strides;
    // The strides between batch entries, and between groups.
    uvec2 means_strides;
    uvec2 variances_strides;
    uint weight_step;
    uint bias_step;
    uint channels_per_group;
    // The index of the first channel of `x` in the statistics, the weight and the bias.
    uint first_channel;
    float epsilon;
} push;

STRIDED_INPUT(0, X, load_x, X_ACCESS)
ELEMENTS_INPUT(1, Means, load_means, MEANS_FORMAT)
ELEMENTS_INPUT(2, Variances, load_variances, VARIANCES_FORMAT)
STRIDED_INPUT(3, OptionalWeight, load_weight, WEIGHT_FORMAT)
STRIDED_INPUT(4, OptionalBias, load_bias, BIAS_FORMAT)
STRIDED_OUTPUT(5, Out, store, OUT_ACCESS)

Row element_at(uint index) {
    return Row(index, 0u, 1u);
}

vec2 floats_in(uint format, Elements vec) {
    return format == I64 ? uintBitsToFloat(uvec2(vec.low.x, vec.high.x)) : vec2(widen_vec4(format, vec.low).x, 0.0);
}

// A channel's coefficients: the mean as a sum of two floats, the factor, and the bias. The elements must be multiplied
// by `scale` before the coefficients are applied.
vec4 coefficients_of(uint batch, uint channel, out float scale) {
    channel += push.first_channel;
    uint group = channel / push.channels_per_group;
    uvec2 at = batch * uvec2(push.means_strides.x, push.variances_strides.x);
    at += group * uvec2(push.means_strides.y, push.variances_strides.y);
    vec2 mean = floats_in(MEANS_FORMAT, load_means_elements(element_at(at.x), 0u));
    float variance = floats_in(VARIANCES_FORMAT, load_variances_elements(element_at(at.y), 0u)).x;
    scale = VARIANCES_FORMAT == I64 && variance < 0.0 ? SHRINK : 1.0;
    if (VARIANCES_FORMAT == I64) variance = abs(variance);

    precise float epsilon = push.epsilon * scale * scale;
    float factor = inversesqrt(variance + epsilon);
    if (WEIGHT_FORMAT != ABSENT) factor *= load_weight(element_at(channel * push.weight_step), 0u).x;
    return vec4(mean * scale, factor, BIAS_FORMAT == ABSENT ? 0.0 : load_bias(element_at(channel * push.bias_step), 0u).x);
}

// The coordinates of this invocation's first vec4, and the distance between its vec4s along the last spatial axis.
uvec4 first;
uint spacing;

Row row_of(uint step, uvec4 strides) {
    uvec3 place = first.xyz + uvec3(0u, 0u, CHANNELS_LAST ? step * spacing : 0u);
    Row row = row_at(place, push.shape, strides);
    if (place.z >= push.shape.z) row.width = 0u;
    return row;
}

uint column_of(uint step) {
    return first.w + (CHANNELS_LAST ? 0u : step * spacing);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    spacing = CHANNELS_LAST ? (push.shape.z + STEPS - 1u) / STEPS : (push.shape.w + 4u * STEPS - 1u) / (4u * STEPS) * 4u;
    uvec4 firsts = push.shape;
    firsts[CHANNELS_LAST ? 2 : 3] = spacing;
    first = find_item(group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex, 4u, firsts);
    if (first.x >= push.shape.x) return;

    vec4 x[MAX_STEPS];
    [[unroll]] for (uint step = 0u; step < STEPS; step++) x[step] = load_x(row_of(step, push.x_strides), column_of(step));

    mat4 by_element;
    vec4 scales;
    [[unroll]] for (uint i = 0u; i < 4u; i++) {
        if (CHANNELS_LAST || i == 0u) {
            by_element[i] = coefficients_of(first.x, CHANNELS_LAST ? min(first.w + i, push.shape.w - 1u) : first.z, scales[i]);
        } else {
            by_element[i] = by_element[0];
            scales[i] = scales[0];
        }
    }
    mat4 coefficients = transpose(by_element);
    [[unroll]] for (uint step = 0u; step < STEPS; step++) {
        precise vec4 deviations = fma(x[step], scales, -coefficients[0]) - coefficients[1];
        vec4 result = activate(ACTIVATION, deviations * coefficients[2] + coefficients[3]);
        store(row_of(step, push.out_strides), column_of(step), result);
    }
}
