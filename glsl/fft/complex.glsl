// Real and complex types in the variant's precision.

#ifdef BUILD_F64
#define real double
#define complex dvec2
#define REAL_BYTES 8u
#else
#define real float
#define complex vec2
#define REAL_BYTES 4u
#endif

real real_from_bits(uvec2 bits) {
#ifdef BUILD_F64
    return packDouble2x32(bits);
#else
    return uintBitsToFloat(bits.x);
#endif
}

complex mul(complex a, complex b) {
    return complex(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x);
}

complex conjugate(complex z) {
    return complex(z.x, -z.y);
}

complex times_i(complex z) {
    return complex(-z.y, z.x);
}
