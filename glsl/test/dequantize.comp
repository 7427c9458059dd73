#version 460
// A workgroup decodes one run of quantized weights.

#include "../ml/quant.glsl"

layout(constant_id = 0) const uint FORMAT = QUANT_Q4_0;

layout(binding = 0) readonly buffer Blocks { uint words[]; };
layout(binding = 0) readonly buffer BlockPackets { uvec4 packets[]; };
layout(binding = 1) writeonly buffer Out { vec4 quads[]; };

QUANT_READER(load_run, FORMAT, words, packets)

void main() {
    QuantRun run = load_run(0u, gl_WorkGroupID.x * QUANT_RUN_LEN);
    for (uint quad = 0u; quad < 4u; quad++) quads[4u * gl_WorkGroupID.x + quad] = quant_quad(run, quad);
}
