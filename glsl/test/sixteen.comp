#version 460
// A weighted sum of fifteen buffers into a sixteenth, with the weights in a uniform block.

layout(local_size_x = 1) in;

#define TERM(n) layout(binding = n) readonly buffer Term##n { uint term##n; };
TERM(0) TERM(1) TERM(2) TERM(3) TERM(4) TERM(5) TERM(6) TERM(7)
TERM(8) TERM(9) TERM(10) TERM(11) TERM(12) TERM(13) TERM(14)
layout(binding = 15) writeonly buffer Sum { uint sum; };
layout(binding = 31) uniform Weights { uvec4 rows[4]; } weights;

#define WEIGHTED(n) term##n * weights.rows[n / 4][n % 4]

void main() {
    sum = WEIGHTED(0) + WEIGHTED(1) + WEIGHTED(2) + WEIGHTED(3) + WEIGHTED(4) + WEIGHTED(5) + WEIGHTED(6) + WEIGHTED(7)
        + WEIGHTED(8) + WEIGHTED(9) + WEIGHTED(10) + WEIGHTED(11) + WEIGHTED(12) + WEIGHTED(13) + WEIGHTED(14);
}
