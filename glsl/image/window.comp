#version 460
// The mean or the minimum over a sliding window down each column, written transposed. Two passes give a square window.
//
// Nothing is ever subtracted, because a running sum would drift and would carry a NaN or a huge value beyond its
// window. An invocation computes a *chunk* of `CHUNK` consecutive windows, and a workgroup computes a *span* of
// `CHUNKS` chunks. Each window in a chunk has three parts:
//
// - a suffix of the `near` rows, in which the chunk's windows start;
// - a middle that all of them share;
// - a prefix of the `far` rows, in which they end.
//
// The middle consists of chunks that the workgroup's other invocations have summed as their own near and far rows. So
// each pixel is loaded twice whatever the radius, until the window is longer than a span. The *gap* that then opens
// between the near and the far rows is loaded too, or for a large radius is taken from precomputed totals of spans.

#include "guide.glsl"
#include "pixel.glsl"
#include "shared_pixels.glsl"
#include "sum.glsl"

layout(local_size_x_id = 16) in;
layout(constant_id = 17) const int COLUMNS = 16;
layout(constant_id = 18) const int CHUNKS = 8;
layout(constant_id = 19) const int CHUNK = 8;
// Arrays have this fixed size, because Metal cannot size an array by a specialization constant.
const int MAX_CHUNK = 16;
const int SPAN = CHUNKS * CHUNK;

layout(constant_id = 20) const uint CHANNELS = 1u;
layout(constant_id = 21) const bool MINIMUM = false;
// The two passes of a guided filter: the first computes moments as it loads, and the second stores a linear fit to
// them.
layout(constant_id = 22) const bool LOADS_MOMENTS = false;
layout(constant_id = 23) const bool STORES_FIT = false;
// Whether this dispatch only computes the totals of spans, for the next dispatch to read.
layout(constant_id = 24) const bool MAKES_TOTALS = false;
layout(constant_id = 25) const bool HAS_TOTALS = false;
// Whether a guided filter uses central moments: the guide's mean and variance, the subject's mean, and their
// covariance. Otherwise it uses raw moments, which are cheaper to combine but suffer cancellation if the guide is far
// from zero.
layout(constant_id = 26) const bool CENTRAL = false;

struct Window {
    uint radius;
    float epsilon;
};

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    Tile tile;
    // If `dynamic_window` is bound, this radius is the upper limit on the dynamic radius.
    Window window;
    // The height of the whole source.
    int height;
} push;

SOURCE(0, source)
SOURCE(1, subject)
TARGET(2, target)
layout(binding = 3) readonly buffer OptionalDynamicWindow { Window dynamic_window[]; };
// The totals of spans: one row for each span, starting at the area's first, with one entry for each source column.
layout(binding = 4) buffer OptionalTotals { vec4 totals[]; };

int column;

// The sum, the minimum or the central moments of some rows. Only central moments use the count.
struct Rows {
    vec4 value;
    float count;
};

Rows nothing() {
    return Rows(vec4(MINIMUM ? uintBitsToFloat(0x7f800000u) : 0.0), 0.0);
}

Rows join(Rows a, Rows b) {
    float count = a.count + b.count;
    if (!CENTRAL) return Rows(MINIMUM ? min(a.value, b.value) : a.value + b.value, count);
    // Chan's pairwise update: the weighted mean of the moments, plus a term for the difference between the two means.
    vec2 shares = vec2(a.count, b.count) / max(count, 1.0);
    vec4 difference = b.value - a.value, value = a.value + shares.y * difference;
    value.yw += shares.x * shares.y * difference.x * difference.xz;
    return Rows(value, count);
}

// Moments that are stored in `f16` between the passes hold a variance and a covariance instead of raw second moments.
// The raw moments are so much larger that their rounding error would swamp the variance and the covariance, which are
// all that a fit uses.
vec4 centered(vec4 moments) {
    return vec4(moments.x, moments.y - moments.x * moments.x, moments.z, moments.w - moments.x * moments.z);
}

vec4 uncentered(vec4 moments) {
    return vec4(moments.x, moments.y + moments.x * moments.x, moments.z, moments.w + moments.x * moments.z);
}

Rows load(int row) {
    vec4 pixel = load_source(ivec2(column, row));
    if (STORES_FIT && SAMPLE_BYTES(source_format) == 2u) return Rows(uncentered(pixel), 1.0);
    if (!LOADS_MOMENTS) return Rows(premultiplied(source_format, pixel), 1.0);
    float guide = pixel.x, subject = load_subject(ivec2(column, row)).x;
    // Only an edit stores moments in f16, and only when its lightness guides another plane.
    if (SAMPLE_BYTES(target_format) == 2u) guide = as_guide(guide);
    return Rows(CENTRAL ? vec4(guide, 0, subject, 0) : vec4(guide, guide * guide, subject, guide * subject), 1.0);
}

Rows load_chunk(int row) {
    Rows total = nothing();
    [[unroll]] for (int i = 0; i < CHUNK; i++) total = join(total, load(row + i));
    return total;
}

// The slope and the offset of the least-squares line from the guide to the subject. With two channels of moments, the
// guide is its own subject.
vec4 fit(vec4 moments, float epsilon) {
    float mean = CHANNELS == 2u ? moments.x : moments.z;
    float variance = CENTRAL ? moments.y : max(moments.y - moments.x * moments.x, 0.0);
    float covariance = CHANNELS == 2u ? variance : CENTRAL ? moments.w : moments.w - moments.x * mean;
    float slope = covariance / (variance + epsilon);
    return vec4(slope, mean - slope * moments.x, 0, 0);
}

// The parts of shared memory. A near or a far entry covers `CHUNK` rows, and a gap entry covers any number.
const int NEAR = 0, FAR = 1, GAP = 2, GAP_COUNT = 3;

uint shared_index(int part, int chunk) {
    return uint((part * CHUNKS + chunk) * COLUMNS) + gl_LocalInvocationIndex % uint(COLUMNS);
}

Rows join_chunks(Rows total, int part, int from, int to) {
    for (int chunk = from; chunk < to; chunk++) {
        float count = CENTRAL && part == GAP ? load_shared(1u, shared_index(GAP_COUNT, chunk)).x : float(CHUNK);
        total = join(total, Rows(load_shared(CHANNELS, shared_index(part, chunk)), count));
    }
    return total;
}

int total_of(int span) {
    ivec2 first = push.tile.area_first, last = push.tile.area_last;
    return (span - first.x / SPAN) * (last.y - first.y + 1) + min(column, last.y) - first.y;
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    Window window = push.window;
    if (lapilli_bound(push.launch, 3u)) {
        window = dynamic_window[lapilli_offset(push.launch, 3u) / 8u];
        window.radius = min(window.radius, push.window.radius);
    }
    // A larger radius only adds copies of the first and the last row to every window, which is handled below.
    int radius = int(min(window.radius, uint(push.height - 1)));

    // Spans are counted from the image's edge, so that tiling does not change the order of any sum.
    int span = push.tile.area_first.x / SPAN + int(group.y);
    int left = push.tile.area_first.y + int(group.x) * COLUMNS;
    int slot = int(gl_LocalInvocationIndex % uint(COLUMNS)), chunk = int(gl_LocalInvocationIndex / uint(COLUMNS));
    int near = span * SPAN + chunk * CHUNK - radius;
    column = left + slot;

    if (MAKES_TOTALS) {
        store_shared(CHANNELS, shared_index(NEAR, chunk), load_chunk(near).value);
        barrier();
        if (chunk > 0 || column > push.tile.area_last.y) return;
        totals[total_of(span)] = join_chunks(nothing(), NEAR, 0, CHUNKS).value;
        return;
    }

    Rows results[MAX_CHUNK], middle = nothing();
    [[unroll]] for (int i = 0; i < CHUNK; i++) results[i] = load(near + i);
    int chunks = 2 * radius / CHUNK, rest = 2 * radius % CHUNK;
    Rows far[MAX_CHUNK];
    [[unroll]] for (int i = 0; i < CHUNK; i++) far[i] = load(near + max(2 * radius, CHUNK) + i);

    if (chunks == 0) {
        // Windows this short have no shared middle, and the far rows directly follow the near ones.
        [[unroll]] for (int i = 0; i < CHUNK; i++) {
            [[unroll]] for (int step = 1; step < CHUNK - 1; step += 2) {
                Rows first = i + step < CHUNK ? results[(i + step) % CHUNK] : far[(i + step) % CHUNK];
                Rows second = i + step + 1 < CHUNK ? results[(i + step + 1) % CHUNK] : far[(i + step + 1) % CHUNK];
                if (step < rest) results[i] = join(results[i], join(first, second));
            }
        }
    } else {
        [[unroll]] for (int i = CHUNK - 2; i >= 0; i--) results[i] = join(results[i], results[i + 1]);
        store_shared(CHANNELS, shared_index(NEAR, chunk), results[0].value);

        // The far rows start `rest` rows into a chunk. `rest` is even, so rows can be loaded in pairs.
        Rows prefix = nothing(), far_chunk = nothing();
        for (int row = near + chunks * CHUNK; row < near + 2 * radius; row += 2) {
            prefix = join(prefix, join(load(row), load(row + 1)));
        }
        [[unroll]] for (int i = 0; i < CHUNK; i++) {
            prefix = join(prefix, far[i]);
            if (i + rest == CHUNK - 1) far_chunk = prefix;
            results[i] = join(results[i], prefix);
        }
        store_shared(CHANNELS, shared_index(FAR, chunk), far_chunk.value);

        if (chunks > CHUNKS) {
            Rows gap = nothing();
            int spans = HAS_TOTALS ? chunks / CHUNKS : 1;
            // A window may cover thousands of spans, so their sum is compensated.
            Rows partial = nothing();
            for (int i = 1 + chunk; i < spans; i += CHUNKS) {
                partial = join(partial, Rows(totals[total_of(span + i)], float(SPAN)));
                if (!MINIMUM && !CENTRAL) carry(gap.value, partial.value);
            }
            if (HAS_TOTALS) gap = join(gap, partial);
            for (int i = spans * CHUNKS; i + chunk < chunks; i += CHUNKS) gap = join(gap, load_chunk(near + i * CHUNK));
            store_shared(CHANNELS, shared_index(GAP, chunk), gap.value);
            if (CENTRAL) store_shared(1u, shared_index(GAP_COUNT, chunk), vec4(gap.count));
        }
        barrier();
        middle = join_chunks(middle, NEAR, chunk + 1, min(chunks, CHUNKS));
        middle = join_chunks(middle, GAP, 0, chunks > CHUNKS ? CHUNKS : 0);
        middle = join_chunks(middle, FAR, max(chunk + 1 - chunks, 0), chunk);
    }
    if (!MINIMUM && window.radius > uint(radius)) {
        float copies = float(window.radius - uint(radius));
        Rows ends = join(load(0), load(push.height - 1));
        middle = join(middle, Rows(CENTRAL ? ends.value : copies * ends.value, copies * ends.count));
    }
    barrier();

    // Transpose through shared memory. The XOR swizzle spreads a column over the banks.
    float scale = MINIMUM || CENTRAL ? 1.0 : 1.0 / (2.0 * float(window.radius) + 1.0);
    [[unroll]] for (int i = 0; i < CHUNK; i++) {
        vec4 result = join(results[i], middle).value * scale;
        if (LOADS_MOMENTS && SAMPLE_BYTES(target_format) == 2u) result = centered(result);
        result = STORES_FIT ? fit(result, window.epsilon) : unpremultiplied(target_format, result);
        store_shared(CHANNELS_OF(target_format),
                     uint(slot * SPAN + ((chunk * CHUNK + i) ^ (slot & (SPAN - 1)))), result);
    }
    barrier();
    [[unroll]] for (uint i = 0u; i < uint(CHUNK); i++) {
        uint index = i * gl_WorkGroupSize.x + gl_LocalInvocationIndex, across = index / uint(SPAN);
        ivec2 coord = ivec2(span * SPAN, left) + ivec2(index % uint(SPAN), across);
        store_target(coord, load_shared(CHANNELS_OF(target_format), index ^ across % uint(SPAN)));
    }
}
