//! The device's limits and the tunable preferences, which together determine a recipe.

#![forbid(unsafe_code)]

use super::sample::Precision;
use super::shaders::{LARGE_TILE_BYTES, SMALL_TILE_BYTES};
use crate::{Caps, Limit, Workaround};

/// The planner's preferences. They affect a plan's speed, and change its result only by rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tuning {
    /// The number of `f32` points that an invocation can hold before the cost model penalizes its register use.
    pub(super) held: u32,
    /// The preferred workgroup size, when several lines share a workgroup.
    pub(super) invocations: u32,
    /// The preferred number of adjacent columns in a workgroup. 16 complex `f32` points fill a cache line.
    pub(super) columns: u32,
    /// The fewest columns in a workgroup. If that many do not fit, the transform takes another pass. 4 points fill a
    /// 32-byte sector.
    pub(super) min_columns: u32,
    /// Whether the real and the imaginary parts pass through shared memory one after the other, even if both would fit.
    pub(super) take_turns: bool,
    /// The MiB of data that a multi-pass transform processes at a time, which bounds its scratch memory. Chunks that
    /// are small enough to stay in the cache between passes need more barriers, which makes them 10% slower on an H100.
    pub(super) chunk_mib: u32,
    /// Whether long columns are read four times, mostly from the cache, if that saves a pass.
    pub(super) shortcut: bool,
}

impl Tuning {
    pub(super) const DEFAULT: Self = Self {
        held: 16,
        invocations: 256,
        columns: 16,
        min_columns: 4,
        take_turns: false,
        chunk_mib: 128,
        shortcut: true,
    };

    pub(super) const CANDIDATES: [Self; 15] = [
        Self::DEFAULT,
        Self { take_turns: true, ..Self::DEFAULT },
        Self { shortcut: false, ..Self::DEFAULT },
        Self { chunk_mib: 16, ..Self::DEFAULT },
        Self { chunk_mib: 32, ..Self::DEFAULT },
        Self { chunk_mib: 8, ..Self::DEFAULT },
        Self { held: 32, ..Self::DEFAULT },
        Self { held: 10, ..Self::DEFAULT },
        Self { held: 8, ..Self::DEFAULT },
        Self { invocations: 128, ..Self::DEFAULT },
        Self { invocations: 512, ..Self::DEFAULT },
        Self { columns: 4, invocations: 128, ..Self::DEFAULT },
        Self { columns: 32, ..Self::DEFAULT },
        Self { min_columns: 2, ..Self::DEFAULT },
        Self { held: 32, take_turns: true, invocations: 128, ..Self::DEFAULT },
    ];

    /// The default for a device. A software device holds fewer points, because a CPU has few registers and lavapipe
    /// takes seconds to compile a kernel that holds 32.
    pub(super) fn usual_for(caps: &Caps) -> Self {
        let is_compact = caps.entry().needs(Workaround::CompactCode);
        if is_compact { Self { held: 4, columns: 4, ..Self::DEFAULT } } else { Self::DEFAULT }
    }

    /// The autotuner's candidates for a device. A compilation cannot be interrupted, so on a software device no
    /// candidate holds more points than the default.
    pub(super) fn candidates_for(caps: &Caps) -> [Self; Self::CANDIDATES.len()] {
        let usual = Self::usual_for(caps);
        let compact = |tuning| Self { held: usual.held, ..tuning };
        if caps.entry().needs(Workaround::CompactCode) { Self::CANDIDATES.map(compact) } else { Self::CANDIDATES }
    }
}

/// The tile sizes in bytes of the variants of `pass.comp` for Metal.
pub const FIXED_TILES: [usize; 2] = [SMALL_TILE_BYTES as usize, LARGE_TILE_BYTES as usize];

/// The device's limits, as plain data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Budget {
    pub precision: Precision,
    pub invocations: u32,
    pub shared_bytes: usize,
    /// Whether a tile must have one of the [`FIXED_TILES`] sizes.
    pub fixed_tiles: bool,
    /// The most bytes that fit a binding at any offset.
    pub binding_bytes: usize,
}

impl Budget {
    pub fn new(caps: &Caps, precision: Precision) -> Self {
        let limit = |limit| caps.limit(limit).min(u32::MAX.into()) as usize;
        let shared_bytes = limit(Limit::SharedMemorySize);
        let fixed_tiles = caps.entry().needs(Workaround::FixedArraySizes);
        let largest_fixed = FIXED_TILES.into_iter().rfind(|&bytes| bytes <= shared_bytes).unwrap_or(0);
        Self {
            precision,
            invocations: caps.max_workgroup_size()[0],
            shared_bytes: if fixed_tiles { largest_fixed } else { shared_bytes },
            fixed_tiles,
            binding_bytes: caps.max_view_bytes() as usize,
        }
    }

    /// The capacity of shared memory, in real numbers.
    pub fn shared_len(&self) -> u32 {
        (self.shared_bytes / self.precision.real_bytes()) as u32
    }

    /// Converts a count of `f32` values to the count of this precision's values that takes the same space, and at least
    /// 1.
    pub fn in_precision(&self, count: u32) -> u32 {
        (count * 4 / self.precision.real_bytes() as u32).max(1)
    }
}
