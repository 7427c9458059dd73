#version 460
// One FFT *pass*, which reads and writes global memory once. A *line* is one of the independent sub-FFTs of a pass.
// Each workgroup transforms `LINES` lines of `POINTS` points, in up to four Stockham *stages*.
//
// Each line has `THREADS` invocations. In a stage, an invocation computes every `THREADS`th butterfly, one in each
// *round*, and holds their points in registers. A *leg* is one input or output of a butterfly. The first stage reads
// global memory and the last writes it, so the shared-memory tile is used only between stages.
//
// Metal cannot size an array by a specialization constant, so two variants have a tile of a fixed size.
// @variants BUILD: f32 f64 f32_16k f32_32k
// @element source: u8
// @element target: u8
// @element response: u8
// @element stage_roots: u8
// @element pass_roots: u8
// @element chirp: u8
// @element chirp_spectrum: u8

#extension GL_EXT_control_flow_attributes : require
#include <lapilli.glsl>

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint THREADS = 1u;
layout(constant_id = 2) const uint LINES = 1u;
// The radix of each stage. A radix of 1 means that there are no more stages.
layout(constant_id = 3) const uint RADIX_0 = 1u;
layout(constant_id = 4) const uint RADIX_1 = 1u;
layout(constant_id = 5) const uint RADIX_2 = 1u;
layout(constant_id = 6) const uint RADIX_3 = 1u;
// The tile's layout for the exchange before each of the stages 1 to 3.
layout(constant_id = 7) const uint ROW_PITCH_1 = 0u;
layout(constant_id = 8) const uint ROW_PITCH_2 = 0u;
layout(constant_id = 9) const uint ROW_PITCH_3 = 0u;
layout(constant_id = 10) const uint LINE_PITCH_1 = 0u;
layout(constant_id = 11) const uint LINE_PITCH_2 = 0u;
layout(constant_id = 12) const uint LINE_PITCH_3 = 0u;
layout(constant_id = 13) const uint TILE_LEN = 1u;
// If this is 2, the real and the imaginary parts pass through the tile one after the other, so twice as many points
// fit.
layout(constant_id = 14) const uint TURNS = 1u;
// If this is 2, the pass is a convolution: it filters the spectrum, conjugates it and transforms it again, all in
// registers.
layout(constant_id = 15) const uint REPEATS = 1u;
// Whether the pass evaluates the DFT by its definition. Each line is then one output point, and sums the whole signal.
layout(constant_id = 16) const bool DIRECT = false;
// Whether lapilli specializes and unrolls the kernel on the host, which is faster than leaving that to the driver. The
// constants must then determine every loop, every index into a variable, and every early return outside `main`.
layout(constant_id = 17) const bool LAPILLI_FLATTEN = false;

const uint POINTS = RADIX_0 * RADIX_1 * RADIX_2 * RADIX_3;

#include "complex.glsl"
#include "butterflies.glsl"
#include "signal.glsl"

// `build.rs` defines `MAX_HELD`, `ODD_ROOTS` and the sizes of the fixed tiles.
#if defined(BUILD_F32_16K)
shared real tile[SMALL_TILE_BYTES / REAL_BYTES];
#elif defined(BUILD_F32_32K)
shared real tile[LARGE_TILE_BYTES / REAL_BYTES];
#else
shared real tile[TILE_LEN];
#endif
const uint IMAGINARY_START = TURNS == 1u ? TILE_LEN / 2u : 0u;

// For coalescing, consecutive invocations must access consecutive addresses. Those lie along one line if its points are
// contiguous, and *across* the lines otherwise. The first exchange switches from the reading order to the writing
// order.
const bool READS_ACROSS = STRIDED || ORDER != ONLY, WRITES_ACROSS = STRIDED || ORDER == LATER;

// The line that an invocation works on, and its index among that line's invocations.
struct Role {
    uint line;
    uint thread;
};

Role role_of(bool across) {
    uint index = gl_LocalInvocationID.x;
    if (LINES == 1u) return Role(0u, index);
    return across ? Role(index % LINES, index / LINES) : Role(index / THREADS, index % THREADS);
}

// If `THREADS` does not divide the number of butterflies, the spare invocations recompute the last one and write
// nothing.
#define ROUNDS_OF(radix) ((POINTS / radix + THREADS - 1u) / THREADS)
#define HAS_BUTTERFLY(role, radix, round) \
    ((round + 1u) * THREADS <= POINTS / radix || role.thread + round * THREADS < POINTS / radix)
#define BUTTERFLY(role, radix, round) \
    (HAS_BUTTERFLY(role, radix, round) ? role.thread + round * THREADS : POINTS / radix - 1u)

#define OF_STAGE(a, b, c, d) (STAGE == 0 ? (a) : STAGE == 1 ? (b) : STAGE == 2 ? (c) : (d))

const uint FINAL_RADIX = RADIX_3 > 1u ? RADIX_3 : RADIX_2 > 1u ? RADIX_2 : RADIX_1 > 1u ? RADIX_1 : RADIX_0;
const uint FIRST_ROUNDS = ROUNDS_OF(RADIX_0), FINAL_ROUNDS = ROUNDS_OF(FINAL_RADIX);

void move_sum(inout complex from, inout complex to) {
    to += from;
    from = complex(0);
}

// Cascaded summation keeps the rounding error near an FFT's, even if similar terms all round in the same direction.
// Each level adds up 8 values from the level below, and `MAX_DIRECT_LEN` leaves at most 4 for the top level.
complex direct_sum(Line line) {
    complex of_8 = complex(0), of_64 = of_8, of_512 = of_8, of_4096 = of_8, sum = of_8;
    uint power = 0u;
    for (uint start = 0u; start < push.parts; start += 8u) {
        uint end = start + 8u;
        for (uint position = start; position < min(end, push.parts); position++) {
            of_8 += mul(load(line, position), pass_roots[power]);
            power += line.part;
            if (power >= push.parts) power -= push.parts;
        }
        move_sum(of_8, of_64);
        if (end % 64u == 0u) move_sum(of_64, of_512);
        if (end % 512u == 0u) move_sum(of_512, of_4096);
        if (end % 4096u == 0u) move_sum(of_4096, sum);
    }
    return sum + (of_4096 + (of_512 + of_64));
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    // A later pass runs its workgroups in reverse, to start with the data that is still in the cache from the previous
    // pass.
    if (ORDER == LATER) group.x = lapilli_grid(push.launch).x - 1u - group.x;
    Role reader = role_of(READS_ACROSS), writer = role_of(WRITES_ACROSS);
    Line line = line_at(group.x * LINES + reader.line);

    // Leg `leg` of this invocation's butterfly in round `round` is at index `round + leg * ROUNDS`.
    complex held[MAX_HELD];
    if (DIRECT) {
        held[0] = direct_sum(line);
    } else [[unroll]] for (uint round = 0u; round < FIRST_ROUNDS; round++) {
        uint butterfly = BUTTERFLY(reader, RADIX_0, round);
        [[unroll]] for (uint leg = 0u; leg < RADIX_0; leg++) {
            uint point = butterfly + leg * (POINTS / RADIX_0);
            if (SHORTCUT) held[round + leg * FIRST_ROUNDS] = shortcut_load(line, point);
            else held[round + leg * FIRST_ROUNDS] = load(line, source_position(line, point));
        }
    }

    // A full table of the twiddle factors between passes would be as long as the signal, so each is computed as the
    // product of two entries from smaller tables.
    if (ORDER == LATER) [[unroll]] for (uint round = 0u; round < FIRST_ROUNDS; round++) {
        complex of_butterfly = pass_roots[(RADIX_0 + BUTTERFLY(reader, RADIX_0, round)) * push.span + line.phase];
        [[unroll]] for (uint leg = 0u; leg < RADIX_0; leg++) {
            complex z = held[round + leg * FIRST_ROUNDS];
            if (leg > 0u) z = mul(z, pass_roots[leg * push.span + line.phase]);
            held[round + leg * FIRST_ROUNDS] = RADIX_1 > 1u ? mul(z, of_butterfly) : z;
        }
    }
    if (READS_ACROSS != WRITES_ACROSS) line = line_at(group.x * LINES + writer.line);

    [[unroll]] for (uint repeat = 0u; repeat < REPEATS; repeat++) {
        {
#define STAGE 0
#include "stage.glsl"
        }
        if (RADIX_1 > 1u) {
#define STAGE 1
#include "stage.glsl"
        }
        if (RADIX_2 > 1u) {
#define STAGE 2
#include "stage.glsl"
        }
        if (RADIX_3 > 1u) {
#define STAGE 3
#include "stage.glsl"
        }

        if ((CHIRP_FILTER || RESPONSE) && repeat == 0u) [[unroll]] for (uint round = 0u; round < FINAL_ROUNDS; round++) {
            uint butterfly = BUTTERFLY(writer, FINAL_RADIX, round);
            [[unroll]] for (uint leg = 0u; leg < FINAL_RADIX; leg++) {
                uint position = target_position(line, butterfly + leg * (POINTS / FINAL_RADIX));
                complex z = filtered(line, position, held[round + leg * FINAL_ROUNDS]);
                held[round + leg * FINAL_ROUNDS] = REPEATS > 1u ? conjugate(z) : z;
            }
        }
    }

    if (group.x * LINES + writer.line >= push.lines) return;
    [[unroll]] for (uint round = 0u; round < FINAL_ROUNDS; round++) {
        if (HAS_BUTTERFLY(writer, FINAL_RADIX, round)) [[unroll]] for (uint leg = 0u; leg < FINAL_RADIX; leg++) {
            uint point = writer.thread + round * THREADS + leg * (POINTS / FINAL_RADIX);
            uint position = target_position(line, point);
            if (is_kept(position)) store(line, position, held[round + leg * FINAL_ROUNDS]);
        }
    }
}
