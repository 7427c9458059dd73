//! The decode kernel, which splits the cache among workgroups: the host side of `attention_decode.comp`.
//!
//! The grid is sized for the cache's capacity, and the kernel uses only as many workgroups as the length needs. The
//! last workgroup to finish merges the partial results. A second dispatch merges them instead if the cache takes
//! several dispatches, or if the device does not guarantee that one workgroup sees another's writes.
//!
//! A *member* is one row of one query head, and a *group* is the members that share a workgroup's loads.

use super::operands::Operands;
use crate::ml::{
    call::Call,
    counters::Counters,
    device::{can_hand_over, can_size_arrays, wants_compact_code},
    shaders::attention_decode::{Buffers, Constants, Kernel},
};
use crate::{Buffer, Caps, DeviceClass, Limit, Result};

/// The workgroup size for which the shader's arrays are sized by default, and their bytes for each invocation.
const DEFAULT_ROOM: u32 = 128;
const SHARED_BYTES_EACH: u64 = 88;

/// The most invocations that share a key.
const MAX_LANES: u32 = 32;

/// Each member of a group takes about 40 registers for a wide head, beside the 80 of the loads in flight.
const MAX_WIDE_GROUP: u32 = 2;

/// With fewer registers than this, a workgroup takes fewer members, and has fewer loads in flight.
const AMPLE_REGISTERS: u32 = 256;

/// The merge loads this many partial results in two rounds.
const MAX_SPLITS: usize = 32;

/// The most tiles for a workgroup in one dispatch, which keeps it short and far from lavapipe's limit on loops.
const MAX_TILES: usize = 256;

/// The most FLOPs in one dispatch of this kernel, which is slow on many rows: a fifth of a second on a weak GPU.
const MAX_EFFORT: u64 = 1 << 34;

/// The shader's `STAGE`s.
const WHOLE: u32 = 0;
const PIECE: u32 = 1;
const MERGE: u32 = 2;

/// A software device splits the cache as if it had this many compute units, so that the tests reach the merge.
const SOFTWARE_UNITS: u32 = 32;

#[derive(Clone, Copy, Debug)]
pub struct Decode {
    pub workgroup: u32,
    /// The most query heads and rows that share a workgroup's loads: up to 4.
    pub group: u32,
    /// The workgroups to aim at for each compute unit.
    pub per_unit: u32,
    /// A cache of up to this many tiles is not split.
    pub short_tiles: u32,
}

impl Decode {
    pub fn suits(&self, caps: &Caps) -> bool {
        (self.workgroup == DEFAULT_ROOM || can_size_arrays(caps))
            && self.workgroup <= caps.max_workgroup_size()[0]
            && u64::from(self.workgroup) * SHARED_BYTES_EACH <= caps.limit(Limit::SharedMemorySize)
    }

    pub fn run(&self, call: Call, operands: &Operands) -> Result<()> {
        let most_members = match call.device().caps().entry() {
            // ANV spills with a second member.
            entry if matches!(entry.class, DeviceClass::Intel | DeviceClass::IntelXe2) => 1,
            entry if entry.registers < AMPLE_REGISTERS => 2,
            _ => self.group,
        };
        Self { group: self.group.min(most_members), ..*self }.run_in_parts(call, operands)
    }

    fn run_in_parts(&self, call: Call, operands: &Operands) -> Result<()> {
        // Using half the binding range leaves room for the other heads, if the heads are interleaved in memory.
        let (capacity, most) = (operands.capacity(), operands.keys_that_bind());
        let keys = if capacity <= most { capacity } else { most.div_ceil(2) };
        let max_effort = call.device().caps().entry().max_dispatch_flops(false).min(MAX_EFFORT);
        let is_too_large =
            |part: &Operands| part.effort(keys) > max_effort || self.slot_floats(part) * size_of::<f32>() > part.room;
        operands.each_part(keys, &is_too_large, &|part| self.run_part(call, part, keys))
    }

    /// The members in a group, and the groups for each KV head. The members are spread evenly over the groups.
    fn groups(&self, part: &Operands) -> (usize, usize) {
        let members = part.heads_per_key() * part.extent()[2];
        let most = if part.is_wide() { self.group.min(MAX_WIDE_GROUP) } else { self.group };
        let groups = members.div_ceil(most as usize);
        (members.div_ceil(groups), groups)
    }

    /// The scratch memory of one split.
    fn slot_floats(&self, part: &Operands) -> usize {
        let ((group, groups), slot) = (self.groups(part), part.sizes()[1].next_multiple_of(4) as usize + 4);
        part.extent()[0] * part.kv_heads() * groups * group * slot
    }

    /// Runs a part, binding at most `keys` keys in each dispatch.
    fn run_part(&self, call: Call, part: &Operands, keys: usize) -> Result<()> {
        let (caps, capacity) = (call.device().caps(), part.capacity());
        let lanes = part.largest_size().div_ceil(8).next_power_of_two().clamp(8, MAX_LANES);
        let tile = (4 * self.workgroup / lanes) as usize;
        let short = self.short_tiles as usize * tile;

        let (group, groups) = self.groups(part);
        let (batch, groups) = (part.extent()[0], part.kv_heads() * groups);
        let units = if wants_compact_code(caps) { SOFTWARE_UNITS } else { caps.entry().compute_units };
        let wanted = (units * self.per_unit) as usize / (batch * groups);
        let splits = if capacity <= short.min(keys) {
            // A short cache is not split. Each member gets its own workgroup, or else one workgroup takes the group.
            if wanted >= group { group } else { 1 }
        } else {
            let fitting = part.room / size_of::<f32>() / self.slot_floats(part);
            wanted.min(keys.div_ceil(tile)).min(fitting).clamp(1, MAX_SPLITS)
        };
        let step = keys.min(splits * tile * MAX_TILES).max(1);
        let is_split = step < capacity || splits > 1 && capacity > short;
        let merges_later = is_split && (step < capacity || !can_hand_over(caps));

        // lavapipe takes seconds to compile the unrolled loads, and gains nothing by them.
        let at_once = if wants_compact_code(caps) {
            2
        } else if caps.entry().registers < AMPLE_REGISTERS {
            4
        } else {
            16
        };
        let constants = Constants {
            workgroup_size_x: self.workgroup,
            room: self.workgroup,
            lanes,
            group: group as u32,
            short: short as u32,
            stage: if merges_later { PIECE } else { WHOLE },
            at_once,
            splits: is_split,
            values_in_keys: part.is_wide() && part.has_values_in_keys(),
            ..part.constants()
        };
        let kernel = Kernel::new(call.device(), constants)?;
        let merger = merges_later.then(|| Kernel::new(call.device(), Constants { stage: MERGE, ..constants }));
        let merger = merger.transpose()?;

        // SAFETY: the kernel writes each slot before it merges or resumes it.
        let slots = is_split.then(|| unsafe { call.stream.uninit::<f32>(splits * self.slot_floats(part)) });
        let counters = (is_split && !merges_later).then(|| Counters::new(call, batch * groups));
        let (mut slots, mut counters) = (slots.transpose()?, counters.transpose()?);
        let (slots, counters) =
            (slots.as_mut().map(Buffer::view_mut), counters.as_mut().map(Counters::view_mut).transpose()?);

        let dispatch = |kernel: &Kernel, first_key: usize, bound: &Operands, width: usize| {
            let buffers = Buffers { slots, counters, ..bound.buffers() };
            let launch = kernel.launch(call.stream, buffers, bound.push(first_key, capacity, splits));
            let launch = bound.work().map_or(launch, |(bytes, flops)| launch.work(bytes, flops));
            // SAFETY: the kernel stays within the shapes in its push constants, whatever the length is. It touches
            // `splits` slots for each member of each group, a counter for each group, and no optional buffer that is
            // unbound.
            unsafe { launch.dispatch([width, groups, batch].map(|side| side as u32)) }
        };
        // An empty cache is one piece, since the output must be written.
        for first in (0..capacity.max(1)).step_by(step) {
            dispatch(&kernel, first, &part.with_keys(first..capacity.min(first + step))?, splits)?;
        }
        merger.map_or(Ok(()), |merger| dispatch(&merger, 0, &part.with_keys(0..0)?, 1))
    }
}
