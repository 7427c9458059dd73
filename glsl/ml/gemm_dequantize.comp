#version 460
// Dequantizes a tensor into contiguous floats. Rows that become f16 are scaled into its range. An invocation
// dequantizes a pair of runs, and shared memory reorders the results so that the stores are coalesced.
// @variants CODEBOOK: small large
// @element source: u8
// @element target: u8
// @element peaks: u8

#include "gemm/lines.glsl"
#define QUANT_FORMAT SOURCE_FORMAT
#include "quant.glsl"

QUANT_INPUT(0, Source, source)

const uint PAIR_PACKETS = QUANT_PAIR_LEN / 8u * VEC8_PACKETS;
// Room for 128 pairs of a 16-bit type, or for half as many beside a large codebook.
#ifdef CODEBOOK_LARGE
shared uvec4 decoded[256];
#else
shared uvec4 decoded[512];
#endif

// Spreads both the strided writes and the contiguous reads over the banks.
uint slot(uint packet) {
    packet += LANE_GROUP * LANES * PAIR_PACKETS;
    return packet ^ (packet / 8u % 8u);
}

// Loads this lane's pair of the tile that starts at pair `first`. A pair past the end of the line is clamped.
QuantBits load_tile(Line line, uint first) {
    uint pair = min(first + LANE, push.shape.w / QUANT_PAIR_LEN - 1u);
    return source_pair(line.start, pair);
}

// An upper bound that needs no codes, so that only the block's scales are loaded for it.
uint peak_of(QuantBits bits) {
    QuantRun first = quant_decode(bits, 0u), second = quant_decode(bits, 1u);
    return peak_of(vec4(quant_bound(first), quant_bound(second), 0.0, 0.0));
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    Line line = find_line(group);
    uint pairs = push.shape.w / QUANT_PAIR_LEN;
    QuantBits bits = load_tile(line, 0u);
    if (HAS_CODEBOOK) {
        fill_codebook();
        barrier();
    }

    float scale = 1.0;
    if (TARGET_FORMAT == F16) {
        clear_peaks();
        uint peak = 0u;
        for (uint first = LANES; first < pairs; first += LANES) peak = max(peak, peak_of(load_tile(line, first)));
        scale = scale_line(line, max(peak, peak_of(bits)));
    }

    [[dont_unroll]] for (uint first = 0u; first < pairs; first += LANES) {
        [[unroll]] for (uint i = 0u; i < 4u; i++) {
            QuantRun run = quant_decode(bits, i / 2u);
            run = QuantRun(run.codes, run.scale * scale, run.offset * scale);
            mat2x4 vec8 = mat2x4(quant_vec4(run, i % 2u * 2u), quant_vec4(run, i % 2u * 2u + 1u));
            // A tile is whole blocks, so its pairs have the same layout as those of the first tile.
            uint at = (quant_column(LANE, i / 2u) / 8u + i % 2u) * VEC8_PACKETS;
            [[unroll]] for (uint j = 0u; j < VEC8_PACKETS; j++) decoded[slot(at + j)] = packet_of(vec8, j);
        }
        bool goes_on = first + LANES < pairs;
        if (goes_on) bits = load_tile(line, first + LANES);
        barrier();

        uint start = (line.index * pairs + first) * PAIR_PACKETS;
        [[unroll]] for (uint i = 0u; i < PAIR_PACKETS; i++) {
            uint packet = i * LANES + LANE;
            if (line.exists && first + packet / PAIR_PACKETS < pairs) store_packet(start + packet, decoded[slot(packet)]);
        }
        if (goes_on) barrier();
    }
}
