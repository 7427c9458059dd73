#version 460
// Scatters rows of floats to a piece of a quantized table. Each invocation quantizes one block of 32 weights.

#include "lookup.glsl"

layout(constant_id = 12) const uint QUANT_FORMAT = Q4_0;
#include "quant.glsl"

STRIDED_INPUT(0, Source, load, SOURCE_ACCESS)
layout(binding = 2) buffer Target { uint target[]; };

// A block whose header is a single f16 is not a whole number of words, so it shares its first or its last word with a
// neighbouring block.
void store_block(uint byte, EncodedBlock block) {
    uint count = (QUANT_BLOCK_BYTES - 2u) / 4u, first = byte / 4u;
    bool is_shifted = QUANT_BLOCK_BYTES % 4u == 2u && byte % 4u == 0u;
    uint carried = block.header;
    if (QUANT_BLOCK_BYTES % 4u == 0u) {
        target[first] = block.header;
    } else {
        uint lone = is_shifted ? 2u * (first + count) : 2u * first + 1u;
        uint last = block.words[(count - 1u) / 4u][(count - 1u) % 4u];
        STORE_HALF(target, lone, is_shifted ? last >> 16 : block.header)
    }
    [[unroll]] for (uint i = 0u; i < count; i++) {
        uint word = block.words[i / 4u][i % 4u];
        target[first + i + (is_shifted ? 0u : 1u)] = is_shifted ? carried | word << 16 : word;
        carried = word >> 16;
    }
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uvec4 item = find_item(group.x * gl_WorkGroupSize.x + gl_LocalInvocationIndex, QUANT_PAIR_LEN, push.shape);
    uint column = item.w;
    if (column >= push.shape.w) return;

    Lookup rows = look_up_row(item.xyz);
    if (!rows.is_bound) return;
    Block block;
    [[unroll]] for (uint i = 0u; i < 8u; i++) block.vec4s[i] = load(rows.dense, column + 4u * i);
    uint index = rows.table.start + column / QUANT_PAIR_LEN;
    store_block(lapilli_offset(push.launch, 2u) + index * QUANT_BLOCK_BYTES, quant_encode(block));
}
