//! Adreno, and any GPU that the device table does not know. The tiles are small enough for every compiler that
//! `scripts/vendors` runs. Their speeds are estimates, as in every class but NVIDIA's: only their order matters.

use super::*;

pub static CLASS: Class = FEW_REGISTERS;

/// The starting point for a device with 128 registers for each invocation.
pub const FEW_REGISTERS: Class = Class {
    rolls_loops: true,
    gemv: GemvRules {
        quantized_lane_groups: &[(16, 2), (32, 2), (64, 2)],
        widely_loaded: &[],
        limits: GemvLimits { workgroup: 256, float_vectors: 4, quantized_vectors: 4, vectors_with_four_rows: 0 },
        ..BASE.gemv
    },
    ..BASE
};

/// The figures that were measured on NVIDIA's GPUs, which the other classes borrow.
pub const BASE: Class = Class {
    tilings: TILINGS,
    has_mma_layout: false,
    rolls_loops: false,
    max_workgroup_k: 1 << 15,
    panel_bytes: 64 << 20,
    costs: super::nvidia::COSTS,
    gemv: GemvRules {
        prefers_whole_rows: false,
        unit_invocations: 2048,
        filling_invocations: 360,
        striding_invocations: 512,
        plentiful_rows: 2048,
        float_lanes: FloatLanes { resident: 256, usual: 128, narrow: 32 },
        quantized_lane_groups: &[(16, 4), (32, 4), (64, 4), (32, 2), (64, 2)],
        long_vector_pairs: 256,
        least_iteration_percent: 90,
        least_matrix_groups: 3,
        widely_loaded: &[DType::Q8_0],
        prefetched_past_end: &[],
        limits: GemvLimits { workgroup: 512, float_vectors: 8, quantized_vectors: 8, vectors_with_four_rows: 8 },
    },
};

const TILINGS: &[Tiling] = &[
    shared([64, 64, 16], [32, 16], 2, [700, 150, 4]),
    shared([32, 32, 32], [16, 16], 2, [400, 300, 8]),
    runs(Int16, [32, 128, 64], 2, [120, 500, 2]),
    runs(Int8, [32, 128, 64], 2, [240, 500, 2]),
    runs(Float, [32, 64, 32], 2, [70, 500, 4]),
    registers([64, 128, 16], [8, 8], 1, [140, 300, 2]),
    registers([64, 64, 16], [8, 4], 1, [110, 300, 4]),
    registers([32, 32, 16], [4, 4], 2, [70, 300, 8]),
];
