// The part of `reduce.comp` that finds the largest or the smallest element, and its first index.
//
// Elements are compared as keys: unsigned integers, of which the largest wins. Only I64 needs a key of two words.
#ifndef REDUCE_EXTREMA_GLSL
#define REDUCE_EXTREMA_GLSL

const uint SIGN = 0x80000000u, FLOAT_FLIP = OPERATION == REDUCTION_SMALLEST ? SIGN : 0u;
// One above the key of +∞.
const uint NAN_KEY = SIGN + INFINITY_BITS + 1u;
const uint INTEGER_FLIP = OPERATION == REDUCTION_SMALLEST ? ~0u : 0u;
const bool HAS_WIDE_KEYS = IS_EXACT && X_FORMAT == I64;
const bool IS_SIGNED = X_FORMAT == I8 || X_FORMAT == I32 || X_FORMAT == I64;
const uint LEADING_FLIP = INTEGER_FLIP ^ (IS_SIGNED ? SIGN : 0u);

// Both zeros have the same key, and NaN has the largest. Comparing floats would leave NaN and subnormal numbers to the
// driver.
uvec4 keys_of(vec4 values) {
    uvec4 bits = floatBitsToUint(values) ^ FLOAT_FLIP;
    // As signed integers, −0 through −∞ are at most MINUS_INFINITY_BITS, and the NaNs that have a sign are above it.
    bvec4 is_negative = lessThanEqual(ivec4(bits), ivec4(MINUS_INFINITY_BITS));
    return min(mix(bits | SIGN, -bits, is_negative), NAN_KEY);
}

// The most significant word of each key is in `high`.
Elements keys_of(Elements vec) {
    if (!IS_EXACT) return Elements(uvec4(0), keys_of(floats_of(X_FORMAT, vec)));
    if (HAS_WIDE_KEYS) return Elements(vec.low ^ INTEGER_FLIP, vec.high ^ LEADING_FLIP);
    return Elements(uvec4(0), integers_of(X_FORMAT, vec).low ^ LEADING_FLIP);
}

uvec2 number_of(uvec2 key) {
    if (!IS_EXACT && key.y == NAN_KEY) return uvec2(MAGNITUDE_BITS, 0u);
    if (!IS_EXACT) return uvec2(key.y == SIGN ? 0u : (key.y > SIGN ? key.y - SIGN : -key.y) ^ FLOAT_FLIP, 0u);
    if (HAS_WIDE_KEYS) return key ^ uvec2(INTEGER_FLIP, LEADING_FLIP);
    return widen_integer(X_FORMAT, key.y ^ LEADING_FLIP, 0u);
}

// Returns the extremum in two words, and its index in the chunk. Keys are unsigned, so if all are zero the first
// element wins.
uvec3 find_extremum() {
    uvec2 best = uvec2(0);
    uint index = 0u;
    FOR_EACH_TILE(tile) {
        load_tile(tile);
        FOR_EACH_STEP(step) {
            Elements keys = keys_of(x[step]);
            bvec4 is_inside = in_chunk(tile, step);
            [[unroll]] for (uint i = 0u; i < 4u; i++) {
                uvec2 key = uvec2(keys.low[i], keys.high[i]);
                bool is_larger = key.y > best.y || HAS_WIDE_KEYS && key.y == best.y && key.x > best.x;
                bool wins = is_inside[i] && is_larger;
                index = wins ? column_of(tile, step) + i : index;
                best = wins ? key : best;
            }
        }
    }
    uvec2 winner = uvec2(0u, reduce(UINT_MAX, best.y, LANES));
    if (HAS_WIDE_KEYS) winner.x = reduce(UINT_MAX, best.y == winner.y ? best.x : 0u, LANES);
    // The largest complement is the smallest index.
    if (FINDS_INDEX) index = ~reduce(UINT_MAX, best == winner ? ~index : 0u, LANES);
    return uvec3(number_of(winner), index);
}

#endif
