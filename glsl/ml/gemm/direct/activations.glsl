// Stages A in shared memory for `gemm_direct.comp`.
//
// If A does not have the fragments' type, it is converted as it is staged, which saves a GEMM with a small M the
// packing dispatch. The rows' peaks are not yet known, so the first attempt guesses them. If any values turn out to be
// too large or too small for the guess, the workgroup recomputes the tile with the true peaks of those rows.
#ifndef GEMM_DIRECT_ACTIVATIONS_GLSL
#define GEMM_DIRECT_ACTIVATIONS_GLSL

#include "layout.glsl"

const bool CONVERTS = HIGH_LOW || A_FORMAT != OPERAND_FORMAT;

// The guess gives a scale of 4. Magnitudes from LEAST_FOR_GUESS to MOST_FOR_GUESS then fit f16 at full precision.
const uint GUESSED_PEAK = 127u + 12u << 23;
const float MOST_FOR_GUESS = 8192.0, LEAST_FOR_GUESS = 1.0 / 16384.0;
// Low halves are multiplied by this, so that they stay normal numbers.
const float LOW_SCALE = 2048.0;

layout(binding = 0) readonly buffer A { uvec4 a[]; };

shared uint row_peaks[TILE_ROWS];
shared bool guess_failed;

// An *item* is the same vec8 of lines `g` and `g + 8` of a band, which an invocation moves together.
const uint ITEMS = 8u * BANDS * 8u * STAGE_CHUNKS, ROUNDS = (ITEMS + INVOCATIONS - 1u) / INVOCATIONS;
const uint ITEM_ROWS = HIGH_LOW ? 1u : 2u;

struct Item {
    bool exists;
    uint line;
    // The chunk within the stage.
    uint chunk;
    // The item is multiplied with this lane of the four that share a line of B, and with this vec8 of that lane.
    uint quarter;
    uint vec8;
};

// Eight neighbouring invocations load a chunk in the order in which it lies in memory.
Item item_of(uint round) {
    uint index = round * INVOCATIONS + gl_LocalInvocationID.x % INVOCATIONS, lines = index / (8u * STAGE_CHUNKS);
    uvec2 place = QUANTIZED ? uvec2(index / 2u % 4u, index % 2u) : uvec2(index % 4u, index / 4u % 2u);
    bool exists = ITEMS % INVOCATIONS == 0u || index < ITEMS;
    return Item(exists, lines / 8u * 16u + lines % 8u, index / 8u % STAGE_CHUNKS, place.x, place.y);
}

// A vec8 as it is in memory: one packet, or two of f32.
struct RawVec8 {
    uvec4 packets[2];
};

const uint A_PACKET_LEN = A_FORMAT == F32 ? 4u : 8u;

// The packet of the binding that starts at an element of the view.
uint a_packet(uint element) {
    return (FIRST(0, A_FORMAT) + element) / A_PACKET_LEN;
}

RawVec8 load_vec8(uint packet) {
    return RawVec8(uvec4[](a[packet], A_FORMAT == F32 ? a[packet + 1u] : uvec4(0)));
}

mat2x4 widen(RawVec8 raw) {
    return mat2x4(unpack_vec4(A_FORMAT, raw.packets[0], 0u), unpack_vec4(A_FORMAT, raw.packets[A_FORMAT == F32 ? 1 : 0], 1u));
}

// The packets at which an invocation's items start in the first part of the rows.
uint first_packets[ROUNDS][2];
RawVec8 fetched[ROUNDS][2];
// The largest magnitude that this invocation has loaded from each of its rows.
float own_peaks[ROUNDS][2];

// Where an item starts along K, within a step's first part.
uint item_start(Item item) {
    return item.chunk / PART_CHUNKS * SLICE_K + vec8_start(item.chunk % PART_CHUNKS, item.quarter, item.vec8);
}

void find_rows(Tile tile) {
    EACH(round, ROUNDS) EACH(i, ITEM_ROWS) {
        Item item = item_of(round);
        first_packets[round][i] = a_packet(a_row_start(tile, item.line + 8u * i) + item_start(item));
        own_peaks[round][i] = 0.0;
    }
}

// Prefetches a part, counted from the first part of `step`. Elements past K are zero.
void fetch(Tile tile, uint step, uint part) {
    uint start = existing_step(tile, step + part / PARTS * TILE_K) + vec8_start(part % PARTS * PART_CHUNKS, 0u, 0u);
    EACH(round, ROUNDS) EACH(i, ITEM_ROWS) {
        Item item = item_of(round);
        fetched[round][i] = RawVec8(uvec4[](uvec4(0), uvec4(0)));
        if (!item.exists || !is_summed(tile, start + item_start(item))) continue;
        fetched[round][i] = load_vec8(first_packets[round][i] + start / A_PACKET_LEN);
    }
}

// Reorders A to match dequantized weights, which pair a word's first and third codes, and its second and fourth.
uvec4 in_weights_order(uvec4 words) {
    if (!QUANTIZED) return words;
    uvec2 even = words.xz & 0xffffu | words.yw << 16, uneven = words.xz >> 16 | words.yw & 0xffff0000u;
    return uvec4(even.x, uneven.x, even.y, uneven.y);
}

uvec4 narrow(mat2x4 values) {
    if (QUANTIZED) values = mat2x4(values[0].xzyw, values[1].xzyw);
    return uvec4(to_f16_pair(values[0].xy), to_f16_pair(values[0].zw), to_f16_pair(values[1].xy), to_f16_pair(values[1].zw));
}

mat2x4 scaled_vec8(uint round, uint i) {
    mat2x4 values = widen(fetched[round][i]);
    vec4 largest = max(abs(values[0]), abs(values[1]));
    own_peaks[round][i] = max(own_peaks[round][i], max(max(largest.x, largest.y), max(largest.z, largest.w)));
    return values * row_scale(row_peaks[item_of(round).line + 8u * i]);
}

// Widens two f16 that were just rounded from f32. Compilers drop such a round trip when they can see it, and the
// rounding error would then seem to be zero.
vec2 widen_rounded(uint pair) {
    return vec2(unpackFloat2x16(pair ^ OPAQUE_ZERO));
}

// The rounding error of `narrow`, given its result `high`.
mat2x4 low_halves(mat2x4 values, uvec4 high) {
    EACH(i, 2u) {
        vec4 rounded = vec4(widen_rounded(high[2u * i]), widen_rounded(high[2u * i + 1u]));
        values[i] = (values[i] - (QUANTIZED ? rounded.xzyw : rounded)) * LOW_SCALE;
    }
    return values;
}

// In MMA_LAYOUT, the packet from which a lane fills a fragment. The second vec8s are shifted by four lanes, so that
// eight invocations write to different banks.
uint fragment_packet(uint chunk, uint vec8, uint band, uint step, uint lane) {
    return (((2u * chunk + vec8) * BANDS + band) * 2u + step) * 32u + (lane ^ 4u * vec8);
}

void stash(uint stage) {
    EACH(round, ROUNDS) {
        Item item = item_of(round);
        if (!item.exists) continue;
        uvec4 lines[2];
        if (HIGH_LOW) {
            mat2x4 values = scaled_vec8(round, 0u);
            lines[0] = narrow(values);
            lines[1] = narrow(low_halves(values, lines[0]));
        } else {
            EACH(i, 2u) lines[i] = CONVERTS ? narrow(scaled_vec8(round, i)) : in_weights_order(fetched[round][i].packets[0]);
        }
        EACH(i, 2u) {
            if (MMA_LAYOUT) {
                uint at = fragment_packet(item.chunk, item.vec8, item.line / 16u, i, item.line % 8u * 4u + item.quarter);
                stages[stage + at] = uvec4(lines[0][2u * i], lines[1][2u * i], lines[0][2u * i + 1u], lines[1][2u * i + 1u]);
            } else {
                stages[stage + (item.line + 8u * i) * STAGE_PITCH + 8u * item.chunk + 4u * item.vec8 + item.quarter] = lines[i];
            }
        }
    }
}

// Loads a fragment of A. `fragment` counts down the subtile, `step` along the vec8s, and `chunk` within the part.
Left load_left(uint stage, uint chunk, uint vec8, uint fragment, uint step) {
    chunk += OWN_SLICE * PART_CHUNKS;
    uint band = OWN_DOWN * SUBTILE_BANDS;
    if (MMA_LAYOUT) return left_from(stages[stage + fragment_packet(chunk, vec8, band + fragment, step, LANE)]);
    uint at = stage + (16u * band + fragment * FRAGMENT_ROWS) * STAGE_PITCH + 8u * chunk + 4u * vec8 + step * FRAGMENT_K / 8u;
    Left left;
    coopMatLoad(left, stages, at, STAGE_PITCH, gl_CooperativeMatrixLayoutRowMajor);
    return left;
}

// A barrier must follow.
void guess_peaks() {
    if (!CONVERTS) return;
    for (uint row = gl_LocalInvocationID.x; row < TILE_ROWS; row += INVOCATIONS) row_peaks[row] = GUESSED_PEAK;
    if (gl_LocalInvocationID.x == 0u) guess_failed = false;
}

bool suits_guess(float peak) {
    return !(peak > MOST_FOR_GUESS || peak > 0.0 && peak < LEAST_FOR_GUESS);
}

// If the guess was wrong for some rows, gives them their true peaks and returns true. A barrier must then follow. The
// whole workgroup must call it. Other rows keep the guess, so that no row's result depends on its neighbours.
bool corrects_peaks() {
    EACH(round, ROUNDS) EACH(i, ITEM_ROWS) if (!suits_guess(own_peaks[round][i])) guess_failed = true;
    barrier();
    // The vote shows the compiler that the caller's loop is uniform.
    if (!subgroupAny(guess_failed)) return false;
    EACH(round, ROUNDS) EACH(i, ITEM_ROWS) {
        if (!suits_guess(own_peaks[round][i])) row_peaks[item_of(round).line + 8u * i] = 0u;
    }
    barrier();
    EACH(round, ROUNDS) EACH(i, ITEM_ROWS) {
        Item item = item_of(round);
        if (!item.exists || row_peaks[item.line + 8u * i] != 0u) own_peaks[round][i] = 0.0;
    }
    barrier();
    EACH(round, ROUNDS) EACH(i, ITEM_ROWS) {
        float peak = own_peaks[round][i];
        if (peak > 0.0) atomicMax(row_peaks[item_of(round).line + 8u * i], floatBitsToUint(peak));
    }
    return true;
}

#endif
