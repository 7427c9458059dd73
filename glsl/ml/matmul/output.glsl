// The output, at binding 4, in any float type. A kernel whose device is sure to have 16-bit storage enables that
// extension and defines `STORES_HALVES`.
#ifndef MATMUL_OUTPUT_GLSL
#define MATMUL_OUTPUT_GLSL

#include "../narrow.glsl"

layout(constant_id = 40) const uint OUT_FORMAT = F32;

layout(binding = 4) buffer Out { uint out_words[]; };
layout(binding = 4) buffer OutNarrow { uvec2 out_narrow[]; };
layout(binding = 4) buffer OutWide { vec4 out_wide[]; };
#ifdef STORES_HALVES
layout(binding = 4) buffer OutHalves { uint16_t out_halves[]; };
#endif

uint narrow_pair(vec2 pair) {
    return OUT_FORMAT == BF16 ? to_bf16_pair(pair) : to_f16_pair(pair);
}

void store_element(uint index, float value) {
    index += FIRST(4, OUT_FORMAT);
    if (OUT_FORMAT == F32) {
        out_words[index] = floatBitsToUint(value);
        return;
    }
    uint bits = narrow_pair(vec2(value, 0.0));
#ifdef STORES_HALVES
    out_halves[index] = uint16_t(bits);
#else
    STORE_HALF(out_words, index, bits)
#endif
}

// The element at `index` must be on a vec4 boundary of the binding.
void store_vec4(uint index, vec4 values) {
    uint vec = (FIRST(4, OUT_FORMAT) + index) / 4u;
    if (OUT_FORMAT == F32) out_wide[vec] = values;
    else out_narrow[vec] = uvec2(narrow_pair(values.xy), narrow_pair(values.zw));
}

#endif
