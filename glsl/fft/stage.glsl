// The statements of one Stockham stage. `pass.comp` includes them once for each `STAGE`.
//
// This is not a function, because its loop bounds would then be parameters. A driver that unrolls before it inlines
// would leave the loops rolled, and `held` in memory. Here every bound is a specialization constant.

const uint RADIX = OF_STAGE(RADIX_0, RADIX_1, RADIX_2, RADIX_3);
// The product of the earlier stages' radices.
const uint SPAN = OF_STAGE(1u, RADIX_0, RADIX_0 * RADIX_1, RADIX_0 * RADIX_1 * RADIX_2);
const uint ROUNDS = ROUNDS_OF(RADIX);

#if STAGE > 0
#include "exchange.glsl"
#endif

// The radix is a power of two times an odd number. With the Good–Thomas (prime-factor) index mapping, the DFTs of those
// two sizes need no twiddle factors between them.
const uint EVEN = RADIX & (~RADIX + 1u), ODD = RADIX / EVEN, PAIRS = ODD / 2u;

complex odd_roots[ODD_ROOTS];
odd_roots[0] = complex(1, 0);
[[unroll]] for (uint k = 1u; k <= PAIRS; k++) odd_roots[k] = stage_roots[POINTS + STAGE * ODD_ROOTS + k];

[[unroll]] for (uint round = 0u; round < ROUNDS; round++) {
    uint phase = BUTTERFLY(writer, RADIX, round) % SPAN;
    // This always adds 0, but the compiler cannot know that. Without it, the compiler would keep the first transform's
    // twiddle factors for the second, at a cost of 48 registers.
    if (repeat > 0u) phase += push.lines >> 31;
    complex grid[MAX_HELD];

    [[unroll]] for (uint odd = 0u; odd < ODD; odd++) {
        [[unroll]] for (uint even = 0u; even < EVEN; even++) {
            uint leg = (even * ODD + odd * EVEN) % RADIX;
            points[even] = held[round + leg * ROUNDS];
            if (STAGE > 0 && leg > 0u) points[even] = mul(points[even], stage_roots[leg * SPAN + phase]);
        }
        if (EVEN == 2u) dft2(0u);
        if (EVEN == 4u) dft4(0u, 1u);
        if (EVEN == 8u) dft8(0u);
        if (EVEN == 16u) dft16();
        if (EVEN == 32u) dft32();
        [[unroll]] for (uint even = 0u; even < EVEN; even++) grid[even * ODD + odd] = points[SLOT(EVEN, even)];
    }

    // Points `j` and `ODD - j` are multiplied by conjugate roots, so their sum takes the cosine and their difference
    // the sine.
    if (ODD > 1u) [[unroll]] for (uint row = 0u; row < RADIX; row += ODD) {
        complex first = grid[row], sums[ODD_ROOTS], differences[ODD_ROOTS];
        [[unroll]] for (uint pair = 1u; pair <= PAIRS; pair++) {
            sums[pair] = grid[row + pair] + grid[row + ODD - pair];
            differences[pair] = grid[row + pair] - grid[row + ODD - pair];
            grid[row] += sums[pair];
        }
        [[unroll]] for (uint k = 1u; k <= PAIRS; k++) {
            complex cosines = first + sums[1] * odd_roots[k].x, sines = differences[1] * odd_roots[k].y;
            [[unroll]] for (uint pair = 2u; pair <= PAIRS; pair++) {
                uint power = pair * k % ODD;
                complex root = odd_roots[power <= PAIRS ? power : ODD - power];
                cosines += sums[pair] * root.x;
                sines += differences[pair] * (power <= PAIRS ? root.y : -root.y);
            }
            grid[row + k] = cosines + times_i(sines);
            grid[row + ODD - k] = cosines - times_i(sines);
        }
    }

    [[unroll]] for (uint k = 0u; k < RADIX; k++) held[round + k * ROUNDS] = grid[k % EVEN * ODD + k % ODD];
}

#undef STAGE
