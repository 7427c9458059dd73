//! What a matmul needs to know about a kind of device: its tilings, their speeds, and its limits. No other code of the
//! engine holds a figure that was measured on a device.

#![forbid(unsafe_code)]

mod apple;
mod intel;
mod nvidia;
mod other;
mod software;
mod tests;
mod wave32;
mod wave64;

use super::gemm::tiling::Intake::{self, Converted, HighLow, Packed};
use super::gemm::tiling::Staging::{self, Float, Int8, Int16};
use super::gemm::tiling::{Direct, Kernel, Speed, Tiling};
use crate::ml::DType;
use crate::{Caps, Device, DeviceClass};

/// When compute and memory traffic overlap, this fraction of the shorter one is not hidden.
const EXPOSED_SHARE: f32 = 0.1;

#[derive(Debug)]
pub struct Class {
    pub tilings: &'static [Tiling],
    /// Whether fragments are expected to have the layout of NVIDIA's `mma.sync`. The kernel checks that.
    pub has_mma_layout: bool,
    /// Whether the GEMMs keep their loops rolled and do not prefetch, which saves registers.
    pub rolls_loops: bool,
    /// The longest range of K for one workgroup, which bounds its running time.
    pub max_workgroup_k: usize,
    /// The scratch memory for one packed operand. More fills a large GPU better, and less stays in its cache.
    pub panel_bytes: u64,
    pub costs: Costs,
    pub gemv: GemvRules,
}

/// The cost model's figures. Times are in nanoseconds, and rates are for one compute unit.
#[derive(Debug)]
pub struct Costs {
    /// A small dispatch with its barrier.
    pub dispatch: f32,
    /// Bytes from memory in a nanosecond.
    pub bandwidth: f32,
    /// The latency of starting and ending a workgroup.
    pub workgroup: f32,
    /// The epilogue of one output element.
    pub output: f32,
    /// Converting one element of A from `f32` in a GEMM's loop.
    pub conversion: f32,
    /// The extra time for each weight in a GEMM, if its blocks are not aligned for the widest loads.
    pub unaligned_weight: f32,
    /// The latency that `bf16` operands add to each step of `gemm_direct.comp`.
    pub direct_bf16_step: f32,
    /// Storing one partial sum of a split tile, and loading it again.
    pub partial: f32,
    /// Finding the last workgroup of a split tile, and then that workgroup's time for each partial sum.
    pub arrival: f32,
    pub merged_sum: f32,
    /// The extra time of stream-K if a workgroup's share spans two tiles.
    pub second_tile: f32,
    /// How much slower every tile is in a kernel that has stream-K's loop over tiles.
    pub streaming_slowdown: f32,
    pub gemv: GemvCosts,
}

#[derive(Debug)]
pub struct GemvCosts {
    /// Multiply-adds in a nanosecond.
    pub float_rate: f32,
    pub quantized_rate: f32,
    /// Dequantizing one weight, in an ordinary format and in a costly one.
    pub decoding: [f32; 2],
    /// Loading one element of a vector, which every workgroup does.
    pub staging: f32,
    /// Reducing and finishing one sum.
    pub output: f32,
    /// On cooperative matrices: multiplying one weight, as one `f16` and as two, and loading one element of a vector.
    pub matrix_weight: [f32; 2],
    pub matrix_staging: f32,
}

impl Costs {
    /// The time in which one compute unit reads or writes that many elements.
    pub fn moving(&self, dtype: DType, elements: f32) -> f32 {
        elements * dtype.block_bytes() as f32 / dtype.block_len() as f32 / self.bandwidth
    }

    /// The time of a dispatch, given the separate times of its arithmetic and its memory traffic, which mostly overlap.
    pub fn kernel(&self, computing: f32, moving: f32) -> f32 {
        self.dispatch + computing.max(moving) + EXPOSED_SHARE * computing.min(moving)
    }
}

/// The thresholds by which a GEMV sizes its *lane groups*: the invocations that share a few weight rows.
#[derive(Clone, Copy, Debug)]
pub struct GemvRules {
    /// Whether each lane takes whole rows, where those are short and fill a workgroup.
    pub prefers_whole_rows: bool,
    /// Three counts of invocations for each compute unit: those that can be resident, those that keep it busy, and
    /// those that are launched to loop over a quantized matrix if lane groups take four rows each.
    pub unit_invocations: usize,
    pub filling_invocations: usize,
    pub striding_invocations: u32,
    /// The weight rows that fill the device even if lane groups take four each.
    pub plentiful_rows: usize,
    pub float_lanes: FloatLanes,
    /// The lanes and the rows of the lane groups for quantized weights, the cheapest first.
    pub quantized_lane_groups: &'static [(u32, u32)],
    /// From this many quantized activations, in units of 32 over all vectors, staging is much of a workgroup's work.
    pub long_vector_pairs: usize,
    /// For a costly format, the last iteration is spread over all workgroups if utilization is below this percentage.
    pub least_iteration_percent: usize,
    /// On cooperative matrices: the fewest groups of 16 weight rows in a workgroup, where there is a norm.
    pub least_matrix_groups: usize,
    /// The formats with blocks of 32 that gain from 16-byte loads.
    pub widely_loaded: &'static [DType],
    /// The formats that gain from a prefetch with no branch around it, where a workgroup loops over the rows.
    pub prefetched_past_end: &'static [DType],
    pub limits: GemvLimits,
}

/// The largest GEMV that compiles without register spills. Every tiling is clamped to these limits.
#[derive(Clone, Copy, Debug)]
pub struct GemvLimits {
    /// A wider workgroup leaves each invocation fewer registers.
    pub workgroup: u32,
    /// The activation vectors that share one pass over float weights, and over quantized ones.
    pub float_vectors: u32,
    pub quantized_vectors: u32,
    /// With more vectors than this, an invocation sums two weight rows and never four.
    pub vectors_with_four_rows: u32,
}

impl GemvLimits {
    pub fn vectors(self, weights: DType) -> u32 {
        if weights.is_quantized() { self.quantized_vectors } else { self.float_vectors }
    }
}

/// The most lanes in a lane group for float weights.
#[derive(Clone, Copy, Debug)]
pub struct FloatLanes {
    /// For a GEMV whose workgroups are all resident at once.
    pub resident: u32,
    pub usual: u32,
    /// For several vectors and many rows.
    pub narrow: u32,
}

/// A device, as far as a plan depends on it.
#[derive(Clone, Copy, Debug)]
pub struct Hardware<'a> {
    pub class: &'static Class,
    pub caps: &'a Caps,
    pub units: usize,
}

impl<'a> Hardware<'a> {
    pub fn of(device: &'a Device) -> Self {
        let (caps, entry) = (device.caps(), device.caps().entry());
        let class = match entry.class {
            DeviceClass::Nvidia => &nvidia::CLASS,
            DeviceClass::Software => &software::CLASS,
            DeviceClass::AmdGcn => &wave64::CLASS,
            DeviceClass::Intel => &intel::XE,
            DeviceClass::IntelXe2 => &intel::XE2,
            DeviceClass::Apple => &apple::CLASS,
            _ if entry.registers >= wave32::REGISTERS => &wave32::CLASS,
            _ => &other::CLASS,
        };
        Self { class, caps, units: entry.compute_units as usize }
    }
}

// Constructors for the tables of tilings. `tile` is M, N and K, and `speed` is the fields of `Speed` in order.

const fn tiling(
    kernel: Kernel,
    [rows, columns, k_len]: [u32; 3],
    subtile: [u32; 2],
    stages: u32,
    speed: [u32; 3],
) -> Tiling {
    let [rate, latency, resident] = speed;
    assert!(rows % subtile[0] == 0 && columns % subtile[1] == 0 && matches!(stages, 1 | 2));
    Tiling { kernel, rows, columns, k_len, subtile, stages, speed: Speed { rate, latency, resident } }
}

const fn registers(tile: [u32; 3], subtile: [u32; 2], stages: u32, speed: [u32; 3]) -> Tiling {
    let (down, across, blocks) = (tile[0] / subtile[0], tile[1] / subtile[1], (tile[0] + tile[1]) * tile[2] / 16);
    assert!(down % 4 == 0 && across % 8 == 0 && matches!(tile[2], 8 | 16 | 32));
    assert!(subtile[0] <= 16 && subtile[1] <= 16 && blocks <= 4 * down * across);
    tiling(Kernel::Registers, tile, subtile, stages, speed)
}

const fn shared(tile: [u32; 3], subtile: [u32; 2], stages: u32, speed: [u32; 3]) -> Tiling {
    let subgroups = tile[0] / subtile[0] * (tile[1] / subtile[1]);
    assert!(subgroups.is_power_of_two() && tile[1].is_power_of_two() && tile[2].is_power_of_two());
    // Every round of loads is full, with subgroups of up to 32.
    assert!(tile[0].is_power_of_two() || (tile[0] * tile[2] / 8).is_multiple_of(32 * subgroups));
    tiling(Kernel::Shared, tile, subtile, stages, speed)
}

const fn runs(staging: Staging, tile: [u32; 3], subtile_rows: u32, speed: [u32; 3]) -> Tiling {
    let (runs, invocations) = (tile[2] / 16, tile[0] / subtile_rows * (tile[1] / 8));
    assert!(subtile_rows <= 8 && tile[0] * runs <= 4 * invocations);
    assert!(!matches!(staging, Float) || tile[0] * runs <= 64 && tile[1] * runs <= 128);
    tiling(Kernel::Runs(staging), tile, [subtile_rows, 8], 1, speed)
}

const fn direct(direct: Direct, tile: [u32; 3], subtile: [u32; 2], stages: u32, speed: [u32; 3]) -> Tiling {
    let chunks = tile[2] / direct.slices / 64;
    assert!((matches!(chunks, 2 | 4) || chunks == 1 && !direct.quantized) && chunks.is_multiple_of(direct.parts));
    assert!(if matches!(direct.intake, HighLow) { tile[0] == 8 } else { subtile[0].is_multiple_of(16) });
    tiling(Kernel::Direct(direct), tile, subtile, stages, speed)
}

const fn floats(
    intake: Intake,
    tile: [u32; 3],
    subtile: [u32; 2],
    [slices, parts, stages]: [u32; 3],
    speed: [u32; 3],
) -> Tiling {
    direct(Direct { quantized: false, intake, slices, parts }, tile, subtile, stages, speed)
}

const fn quantized(
    intake: Intake,
    tile: [u32; 3],
    subtile: [u32; 2],
    [slices, parts, stages]: [u32; 3],
    speed: [u32; 3],
) -> Tiling {
    direct(Direct { quantized: true, intake, slices, parts }, tile, subtile, stages, speed)
}
