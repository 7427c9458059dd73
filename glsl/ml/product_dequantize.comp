#version 460
// Decodes a quantized tensor into a contiguous one of floats. An invocation decodes a pair of runs, and shared
// memory puts them in order, so that neighbours write neighbouring packets. The grid is the pairs of the last
// two axes, by the second axis, by the first. A workgroup is a multiple of 8 invocations, and at most 128.
// @element source: u8
// @element target: u8

#include <lapilli.glsl>

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 shape;
    // In bytes.
    uvec4 strides;
} push;

#include "product/packed.glsl"
#include "quant.glsl"

layout(binding = 0) readonly buffer Source { uint source_words[]; };
layout(binding = 0) readonly buffer SourcePackets { uvec4 source_packets[]; };
QUANT_READER(load_run, SOURCE_FORMAT, source_words, source_packets)

const uint PAIR_PACKETS = QUANT_PAIR_LEN / 8u * OCTET_PACKETS;
shared uvec4 decoded[1024];

// Spreads both the strided writes and the contiguous reads over the banks.
uint slot(uint packet) {
    return packet ^ (packet / 8u % 8u);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint row_pairs = push.shape.w / QUANT_PAIR_LEN, pairs = push.shape.z * row_pairs;
    uint first = group.x * gl_WorkGroupSize.x, own = gl_LocalInvocationID.x;

    if (first + own < pairs) {
        uint row = (first + own) / row_pairs;
        uint start = group.z * push.strides.x + group.y * push.strides.y + row * push.strides.z;
        QuantBits bits = load_run_pair(lapilli_offset(push.launch, 0u) + start, first + own - row * row_pairs);
        [[unroll]] for (uint i = 0u; i < 4u; i++) {
            QuantRun run = quant_decode(SOURCE_FORMAT, bits, i / 2u);
            mat2x4 octet = mat2x4(quant_quad(run, i % 2u * 2u), quant_quad(run, i % 2u * 2u + 1u));
            // The workgroup's pairs are whole blocks, so they lie as those of one row would.
            uint at = (quant_column(SOURCE_FORMAT, own, i / 2u) / 8u + i % 2u) * OCTET_PACKETS;
            [[unroll]] for (uint j = 0u; j < OCTET_PACKETS; j++) decoded[slot(at + j)] = packet_of(octet, j);
        }
    }
    barrier();

    uint start = ((group.z * push.shape.y + group.y) * pairs + first) * PAIR_PACKETS;
    [[unroll]] for (uint i = 0u; i < PAIR_PACKETS; i++) {
        uint packet = i * gl_WorkGroupSize.x + own;
        if (first + packet / PAIR_PACKETS < pairs) store_packet(start + packet, decoded[slot(packet)]);
    }
}
