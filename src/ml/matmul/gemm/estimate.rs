//! The cost model of a GEMM. It only has to rank plans, and its measured figures come from the device's class.

#![forbid(unsafe_code)]

use super::Plan;
use super::schedule::Partition;
use super::tiling::Kernel;
use crate::ml::DType;
use crate::ml::matmul::Hardware;
use crate::ml::matmul::shape::{Shape, Size};

/// The bytes of the widest load. Blocks whose size is not a multiple of this take extra loads and shifts.
const WIDEST_LOAD: usize = 16;

impl Plan {
    /// In nanoseconds.
    pub fn estimate(&self, shape: &Shape, hardware: Hardware) -> f32 {
        let (tiling, costs, units) = (self.tiling, &hardware.class.costs, hardware.units as f32);
        let Size { batches, rows, columns, k_len } = shape.size;
        let (matrices, tiles) = match shape.experts {
            None => (batches as f32, self.tiles(shape, shape.size, None)),
            Some(experts) => {
                let (used, down) = even_routing(batches * rows, experts, tiling.rows);
                (used, down * self.tiles_across(shape, columns))
            }
        };
        let partition = self.schedule.partition(tiling, tiles, k_len, hardware);
        let packed_as = tiling.intended(shape).map(|intended| intended.packed_as);

        // A kernel that does not fuse the gate runs twice.
        let gates = shape.weight_lines() as f32 / columns as f32;
        let fused_gates = if tiling.fuses_gate() { gates } else { 1.0 };
        let a_elements = batches as f32 * rows as f32 * k_len as f32;
        let b_elements = fused_gates * matrices * columns as f32 * k_len as f32;
        let operands = [(shape.a.dtype, a_elements), (shape.b.dtype, b_elements)];
        let moving = |dtype: DType, elements: f32| costs.moving(dtype, elements / units);
        let reading = operands.iter().map(|&(dtype, elements)| moving(dtype, elements)).sum();
        let summing = self.summing(shape, packed_as, partition, hardware);

        // Packing the operands and grouping the experts' rows count as one dispatch.
        let packing = operands.iter().zip(packed_as);
        let packing =
            packing.filter_map(|(&(from, elements), to)| Some(moving(to?, elements) + moving(from, elements)));
        let preparing = packing.reduce(|a, b| a + b).or(shape.experts.map(|_| 0.0));
        let preparing = preparing.map_or(0.0, |time| costs.dispatch + time);

        let one_run = preparing + costs.kernel(summing, reading) + self.merging(shape, partition, hardware);
        one_run * gates / fused_gates + costs.dispatch * (u32::from(shape.has_norm) + shape.other_steps) as f32
    }

    /// The compute time of the unit that has the most workgroups, ignoring memory bandwidth.
    fn summing(&self, shape: &Shape, packed_as: [Option<DType>; 2], partition: Partition, hardware: Hardware) -> f32 {
        let (tiling, costs, size) = (self.tiling, &hardware.class.costs, shape.size);
        let (rows, columns) = (tiling.rows as f32, tiling.columns as f32);
        let is_direct = matches!(tiling.kernel, Kernel::Direct(_));
        let converts_a = is_direct && shape.a.dtype == DType::F32 && packed_as[0].is_none();
        let b = packed_as[1].unwrap_or(shape.b.dtype);
        let realigns_b = b.is_quantized() && !b.block_bytes().is_multiple_of(WIDEST_LOAD);
        let converting = if converts_a { rows * costs.conversion } else { 0.0 };
        let realigning = if realigns_b { columns * costs.unaligned_weight } else { 0.0 };
        let step = tiling.k_len as f32 * (rows * columns / tiling.speed.rate as f32 + converting + realigning);
        let step_latency =
            tiling.speed.latency as f32 + if is_direct && b == DType::Bf16 { costs.direct_bf16_step } else { 0.0 };
        let outputs = size.batches as f32 * size.rows as f32 * size.columns as f32 / partition.tiles.max(1) as f32;

        let waves = |workgroups: usize, steps: usize, overhead: f32| {
            let on_unit = workgroups.div_ceil(hardware.units);
            let rounds = on_unit.div_ceil(tiling.speed.resident as usize);
            let work = steps as f32 * step + outputs * costs.output;
            let latency = steps as f32 * step_latency + costs.workgroup + overhead;
            on_unit as f32 * work + rounds as f32 * latency
        };
        let spans_tiles = partition.is_streamed && !partition.steps.is_multiple_of(partition.split_steps);
        let split = waves(partition.shares, partition.split_steps, if spans_tiles { costs.second_tile } else { 0.0 });
        let whole = waves(partition.tiles - partition.split_tiles, partition.steps, 0.0);
        (split + whole) * if partition.is_streamed { costs.streaming_slowdown } else { 1.0 }
    }

    /// The time to add up the partial sums of the split tiles.
    fn merging(&self, shape: &Shape, partition: Partition, hardware: Hardware) -> f32 {
        if !partition.is_split() {
            return 0.0;
        }
        let costs = &hardware.class.costs;
        let rows = shape.size.rows * if shape.experts.is_some() { shape.size.batches } else { 1 };
        let sums = partition.shares as f32 * rows.min(self.tiling.rows as usize) as f32 * self.tiling.columns as f32;
        let in_place = costs.arrival + sums / partition.split_tiles as f32 * costs.merged_sum;
        sums * costs.partial / hardware.units as f32 + if partition.merges_in_place { in_place } else { costs.dispatch }
    }
}

/// The expected numbers of experts in use and of their tiles, if every expert is equally likely.
fn even_routing(choices: usize, experts: usize, tile_rows: u32) -> (f32, usize) {
    let used = experts as f32 * (1.0 - (1.0 - 1.0 / experts as f32).powf(choices as f32));
    // An expert's last tile is half full on average, unless it has only the one.
    let tiles_each = (choices as f32 / used / tile_rows as f32 + 0.45).max(1.0);
    (used, (used * tiles_each).ceil() as usize)
}
