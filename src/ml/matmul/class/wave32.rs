//! GPUs with 32 lanes and 256 registers for each: AMD's RDNA, and NVIDIA's under Mesa's NVK. RDNA 3 and 4 have
//! cooperative matrices of 16 × 16 × 16. The tilings come from RADV's and NVK's shader statistics, and their speeds are
//! estimates.

use super::other::BASE;
use super::*;

/// The registers that an invocation needs for these tilings.
pub const REGISTERS: u32 = 256;

pub static CLASS: Class = Class {
    tilings: TILINGS,
    // NVK gives a workgroup of 512 only 128 registers for each invocation, and then spills.
    gemv: GemvRules { limits: GemvLimits { workgroup: 256, ..BASE.gemv.limits }, ..BASE.gemv },
    ..BASE
};

const TILINGS: &[Tiling] = &[
    quantized(Converted, [16, 64, 256], [16, 16], [2, 1, 2], [600, 400, 2]),
    quantized(Packed, [32, 128, 128], [32, 32], [1, 2, 2], [800, 400, 3]),
    quantized(Packed, [64, 128, 128], [64, 32], [1, 2, 2], [1000, 400, 2]),
    floats(Converted, [16, 64, 128], [16, 32], [2, 1, 2], [700, 400, 3]),
    floats(Packed, [64, 128, 64], [64, 32], [1, 1, 2], [1000, 300, 2]),
    shared([128, 128, 32], [64, 32], 1, [1200, 200, 2]),
    shared([64, 64, 64], [32, 32], 1, [900, 300, 4]),
    shared([32, 32, 32], [16, 16], 2, [400, 300, 8]),
    runs(Int16, [64, 128, 64], 8, [170, 500, 2]),
    runs(Int8, [64, 128, 64], 8, [340, 500, 2]),
    runs(Int16, [32, 128, 64], 4, [150, 500, 3]),
    runs(Int8, [32, 128, 64], 4, [300, 500, 3]),
    runs(Float, [32, 64, 32], 2, [70, 500, 4]),
    registers([128, 128, 8], [8, 8], 2, [160, 200, 2]),
    registers([64, 128, 16], [8, 8], 1, [140, 300, 2]),
    registers([64, 64, 16], [8, 4], 1, [110, 300, 4]),
    registers([32, 32, 16], [4, 4], 2, [70, 300, 8]),
];
