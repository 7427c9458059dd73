#version 460
// Prefill for any device: two matmuls in register tiles, within 16 KiB of shared memory.
//
// The 128 invocations are 16 lane groups of 8 lanes. A lane group takes every 16th row. A lane scores every 8th of a
// block's 32 keys, and accumulates one vec4 of every 32 output columns. Both matmuls are staged in shared memory, 32
// columns at a time.

#include "attention/prefill.glsl"
#include "attention/running.glsl"

const uint LANE_GROUPS = 16u, LANES = 8u, CHUNK = 32u;
// ROWS is 16, 32 or 64, and COLUMNS is CHUNK.
const uint MAX_OWN = 4u, OWN = ROWS / LANE_GROUPS;
const uint CHUNKS = (VALUE_SIZE + CHUNK - 1u) / CHUNK;

// Rows have a vec4 of padding, so that neighbouring ones start in different banks.
const uint STRIDE = CHUNK / 4u + 1u;
// A chunk of the query or the weights, and one of the keys or the values.
shared vec4 left[LANE_GROUPS * MAX_OWN * STRIDE], right[CHUNK * STRIDE];
// Each lane's highest score for each row.
shared float votes[LANE_GROUPS * MAX_OWN * LANES];

#define LANE_GROUP (gl_LocalInvocationIndex / LANES)
#define LANE (gl_LocalInvocationIndex % LANES)
#define OWN_ROW(i) ((i) * LANE_GROUPS + LANE_GROUP)
#define EACH_OWN(i) [[unroll]] for (uint i = 0u; i < OWN; i++)

// Each invocation stages one vec8 for every 32 rows of a chunk.
const uint QUERY_LOADS = (ROWS + 31u) / 32u;
#define STAGED_ROW (gl_LocalInvocationIndex / 4u)
#define STAGED_COLUMN (gl_LocalInvocationIndex % 4u * 8u)
#define STAGE(tile, row, format, vec8)                                          \
    [[unroll]] for (uint vec = 0u; vec < 2u; vec++) {                           \
        tile[(row) * STRIDE + STAGED_COLUMN / 4u + vec] = CACHED_VEC4(format, vec8, vec);    \
    }

// A row's means are stored in arrays of BANK_LEN chunks. If a row needs several, a lane group has only one row.
const uint BANK_LEN = 8u, BANKS = (CHUNKS + BANK_LEN - 1u) / BANK_LEN;
#define EACH_CHUNK(chunk) [[unroll]] for (uint chunk = 0u; chunk < CHUNKS; chunk++)
#define MEAN(i, chunk) means[i * BANKS + chunk / BANK_LEN][chunk % BANK_LEN]

vec4 scores[MAX_OWN], means[MAX_OWN][BANK_LEN];
Running own_rows[MAX_OWN];

// The vec4s at `column` of four rows of `right` that are LANES apart.
mat4 right_vec4s(uint row, uint column) {
    uint at = row * STRIDE + column, apart = LANES * STRIDE;
    return mat4(right[at], right[at + apart], right[at + 2u * apart], right[at + 3u * apart]);
}

void multiply_keys(Walk walk, uint key) {
    EACH_OWN(i) scores[i] = vec4(0);
    [[dont_unroll]] for (uint first = 0u; first < KEY_SIZE; first += CHUNK) {
        Vec8 keys = load_key(uvec3(walk.cache, key + STAGED_ROW), first + STAGED_COLUMN, walk.end), query[2];
        [[unroll]] for (uint i = 0u; i < QUERY_LOADS; i++) {
            // The rows past a block of 16 are another workgroup's, which may be writing them.
            uint row = ROWS < 32u ? STAGED_ROW % ROWS : 32u * i + STAGED_ROW;
            query[i] = load_query(row_of(walk, row), first + STAGED_COLUMN);
        }
        barrier();
        STAGE(right, STAGED_ROW, FORMAT, keys)
        [[unroll]] for (uint i = 0u; i < QUERY_LOADS; i++) STAGE(left, 32u * i + STAGED_ROW, QUERY_FORMAT, query[i])
        barrier();
        [[dont_unroll]] for (uint vec = 0u; vec < CHUNK / 4u; vec++) {
            mat4 vec4s = right_vec4s(LANE, vec);
            EACH_OWN(i) {
                vec4 own = left[OWN_ROW(i) * STRIDE + vec];
                [[unroll]] for (uint j = 0u; j < 4u; j++) scores[i] += own[j] * transpose(vec4s)[j];
            }
        }
    }
}

// Leaves the block's weights in `left`.
void weigh(Walk walk, uint key) {
    bool clear = is_clear(walk, key);
    EACH_OWN(i) {
        vec4 bias = vec4(0);
        if (!clear) {
            [[unroll]] for (uint j = 0u; j < 4u; j++) {
                bias[j] = load_bias(row_of(walk, OWN_ROW(i)), key + j * LANES + LANE, walk.used);
            }
        }
        [[unroll]] for (uint j = 0u; j < 4u; j++) scores[i][j] = score_of(scores[i][j], bias[j]);
        votes[OWN_ROW(i) * LANES + LANE] = max(max(scores[i].x, scores[i].y), max(scores[i].z, scores[i].w));
    }
    barrier();
    EACH_OWN(i) {
        float peak = LOWEST;
        [[unroll]] for (uint lane = 0u; lane < LANES; lane++) peak = max(peak, votes[OWN_ROW(i) * LANES + lane]);
        raise_top(own_rows[i], peak);
        left[OWN_ROW(i) * STRIDE + LANE] = weight_of(scores[i] - own_rows[i].top);
    }
}

void add_values(Walk walk, uint key) {
    vec2 factors[MAX_OWN];
    EACH_CHUNK(chunk) {
        Vec8 values = load_value(uvec3(walk.cache, key + STAGED_ROW), chunk * CHUNK + STAGED_COLUMN, walk.end);
        if (chunk > 0u) barrier();
        STAGE(right, STAGED_ROW, VALUE_FORMAT, values)
        barrier();
        vec4 sums[MAX_OWN], totals = vec4(0);
        EACH_OWN(i) sums[i] = vec4(0);
        [[dont_unroll]] for (uint lane = 0u; lane < LANES; lane++) {
            mat4 vec4s = right_vec4s(lane, LANE);
            EACH_OWN(i) {
                vec4 weights = left[OWN_ROW(i) * STRIDE + lane];
                [[unroll]] for (uint j = 0u; j < 4u; j++) sums[i] += weights[j] * vec4s[j];
                if (chunk == 0u) totals[i] += dot(weights, vec4(1));
            }
        }
        EACH_OWN(i) {
            if (chunk == 0u) factors[i] = add_weight(own_rows[i], totals[i]);
            vec4 block = sums[i] * normalizer(own_rows[i].total);
            // Mesa does not unroll the outer loop, and only constant indices keep the means in registers.
            EACH_CHUNK(each) if (each == chunk) MEAN(i, each) = blend(MEAN(i, each), block, factors[i]);
        }
    }
}

void main() {
    Walk walk;
    if (!start_walk(walk)) return;
    prepare_decoding();
    EACH_OWN(i) {
        own_rows[i] = NO_KEYS;
        EACH_CHUNK(chunk) MEAN(i, chunk) = vec4(0);
    }
    for (uint key = skip_masked(walk, 0u); key < walk.end; key = skip_masked(walk, key + COLUMNS)) {
        multiply_keys(walk, key);
        weigh(walk, key);
        add_values(walk, key);
    }
    EACH_OWN(i) {
        float factor = with_sink(validity(walk.used), walk.place.y, own_rows[i].top, own_rows[i].total);
        EACH_CHUNK(chunk) {
            store_out(row_of(walk, OWN_ROW(i)), chunk * CHUNK + 4u * LANE, MEAN(i, chunk) * factor);
        }
    }
}
