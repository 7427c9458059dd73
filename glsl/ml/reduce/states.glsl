// The part of `reduce.comp` for reductions whose partial result is more than one f32. Such a result is a *state* of up
// to four words:
//
//     integers          the sum or the product, as an Int64
//     PRODUCT           a mantissa and an exponent, so that no order of the factors overflows
//     EUCLIDEAN_NORM    the sum of (x / 2^exponent)^2, and the exponent
//     LOG_SUM_EXP       the sum of exp(x - top), and `top`, which is finite
//     MOMENTS           the mean, the variance and the count: see `moments.glsl`
#ifndef REDUCE_STATES_GLSL
#define REDUCE_STATES_GLSL

#include "../lane_group_exchange.glsl"
#include "moments.glsl"

#define State uvec4

// The bound on a product's exponent, so that two exponents can be added without overflow.
const int MAX_PRODUCT_EXPONENT = (1 << 30) - 256;

State float_state(float value, uint word) {
    return State(floatBitsToUint(value), word, 0u, 0u);
}

// The state for no elements, which is the identity of `merged`.
State empty_state() {
    if (IS_EXACT) return State(OPERATION == REDUCTION_PRODUCT ? 1u : 0u, 0u, 0u, 0u);
    if (OPERATION == REDUCTION_PRODUCT) return float_state(1.0, 0u);
    if (OPERATION == REDUCTION_EUCLIDEAN_NORM) return float_state(0.0, uint(-126));
    if (OPERATION == REDUCTION_LOG_SUM_EXP) return float_state(0.0, floatBitsToUint(LOWEST));
    return State(0);
}

// Returns the value's mantissa, from 1 to 2 and with its sign, and adds its exponent to `exponent`. Zero, infinity and
// NaN are returned unchanged.
float mantissa_of(float value, inout int exponent) {
    uint bits = floatBitsToUint(value), size = bits & MAGNITUDE_BITS;
    bool is_subnormal = size < 1u << 23, is_special = size == 0u || size >= INFINITY_BITS;
    if (is_subnormal) size = floatBitsToUint(float(size));
    exponent += is_special ? 0 : int(size >> 23) - (is_subnormal ? 127 + 149 : 127);
    return uintBitsToFloat(is_special ? bits : bits & ~MAGNITUDE_BITS | 127u << 23 | size & 0x7fffffu);
}

// Brings a product's mantissa back below 2. `merged` lets the mantissa grow, which is safe for a product of up to 127
// normalized mantissas.
State normalized(State state) {
    if (IS_EXACT || OPERATION != REDUCTION_PRODUCT) return state;
    int exponent = int(state.y);
    float mantissa = mantissa_of(uintBitsToFloat(state.x), exponent);
    return float_state(mantissa, uint(exponent));
}

// The pairwise update of Chan, Golub and LeVeque. It is most accurate if the count of `a` is at least that of `b`.
vec4 merged_moments(vec4 a, vec4 b) {
    if (a.w == 0.0 || b.w == 0.0) return b.w == 0.0 ? a : b;
    float scale = a.z < 0.0 || b.z < 0.0 || abs(b.x - a.x) > HUGE_VALUE ? SHRINK : 1.0;
    a = scaled_moments(a, scale);
    b = scaled_moments(b, scale);
    precise float gap = (b.x - a.x) + (b.y - a.y);
    float count = a.w + b.w, share = b.w / count, shift = gap * share;
    a.y += shift;
    fold(a.x, a.y);
    return stored_moments(vec4(a.xy, (a.z + gap * shift) * (1.0 - share) + b.z * share, count), scale);
}

State merged(State a, State b) {
    if (IS_EXACT) return State(OPERATION == REDUCTION_PRODUCT ? product(a.xy, b.xy) : sum(a.xy, b.xy), 0u, 0u);
    vec4 first = uintBitsToFloat(a), second = uintBitsToFloat(b);
    if (OPERATION == REDUCTION_PRODUCT) {
        return float_state(first.x * second.x, uint(clamp(int(a.y + b.y), -MAX_PRODUCT_EXPONENT, MAX_PRODUCT_EXPONENT)));
    }
    if (OPERATION == REDUCTION_EUCLIDEAN_NORM) {
        int exponent = max(int(a.y), int(b.y));
        ivec2 shifts = max(2 * (ivec2(a.y, b.y) - exponent), -126);
        return float_state(first.x * power_of_two(shifts.x) + second.x * power_of_two(shifts.y), uint(exponent));
    }
    if (OPERATION == REDUCTION_LOG_SUM_EXP) {
        float factor = exp(-abs(first.y - second.y));
        if (first.y < second.y) return float_state(first.x * factor + second.x, b.y);
        return float_state(first.x + second.x * factor, a.y);
    }
    return floatBitsToUint(merged_moments(first, second));
}

// The functions below compute the state of this invocation's part of the loaded tile.

vec4 floats_or(float padding, uint tile, uint step) {
    return mix(vec4(padding), floats_of(X_FORMAT, x[step]), in_chunk(tile, step));
}

State integer_state(uint tile) {
    State state = empty_state();
    FOR_EACH_STEP(step) {
        Elements vec = integers_of(X_FORMAT, x[step]);
        [[unroll]] for (uint i = 0u; i < 4u; i++) {
            Int64 term = Int64(vec.low[i], vec.high[i]);
            if (OPERATION == REDUCTION_SUM_OF_MAGNITUDES) term = magnitude(term);
            if (OPERATION == REDUCTION_SUM_OF_SQUARES) term = product(term, term);
            if (OPERATION == REDUCTION_PRODUCT && !in_chunk(tile, step)[i]) term = Int64(1, 0);
            state = merged(state, State(term, 0u, 0u));
        }
    }
    return state;
}

State product_state(uint tile) {
    vec4 mantissas = vec4(1), least = vec4(1), largest = vec4(1);
    FOR_EACH_STEP(step) {
        vec4 factors = floats_or(1.0, tile, step);
        mantissas *= factors;
        least = min(least, abs(factors));
        largest = max(largest, abs(factors));
    }
    // If all the factors are of moderate size, these products cannot overflow or underflow. Then only the products are
    // split into mantissa and exponent, rather than every factor.
    int exponent = 0, reach = 120 / int(STEPS);
    if (all(greaterThan(least, vec4(power_of_two(-reach)))) && all(lessThan(largest, vec4(power_of_two(reach))))) {
        [[unroll]] for (uint i = 0u; i < 4u; i++) mantissas[i] = mantissa_of(mantissas[i], exponent);
    } else {
        mantissas = vec4(1);
        FOR_EACH_STEP(step) {
            vec4 factors = floats_or(1.0, tile, step);
            [[unroll]] for (uint i = 0u; i < 4u; i++) mantissas[i] *= mantissa_of(factors[i], exponent);
        }
    }
    return float_state(mantissas.x * mantissas.y * (mantissas.z * mantissas.w), uint(exponent));
}

State norm_state() {
    uvec4 sizes = uvec4(0);
    FOR_EACH_STEP(step) sizes = max(sizes, floatBitsToUint(floats_of(X_FORMAT, x[step])) & MAGNITUDE_BITS);
    int exponent = clamp(int(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)) >> 23) - 127, -126, 126);
    vec4 squares = vec4(0);
    FOR_EACH_STEP(step) {
        precise vec4 scaled = floats_of(X_FORMAT, x[step]) * power_of_two(-exponent);
        squares += scaled * scaled;
    }
    return float_state(sum_of(squares), uint(exponent));
}

State exponentials_state(uint tile) {
    vec4 tops = vec4(LOWEST), sums = vec4(0);
    FOR_EACH_STEP(step) tops = max(tops, floats_or(MINUS_INFINITY, tile, step));
    float top = min(max(max(tops.x, tops.y), max(tops.z, tops.w)), -LOWEST);
    FOR_EACH_STEP(step) sums += exp(floats_or(MINUS_INFINITY, tile, step) - top);
    return float_state(sum_of(sums), floatBitsToUint(top));
}

// Computes the moments in two passes over the registers. Deviations are measured from one element, so that constant
// data has deviations of exactly zero.
State moments_state(uint tile) {
    vec4 peaks = vec4(0);
    if (X_FORMAT != F16) FOR_EACH_STEP(step) peaks = max(peaks, abs(floats_of(X_FORMAT, x[step])));
    float scale = any(greaterThan(peaks, vec4(HUGE_VALUE))) ? SHRINK : 1.0;
    precise float center = floats_of(X_FORMAT, x[0]).x * scale;
    vec4 deviations[MAX_STEPS], counts = vec4(0), sums = vec4(0), squares = vec4(0);
    FOR_EACH_STEP(step) {
        precise vec4 deviation = fma(floats_or(floats_of(X_FORMAT, x[0]).x, tile, step), vec4(scale), vec4(-center));
        deviations[step] = deviation;
        sums += deviation;
        counts += vec4(in_chunk(tile, step));
    }
    float count = sum_of(counts), share = 1.0 / max(count, 1.0), offset = sum_of(sums) * share;
    FOR_EACH_STEP(step) {
        vec4 terms = mix(vec4(0), deviations[step] - offset, in_chunk(tile, step));
        squares += terms * terms;
    }
    fold(center, offset);
    return floatBitsToUint(stored_moments(vec4(center, offset, sum_of(squares) * share, count), scale));
}

State state_of_elements(uint tile) {
    load_tile(tile);
    if (IS_EXACT) return integer_state(tile);
    if (OPERATION == REDUCTION_PRODUCT) return product_state(tile);
    if (OPERATION == REDUCTION_EUCLIDEAN_NORM) return norm_state();
    return OPERATION == REDUCTION_LOG_SUM_EXP ? exponentials_state(tile) : moments_state(tile);
}

// Merges the states of an earlier pass. There are few of them, so the loop stays rolled: short code matters more than
// loads in flight.
State state_of_states(uint tile) {
    State state = empty_state();
    [[dont_unroll]] for (uint step = 0u; step < STEPS; step++) {
        Elements values = load_x_elements(row, column_of(tile, step)), extras = Elements(uvec4(0), uvec4(0));
        if (OPERATION == REDUCTION_MOMENTS) extras = load_extras_elements(row, column_of(tile, step));
        [[unroll]] for (uint i = 0u; i < 4u; i++) {
            State next = State(values.low[i], values.high[i], extras.low[i], extras.high[i]);
            if (in_chunk(tile, step)[i]) state = merged(state, next);
        }
    }
    return state;
}

// The state of the whole chunk. It is valid in the lane group's first invocation.
State find_state() {
    State state = empty_state();
    FOR_EACH_TILE(tile) state = normalized(merged(state, READS_STATES ? state_of_states(tile) : state_of_elements(tile)));
    [[unroll]] for (uint mask = 1u; mask < LANES; mask *= 2u) {
        state = merged(state, exchange(state, mask));
        if (mask == 32u) state = normalized(state);
    }
    return normalized(state);
}

float result_of(State state) {
    vec4 floats = uintBitsToFloat(state);
    if (OPERATION == REDUCTION_PRODUCT) {
        int exponent = clamp(int(state.y), -252, 252);
        precise float result = floats.x * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
        return result;
    }
    if (OPERATION == REDUCTION_EUCLIDEAN_NORM) return sqrt(floats.x) * power_of_two(int(state.y));
    if (OPERATION == REDUCTION_LOG_SUM_EXP) return floats.x == 0.0 ? MINUS_INFINITY : floats.y + log(floats.x);
    return variance_of(floats, push.factor);
}

#endif
