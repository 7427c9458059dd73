#version 460
// The mean or the minimum of a window down each column, written transposed. Twice makes a square.
//
// A running sum would drift, and carry a NaN or a huge value on past its window, so nothing is ever
// subtracted. An invocation takes a chunk of neighboring windows. Each of them is a suffix of the
// `near` rows where they start, a middle that all share, and a prefix of the `far` rows where they
// end. The middle is made of chunks that the workgroup's other invocations have summed as their own
// near and far rows. So a pixel is loaded twice, whatever the radius, until windows outgrow the
// workgroup's span of rows. The gap that then opens is bridged by totals of whole spans.

#include "guide.glsl"
#include "pixel.glsl"
#include "shelf.glsl"
#include "sum.glsl"

layout(local_size_x_id = 16) in;
layout(constant_id = 17) const int COLUMNS = 16;
layout(constant_id = 18) const int CHUNKS = 8;
layout(constant_id = 19) const int CHUNK = 8;
// Arrays take this size instead, since Metal cannot size one by a specialization constant.
const int MAX_CHUNK = 16;
const int SPAN = CHUNKS * CHUNK;

layout(constant_id = 20) const uint CHANNELS = 1u;
layout(constant_id = 21) const bool MINIMUM = false;
// The first and the second pass of a guided filter: one loads moments, and one stores a fit to them.
layout(constant_id = 22) const bool LOADS_MOMENTS = false;
layout(constant_id = 23) const bool STORES_FIT = false;
// This dispatch only makes the totals, for the next one.
layout(constant_id = 24) const bool MAKES_TOTALS = false;
layout(constant_id = 25) const bool HAS_TOTALS = false;
// Whether a guided filter's moments are the guide's mean and variance, the subject's mean, and their covariance.
// Otherwise they are sums of powers, which cost less to join, but which cancel if the guide is far from zero.
layout(constant_id = 26) const bool CENTRAL = false;

struct Window {
    uint radius;
    float epsilon;
};

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    Tile tile;
    // With a slider, its radius is the most that the slider may ask for.
    Window window;
    // Of the whole source.
    int height;
} push;

SOURCE(0, source)
SOURCE(1, subject)
TARGET(2, target)
layout(binding = 3) readonly buffer OptionalSlider { Window slider[]; };
// A row for each span from the area's first on, and in it an entry for each column of the area.
layout(binding = 4) buffer OptionalTotals { vec4 totals[]; };

int column;

// The sum, the minimum or the central moments of some rows. Only central moments need the count.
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
    // Chan's pairwise update: the weighted mean of the moments, plus the spread between the two means.
    vec2 shares = vec2(a.count, b.count) / max(count, 1.0);
    vec4 difference = b.value - a.value, value = a.value + shares.y * difference;
    value.yw += shares.x * shares.y * difference.x * difference.xz;
    return Rows(value, count);
}

// Between the passes, `f16` holds a variance and a covariance in place of the means of products. Those means are so much
// larger that their rounding would swamp the difference, which is all that a fit uses.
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
    // Only an edit keeps moments in f16, and only those of a plane that its lightness guides.
    if (SAMPLE_BYTES(target_format) == 2u) guide = as_guide(guide);
    return Rows(CENTRAL ? vec4(guide, 0, subject, 0) : vec4(guide, guide * guide, subject, guide * subject), 1.0);
}

Rows load_chunk(int row) {
    Rows total = nothing();
    [[unroll]] for (int i = 0; i < CHUNK; i++) total = join(total, load(row + i));
    return total;
}

// The line that best gives the subject from the guide. With two moments, the guide is the subject.
vec4 fit(vec4 moments, float epsilon) {
    float mean = CHANNELS == 2u ? moments.x : moments.z;
    float variance = CENTRAL ? moments.y : max(moments.y - moments.x * moments.x, 0.0);
    float covariance = CHANNELS == 2u ? variance : CENTRAL ? moments.w : moments.w - moments.x * mean;
    float slope = covariance / (variance + epsilon);
    return vec4(slope, mean - slope * moments.x, 0, 0);
}

// The parts of the shelf. A near or a far entry covers `CHUNK` rows, and an entry of the gap any number.
const int NEAR = 0, FAR = 1, GAP = 2, GAP_COUNT = 3;

uint place_of(int part, int chunk) {
    return uint((part * CHUNKS + chunk) * COLUMNS) + gl_LocalInvocationIndex % uint(COLUMNS);
}

Rows join_chunks(Rows total, int part, int from, int to) {
    for (int chunk = from; chunk < to; chunk++) {
        float count = CENTRAL && part == GAP ? shelved(1u, place_of(GAP_COUNT, chunk)).x : float(CHUNK);
        total = join(total, Rows(shelved(CHANNELS, place_of(part, chunk)), count));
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
        window = slider[lapilli_offset(push.launch, 3u) / 8u];
        window.radius = min(window.radius, push.window.radius);
    }
    // Any further, and every window only gains copies of the first row and the last.
    int radius = int(min(window.radius, uint(push.height - 1)));

    // Spans are counted from the image's edge, so that the order of each sum is the same in any tile.
    int span = push.tile.area_first.x / SPAN + int(group.y);
    int left = push.tile.area_first.y + int(group.x) * COLUMNS;
    int lane = int(gl_LocalInvocationIndex % uint(COLUMNS)), chunk = int(gl_LocalInvocationIndex / uint(COLUMNS));
    int near = span * SPAN + chunk * CHUNK - radius;
    column = left + lane;

    if (MAKES_TOTALS) {
        shelve(CHANNELS, place_of(NEAR, chunk), load_chunk(near).value);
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
        // Windows this short share no middle. The far rows follow the near ones.
        [[unroll]] for (int i = 0; i < CHUNK; i++) {
            [[unroll]] for (int step = 1; step < CHUNK - 1; step += 2) {
                Rows first = i + step < CHUNK ? results[(i + step) % CHUNK] : far[(i + step) % CHUNK];
                Rows second = i + step + 1 < CHUNK ? results[(i + step + 1) % CHUNK] : far[(i + step + 1) % CHUNK];
                if (step < rest) results[i] = join(results[i], join(first, second));
            }
        }
    } else {
        [[unroll]] for (int i = CHUNK - 2; i >= 0; i--) results[i] = join(results[i], results[i + 1]);
        shelve(CHANNELS, place_of(NEAR, chunk), results[0].value);

        // The far rows start `rest` rows into a chunk, and that is even.
        Rows prefix = nothing(), far_chunk = nothing();
        for (int row = near + chunks * CHUNK; row < near + 2 * radius; row += 2) {
            prefix = join(prefix, join(load(row), load(row + 1)));
        }
        [[unroll]] for (int i = 0; i < CHUNK; i++) {
            prefix = join(prefix, far[i]);
            if (i + rest == CHUNK - 1) far_chunk = prefix;
            results[i] = join(results[i], prefix);
        }
        shelve(CHANNELS, place_of(FAR, chunk), far_chunk.value);

        if (chunks > CHUNKS) {
            Rows gap = nothing();
            int spans = HAS_TOTALS ? chunks / CHUNKS : 1;
            // A window may have thousands of spans, so their sum is compensated.
            Rows partial = nothing();
            for (int i = 1 + chunk; i < spans; i += CHUNKS) {
                partial = join(partial, Rows(totals[total_of(span + i)], float(SPAN)));
                if (!MINIMUM && !CENTRAL) carry(gap.value, partial.value);
            }
            if (HAS_TOTALS) gap = join(gap, partial);
            for (int i = spans * CHUNKS; i + chunk < chunks; i += CHUNKS) gap = join(gap, load_chunk(near + i * CHUNK));
            shelve(CHANNELS, place_of(GAP, chunk), gap.value);
            if (CENTRAL) shelve(1u, place_of(GAP_COUNT, chunk), vec4(gap.count));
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

    // The exclusive or spreads a column over the banks.
    float scale = MINIMUM || CENTRAL ? 1.0 : 1.0 / (2.0 * float(window.radius) + 1.0);
    [[unroll]] for (int i = 0; i < CHUNK; i++) {
        vec4 result = join(results[i], middle).value * scale;
        if (LOADS_MOMENTS && SAMPLE_BYTES(target_format) == 2u) result = centered(result);
        result = STORES_FIT ? fit(result, window.epsilon) : unpremultiplied(target_format, result);
        shelve(CHANNELS_OF(target_format), uint(lane * SPAN + ((chunk * CHUNK + i) ^ (lane & (SPAN - 1)))), result);
    }
    barrier();
    [[unroll]] for (uint i = 0u; i < uint(CHUNK); i++) {
        uint index = i * gl_WorkGroupSize.x + gl_LocalInvocationIndex, across = index / uint(SPAN);
        ivec2 place = ivec2(span * SPAN, left) + ivec2(index % uint(SPAN), across);
        store_target(place, shelved(CHANNELS_OF(target_format), index ^ across % uint(SPAN)));
    }
}
