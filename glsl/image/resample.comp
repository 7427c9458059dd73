#version 460
// A separable filter with tabulated weights. Both axes are filtered in one pass over memory.
//
// A workgroup produces a *block* of 8 rows of up to 64 pixels. First, each invocation filters one source column
// vertically into a *strip* in shared memory, and loads each pixel once for all 8 rows. Then each invocation filters
// horizontally along the strip, for 4 rows. A filter that is wider than the strip takes several rounds.

#include "pixel.glsl"
#include "sum.glsl"

const int ROWS = 8, COLUMNS = 128;
layout(local_size_x = COLUMNS) in;
// The number of rows that an invocation loads before it uses the first: 2, 4 or 8.
layout(constant_id = 16) const int BATCH = 8;
// Whether an axis's filter is too long for a plain sum. If so, the sum of every `PARTIAL_TAPS` taps is added to a
// compensated total.
layout(constant_id = 17) const bool LONG_DOWN = false;
layout(constant_id = 18) const bool LONG_ACROSS = false;
const int PARTIAL_TAPS = 32;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    Tile tile;
    // The width of a workgroup's block, in pixels.
    int width;
    // The index in `spans` of the first block's span. The columns' spans come before it.
    int blocks;
} push;

SOURCE(0, source)
TARGET(1, target)
// Each span is the first source pixel, the number of source pixels, and the index of the first weight.
layout(binding = 2) readonly buffer Spans { ivec4 spans[]; };
// A block has 8 weights for each of its source rows, padded with zeros to a multiple of 8 source rows.
layout(binding = 3) readonly buffer Weights { float weights[]; };
layout(binding = 3) readonly buffer WeightVectors { vec4 weight_vectors[]; };

shared vec4 strip[ROWS * COLUMNS];

// When shrinking, consecutive invocations read every second or fourth column. The swizzle puts those in different
// banks.
int strip_index(int row, int column) {
    return row * COLUMNS + (column ^ (column >> 3 & 7));
}

void filter_column(int column, ivec4 block) {
    vec4 sums[ROWS], totals[ROWS];
    [[unroll]] for (int row = 0; row < ROWS; row++) sums[row] = totals[row] = vec4(0);
    for (int done = 0; done < block.y; done += BATCH) {
        vec4 pixels[8];
        [[unroll]] for (int i = 0; i < BATCH; i++) {
            pixels[i] = load_source(ivec2(column, block.x + min(done + i, block.y - 1)));
        }
        [[unroll]] for (int i = 0; i < BATCH; i++) {
            vec4 pixel = premultiplied(source_format, pixels[i]);
            int vector = block.z / 4 + 2 * (done + i);
            vec4 upper = weight_vectors[vector], lower = weight_vectors[vector + 1];
            // Skip zero weights, so that a NaN does not spread to rows that do not depend on it.
            [[unroll]] for (int row = 0; row < 4; row++) {
                if (upper[row] != 0.0) sums[row] += upper[row] * pixel;
                if (lower[row] != 0.0) sums[row + 4] += lower[row] * pixel;
            }
        }
        if (LONG_DOWN && done % PARTIAL_TAPS == 0) {
            [[unroll]] for (int row = 0; row < ROWS; row++) carry(totals[row], sums[row]);
        }
    }
    [[unroll]] for (int row = 0; row < ROWS; row++) {
        strip[strip_index(row, int(gl_LocalInvocationIndex))] = LONG_DOWN ? totals[row] + sums[row] : sums[row];
    }
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    int first = push.tile.area_first.x + int(group.x) * push.width;
    int last = min(first + push.width - 1, push.tile.area_last.x);
    int block = push.tile.area_first.y / ROWS + int(group.y);
    int x = first + int(gl_LocalInvocationIndex % 64u), top = int(gl_LocalInvocationIndex / 64u) * 4;

    ivec4 rows = spans[push.blocks + block], own = spans[min(x, last)];
    int start = spans[first].x, end = spans[last].x + spans[last].y;
    vec4 sums[4] = vec4[](vec4(0), vec4(0), vec4(0), vec4(0)), totals[4] = sums;
    for (int left = start; left < end; left += COLUMNS) {
        if (left > start) barrier();
        int column = left + int(gl_LocalInvocationIndex);
        if (column < end) filter_column(column, rows);
        barrier();

        int to = min(own.x + own.y, left + COLUMNS);
        for (int from = max(own.x, left); from < to; from += 4) {
            [[unroll]] for (int i = 0; i < 4; i++) {
                int tap = min(from + i, to - 1);
                float weight = weights[own.z + tap - own.x];
                if (from + i < to && weight != 0.0) {
                    [[unroll]] for (int row = 0; row < 4; row++) {
                        sums[row] += weight * strip[strip_index(top + row, tap - left)];
                    }
                }
            }
            if (LONG_ACROSS && (from - left) % PARTIAL_TAPS < 4) {
                [[unroll]] for (int row = 0; row < 4; row++) carry(totals[row], sums[row]);
            }
        }
    }
    if (x > last) return;
    [[unroll]] for (int row = 0; row < 4; row++) {
        vec4 sum = LONG_ACROSS ? totals[row] + sums[row] : sums[row];
        store_target(ivec2(x, block * ROWS + top + row), unpremultiplied(target_format, sum));
    }
}
