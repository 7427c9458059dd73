// The *exchange*, which passes the previous stage's outputs to this stage through shared memory. `stage.glsl` includes
// these statements.
//
// Output `leg` of every butterfly goes to row `leg` of the tile, in invocation order. The planner pads the rows, and
// the lines within them, to avoid bank conflicts, and `banks.rs` models these addresses for that purpose. Each address
// is a base plus a constant.

const uint PRIOR_RADIX = OF_STAGE(1u, RADIX_0, RADIX_1, RADIX_2), PRIOR_SPAN = SPAN / PRIOR_RADIX;
const uint PRIOR_ROUNDS = ROUNDS_OF(PRIOR_RADIX);
const uint ROW_PITCH = OF_STAGE(0u, ROW_PITCH_1, ROW_PITCH_2, ROW_PITCH_3);
const uint LINE_PITCH = OF_STAGE(0u, LINE_PITCH_1, LINE_PITCH_2, LINE_PITCH_3);
const uint BUTTERFLY_PITCH = OF_STAGE(false, READS_ACROSS, WRITES_ACROSS, WRITES_ACROSS) ? LINES : 1u;

[[unroll]] for (uint turn = 0u; turn < TURNS; turn++) {
    bool reals = turn == 0u, imaginaries = turn == TURNS - 1u;
    // Other invocations may still be reading the previous exchange.
    if (STAGE > 1 || turn > 0u || repeat > 0u) barrier();

    [[unroll]] for (uint round = 0u; round < PRIOR_ROUNDS; round++) {
        Role role = OF_STAGE(reader, reader, writer, writer);
        uint base = role.line * LINE_PITCH + (role.thread + round * THREADS) * BUTTERFLY_PITCH;
        if (HAS_BUTTERFLY(role, PRIOR_RADIX, round)) [[unroll]] for (uint leg = 0u; leg < PRIOR_RADIX; leg++) {
            if (reals) tile[base + leg * ROW_PITCH] = held[round + leg * PRIOR_ROUNDS].x;
            if (imaginaries) tile[base + leg * ROW_PITCH + IMAGINARY_START] = held[round + leg * PRIOR_ROUNDS].y;
        }
    }
    barrier();

    [[unroll]] for (uint round = 0u; round < ROUNDS; round++) {
        uint butterfly = BUTTERFLY(writer, RADIX, round);
        uint row = butterfly % SPAN / PRIOR_SPAN, origin = butterfly / SPAN * PRIOR_SPAN + butterfly % PRIOR_SPAN;
        uint base = row * ROW_PITCH + writer.line * LINE_PITCH + origin * BUTTERFLY_PITCH;
        [[unroll]] for (uint leg = 0u; leg < RADIX; leg++) {
            uint index = base + leg * (POINTS / RADIX / PRIOR_RADIX * BUTTERFLY_PITCH);
            if (reals) held[round + leg * ROUNDS].x = tile[index];
            if (imaginaries) held[round + leg * ROUNDS].y = tile[index + IMAGINARY_START];
        }
    }
}
