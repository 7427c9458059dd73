//! The GPUs that have no class of their own yet. RADV spills no registers in these tilings. Their speeds are guesses.

use super::*;

pub static CLASS: Class = BASE;

pub const BASE: Class = Class {
    tilings: TILINGS,
    has_mma_layout: false,
    max_workgroup_depth: 1 << 15,
    panel_bytes: 64 << 20,
    costs: super::nvidia::COSTS,
    gemv: GemvRules {
        prefers_whole_rows: false,
        unit_invocations: 2048,
        filling_invocations: 360,
        striding_invocations: 512,
        plentiful_rows: 2048,
        float_lanes: FloatLanes { resident: 256, usual: 128, narrow: 32 },
        quantized_teams: &[(16, 4), (32, 4), (64, 4), (32, 2), (64, 2)],
        long_vector_pairs: 256,
        least_matrix_groups: 3,
        widely_loaded: &[DType::Q8_0],
    },
};

const TILINGS: &[Tiling] = &[
    quantized(Converted, [16, 64, 256], [16, 32], [2, 1, 2], [600, 400, 3]),
    quantized(Packed, [32, 128, 128], [32, 32], [1, 2, 2], [800, 400, 3]),
    quantized(Packed, [64, 128, 128], [64, 32], [1, 2, 2], [1000, 400, 2]),
    floats(Converted, [16, 64, 128], [16, 32], [2, 1, 2], [700, 400, 3]),
    floats(Packed, [64, 128, 64], [64, 32], [1, 1, 2], [1000, 300, 2]),
    shared([128, 128, 32], [64, 64], 2, [1600, 200, 2]),
    shared([128, 128, 32], [64, 32], 1, [1200, 200, 2]),
    shared([64, 64, 64], [32, 32], 1, [900, 300, 4]),
    shared([32, 32, 32], [16, 16], 2, [400, 300, 8]),
    runs(true, [64, 128, 64], 8, [170, 500, 2]),
    runs(true, [32, 128, 64], 4, [150, 500, 3]),
    runs(false, [32, 64, 32], 2, [70, 500, 4]),
    registers([128, 128, 8], [8, 8], 2, [160, 200, 2]),
    registers([64, 128, 16], [8, 8], 1, [140, 300, 2]),
    registers([64, 64, 16], [8, 4], 1, [110, 300, 4]),
    registers([32, 32, 16], [4, 4], 2, [70, 300, 8]),
];
