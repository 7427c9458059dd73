#version 460
// Fills a tensor with values that depend only on their index along a row: a constant, a range or random numbers. Each
// invocation stores STEPS vec4s.
// @element counter: any
// @element out: any

#include "circle.glsl"
#include "indexed/scattered.glsl"
#include "random.glsl"

layout(constant_id = 8) const uint SEQUENCE = SEQUENCE_CONSTANT;
layout(constant_id = 9) const uint COUNTER_ACCESS = ABSENT;
layout(constant_id = 10) const uint OUT_ACCESS = F32;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 shape;
    uvec4 strides;
    // The index of column 0. For random numbers it is a multiple of 4.
    Int64 first_index;
    // For a constant, `offset` holds its bits. Otherwise a value is `offset + scale * term`, where both are floats if
    // the output is a float, and otherwise Int64.
    uvec2 offset;
    uvec2 scale;
    uvec2 seed;
    // The smallest and the largest uniform number that may be stored.
    vec2 bounds;
} push;

ELEMENTS_INPUT(0, OptionalCounter, load_counter, COUNTER_ACCESS)
ELEMENTS_OUTPUT(1, Out, store, OUT_ACCESS)

Elements integer_range(Int64 index) {
    Elements vec = repeated(uvec2(0));
    Int64 value = sum(push.offset, product(push.scale, index));
    [[unroll]] for (uint i = 0u; i < 4u; i++, value = sum(value, push.scale)) {
        vec.low[i] = value.x;
        vec.high[i] = value.y;
    }
    return narrowed_integers(OUT_ACCESS, vec);
}

vec4 float_terms(Int64 index, Int64 counter) {
    if (SEQUENCE == SEQUENCE_RANGE) {
        // Both parts are exact in f32 for any index below 2^47, so the sum is rounded once.
        const uint LOW_BITS = 23u;
        vec4 low = float(index.x % (1u << LOW_BITS)) + vec4(0, 1, 2, 3);
        precise vec4 terms = float(shift_right(index, LOW_BITS).x) * float(1u << LOW_BITS) + low;
        return terms;
    }
    uvec4 bits = philox(uvec4(shift_right(index, 2u), counter), push.seed);
    // These uniform numbers are exact, and so are the same on every device.
    vec4 uniforms = vec4(bits >> 8) * power_of_two(-24);
    if (SEQUENCE == SEQUENCE_UNIFORM) return uniforms;
    // The Box-Muller transform.
    vec2 radii = sqrt(2.0 * exponential(uniforms).xz);
    return vec4(radii.x * direction(bits.y), radii.y * direction(bits.w));
}

Elements values_from(Int64 index, Int64 counter) {
    if (SEQUENCE == SEQUENCE_CONSTANT) return repeated(push.offset);
    if (!is_float(format_of(OUT_ACCESS))) return integer_range(index);
    vec4 terms = float_terms(index, counter);
    precise vec4 values = uintBitsToFloat(push.offset.x) + uintBitsToFloat(push.scale.x) * terms;
    if (SEQUENCE == SEQUENCE_UNIFORM) values = clamp(values, push.bounds.x, push.bounds.y);
    return Elements(narrow_vec4(format_of(OUT_ACCESS), values), uvec4(0));
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    Int64 counter = Int64(0);
    if (COUNTER_ACCESS != ABSENT) {
        Elements loaded = load_counter_elements(Row(0u, 0u, 1u), 0u);
        counter = widen_integer(format_of(COUNTER_ACCESS), loaded.low.x, loaded.high.x);
    }
    uint first = group.x * STEPS * gl_WorkGroupSize.x + gl_LocalInvocationIndex;
    [[dont_unroll]] for (uint step = 0u; step < STEPS; step++) {
        uint vec = first + step * gl_WorkGroupSize.x;
        // Only a constant fills more than one row.
        uvec4 item = SEQUENCE == SEQUENCE_CONSTANT ? find_item(vec, 4u, push.shape) : uvec4(0, 0, 0, 4u * vec);
        store_elements(row_at(item.xyz, push.shape, push.strides), item.w, values_from(sum(push.first_index, Int64(item.w, 0u)), counter));
    }
}
