// Q8_0: an f16 scale, and 32 signed bytes.

const QuantLayout Q8_0_LAYOUT = QuantLayout(9u, 1u, 0, 128u, SYMMETRIC);

uint q8_0_source(QuantBits bits, uint i) {
    return block_word(bits, i);
}

QuantRun q8_0_decode(QuantBits bits, uint run) {
    return QuantRun(run == 0u ? shifted_words(bits, 2u) : shifted_words(bits, 18u), shifted_f16(bits, 0u), 0.0);
}

EncodedBlock q8_0_encode(Block block) {
    float peak = abs(extreme_of(block)), factor = peak > 1e-30 ? rounded_quotient(127.0, peak) : 0.0;
    EncodedBlock encoded = EncodedBlock(to_f16(rounded_quotient(peak, 127.0)), uvec4[](uvec4(0), uvec4(0)));
    [[unroll]] for (uint i = 0u; i < 8u; i++) {
        // Ties go to the even code, as in ggml's vectorized encoders. Values that came from 16 bits have many.
        precise vec4 codes = block.vec4s[i] * factor;
        encoded.words[i / 4u][i % 4u] = as_bytes(uvec4(ivec4(roundEven(clamp(codes, -127.0, 127.0)))));
    }
    return encoded;
}
