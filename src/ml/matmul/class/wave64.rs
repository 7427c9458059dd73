//! AMD's GCN, such as Polaris and Vega. The tilings come from RADV's shader statistics, and their speeds are estimates.
//!
//! A compute unit has four SIMDs and 64 KiB of shared memory. For each SIMD to hold two waves, an invocation may take
//! 128 registers, and a wave 8 KiB of shared memory. So the large tiles have four waves in a workgroup.

use super::*;

/// RADV fits the unrolled GEMM into 128 registers, but not the wider GEMVs.
pub static CLASS: Class = Class { tilings: TILINGS, rolls_loops: false, ..super::other::FEW_REGISTERS };

const TILINGS: &[Tiling] = &[
    runs(Int16, [64, 128, 64], 4, [160, 500, 2]),
    runs(Int8, [64, 128, 64], 4, [320, 500, 2]),
    runs(Int16, [32, 128, 64], 2, [120, 500, 3]),
    runs(Int8, [32, 128, 64], 2, [240, 500, 3]),
    runs(Float, [32, 64, 32], 2, [70, 500, 6]),
    registers([128, 128, 8], [8, 8], 2, [160, 200, 2]),
    registers([64, 128, 16], [8, 4], 1, [130, 300, 2]),
    registers([64, 64, 16], [4, 4], 1, [100, 300, 3]),
    registers([32, 32, 8], [4, 4], 2, [70, 300, 12]),
];
