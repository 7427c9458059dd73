// Signed 64-bit integers as pairs of words, low word first, so that no device needs the `Int64` capability. Arithmetic
// wraps around.
#ifndef ELEMENTWISE_INT64_GLSL
#define ELEMENTWISE_INT64_GLSL

#define Int64 uvec2
const Int64 INT64_LEAST = Int64(0u, 0x80000000u);

Int64 int64_of(int value) {
    return Int64(value, value >> 31);
}

bool is_negative(Int64 a) {
    return int(a.y) < 0;
}

bool is_less(Int64 a, Int64 b) {
    return a.y == b.y ? a.x < b.x : int(a.y) < int(b.y);
}

Int64 sum(Int64 a, Int64 b) {
    uint low = a.x + b.x;
    return Int64(low, a.y + b.y + uint(low < a.x));
}

Int64 difference(Int64 a, Int64 b) {
    return Int64(a.x - b.x, a.y - b.y - uint(a.x < b.x));
}

Int64 negated(Int64 a) {
    return difference(Int64(0), a);
}

// The absolute value. The result is unsigned, so that it is correct for the most negative integer too.
Int64 magnitude(Int64 a) {
    return is_negative(a) ? negated(a) : a;
}

Int64 product(Int64 a, Int64 b) {
    uint high, low;
    umulExtended(a.x, b.x, high, low);
    return Int64(low, high + a.x * b.y + a.y * b.x);
}

// In both shifts, `count` must be below 64. `shift_right` is arithmetic: it fills with the sign.
Int64 shift_left(Int64 a, uint count) {
    if (count >= 32u) return Int64(0u, a.x << count - 32u);
    return Int64(a.x << count, a.y << count | a.x >> 1 >> 31u - count);
}

Int64 shift_right(Int64 a, uint count) {
    if (count >= 32u) return int64_of(int(a.y) >> count - 32u);
    return Int64(a.x >> count | a.y << 1 << 31u - count, int(a.y) >> count);
}

struct Division {
    Int64 quotient;
    Int64 remainder;
};

// Divides, rounding towards zero. A division by zero gives a quotient and a remainder of zero.
Division divided(Int64 a, Int64 b) {
    Int64 quotient = magnitude(a), divisor = magnitude(b), remainder = Int64(0);
    if (divisor == Int64(0)) return Division(Int64(0), Int64(0));
    if ((quotient.y | divisor.y) == 0u) {
        remainder.x = quotient.x % divisor.x;
        quotient.x /= divisor.x;
    } else {
        // Long division: the dividend's bits shift into the remainder, and the quotient's bits take their place.
        [[dont_unroll]] for (uint bit = 0u; bit < 64u; bit++) {
            remainder = shift_left(remainder, 1u) | Int64(quotient.y >> 31, 0u);
            quotient = shift_left(quotient, 1u);
            if (is_less(remainder ^ INT64_LEAST, divisor ^ INT64_LEAST)) continue;
            remainder = difference(remainder, divisor);
            quotient.x |= 1u;
        }
    }
    return Division(is_negative(a ^ b) ? negated(quotient) : quotient, is_negative(a) ? negated(remainder) : remainder);
}

// Divides, rounding down.
Division floor_divided(Int64 a, Int64 b) {
    Division result = divided(a, b);
    if (result.remainder == Int64(0) || !is_negative(a ^ b)) return result;
    return Division(difference(result.quotient, Int64(1, 0)), sum(result.remainder, b));
}

// Exponentiation by squaring. With a negative exponent, the result is rounded towards zero.
Int64 power(Int64 base, Int64 exponent) {
    if (is_negative(exponent) && magnitude(base) != Int64(1, 0)) return Int64(0);
    Int64 result = Int64(1, 0);
    if (is_negative(exponent)) exponent &= result;
    [[dont_unroll]] for (; exponent != Int64(0); exponent = shift_right(exponent, 1u)) {
        if (exponent.x % 2u == 1u) result = product(result, base);
        base = product(base, base);
    }
    return result;
}

#endif
