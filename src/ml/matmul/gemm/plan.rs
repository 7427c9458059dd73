//! A GEMM's tiling and schedule, and an estimate of their time.

#![forbid(unsafe_code)]

use super::schedule::{Partition, Schedule};
use super::tiling::Tiling;
use crate::ml::device::can_hand_over;
use crate::ml::matmul::Hardware;
use crate::ml::matmul::experts::Grouping;
use crate::ml::matmul::shape::{Shape, Size, Storage};
use std::fmt;

/// The ways to split K that are tried.
const SPLITS: [u32; 10] = [2, 3, 4, 6, 8, 12, 16, 32, 64, 128];

/// Splitting K cannot help once the workgroups make this many waves.
const MAX_SPLIT_WAVES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Plan {
    pub tiling: &'static Tiling,
    pub schedule: Schedule,
}

impl Plan {
    /// The plans that suit a shape, less those that repeat another or could not be fast.
    pub fn promising(shape: &Shape, hardware: Hardware) -> impl Iterator<Item = Self> {
        let tilings = hardware.class.tilings.iter().filter(move |tiling| tiling.suits(shape, hardware));
        tilings.flat_map(move |tiling| {
            let tiles = Self { tiling, schedule: Schedule::Whole }.tiles(shape, shape.size, shape.experts);
            let (steps, wave) =
                (shape.size.depth.div_ceil(tiling.depth as usize), hardware.units * tiling.speed.resident as usize);
            let splits = SPLITS.into_iter().take_while(move |&splits| {
                splits as usize <= steps && tiles.saturating_mul(splits as usize) <= MAX_SPLIT_WAVES * wave
            });
            let places = [true, false].into_iter().filter(move |&in_place| !in_place || can_hand_over(hardware.caps));
            let split = splits
                .flat_map(move |splits| places.clone().map(move |in_place| Schedule::SplitK { splits, in_place }));
            let streams = shape.experts.is_none()
                && Schedule::StreamK.partition(tiling, tiles, shape.size.depth, hardware).is_streamed;
            let schedules = [Schedule::Whole].into_iter().chain(streams.then_some(Schedule::StreamK)).chain(split);
            schedules.map(move |schedule| Self { tiling, schedule })
        })
    }

    #[cfg(feature = "unstable")]
    pub fn all(hardware: Hardware) -> impl Iterator<Item = Self> {
        let split = |splits, in_place| Schedule::SplitK { splits, in_place };
        let schedules = [Schedule::Whole, split(2, true), split(3, false), Schedule::StreamK];
        hardware.class.tilings.iter().flat_map(move |tiling| schedules.map(|schedule| Self { tiling, schedule }))
    }

    fn tiles_across(&self, shape: &Shape, columns: usize) -> usize {
        columns.div_ceil((self.tiling.columns >> u32::from(shape.gated && self.tiling.fuses_gate())) as usize)
    }

    /// The tiles of a piece. With experts, it is the most that any routing fills.
    fn tiles(&self, shape: &Shape, Size { batches, rows, columns, .. }: Size, experts: Option<usize>) -> usize {
        let down = match experts {
            Some(experts) => Grouping::max_tiles(batches * rows, experts, self.tiling.rows),
            None => batches.saturating_mul(rows.div_ceil(self.tiling.rows as usize)),
        };
        down.saturating_mul(self.tiles_across(shape, columns))
    }

    /// For a piece of that size, which binds that many experts.
    pub fn partition(&self, shape: &Shape, size: Size, experts: Option<usize>, hardware: Hardware) -> Partition {
        // Stream-K would give a row different sums in different tiles, and the order of experts' rows varies.
        let is_unstable = experts.is_some() && self.schedule == Schedule::StreamK;
        let schedule = if is_unstable { Schedule::Whole } else { self.schedule };
        schedule.partition(self.tiling, self.tiles(shape, size, experts), size.depth, hardware)
    }

    /// In nanoseconds.
    pub fn estimate(&self, shape: &Shape, hardware: Hardware) -> f32 {
        let (tiling, costs, units) = (self.tiling, &hardware.class.costs, hardware.units as f32);
        let Size { batches, rows, columns, depth } = shape.size;
        let (matrices, tiles) = match shape.experts {
            None => (batches as f32, self.tiles(shape, shape.size, None)),
            Some(experts) => {
                let (used, down) = even_routing(batches * rows, experts, tiling.rows);
                (used, down * self.tiles_across(shape, columns))
            }
        };
        let partition = self.schedule.partition(tiling, tiles, depth, hardware);
        let all_rows = batches as f32 * rows as f32;
        let elements = [all_rows, matrices * columns as f32].map(|lines| lines * depth as f32);
        let bytes = |storage: Storage, elements: f32| {
            elements * storage.dtype.block_bytes() as f32 / storage.dtype.block_len() as f32
        };

        // The unit with the most workgroups sets the time.
        let wave_time = |workgroups: usize, steps: usize| {
            let on_unit = workgroups.div_ceil(hardware.units);
            let rounds = on_unit.div_ceil(tiling.speed.resident as usize) as f32;
            let tile = (tiling.rows * tiling.columns) as f32;
            let work = tile * (steps as f32 * tiling.depth as f32 / tiling.speed.rate as f32 + costs.output);
            on_unit as f32 * work + rounds * (steps as f32 * tiling.speed.latency as f32 + costs.workgroup)
        };
        let summing = wave_time(partition.shares, partition.split_steps)
            + wave_time(tiles - partition.split_tiles, partition.steps);
        let gates = shape.weight_lines() as f32 / columns as f32;
        let fused_gates = if tiling.fuses_gate() { gates } else { 1.0 };
        let reading =
            (bytes(shape.a, elements[0]) + fused_gates * bytes(shape.b, elements[1])) / (costs.bandwidth * units);
        let mut time = costs.dispatch + summing.max(reading);

        if partition.is_split() {
            let share = (tiling.rows as usize).min(rows * if shape.experts.is_some() { batches } else { 1 })
                * tiling.columns as usize;
            let shares_of_tile = partition.shares as f32 / partition.split_tiles as f32;
            time += (partition.shares * share) as f32 * costs.partial / units;
            time += if partition.merges_in_place {
                costs.arrival + shares_of_tile * share as f32 * costs.partial
            } else {
                costs.dispatch
            };
        }
        let packed = [shape.a, shape.b].into_iter().zip(elements).zip(tiling.intended(shape));
        let packing = packed.filter_map(|((storage, elements), intended)| {
            Some(bytes(storage, elements) + elements * intended.packed_as?.block_bytes() as f32)
        });
        let preparing = packing.reduce(|a, b| a + b).or(shape.experts.map(|_| 0.0));
        time += preparing.map_or(0.0, |bytes| costs.dispatch + bytes / (costs.bandwidth * units));
        time * gates / fused_gates + costs.dispatch * (u32::from(shape.has_norm) + shape.later_steps) as f32
    }
}

/// The experts that are expected to be chosen at all, and their tiles, if every expert is as likely as any other.
fn even_routing(choices: usize, experts: usize, tile_rows: u32) -> (f32, usize) {
    let used = experts as f32 * (1.0 - (1.0 - 1.0 / experts as f32).powf(choices as f32));
    // An expert's last tile is half full on average, unless it has only the one.
    let tiles_each = (choices as f32 / used / tile_rows as f32 + 0.45).max(1.0);
    (used, (used * tiles_each).ceil() as usize)
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/", self.tiling)?;
        match self.schedule {
            Schedule::Whole => f.write_str("whole"),
            Schedule::SplitK { splits, in_place } => {
                write!(f, "split{splits}_{}", if in_place { "in_place" } else { "merged" })
            }
            Schedule::StreamK => f.write_str("stream"),
        }
    }
}
