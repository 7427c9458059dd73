#version 460
// A causal depthwise convolution. Neighbouring invocations handle neighbouring channels. The grid's z axis selects the
// sequence.
// @element x: any
// @element filters: any
// @element bias: any
// @element out: any

#include "strided.glsl"
#include "activation.glsl"

// Whether `x` is staged through a tile in shared memory, so that its loads are coalesced along the positions. The
// grid's x and y axes are then blocks of channels and blocks of tokens. Otherwise each invocation computes one output
// element.
layout(constant_id = 8) const bool TILED = false;
layout(constant_id = 9) const uint ACTIVATION = ACTIVATION_IDENTITY;
layout(constant_id = 10) const uint X_ACCESS = F32;
layout(constant_id = 11) const uint FILTER_ACCESS = F32;
layout(constant_id = 12) const uint BIAS_FORMAT = ABSENT;
layout(constant_id = 13) const uint OUT_FORMAT = F32;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    // The strides between sequences, channels and positions.
    uvec3 x_strides;
    uint tokens;
    // The strides between sequences, tokens and channels.
    uvec3 out_strides;
    uint channels;
    uvec2 filter_strides;
    uint bias_stride;
    uint width;
} push;

STRIDED_INPUT(0, X, load_x, X_ACCESS)
STRIDED_INPUT(1, Filters, load_filters, FILTER_ACCESS)
STRIDED_INPUT(2, OptionalBias, load_bias, BIAS_FORMAT)
STRIDED_OUTPUT(3, Out, store, OUT_FORMAT)

const uint WORKGROUP = 128u;
// The number of a tile's elements that an invocation loads, and the most consecutive tokens that it computes.
const uint SHARE = CONV_TILE_CHANNELS * CONV_TILE_POSITIONS / WORKGROUP;

// With the spare column, neighbouring channels lie in different banks.
shared float tile[CONV_TILE_CHANNELS][CONV_TILE_POSITIONS + 1u];

uint sequence;

Row window_at(uint channel, uint position, uint len) {
    uvec3 terms = uvec3(sequence, channel, position) * push.x_strides;
    return Row(terms.x + terms.y + terms.z, push.x_strides.z, len);
}

vec4 load_taps(uint channel, uint first) {
    return load_filters(Row(channel * push.filter_strides.x, push.filter_strides.y, push.width), first);
}

float bias_of(uint channel) {
    return BIAS_FORMAT == ABSENT ? 0.0 : load_bias(Row(channel * push.bias_stride, 0u, 1u), 0u).x;
}

void finish(uint channel, uint token, float sum) {
    uvec3 terms = uvec3(sequence, token, channel) * push.out_strides;
    store(Row(terms.x + terms.y + terms.z, 0u, 1u), 0u, vec4(activate(ACTIVATION, sum)));
}

void convolve_element(uint element) {
    uint token = element / push.channels, channel = element % push.channels;
    if (token >= push.tokens) return;
    float sum = bias_of(channel);
    for (uint first = 0u; first < push.width; first += 4u) {
        vec4 taps = load_taps(channel, first), window = load_x(window_at(channel, token, push.width), first);
        [[unroll]] for (uint i = 0u; i < 4u; i++) sum = fma(taps[i], window[i], sum);
    }
    finish(channel, token, sum);
}

void load_tile(uint first_channel, uint first_token) {
    const uint ROWS_AT_ONCE = WORKGROUP / CONV_TILE_POSITIONS;
    uint row = gl_LocalInvocationIndex / CONV_TILE_POSITIONS, column = gl_LocalInvocationIndex % CONV_TILE_POSITIONS;
    bool in_sequence = first_token + column < push.tokens + push.width - 1u;
    float elements[SHARE];
    [[unroll]] for (uint i = 0u; i < SHARE; i++) {
        uint channel = first_channel + row + i * ROWS_AT_ONCE;
        elements[i] = 0.0;
        if (in_sequence && channel < push.channels) elements[i] = load_x(window_at(channel, first_token + column, 1u), 0u).x;
    }
    [[unroll]] for (uint i = 0u; i < SHARE; i++) tile[row + i * ROWS_AT_ONCE][column] = elements[i];
}

void convolve_tile(uint first_channel, uint block) {
    uint block_len = CONV_TILE_POSITIONS + 1u - push.width, first_token = block * block_len;
    load_tile(first_channel, first_token);
    barrier();

    uint row = gl_LocalInvocationIndex % CONV_TILE_CHANNELS, column = gl_LocalInvocationIndex / CONV_TILE_CHANNELS * SHARE;
    uint channel = first_channel + row, end = min(block_len, push.tokens - first_token);
    if (channel >= push.channels || column >= end) return;
    float sums[SHARE], bias = bias_of(channel);
    [[unroll]] for (uint i = 0u; i < SHARE; i++) sums[i] = bias;
    for (uint first = 0u; first < push.width; first += 4u) {
        vec4 taps = load_taps(channel, first);
        // The clamp below affects only sums that are not stored.
        float window[SHARE + 3u];
        [[unroll]] for (uint i = 0u; i < SHARE + 3u; i++) window[i] = tile[row][min(column + first + i, CONV_TILE_POSITIONS - 1u)];
        [[unroll]] for (uint tap = 0u; tap < 4u; tap++) {
            // A tap past the end of the filter is zero, but multiplying by it would still propagate a later token's
            // NaN.
            if (first + tap >= push.width) continue;
            [[unroll]] for (uint i = 0u; i < SHARE; i++) sums[i] = fma(taps[tap], window[i + tap], sums[i]);
        }
    }
    [[unroll]] for (uint i = 0u; i < SHARE; i++) {
        if (column + i < end) finish(channel, first_token + column + i, sums[i]);
    }
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    sequence = group.z;
    if (TILED) convolve_tile(group.x * CONV_TILE_CHANNELS, group.y);
    else convolve_element(group.x * WORKGROUP + gl_LocalInvocationIndex);
}
