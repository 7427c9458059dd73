// The target of the kernels that pack an operand of a GEMM, at binding 1. It is written in *vec8s*: eight
// elements that start on a multiple of eight.
#ifndef GEMM_PACKED_GLSL
#define GEMM_PACKED_GLSL

#include "../matmul/elements.glsl"
#include "../narrow.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SOURCE_FORMAT = F32;
layout(constant_id = 2) const uint TARGET_FORMAT = F32;

layout(binding = 1) writeonly buffer Target { uvec4 target[]; };

// The packets of 16 bytes in a vec8.
const uint VEC8_PACKETS = TARGET_FORMAT == F32 ? 2u : 1u;

uvec4 packet_of(mat2x4 vec8, uint packet) {
    if (TARGET_FORMAT == F32) return floatBitsToUint(vec8[packet]);
    return uvec4(to_operand_pair(TARGET_FORMAT, vec8[0].xy), to_operand_pair(TARGET_FORMAT, vec8[0].zw),
                 to_operand_pair(TARGET_FORMAT, vec8[1].xy), to_operand_pair(TARGET_FORMAT, vec8[1].zw));
}

void store_packet(uint index, uvec4 packet) {
    target[lapilli_offset(push.launch, 1u) / 16u + index] = packet;
}

void store_vec8(uint index, mat2x4 vec8) {
    [[unroll]] for (uint i = 0u; i < VEC8_PACKETS; i++) store_packet(index * VEC8_PACKETS + i, packet_of(vec8, i));
}

#endif
