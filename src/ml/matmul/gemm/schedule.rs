//! How a GEMM's tiles and ranges of K are assigned to workgroups: the host side of `gemm/tile.glsl`.

#![forbid(unsafe_code)]

use super::tiling::Tiling;
use crate::ml::device::{can_hand_over, has_short_loops};
use crate::ml::matmul::Hardware;
use crate::ml::matmul::pieces::product;

/// The longest range of K for one workgroup, if the driver limits an invocation's loop iterations.
const MAX_SHORT_LOOP_K: usize = 1 << 12;

/// The most steps along K over which `gemm_direct.comp` meets the decoding bound without compensated summation.
const MAX_HIGH_LOW_STEPS: usize = 32;

/// Stream-K splits a tile among at most about this many workgroups, since one workgroup adds up their partial sums.
const MAX_STREAMED_SHARES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Schedule {
    /// A workgroup for each tile.
    Whole,
    /// Each tile has `splits` workgroups. If `in_place`, the last to finish adds up their partial sums. Otherwise a
    /// second dispatch does, which spreads that work over the device.
    SplitK { splits: u32, in_place: bool },
    /// The tiles left over after the last full wave have their steps divided evenly among one wave of workgroups.
    StreamK { in_place: bool },
}

/// A schedule, worked out for a number of tiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    pub tiles: usize,
    pub steps: usize,
    /// The number of tiles whose K is split, the steps in one workgroup's *share* of them, and the number of shares.
    pub split_tiles: usize,
    pub split_steps: usize,
    pub shares: usize,
    pub is_streamed: bool,
    pub merges_in_place: bool,
}

impl Schedule {
    /// A K that is too long for one workgroup is split whatever the schedule is.
    pub fn partition(self, tiling: &Tiling, tiles: usize, k_len: usize, hardware: Hardware) -> Partition {
        let steps = k_len.div_ceil(tiling.k_len as usize).max(1);
        let most = if has_short_loops(hardware.caps) { MAX_SHORT_LOOP_K } else { hardware.class.max_workgroup_k };
        let most = (most / tiling.k_len as usize).max(1);
        let most = if tiling.is_high_low() { most.min(MAX_HIGH_LOW_STEPS) } else { most };
        let whole = Partition {
            tiles,
            steps,
            split_tiles: 0,
            split_steps: steps,
            shares: 0,
            is_streamed: false,
            merges_in_place: false,
        };
        let (splits, in_place) = match self {
            Self::SplitK { splits, in_place } => (splits as usize, in_place),
            Self::StreamK { in_place } if steps <= most => return whole.streamed(tiling, in_place, hardware),
            _ => (1, false),
        };
        let split_steps = steps.div_ceil(splits.max(steps.div_ceil(most)));
        if split_steps == steps {
            return whole;
        }
        let shares = tiles.saturating_mul(steps.div_ceil(split_steps));
        Partition {
            split_tiles: tiles,
            split_steps,
            shares,
            merges_in_place: in_place && can_hand_over(hardware.caps),
            ..whole
        }
    }
}

impl Partition {
    fn streamed(self, tiling: &Tiling, in_place: bool, hardware: Hardware) -> Self {
        let wave = hardware.units * tiling.speed.resident as usize;
        let split_tiles = self.tiles % wave;
        let split_steps = (split_tiles * self.steps).div_ceil(wave).max(self.steps.div_ceil(MAX_STREAMED_SHARES));
        if split_tiles == 0 || split_steps >= self.steps {
            return self;
        }
        let shares = (split_tiles * self.steps).div_ceil(split_steps);
        Self {
            split_tiles,
            split_steps,
            shares,
            is_streamed: true,
            merges_in_place: in_place && can_hand_over(hardware.caps),
            ..self
        }
    }

    pub fn is_split(&self) -> bool {
        self.split_tiles > 0
    }

    pub fn workgroups(&self) -> usize {
        self.shares.saturating_add(self.tiles - self.split_tiles)
    }

    /// The scratch memory for the partial tiles: see `partial_index` in `gemm/split.glsl`.
    pub fn partial_bytes(&self, tiling: &Tiling) -> u64 {
        let places = self.shares + if self.is_streamed { self.split_tiles } else { 0 };
        product([4, places, tiling.rows as usize, tiling.columns as usize])
    }
}
