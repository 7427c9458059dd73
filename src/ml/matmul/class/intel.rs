//! Intel's GPUs. The tilings come from the shader statistics of Mesa's ANV, and their speeds are estimates.
//!
//! An invocation has 128 registers at SIMD16 on Xe2, and at SIMD8 before it. Only Xe2's cooperative matrices, of 8 × 16
//! × 16, are used. `gemm_direct.comp` spills on those at any tile size, so it has no tiling here.

use super::other::FEW_REGISTERS;
use super::*;

pub static XE2: Class = Class { tilings: TILINGS, ..FEW_REGISTERS };

/// Before Xe2, a quantized GEMV of four vectors spills a few registers.
pub static XE: Class = Class {
    tilings: TILINGS,
    gemv: GemvRules { limits: GemvLimits { quantized_vectors: 2, ..FEW_REGISTERS.gemv.limits }, ..FEW_REGISTERS.gemv },
    ..FEW_REGISTERS
};

const TILINGS: &[Tiling] = &[
    shared([128, 64, 16], [32, 16], 2, [900, 100, 4]),
    shared([64, 64, 32], [16, 16], 1, [600, 200, 4]),
    shared([32, 32, 32], [16, 16], 2, [400, 300, 8]),
    runs(Int16, [64, 128, 64], 4, [160, 500, 4]),
    runs(Int8, [64, 128, 64], 4, [320, 500, 4]),
    runs(Int16, [32, 128, 64], 2, [120, 500, 4]),
    runs(Int8, [32, 128, 64], 2, [240, 500, 4]),
    runs(Float, [32, 64, 32], 2, [70, 500, 8]),
    registers([128, 128, 16], [8, 8], 1, [160, 300, 4]),
    registers([64, 128, 16], [8, 4], 1, [130, 300, 4]),
    registers([32, 32, 16], [4, 4], 2, [70, 300, 12]),
];
