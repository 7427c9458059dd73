#version 460
// Divides each frequency of a RoPE table by a float. A frequency is a 64-bit fraction of a full rotation, and the
// quotient is exact to its last bit.

#include <ieee.glsl>
#include <lapilli.glsl>

layout(local_size_x_id = 0) in;

layout(binding = 0) readonly buffer Factors { float factors[]; };
// A whole buffer, so it has no offset. The low word comes first.
layout(binding = 1) buffer Frequencies { uvec2 frequencies[]; };

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uint pairs;
} push;

uvec2 shifted_in(uvec2 words, uint bit) {
    return words << 1 | uvec2(bit, words.x >> 31);
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint pair = group.x * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    if (pair >= push.pairs) return;

    uint factor = floatBitsToUint(factors[lapilli_offset(push.launch, 0u) / 4u + pair]);
    uint mantissa = factor & 0x7fffffu | 0x800000u;
    int exponent = int(factor >> 23 & 0xffu) - 150;

    // Long division by the mantissa. It continues past the dividend's last bit for as many bits as the exponent
    // requires.
    uvec2 dividend = frequencies[pair], quotient = uvec2(0);
    uint remainder = 0u;
    for (int bit = 64; bit > exponent; bit--) {
        remainder = remainder << 1 | dividend.y >> 31;
        uint fits = uint(remainder >= mantissa);
        remainder -= fits * mantissa;
        dividend = shifted_in(dividend, 0u);
        quotient = shifted_in(quotient, fits);
    }
    frequencies[pair] = quotient;
}
