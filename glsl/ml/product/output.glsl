// The output, at binding 4, in any float type. A kernel whose device is sure to have f16 arithmetic and
// 16-bit storage defines `NATIVE_HALVES`, and enables those extensions.
#ifndef PRODUCT_OUTPUT_GLSL
#define PRODUCT_OUTPUT_GLSL

#include "../narrow.glsl"

layout(constant_id = 1) const uint OUT_FORMAT = F32;

layout(binding = 4) buffer Out { uint out_words[]; };
layout(binding = 4) buffer OutNarrow { uvec2 out_narrow[]; };
layout(binding = 4) buffer OutWide { vec4 out_wide[]; };
#ifdef NATIVE_HALVES
layout(binding = 4) buffer OutHalves { uint16_t out_halves[]; };
#endif

uint narrow_pair(vec2 pair) {
    if (OUT_FORMAT == BF16) return to_bf16_pair(pair);
#ifdef NATIVE_HALVES
    return packFloat2x16(f16vec2(pair));
#else
    return to_f16(pair.x) | to_f16(pair.y) << 16;
#endif
}

void store_element(uint index, float value) {
    index += FIRST(4, OUT_FORMAT);
    if (OUT_FORMAT == F32) {
        out_words[index] = floatBitsToUint(value);
        return;
    }
    uint bits = narrow_pair(vec2(value, 0.0));
#ifdef NATIVE_HALVES
    out_halves[index] = uint16_t(bits);
#else
    STORE_HALF(out_words, index, bits)
#endif
}

// The element at `index` must start a whole quad of the binding.
void store_quad(uint index, vec4 values) {
    uint quad = (FIRST(4, OUT_FORMAT) + index) / 4u;
    if (OUT_FORMAT == F32) out_wide[quad] = values;
    else out_narrow[quad] = uvec2(narrow_pair(values.xy), narrow_pair(values.zw));
}

#endif
