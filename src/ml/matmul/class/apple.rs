//! Apple's GPUs, which have 32 lanes and up to 128 registers for each. The tilings come from the shader statistics of
//! Mesa's Honeykrisp, since Apple's own compiler runs only on a Mac. Their speeds are estimates.
//!
//! Under MoltenVK a kernel's shared memory has a fixed size, so the register tiles take at most 16 KiB.

use super::*;

pub static CLASS: Class = Class { tilings: TILINGS, ..super::other::FEW_REGISTERS };

const TILINGS: &[Tiling] = &[
    runs(Float, [32, 64, 32], 2, [70, 500, 4]),
    registers([128, 128, 8], [8, 8], 1, [150, 200, 2]),
    registers([64, 128, 16], [8, 8], 1, [140, 300, 3]),
    registers([64, 64, 16], [8, 4], 1, [110, 300, 4]),
    registers([32, 32, 16], [4, 4], 2, [70, 300, 8]),
];
