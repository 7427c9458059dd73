//! Chooses the attention kernel and its tiling.

#![forbid(unsafe_code)]

use super::{
    decode::Decode,
    operands::Operands,
    prefill::{Path, Prefill},
};
use crate::{Result, ml::call::Call};
use std::fmt;

/// Up to this many rows, the prefill kernels would have too few workgroups and mostly empty tiles.
const MAX_DECODED_ROWS: usize = 16;

/// The numbers are `Decode`'s fields. The first plan is for a small problem, whose latency is lower if each query head
/// has its own workgroups. The second is for all other problems, and suits any device. The third is only for the
/// benchmark's sweep. On an H100, in µs:
///
/// | Heads × keys × size | First | Second | Third |
/// | --- | --- | --- | --- |
/// | 9 × 400 of 2048 × 64 | 6.8 | 7.7 | 8.9 |
/// | 32 × 8192 × 128 | 36.0 | 21.9 | 22.6 |
const DECODE: &[Decode] = &[decode(256, 1, 4, 4), decode(128, 4, 4, 4), decode(256, 4, 1, 2)];

/// A problem is small if its heads and rows read at most this many key elements: between the two cases above.
const MAX_SMALL_READS: usize = 1 << 22;

/// In order of preference: the first that suits is taken. The numbers are the subgroups, and the rows and the keys of a
/// block. The comments are TFLOP/s on an H100, for 32 causal heads of 4096 rows. The plans without a figure are for
/// devices with less shared memory, or other cooperative-matrix shapes.
const PREFILL: &[Prefill] = &[
    Prefill { least_size: 72, ..prefill(Path::Subgroup, 8, 128, 64) }, // 251 at a size of 128, and 171 at 64
    prefill(Path::Subgroup, 4, 64, 64),                                // 208 at either
    prefill(Path::Subgroup, 4, 64, 32),                                // 141 at 256
    prefill(Path::Subgroup, 2, 32, 16),
    prefill(Path::Subgroup, 4, 32, 16),
    prefill(Path::Subgroup, 1, 64, 64),
    // For wide heads. At a size of 576, the first takes 48 KiB of shared memory and the second 29 KiB.
    Prefill { slices: 4, ..prefill(Path::Subgroup, 8, 32, 16) },
    Prefill { slices: 4, ..prefill(Path::Subgroup, 4, 16, 16) },
    // For Intel's Xe2, whose fragments have 8 rows, and whose registers hold only a slice of an ordinary head.
    Prefill { slices: 4, ..prefill(Path::Subgroup, 16, 32, 16) },
    prefill(Path::Plain, 0, 32, 32), // 15 at 128
    prefill(Path::Plain, 0, 16, 32),
];

const fn decode(workgroup: u32, group: u32, per_unit: u32, short_tiles: u32) -> Decode {
    Decode { workgroup, group, per_unit, short_tiles }
}

const fn prefill(path: Path, subgroups: u32, rows: u32, columns: u32) -> Prefill {
    Prefill { path, subgroups, rows, columns, slices: 1, least_size: 0 }
}

#[derive(Clone, Copy, Debug)]
pub enum Plan {
    Decode(Decode),
    Prefill(Prefill),
}

/// One of the ways in which attention can run. It prints as a word that starts with its path: `decode`, `subgroup`
/// or `plain`.
#[derive(Clone, Copy, Debug)]
pub struct AttentionPlan(Plan);

#[cfg(feature = "unstable")]
impl AttentionPlan {
    /// Every plan, those for prefill first.
    pub fn all() -> impl Iterator<Item = Self> {
        PREFILL.iter().copied().map(Plan::Prefill).chain(DECODE.iter().copied().map(Plan::Decode)).map(Self)
    }
}

impl fmt::Display for AttentionPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Plan::Decode(Decode { workgroup, group, per_unit, short_tiles }) => {
                write!(f, "decode({workgroup},{group},{per_unit},{short_tiles})")
            }
            Plan::Prefill(Prefill { path, subgroups, rows, columns, .. }) => {
                write!(f, "{}({subgroups},{rows},{columns})", format!("{path:?}").to_lowercase())
            }
        }
    }
}

/// The decode kernel is also the fallback for many rows, since only it can split a cache over several dispatches.
pub fn choose(call: Call, operands: &Operands, forced: Option<AttentionPlan>) -> Result<Plan> {
    let suits = |plan: &Plan| match plan {
        Plan::Decode(plan) => plan.suits(call.device().caps()),
        Plan::Prefill(plan) => plan.suits(call.device(), operands),
    };
    if let Some(forced) = forced {
        call.ensure(suits(&forced.0), format_args!("the plan {forced} does not suit this device or these tensors"))?;
        return Ok(forced.0);
    }
    let has_many_rows = operands.extent()[2] > MAX_DECODED_ROWS;
    let prefill = PREFILL.iter().filter(|plan| has_many_rows && plan.is_worthwhile(call.device(), operands));
    let keys = operands.capacity().saturating_mul(operands.sizes()[0] as usize);
    let is_small = operands.extent().into_iter().fold(keys, usize::saturating_mul) <= MAX_SMALL_READS;
    let decode = &DECODE[usize::from(!is_small)..];
    let mut plans = prefill.copied().map(Plan::Prefill).chain(decode.iter().copied().map(Plan::Decode));
    // If no plan suits, the device is below Vulkan's minimum limits, and the kernel's error names the limit.
    Ok(plans.find(suits).unwrap_or(Plan::Decode(DECODE[1])))
}
