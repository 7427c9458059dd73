// DFTs of 2 to 32 points, in registers.
//
// They contain no loops, and after inlining every index is a constant, so that no driver spills `points` to memory.

// Holds a DFT's input in natural order, and afterwards its output in the order that `SLOT` gives.
complex points[32];

// The index in `points` of output `k` of a DFT of `size` points. Each radix-4 step reverses one digit of the index.
#define SLOT_OF_16(size, k) ((size) <= 4u ? (k) : (k) % 4u * ((size) / 4u) + (k) / 4u)
#define SLOT(size, k) ((size) == 32u ? (k) % 4u * 8u + SLOT_OF_16(8u, (k) / 4u) : SLOT_OF_16(size, k))

// cos(2πk / 32), as a table because Vulkan guarantees only 11 bits of accuracy for `cos`.
const real COSINES[9] = {
    real(1.0lf), real(0.98078528040323044913lf), real(0.92387953251128675613lf),
    real(0.83146961230254523708lf), real(0.70710678118654752440lf), real(0.55557023301960222474lf),
    real(0.38268343236508977173lf), real(0.19509032201612826785lf), real(0.0lf),
};
#define COSINE(k) (COSINES[abs(((k) + 8) % 16 - 8)] * (((k) + 8) % 32 < 16 ? 1 : -1))

// exp(-2πik / 32), for a literal `k`.
#define ROOT(k) complex(COSINE(k), COSINE((k) + 8))

void dft2(uint first) {
    complex a = points[first], b = points[first + 1u];
    points[first] = a + b;
    points[first + 1u] = a - b;
}

void dft4(uint first, uint step) {
    complex a = points[first], b = points[first + step], c = points[first + 2u * step], d = points[first + 3u * step];
    complex even_sum = a + c, even_difference = a - c, odd_sum = b + d, odd_difference = times_i(b - d);
    points[first] = even_sum + odd_sum;
    points[first + step] = even_difference - odd_difference;
    points[first + 2u * step] = even_sum - odd_sum;
    points[first + 3u * step] = even_difference + odd_difference;
}

void twiddled_dft4(uint first, uint step, complex root, complex square, complex cube) {
    dft4(first, step);
    points[first + step] = mul(points[first + step], root);
    points[first + 2u * step] = mul(points[first + 2u * step], square);
    points[first + 3u * step] = mul(points[first + 3u * step], cube);
}

#define TWIDDLED_DFT4(first, step, k) twiddled_dft4(first, step, ROOT(k), ROOT(2 * k), ROOT(3 * k))

void dft8(uint first) {
    dft4(first, 2u);
    TWIDDLED_DFT4(first + 1u, 2u, 4);
    dft2(first); dft2(first + 2u); dft2(first + 4u); dft2(first + 6u);
}

void dft16() {
    dft4(0u, 4u); TWIDDLED_DFT4(1u, 4u, 2); TWIDDLED_DFT4(2u, 4u, 4); TWIDDLED_DFT4(3u, 4u, 6);
    dft4(0u, 1u); dft4(4u, 1u); dft4(8u, 1u); dft4(12u, 1u);
}

void dft32() {
    dft4(0u, 8u); TWIDDLED_DFT4(1u, 8u, 1); TWIDDLED_DFT4(2u, 8u, 2); TWIDDLED_DFT4(3u, 8u, 3);
    TWIDDLED_DFT4(4u, 8u, 4); TWIDDLED_DFT4(5u, 8u, 5); TWIDDLED_DFT4(6u, 8u, 6); TWIDDLED_DFT4(7u, 8u, 7);
    dft8(0u); dft8(8u); dft8(16u); dft8(24u);
}
