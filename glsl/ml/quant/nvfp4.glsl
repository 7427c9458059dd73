// NVFP4: an unsigned E4M3 scale for each of four runs, and then 8 bytes of E2M1 floats for each run. They hold its
// weights 0 to 7 in their low halves and 8 to 15 in their high ones.

#include "common/e2m1.glsl"

const QuantLayout NVFP4_LAYOUT = QuantLayout(5u, 1u, E2M1_CENTER, 12u, SYMMETRIC);

uint nvfp4_source(QuantBits bits, uint i) {
    return block_word(bits, i == 0u ? 0u : 4u * bits.pair + i);
}

QuantRun nvfp4_decode(QuantBits bits, uint run) {
    uvec2 bytes = run == 0u ? quant_words(bits, 1u).xy : quant_words(bits, 1u).zw;
    // Read as an f16, an E4M3 is 2^8 too small, and the codes are doubled. As in ggml, a NaN scale counts as zero.
    uint e4m3 = bits.words[0] >> 16u * bits.pair >> 8u * run & 0xffu;
    float scale = e4m3 == 0x7fu ? 0.0 : 128.0 * unpackHalf2x16((e4m3 & 0x7fu) << 7).x;
    return QuantRun(uvec4(e2m1_codes(bytes.xyxy, 0u).xy, e2m1_codes(bytes.xyxy, 1u).xy), scale, 0.0);
}
