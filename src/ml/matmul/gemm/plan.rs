//! A GEMM's tiling and schedule.

#![forbid(unsafe_code)]

use super::schedule::{Partition, Schedule};
use super::tiling::Tiling;
use crate::ml::device::can_hand_over;
use crate::ml::matmul::Hardware;
use crate::ml::matmul::experts::Grouping;
use crate::ml::matmul::shape::{Shape, Size};
use std::fmt;

/// The split-K factors that are tried.
const SPLITS: [u32; 10] = [2, 3, 4, 6, 8, 12, 16, 32, 64, 128];

/// Splitting K cannot help once the workgroups make this many waves.
const MAX_SPLIT_WAVES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Plan {
    pub tiling: &'static Tiling,
    pub schedule: Schedule,
}

impl Plan {
    /// The plans that suit a shape, except duplicates and those that cannot be fast.
    pub fn promising(shape: &Shape, hardware: Hardware) -> impl Iterator<Item = Self> {
        let tilings = hardware.class.tilings.iter().filter(move |tiling| tiling.suits(shape, hardware));
        tilings.flat_map(move |tiling| {
            let tiles = Self { tiling, schedule: Schedule::Whole }.tiles(shape, shape.size, shape.experts);
            let (steps, wave) =
                (shape.size.k_len.div_ceil(tiling.k_len as usize), hardware.units * tiling.speed.resident as usize);
            let splits = SPLITS.into_iter().take_while(move |&splits| {
                splits as usize <= steps && tiles.saturating_mul(splits as usize) <= MAX_SPLIT_WAVES * wave
            });
            let places = [true, false].into_iter().filter(move |&in_place| !in_place || can_hand_over(hardware.caps));
            let streamed = places.clone().map(|in_place| Schedule::StreamK { in_place }).filter(move |schedule| {
                shape.experts.is_none() && schedule.partition(tiling, tiles, shape.size.k_len, hardware).is_streamed
            });
            let split = splits
                .flat_map(move |splits| places.clone().map(move |in_place| Schedule::SplitK { splits, in_place }));
            let schedules = [Schedule::Whole].into_iter().chain(streamed).chain(split);
            schedules.map(move |schedule| Self { tiling, schedule })
        })
    }

    #[cfg(feature = "unstable")]
    pub fn all(hardware: Hardware) -> impl Iterator<Item = Self> {
        let split = |splits, in_place| Schedule::SplitK { splits, in_place };
        let schedules = [Schedule::Whole, split(2, true), split(3, false), Schedule::StreamK { in_place: true }];
        hardware.class.tilings.iter().flat_map(move |tiling| schedules.map(|schedule| Self { tiling, schedule }))
    }

    pub(super) fn tiles_across(&self, shape: &Shape, columns: usize) -> usize {
        columns.div_ceil((self.tiling.columns >> u32::from(shape.gated && self.tiling.fuses_gate())) as usize)
    }

    /// The tiles of a piece. With experts, it is the most that any routing fills.
    pub(super) fn tiles(
        &self,
        shape: &Shape,
        Size { batches, rows, columns, .. }: Size,
        experts: Option<usize>,
    ) -> usize {
        let down = match experts {
            Some(experts) => Grouping::max_tiles(batches * rows, experts, self.tiling.rows),
            None => batches.saturating_mul(rows.div_ceil(self.tiling.rows as usize)),
        };
        down.saturating_mul(self.tiles_across(shape, columns))
    }

    /// The partition of a piece of `size`, which binds `experts` experts.
    pub fn partition(&self, shape: &Shape, size: Size, experts: Option<usize>, hardware: Hardware) -> Partition {
        // Under stream-K a row's rounding depends on its tile, and with experts the rows' order is not deterministic.
        let is_unstable = experts.is_some() && matches!(self.schedule, Schedule::StreamK { .. });
        let schedule = if is_unstable { Schedule::Whole } else { self.schedule };
        schedule.partition(self.tiling, self.tiles(shape, size, experts), size.k_len, hardware)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/", self.tiling)?;
        match self.schedule {
            Schedule::Whole => f.write_str("whole"),
            Schedule::SplitK { splits, in_place } => {
                write!(f, "split{splits}_{}", if in_place { "in_place" } else { "merged" })
            }
            Schedule::StreamK { in_place } => f.write_str(if in_place { "stream" } else { "stream_merged" }),
        }
    }
}
