// The statements that hand the last stage's outputs to this one through shared memory. Part of `stage.glsl`.
//
// Output `leg` of every butterfly goes to row `leg`, in the order of the invocations. The planner pads the rows, and the
// lines within them, against bank conflicts: `banks.rs` models these addresses. Each is a base plus a constant.

const uint LAST_RADIX = OF_STAGE(1u, RADIX_0, RADIX_1, RADIX_2), LAST_SPAN = SPAN / LAST_RADIX;
const uint LAST_ROUNDS = ROUNDS_OF(LAST_RADIX);
const uint ROW_PITCH = OF_STAGE(0u, ROW_PITCH_1, ROW_PITCH_2, ROW_PITCH_3);
const uint LINE_PITCH = OF_STAGE(0u, LINE_PITCH_1, LINE_PITCH_2, LINE_PITCH_3);
const uint BUTTERFLY_PITCH = OF_STAGE(false, READS_ACROSS, WRITES_ACROSS, WRITES_ACROSS) ? LINES : 1u;

[[unroll]] for (uint turn = 0u; turn < TURNS; turn++) {
    bool reals = turn == 0u, imaginaries = turn == TURNS - 1u;
    // Others may still be reading the last exchange.
    if (STAGE > 1 || turn > 0u || repeat > 0u) barrier();

    [[unroll]] for (uint round = 0u; round < LAST_ROUNDS; round++) {
        Seat seat = OF_STAGE(reader, reader, writer, writer);
        uint base = seat.line * LINE_PITCH + (seat.thread + round * THREADS) * BUTTERFLY_PITCH;
        if (HAS_BUTTERFLY(seat, LAST_RADIX, round)) [[unroll]] for (uint leg = 0u; leg < LAST_RADIX; leg++) {
            if (reals) tile[base + leg * ROW_PITCH] = held[round + leg * LAST_ROUNDS].x;
            if (imaginaries) tile[base + leg * ROW_PITCH + IMAGINARY_START] = held[round + leg * LAST_ROUNDS].y;
        }
    }
    barrier();

    [[unroll]] for (uint round = 0u; round < ROUNDS; round++) {
        uint butterfly = BUTTERFLY(writer, RADIX, round);
        uint row = butterfly % SPAN / LAST_SPAN, origin = butterfly / SPAN * LAST_SPAN + butterfly % LAST_SPAN;
        uint base = row * ROW_PITCH + writer.line * LINE_PITCH + origin * BUTTERFLY_PITCH;
        [[unroll]] for (uint leg = 0u; leg < RADIX; leg++) {
            uint index = base + leg * (POINTS / RADIX / LAST_RADIX * BUTTERFLY_PITCH);
            if (reals) held[round + leg * ROUNDS].x = tile[index];
            if (imaginaries) held[round + leg * ROUNDS].y = tile[index + IMAGINARY_START];
        }
    }
}
