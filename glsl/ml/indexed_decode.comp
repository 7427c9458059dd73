#version 460
// Gathers rows from a piece of a quantized table. Each invocation dequantizes 16 consecutive weights (a `QuantRun`).
// @variants CODEBOOK: small large

#include "lookup.glsl"

layout(constant_id = 12) const uint QUANT_FORMAT = Q4_0;
#include "quant.glsl"

QUANT_INPUT(0, Source, source)
STRIDED_OUTPUT(2, Target, store, TARGET_ACCESS)

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    if (HAS_CODEBOOK) {
        fill_codebook();
        barrier();
    }
    uvec4 item = find_item(group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex, QUANT_RUN_LEN, push.shape);
    uint column = item.w;
    if (column >= push.shape.w) return;

    Lookup rows = look_up_row(item.xyz);
    if (rows.is_bound) {
        uvec2 place = quant_place(column);
        QuantRun run = quant_decode(source_pair(rows.table.start * QUANT_BLOCK_BYTES, place.x), place.y);
        [[unroll]] for (uint i = 0u; i < 4u; i++) store(rows.dense, column + 4u * i, quant_vec4(run, i));
    } else if (rows.is_missing) {
        [[dont_unroll]] for (uint i = 0u; i < 4u; i++) store_bits(rows.dense, column + 4u * i, MISSING_BITS);
    }
}
