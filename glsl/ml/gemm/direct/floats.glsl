// Weights of the fragments' own type in `gemm_direct.comp`. Once a lane has used a vec8, it prefetches the next step's.
#ifndef GEMM_DIRECT_FLOATS_GLSL
#define GEMM_DIRECT_FLOATS_GLSL

const bool QUANTIZED = false;
const float WEIGHT_SCALE = 1.0;

layout(binding = 1) readonly buffer B { uvec4 b[]; };
layout(binding = 5) readonly buffer OptionalGate { uvec4 gate[]; };

// Where a vec8 starts in its slice.
uint vec8_start(uint chunk, uint quarter, uint vec8) {
    return 64u * chunk + 32u * vec8 + 8u * quarter;
}

// `line` is where a line starts in the view.
uvec4 load_weight_vec8(uint line, uint k, bool is_gate) {
    if (is_gate) return gate[(FIRST(5, OPERAND_FORMAT) + line) / 8u + k / 8u];
    return b[(FIRST(1, OPERAND_FORMAT) + line) / 8u + k / 8u];
}

uvec4 weights[PASSES][CHUNKS][2];

// Past K it loads the last vec8 again, which is then multiplied by A's zeros.
void reload(Tile tile, uint step, uint chunk, uint vec8) {
    uint own = OWN_SLICE * SLICE_K + vec8_start(0u, LANE % 4u, 0u), k = existing_step(tile, step) + vec8_start(chunk, 0u, vec8);
    EACH(pass, PASSES) {
        if (RAGGED) weights[pass][chunk][vec8] = load_weight_vec8(line_starts[pass], min(own + k, tile.end - 8u), is_of_gate(pass));
        else weights[pass][chunk][vec8] = load_weight_vec8(line_starts[pass] + own, k, is_of_gate(pass));
    }
}

void load_first_weights(Tile tile) {
    EACH(chunk, CHUNKS) EACH(vec8, 2u) reload(tile, tile.begin, chunk, vec8);
}

uvec4 weight_vec8(uint pass, uint chunk, uint vec8, bool is_low) {
    return weights[pass][chunk][vec8];
}

// The eight weights of a line from `k` on, for `repair.glsl`.
mat2x4 exact_weights(uint line_start, uint k, bool is_gate) {
    uvec4 packet = load_weight_vec8(line_start, k, is_gate);
    return mat2x4(unpack_vec4(OPERAND_FORMAT, packet, 0u), unpack_vec4(OPERAND_FORMAT, packet, 1u));
}

#endif
