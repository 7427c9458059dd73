//! Drivers that run on the CPU. lavapipe takes seconds to compile a GPU's tiling, so these are the smallest that work.

use super::*;

pub static CLASS: Class = Class {
    tilings: TILINGS,
    costs: Costs {
        dispatch: 100_000.0,
        bandwidth: 2.0,
        workgroup: 20_000.0,
        output: 5.0,
        conversion: 0.0,
        unaligned_weight: 0.0,
        direct_bf16_step: 0.0,
        partial: 20.0,
        arrival: 100_000.0,
        merged_sum: 20.0,
        second_tile: 0.0,
        streaming_slowdown: 1.0,
        gemv: GemvCosts {
            float_rate: 0.7,
            quantized_rate: 0.5,
            decoding: [0.0; 2],
            staging: 0.0,
            output: 0.0,
            matrix_weight: [0.0; 2],
            matrix_staging: 0.0,
        },
    },
    // A reduction costs more than a short row. For 3072 × 576 in f16, lavapipe on two cores takes 0.7 ms with whole
    // rows and 5.0 ms without.
    gemv: GemvRules { prefers_whole_rows: true, ..super::other::BASE.gemv },
    ..super::other::BASE
};

/// The speed of a tiling that is here only for the tests, which force their plans. lavapipe takes ten seconds to
/// compile `gemm_direct.comp`.
const UNWANTED: [u32; 3] = [1, 10_000_000, 1];

const TILINGS: &[Tiling] = &[
    quantized(HighLow, [8, 16, 128], [8, 8], [1, 1, 1], UNWANTED),
    quantized(Converted, [16, 16, 256], [16, 8], [2, 1, 1], UNWANTED),
    quantized(Packed, [32, 32, 128], [16, 8], [1, 2, 2], UNWANTED),
    floats(Converted, [16, 16, 128], [16, 8], [2, 1, 2], UNWANTED),
    shared([32, 32, 8], [8, 8], 2, [3, 500, 1]),
    // Its rows are not a power of two, as in some of NVIDIA's tilings.
    shared([96, 16, 16], [48, 16], 1, UNWANTED),
    runs(Int16, [16, 64, 64], 2, [1, 5000, 1]),
    runs(Int8, [16, 64, 64], 2, UNWANTED),
    runs(Float, [16, 64, 32], 2, [1, 5000, 1]),
    registers([32, 32, 16], [4, 4], 2, [1, 1000, 1]),
];
