//! What the planner must respect, and what it prefers.

#![forbid(unsafe_code)]

use super::sample::Precision;
use super::shaders::{LARGE_TILE_BYTES, SMALL_TILE_BYTES};
use crate::{Caps, Limit, Workaround};

/// The planner's preferences, which change a plan's speed and not its meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tuning {
    /// The `f32` points that an invocation holds without a penalty for its registers.
    pub(super) held: u32,
    /// The size of a workgroup, where several lines share one.
    pub(super) invocations: u32,
    /// The neighboring columns that a workgroup takes. 16 points of `f32` are a cache line.
    pub(super) columns: u32,
    /// Rather than fewer columns than this, a transform takes one more pass. 4 points are a sector of 32 bytes.
    pub(super) min_columns: u32,
    /// Whether real and imaginary parts take turns in shared memory even where both fit.
    pub(super) take_turns: bool,
    /// A transform of several passes goes through this much data at a time, which bounds its scratch memory. A chunk that
    /// stays in the cache between passes takes more barriers, and on an H100 loses a tenth by them.
    pub(super) chunk_mib: u32,
    /// Whether long columns are read four times over, mostly from the cache, where that saves a pass.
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

    /// The default for a device. A CPU has few registers, and lavapipe takes seconds to compile a kernel whose
    /// invocations hold 32 points.
    pub(super) fn usual_for(caps: &Caps) -> Self {
        let is_compact = caps.entry().needs(Workaround::CompactCode);
        if is_compact { Self { held: 4, columns: 4, ..Self::DEFAULT } } else { Self::DEFAULT }
    }

    /// What the autotuner tries on a device. A compilation cannot be interrupted, so on a software device no
    /// candidate holds more points than the default does.
    pub(super) fn candidates_for(caps: &Caps) -> [Self; Self::CANDIDATES.len()] {
        let usual = Self::usual_for(caps);
        let compact = |tuning| Self { held: usual.held, ..tuning };
        if caps.entry().needs(Workaround::CompactCode) { Self::CANDIDATES.map(compact) } else { Self::CANDIDATES }
    }
}

/// The sizes, in bytes, of the tiles that `pass.comp` has for Metal.
pub const FIXED_TILES: [usize; 2] = [SMALL_TILE_BYTES as usize, LARGE_TILE_BYTES as usize];

/// What a device allows, as plain data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Budget {
    pub precision: Precision,
    pub invocations: u32,
    pub shared_bytes: usize,
    /// Whether a tile must have one of the [`FIXED_TILES`] sizes.
    pub fixed_tiles: bool,
    /// The bytes that one binding holds, wherever it starts.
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

    /// The real numbers that shared memory holds.
    pub fn shared_len(&self) -> u32 {
        (self.shared_bytes / self.precision.real_bytes()) as u32
    }

    /// How many of these points take the room of `count` points of `f32`.
    pub fn in_place_of(&self, count: u32) -> u32 {
        (count * 4 / self.precision.real_bytes() as u32).max(1)
    }
}
