// The target of the kernels that pack an operand of a GEMM, at binding 1. It is written in octets: eight
// elements that start on a multiple of eight.
#ifndef GEMM_PACKED_GLSL
#define GEMM_PACKED_GLSL

#include "../matmul/elements.glsl"
#include "../narrow.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SOURCE_FORMAT = F32;
layout(constant_id = 2) const uint TARGET_FORMAT = F32;

layout(binding = 1) writeonly buffer Target { uvec4 target[]; };

// The packets of 16 bytes in an octet.
const uint OCTET_PACKETS = TARGET_FORMAT == F32 ? 2u : 1u;

uvec4 packet_of(mat2x4 octet, uint packet) {
    if (TARGET_FORMAT == F32) return floatBitsToUint(octet[packet]);
    return uvec4(to_operand_pair(TARGET_FORMAT, octet[0].xy), to_operand_pair(TARGET_FORMAT, octet[0].zw),
                 to_operand_pair(TARGET_FORMAT, octet[1].xy), to_operand_pair(TARGET_FORMAT, octet[1].zw));
}

void store_packet(uint index, uvec4 packet) {
    target[lapilli_offset(push.launch, 1u) / 16u + index] = packet;
}

void store_octet(uint index, mat2x4 octet) {
    [[unroll]] for (uint i = 0u; i < OCTET_PACKETS; i++) store_packet(index * OCTET_PACKETS + i, packet_of(octet, i));
}

#endif
