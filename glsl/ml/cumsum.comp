#version 460
// Computes the cumulative sums of one chunk of each row. They start from the chunk's carry, which is the sum of the
// chunks before it.
// @variants REDUCE: subgroup shared
// @element x: any
// @element carries: any
// @element out: any

#include "lane_group_exchange.glsl"
#include "compensated.glsl"
#include "reduce/numbers.glsl"

layout(constant_id = 8) const uint X_ACCESS = F32;
layout(constant_id = 9) const uint OUT_ACCESS = F32;
// The type of the sums and of the carries: F32, U32 or I64.
layout(constant_id = 10) const uint SUM_FORMAT = F32;
layout(constant_id = 11) const bool EXCLUSIVE = false;
layout(constant_id = 12) const bool REVERSE = false;
// Whether an invocation scans four rows that are adjacent in memory. The access constants then describe vec4s that lie
// across the rows.
layout(constant_id = 13) const bool ABREAST = false;

layout(push_constant) uniform Push {
    LapilliLaunch launch;
    uvec4 shape;
    uvec4 x_strides;
    uvec4 carry_strides;
    uvec4 out_strides;
    uint chunk_len;
} push;

ELEMENTS_INPUT(0, X, load_x, X_ACCESS)
ELEMENTS_INPUT(1, OptionalCarries, load_carries, SUM_FORMAT)
ELEMENTS_OUTPUT(2, Out, store, OUT_ACCESS)

const Elements ZEROS = Elements(uvec4(0), uvec4(0));

Elements add(Elements a, Elements b) {
    if (SUM_FORMAT == F32) return Elements(floatBitsToUint(uintBitsToFloat(a.low) + uintBitsToFloat(b.low)), uvec4(0));
    uvec4 low = a.low + b.low;
    return Elements(low, SUM_FORMAT == I64 ? a.high + b.high + uvec4(lessThan(low, a.low)) : uvec4(0));
}

Elements repeated(Elements vec, uint i) {
    return Elements(uvec4(vec.low[i]), uvec4(vec.high[i]));
}

// Shifts a vec4 by one element, which turns inclusive sums into exclusive ones.
Elements delayed(Elements vec) {
    return Elements(uvec4(0u, vec.low.xyz), uvec4(0u, vec.high.xyz));
}

Elements inclusive_sums(Elements vec) {
    vec = add(vec, delayed(vec));
    return add(vec, delayed(delayed(vec)));
}

Elements in_order(Elements vec) {
    return REVERSE ? Elements(vec.low.wzyx, vec.high.wzyx) : vec;
}

Elements load_terms(Row row, uint column) {
    Elements vec = load_x_elements(row, column);
    if (SUM_FORMAT != F32) return integers_of(format_of(X_ACCESS), vec);
    return Elements(floatBitsToUint(floats_of(format_of(X_ACCESS), vec)), uvec4(0));
}

void store_sums(Row row, uint column, Elements sums) {
    store_elements(row, column, narrowed(format_of(OUT_ACCESS), sums));
}

// The running sum. For floats, `lost` is its accumulated rounding error.
Elements carry = ZEROS;
vec4 lost = vec4(0);

void add_to_carry(Elements terms) {
    if (SUM_FORMAT != F32) {
        carry = add(carry, terms);
        return;
    }
    vec4 total = uintBitsToFloat(carry.low);
    lost += uintBitsToFloat(terms.low);
    fold(total, lost);
    carry.low = floatBitsToUint(total);
}

// The chunk's index, its first column and its length, which are the same for the whole workgroup.
uint chunk, skipped, width;
// A zero that the compiler cannot see, for `after_load`. An exclusive sum does not depend on the element that it may
// overwrite, so its store must be ordered after that element's load explicitly.
uint opaque_zero;

Row chunk_at(uvec3 place, uvec4 strides) {
    Row row = row_at(place, uvec4(push.shape.xyz, width), strides);
    row.start += skipped * row.step;
    return row;
}

// The column of a step, in the order of the scan. In reverse, a column before the first wraps around, and so lies past
// the row's end.
uint ordered_column(uint tile, uint step) {
    return REVERSE ? (width - 1u & ~3u) - column_of(tile, step) : column_of(tile, step);
}

void scan_row(uint number) {
    uvec3 place = place_of(number, push.shape);
    Row source = chunk_at(place, push.x_strides), target = chunk_at(place, push.out_strides);
    if (lapilli_bound(push.launch, 1u)) {
        Row carries = row_at(place, uvec4(push.shape.xyz, 1u), push.carry_strides);
        carries.start += chunk * carries.step;
        carry = repeated(load_carries_elements(carries, 0u), 0u);
    }
    for (uint tile = 0u; tile < width; tile += TILE) {
        // There are at most four steps, so one vec4 holds the total of each step, and the lane group scans all the
        // steps at once.
        Elements sums[MAX_STEPS], totals = ZEROS, before = ZEROS;
        [[unroll]] for (uint step = 0u; step < STEPS; step++) sums[step] = load_terms(source, ordered_column(tile, step));
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            sums[step] = inclusive_sums(in_order(sums[step]));
            totals.low[step] = sums[step].low.w;
            totals.high[step] = sums[step].high.w;
        }
        [[unroll]] for (uint mask = 1u; mask < LANES; mask *= 2u) {
            Elements others = Elements(exchange(totals.low, mask), uvec4(0));
            if (SUM_FORMAT == I64) others.high = exchange(totals.high, mask);
            if ((lane() & mask) != 0u) before = add(before, others);
            totals = add(totals, others);
        }
        totals = inclusive_sums(totals);
        before = add(before, delayed(totals));
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            Elements in_tile = add(repeated(before, step), EXCLUSIVE ? delayed(sums[step]) : sums[step]);
            if (EXCLUSIVE) in_tile = after_load(in_tile, sums[step], opaque_zero);
            store_sums(target, ordered_column(tile, step), in_order(add(carry, in_tile)));
        }
        add_to_carry(repeated(totals, 3u));
    }
}

// One column of the adjacent rows, viewed as a `Row`.
Row across(uvec2 plane, uint column, uvec4 strides) {
    return row_at(uvec3(plane, column), push.shape.xywz, strides.xywz);
}

// As `across`, for the column at a position in the order of the scan. It is empty past the end of the chunk.
Row across_chunk(uvec2 plane, uint position, uvec4 strides) {
    Row row = across(plane, skipped + (REVERSE ? width - 1u - position : position), strides);
    if (position >= width) row.width = 0u;
    return row;
}

void scan_abreast(uint number) {
    uvec4 item = find_item(number, 4u, uvec4(1u, push.shape.xyz));
    if (item.w >= push.shape.z) return;
    if (lapilli_bound(push.launch, 1u)) carry = load_carries_elements(across(item.yz, chunk, push.carry_strides), item.w);
    for (uint first = 0u; first < width; first += STEPS) {
        Elements terms[MAX_STEPS];
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            terms[step] = load_terms(across_chunk(item.yz, first + step, push.x_strides), item.w);
        }
        [[unroll]] for (uint step = 0u; step < STEPS; step++) {
            Elements before = after_load(carry, terms[step], opaque_zero);
            add_to_carry(terms[step]);
            store_sums(across_chunk(item.yz, first + step, push.out_strides), item.w, EXCLUSIVE ? before : carry);
        }
    }
}

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    chunk = group.y;
    opaque_zero = group.z;
    skipped = chunk * push.chunk_len;
    width = min(push.chunk_len, push.shape.w - skipped);
    if (ABREAST) scan_abreast(group.x * LANE_GROUPS + lane_group());
    else scan_row(group.x * LANE_GROUPS + lane_group());
}
