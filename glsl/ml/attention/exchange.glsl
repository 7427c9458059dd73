// The operations of `attention_subgroup.comp` that move data between a tile's elements: row sums and maxima, and the
// conversion of an accumulator to a left operand.

// One tile or slab for each subgroup.
const uint EXCHANGE_STRIDE = SLAB / 4u | 1u;
shared uvec4 exchange[SUBGROUPS * M * EXCHANGE_STRIDE];
#define OWN_EXCHANGE (gl_SubgroupID * M * EXCHANGE_STRIDE)

// Unlike `subgroupBarrier`, this does not wait for the buffer loads in flight.
void exchange_barrier() {
    if (LOCKSTEP) memoryBarrier(gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
    else controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
}

// Stores the tile that starts at `column` of the slab.
void put(Sums tile, uint column) {
    coopMatStore(tile, exchange, OWN_EXCHANGE + column / 4u, EXCHANGE_STRIDE, gl_CooperativeMatrixLayoutRowMajor);
}

void publish(Sums tile) {
    exchange_barrier();
    put(tile, 0u);
    exchange_barrier();
}

vec4 published(uint row, uint vec) {
    return uintBitsToFloat(exchange[OWN_EXCHANGE + row * EXCHANGE_STRIDE + vec]);
}

#ifdef EXCHANGE_REGISTERS

float added(const in float a, const in float b) {
    return a + b;
}

float larger(const in float a, const in float b) {
    return max(a, b);
}

// Fills each row with its sum if `adds`, and otherwise with its maximum.
Sums reduce_rows(Sums tile, bool adds) {
    Sums result;
    if (adds) coopMatReduceNV(result, tile, gl_CooperativeMatrixReduceRowNV, added);
    else coopMatReduceNV(result, tile, gl_CooperativeMatrixReduceRowNV, larger);
    return result;
}

// A branch would cost more than the reduction that it saves.
bool must_raise(Sums tops, Sums peaks) {
    return true;
}

#define TO_OPERANDS(parts, operands) operands[0] = Left(parts[0]);

#else

Sums reduce_rows(Sums tile, bool adds) {
    publish(tile);
    EACH(iteration, (M + SUBGROUP - 1u) / SUBGROUP) {
        uint row = iteration * SUBGROUP + gl_SubgroupInvocationID;
        if (row < M) {
            float result = adds ? 0.0 : LOWEST;
            EACH(i, N) {
                float element = published(row, i / 4u)[i % 4u];
                result = adds ? result + element : max(result, element);
            }
            EACH(vec, N / 4u) exchange[OWN_EXCHANGE + row * EXCHANGE_STRIDE + vec] = uvec4(floatBitsToUint(result));
        }
    }
    exchange_barrier();
    coopMatLoad(tile, exchange, OWN_EXCHANGE, EXCHANGE_STRIDE, gl_CooperativeMatrixLayoutRowMajor);
    return tile;
}

// The running maximum only has to keep the weights in f16's range, so it is raised only if a weight would exceed 2^15.
bool must_raise(Sums tops, Sums peaks) {
    bool passes = false;
    EACH_ELEMENT(i, peaks) passes = passes || peaks[i] - tops[i] > 15.0 * SCORE_BIT;
    return subgroupAny(passes);
}

uint round_pair(vec2 pair) {
    return OPERAND_FORMAT == BF16 ? to_bf16_pair(pair) : to_f16_pair(pair);
}

// Rounds the slab of floats in the exchange to operands. A conversion of the matrices would take an accumulator of
// the operands' type, which a device need not list: an H100 has none in bf16.
void round_slab() {
    const uint PACKETS = SLAB / 8u, ITERATIONS = (M * PACKETS + SUBGROUP - 1u) / SUBGROUP;
    uvec4 rounded[ITERATIONS];
    exchange_barrier();
    EACH(iteration, ITERATIONS) {
        uint at = (iteration * SUBGROUP + gl_SubgroupInvocationID) % (M * PACKETS);
        vec4 low = published(at % M, at / M * 2u), high = published(at % M, at / M * 2u + 1u);
        rounded[iteration] = uvec4(round_pair(low.xy), round_pair(low.zw), round_pair(high.xy), round_pair(high.zw));
    }
    exchange_barrier();
    EACH(iteration, ITERATIONS) {
        uint at = iteration * SUBGROUP + gl_SubgroupInvocationID;
        if (at < M * PACKETS) exchange[OWN_EXCHANGE + at % M * EXCHANGE_STRIDE + at / M] = rounded[iteration];
    }
    exchange_barrier();
}

Left rounded_part(uint part) {
    Left operand;
    coopMatLoad(operand, exchange, OWN_EXCHANGE + part * K / 8u, EXCHANGE_STRIDE, gl_CooperativeMatrixLayoutRowMajor);
    return operand;
}

// Converts a slab's tiles from accumulators to left operands.
#define TO_OPERANDS(parts, operands)                      \
    exchange_barrier();                                 \
    EACH(part, SLAB / N) put(parts[part], part * N);    \
    round_slab();                                       \
    EACH(part, SLAB / K) operands[part] = rounded_part(part);

#endif
