// TQ1_0: 52 bytes of ternary digits, and an f16 scale. A byte divided by 256 is a base-3 fraction. The bytes form
// groups of 32, 16 and 4, with five, five and four digits in each byte. Within a group, the weights are ordered by
// digit and then by byte. A weight is `scale · (digit − 1)`.

const QuantLayout TQ1_0_LAYOUT = QuantLayout(12u, 1u, 1, 1u, SYMMETRIC);

uint tq1_0_source(QuantBits bits, uint i) {
    if (i >= 10u) return block_word(bits, i + 2u);
    return block_word(bits, (bits.pair < 5u ? i / 5u * 4u : 8u) + i % 5u);
}

QuantRun tq1_0_decode(QuantBits bits, uint run) {
    uvec4 bytes = run == 0u ? shifted_words(bits, 0u) : shifted_words(bits, 20u);
    uint digit = bits.pair < 5u ? bits.pair : 2u * (bits.pair - 5u) + run;
    const uint POWERS_OF_THREE = 0x1b090301u;
    uvec4 powers = uvec4(digit >= 4u ? 81u : POWERS_OF_THREE >> digit % 4u * 8u & 0xffu);
    if (run == 1u && bits.pair == 7u) {
        bytes = uvec4(shifted_word(bits, 40u));
        powers = uvec4(1, 3, 9, 27);
    }
    // Alternate bytes get 16 bits each, in which the fraction's next digit moves into the upper byte.
    const uint EVEN = 0x00ff00ffu;
    uvec4 even = ((bytes & EVEN) * powers & EVEN) * 3u, uneven = ((bytes >> 8 & EVEN) * powers & EVEN) * 3u;
    float scale = shifted_f16(bits, 44u);
    return QuantRun(even >> 8 & EVEN | uneven & ~EVEN, scale, 0.0);
}
