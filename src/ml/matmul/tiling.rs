//! The ways in which a workgroup can sum a tile of a product, and which of them a device can run.

#![forbid(unsafe_code)]

use crate::ml::DType;
use crate::{Caps, Feature, Limit, MatrixShape, NumberType};
use Path::{Registers, Subgroup};
use std::fmt;

/// A kernel, with what only it is told. A patch is the rows and columns that one invocation or subgroup sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Path {
    /// `product_subgroup.comp`.
    Subgroup { patch: [u32; 2], stages: u32 },
    /// `product_registers.comp`.
    Registers { patch: [u32; 2], stages: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub path: Path,
    pub rows: u32,
    pub columns: u32,
    /// The depth of one step.
    pub depth: u32,
    /// Its speed on a large product, in percent of its path's best.
    pub rating: u32,
    /// Whether it is for a driver that runs on the CPU, where the length of the code matters most.
    pub is_compact: bool,
}

const fn tiling([rows, columns, depth]: [u32; 3], path: Path, rating: u32) -> Tiling {
    Tiling { path, rows, columns, depth, rating, is_compact: false }
}

/// Without tuning, a product takes the first path that it can, and the tiling of that path for which the ratings promise
/// the least time. Every side is a power of two. The `kernels` benchmark's `--sweep` times them all.
///
/// The comments are TFLOP/s for sides of 4096: on an H200 for matrices, and an H100 for registers. Ratings without one
/// are from smaller products, or estimates.
pub const TILINGS: &[Tiling] = &[
    tiling([128, 128, 64], Subgroup { patch: [64, 64], stages: 1 }, 100), // 337
    tiling([128, 128, 32], Subgroup { patch: [64, 64], stages: 2 }, 90),
    tiling([128, 256, 32], Subgroup { patch: [64, 64], stages: 1 }, 86), // 293
    tiling([128, 128, 32], Subgroup { patch: [64, 32], stages: 2 }, 64),
    tiling([128, 128, 32], Subgroup { patch: [32, 64], stages: 1 }, 58),
    tiling([64, 128, 64], Subgroup { patch: [32, 64], stages: 1 }, 78),
    tiling([64, 64, 64], Subgroup { patch: [32, 32], stages: 2 }, 57),
    tiling([64, 64, 32], Subgroup { patch: [32, 32], stages: 1 }, 45),
    tiling([32, 32, 32], Subgroup { patch: [16, 16], stages: 2 }, 25),
    tiling([128, 128, 16], Registers { patch: [8, 16], stages: 2 }, 100), // 44
    tiling([128, 128, 8], Registers { patch: [8, 8], stages: 2 }, 86),    // 38
    tiling([128, 128, 8], Registers { patch: [16, 8], stages: 2 }, 80),   // 35
    tiling([64, 128, 16], Registers { patch: [8, 8], stages: 2 }, 77),    // 34
    tiling([64, 128, 16], Registers { patch: [8, 8], stages: 1 }, 72),
    tiling([64, 64, 16], Registers { patch: [8, 4], stages: 1 }, 55),
    tiling([32, 32, 16], Registers { patch: [4, 4], stages: 2 }, 35),
];

/// Those of a software device. lavapipe takes seconds to compile any of the above.
pub const COMPACT_TILINGS: &[Tiling] = &[
    Tiling { is_compact: true, ..tiling([32, 32, 8], Subgroup { patch: [8, 8], stages: 2 }, 25) },
    Tiling { is_compact: true, ..tiling([32, 32, 16], Registers { patch: [4, 4], stages: 2 }, 40) },
];

/// The shared memory of the variant of `product_registers.comp` that sizes no array by a constant.
const FIXED_SHARED_BYTES: u64 = 16 << 10;

/// The sums of one invocation that fit its registers twice.
const MAX_COMPENSATED_SUMS: u32 = 64;

/// More fragments than this in a patch would not stay in registers.
const MAX_FRAGMENTS: u32 = 16;

/// Metal cannot size an array by a specialization constant, and MoltenVK never has full subgroups.
pub fn can_size_shared_memory(caps: &Caps) -> bool {
    caps.has(Feature::FullSubgroups)
}

/// The largest listed shape that multiplies `factors` into `f32` sums, and whose sides are whole packets.
pub fn fragment(caps: &Caps, factors: DType) -> Option<MatrixShape> {
    let factor = if factors == DType::Bf16 { NumberType::Bf16 } else { NumberType::F16 };
    let suits = |shape: &MatrixShape| {
        [shape.a, shape.b, shape.c, shape.result] == [factor, factor, NumberType::F32, NumberType::F32]
            && [shape.m, shape.n, shape.k].iter().all(|side| [8, 16, 32].contains(side))
    };
    caps.matrix_shapes().iter().copied().filter(suits).max_by_key(|shape| shape.m * shape.n * shape.k)
}

impl Tiling {
    pub fn uses_matrices(&self) -> bool {
        !matches!(self.path, Registers { .. })
    }

    pub fn invocations(&self, caps: &Caps) -> u32 {
        let patches = |[rows, columns]: [u32; 2]| self.rows / rows * (self.columns / columns);
        match self.path {
            Subgroup { patch, .. } => patches(patch) * caps.subgroup_size(),
            Registers { patch, .. } => patches(patch),
        }
    }

    /// Whether an invocation has the registers to keep each sum twice, as compensated summation does.
    pub fn can_compensate(&self, caps: &Caps) -> bool {
        self.is_compact || self.rows * self.columns <= MAX_COMPENSATED_SUMS * self.invocations(caps)
    }

    /// Whether it can tell a convolution's padding from its input by itself, with this many taps along each side.
    pub fn finds_borders(&self, caps: &Caps, taps: [usize; 2]) -> bool {
        let rounds = (self.rows * self.depth / 8).div_ceil(self.invocations(caps));
        matches!(self.path, Subgroup { .. }) && taps.iter().all(|&taps| taps <= (u32::BITS / rounds) as usize)
    }

    /// Whether a device can run it. `narrow` is the 16-bit type in which the factors may be multiplied, if any.
    pub fn suits(&self, caps: &Caps, narrow: Option<DType>) -> bool {
        let has = |features: &[Feature]| features.iter().all(|&feature| caps.has(feature));
        let fits = |bytes: u32| u64::from(bytes) <= caps.limit(Limit::SharedMemorySize);
        let fragment = || fragment(caps, narrow.filter(|_| has(&[Feature::Float16, Feature::Storage16]))?);
        let (lines, depth) = (self.rows + self.columns, self.depth);
        let is_supported = match self.path {
            Subgroup { patch: [rows, columns], stages } => fragment().is_some_and(|MatrixShape { m, n, k, .. }| {
                // Of the two orientations of a factor, the one with more runs has more padding.
                let step = 2 * lines * depth + 16 * (self.rows.max(depth) + self.columns.max(depth));
                let strips = self.invocations(caps) / caps.subgroup_size() * m * (columns + 4) * 4;
                has(&[Feature::FullSubgroups])
                    && [rows % m, columns % n, depth % k] == [0; 3]
                    && rows / m * (columns / n) <= MAX_FRAGMENTS
                    && fits(strips.max(stages * step))
            }),
            Registers { stages, .. } => {
                let bytes = stages * (4 * lines * depth + 128);
                fits(bytes) && (can_size_shared_memory(caps) || u64::from(bytes) <= FIXED_SHARED_BYTES)
            }
        };
        is_supported && self.invocations(caps) <= caps.max_workgroup_size()[0]
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tile = format_args!("{}x{}x{}", self.rows, self.columns, self.depth);
        match self.path {
            Subgroup { patch: [y, x], stages } => write!(f, "subgroup_{tile}_patch{y}x{x}_stages{stages}"),
            Registers { patch: [y, x], stages } => write!(f, "registers_{tile}_patch{y}x{x}_stages{stages}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_register_tiling_keeps_to_the_shaders_bounds() {
        for tiling in TILINGS.iter().chain(COMPACT_TILINGS) {
            let Registers { patch: [rows, columns], .. } = tiling.path else { continue };
            let (down, across) = (tiling.rows / rows, tiling.columns / columns);
            let blocks = (tiling.rows + tiling.columns) * tiling.depth / 16;
            assert!(down % 4 == 0 && across % 8 == 0 && [8, 16, 32].contains(&tiling.depth), "{tiling}");
            assert!(rows.max(columns) <= 16 && blocks <= 4 * down * across, "{tiling}");
        }
    }
}
