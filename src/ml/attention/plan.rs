//! Which kernel runs, and in what shape.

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

/// In order of preference: the first that suits is taken. Those that always have a better one before them are there for
/// the benchmark's sweep. The numbers are `Decode`'s fields.
const DECODE: &[Decode] = &[
    decode(256, 4, 2, 4),
    decode(128, 4, 4, 4),
    decode(256, 4, 1, 2),
    decode(256, 2, 2, 4),
    decode(256, 2, 4, 8),
    decode(256, 1, 4, 4),
    decode(128, 4, 3, 8),
    decode(128, 2, 6, 2),
    decode(512, 4, 1, 2),
    decode(512, 4, 1, 4),
    decode(512, 2, 2, 1),
];

/// Likewise. The numbers are the subgroups, the rows and the keys of a block, and the heads that run together.
const PREFILL: &[Prefill] = &[
    prefill(Path::Workgroup, 4, 64, 64, 8),
    prefill(Path::Workgroup, 4, 64, 32, 8),
    prefill(Path::Workgroup, 4, 64, 128, 8),
    prefill(Path::Workgroup, 4, 128, 64, 8),
    prefill(Path::Workgroup, 8, 128, 32, 8),
    prefill(Path::Workgroup, 8, 128, 64, 8),
    prefill(Path::Workgroup, 8, 128, 64, 32),
    prefill(Path::Workgroup, 8, 128, 128, 8),
    prefill(Path::Workgroup, 8, 64, 128, 8),
    prefill(Path::Converted, 8, 128, 64, 8),
    prefill(Path::Converted, 8, 128, 64, 32),
    prefill(Path::Converted, 8, 128, 32, 8),
    prefill(Path::Converted, 4, 64, 64, 8),
    prefill(Path::Converted, 4, 128, 32, 8),
    prefill(Path::Converted, 4, 64, 32, 8),
    prefill(Path::Converted, 4, 128, 16, 8),
    prefill(Path::Converted, 4, 128, 64, 8),
    prefill(Path::Subgroup, 8, 128, 64, 8),
    prefill(Path::Subgroup, 4, 64, 32, 8),
    prefill(Path::Subgroup, 8, 64, 32, 8),
    prefill(Path::Subgroup, 2, 32, 16, 8),
    prefill(Path::Subgroup, 4, 32, 16, 8),
    prefill(Path::Subgroup, 1, 64, 64, 8),
    prefill(Path::Plain, 0, 64, 32, 8),
    prefill(Path::Plain, 0, 32, 32, 8),
];

const fn decode(workgroup: u32, group: u32, per_unit: u32, short_tiles: u32) -> Decode {
    Decode { workgroup, group, per_unit, short_tiles }
}

const fn prefill(path: Path, subgroups: u32, rows: u32, columns: u32, heads_together: u32) -> Prefill {
    Prefill { path, subgroups, rows, columns, heads_together }
}

#[derive(Clone, Copy, Debug)]
pub enum Plan {
    Decode(Decode),
    Prefill(Prefill),
}

/// One of the ways in which attention can run. It prints as a word that starts with its path: `decode`, `workgroup`,
/// `converted`, `subgroup` or `plain`.
#[derive(Clone, Copy, Debug)]
pub struct AttentionPlan(Plan);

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
            Plan::Prefill(Prefill { path, subgroups, rows, columns, heads_together }) => {
                write!(f, "{}({subgroups},{rows},{columns},{heads_together})", format!("{path:?}").to_lowercase())
            }
        }
    }
}

/// Decoding is also the last resort for many rows, since it alone takes a cache in pieces.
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
    let mut plans = prefill.copied().map(Plan::Prefill).chain(DECODE.iter().copied().map(Plan::Decode));
    // Where none suits, the device is below Vulkan's least limits, and the kernel's error names the limit.
    Ok(plans.find(suits).unwrap_or(Plan::Decode(DECODE[0])))
}
