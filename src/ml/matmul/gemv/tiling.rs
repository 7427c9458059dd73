//! How a GEMV is divided among invocations.

#![forbid(unsafe_code)]

use super::matrices::Division;
use super::{MAX_VECTORS, vectors};
use crate::ml::device::{can_size_arrays, has_short_loops};
use crate::ml::lane_group::{LaneGroup, subgroup, widest_workgroup};
use crate::ml::matmul::class::GemvRules;
use crate::ml::matmul::problem::Piece;
use crate::ml::matmul::shape::Shape;
use crate::ml::matmul::{Hardware, Precision};
use crate::ml::strided::VEC4_LEN;
use crate::ml::{DType, call::Call};
use crate::{Caps, Feature, Limit, Result, Workaround};
use std::fmt;

/// The clusters of lanes whose sums `finish.glsl` has room for, and the bytes that they take.
const MAX_CLUSTERS: u32 = 128;
const SUMS_BYTES: u64 = 128 * 24;

/// A lane that adds more terms than this uses compensated summation: see `compensated.glsl`.
const MAX_PLAIN_TERMS: usize = 64;

/// What lavapipe's limit of 65,535 loop iterations leaves for the slow paths, beside the longest main loop.
const MAX_SLOW_ITERATIONS: usize = 48_000;

/// The vec4s of an update that an invocation loads at once, if each is one load.
const UPDATE_STEPS: u32 = 4;

/// With integer dot products, this many invocations stage a *pair of runs*: 32 activations, with a scale per 16.
const STAGING_INVOCATIONS: usize = 4;

/// A staged pair of runs with integer dot products takes this much of the shared memory.
const STAGED_PAIR_BYTES: u64 = 2 * (32 + 8 + 4);

/// The requested parameters of a GEMV kernel. `Setup` adjusts them to the device and the operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    workgroup: u32,
    /// The invocations in a lane group, and the number of weight rows that they share.
    lanes: u32,
    rows: u32,
    /// For floats: the most 16-byte packets of a row that a lane loads at once.
    steps: u32,
    /// For quantized weights: the limit, if any, on the invocations for each compute unit, which loop over the rows.
    resident: Option<u32>,
    /// For quantized weights: whether blocks of 32 are loaded as packets.
    wide: bool,
}

/// The loads in a weight row: 16-byte packets of floats, or units of 32 quantized weights.
fn loads(shape: &Shape) -> usize {
    let dtype = shape.b.dtype;
    shape.size.k_len.div_ceil(if dtype.is_quantized() { 32 } else { 16 / dtype.block_bytes() })
}

/// The number of a token's experts that one lane group multiplies at once.
fn mixed(shape: &Shape) -> usize {
    if shape.mixes_experts { shape.size.rows.next_power_of_two() } else { 1 }
}

/// Whether to fuse the weighted sum of the experts. Every workgroup then stages the vectors of all of a token's
/// choices. If they are long, that costs more than the dispatch that it saves.
pub fn is_worth_mixing(shape: &Shape, hardware: Hardware) -> bool {
    loads(shape).saturating_mul(mixed(shape)) <= hardware.class.gemv.long_vector_pairs
}

impl Tiling {
    const PLAIN: Self = Self { workgroup: 128, lanes: 128, rows: 2, steps: 4, resident: None, wide: false };

    /// The tiling that is used without the autotuner.
    pub fn choose(shape: &Shape, Hardware { class, units, .. }: Hardware) -> Self {
        let (rules, plain) = (&class.gemv, Self::PLAIN);
        let (dtype, loads, vectors) = (shape.b.dtype, loads(shape), vectors(shape));
        let rows =
            shape.weight_lines().saturating_mul(shape.size.batches * shape.size.rows.div_ceil(vectors * mixed(shape)));

        if rules.prefers_whole_rows && rows >= 4 * plain.workgroup as usize && loads <= 1024 {
            return Self { lanes: 1, rows: 4, steps: 1, ..plain };
        }
        if dtype.is_quantized() {
            return Self::for_quantized(shape, rules, rules.filling_invocations * units, rows);
        }
        // If all workgroups are resident at once, the GEMV is latency-bound, and fastest with a lane for each packet.
        let lanes = at_most(loads, rules.float_lanes.resident);
        let is_resident = rows / 2 <= rules.unit_invocations * units / lanes as usize;
        if is_resident && (vectors == 1 || rows < rules.plentiful_rows) {
            return Self { workgroup: lanes.max(plain.workgroup), lanes, ..plain };
        }
        // Rows share their loads of the vectors and the norm, once there are enough to fill the device.
        let shares = (shape.has_norm || vectors > 1) && rows >= rules.plentiful_rows;
        // Each vector takes registers and a reduction, so several get narrow lane groups and few loads at once.
        let is_narrow = vectors > 1 && rows >= 4 * rules.plentiful_rows;
        let widest = if is_narrow { rules.float_lanes.narrow } else { rules.float_lanes.usual };
        let steps = if vectors > 1 { 2 } else { 4 - u32::from(shape.has_norm) };
        let lanes = at_most(loads.div_ceil(steps as usize), widest);
        Self { lanes, rows: if shares { 4 } else { 2 }, steps, ..plain }
    }

    /// Reductions cost instructions, so this picks the narrowest lane group for which `all_rows` weight rows still need
    /// the `filling` invocations that keep the device busy.
    fn for_quantized(shape: &Shape, rules: &GemvRules, filling: usize, all_rows: usize) -> Self {
        let (dtype, loads, vectors) = (shape.b.dtype, loads(shape) * mixed(shape), vectors(shape));
        let (format, is_long) = (dtype.format(), loads * vectors >= rules.long_vector_pairs);
        let suits = |&(lanes, rows): &(u32, u32)| {
            let keeps_lanes_busy = lanes as usize <= loads && 6 * loads.next_multiple_of(lanes as usize) <= 7 * loads;
            keeps_lanes_busy
                && match (lanes, rows) {
                    // A format that is costly to dequantize needs more invocations in flight, unless `MAX_VECTORS`
                    // vectors share that cost.
                    (_, 4) if format.has_costly_decoder && vectors < MAX_VECTORS => false,
                    (16, _) => !format.has_large_codebook() || vectors == MAX_VECTORS,
                    // Each vector has a reduction of its own.
                    (64, 2) => vectors == 1 || all_rows < rules.plentiful_rows,
                    (64, 4) => vectors == 1 && is_long,
                    (32, 4) => vectors == 1,
                    _ => true,
                }
        };
        let fills = |&(lanes, rows): &(u32, u32)| all_rows / rows as usize >= filling / lanes as usize;
        let mut lane_groups = rules.quantized_lane_groups.iter().copied().filter(suits);
        // If none of those fills the device, idle lanes cost less than a long chain of loads does.
        let lane_group @ (lanes, rows) = lane_groups.find(fills).unwrap_or_else(|| {
            let lanes = at_most(loads, 32);
            let mut wider =
                [(lanes, 4), (lanes, 2)].into_iter().skip(usize::from(format.has_costly_decoder || vectors > 1));
            wider.find(fills).unwrap_or((at_most(loads, if vectors > 1 { 32 } else { 64 }), 2))
        });
        // Each workgroup stages all vectors and the codebook. If those are large, workgroups are few and wide. With a
        // norm and four rows, the registers barely allow two resident workgroups, and only a wide workgroup forces the
        // compiler to stay within them. A narrow workgroup may also need two rounds to stage the vectors.
        let stages_twice = STAGING_INVOCATIONS * loads * vectors > rules.striding_invocations as usize / 2;
        let is_wide = stages_twice
            || (is_long || format.has_large_codebook() || shape.has_norm && rows == 4) && fills(&lane_group);
        Self {
            workgroup: if is_wide { rules.striding_invocations } else { rules.striding_invocations / 2 },
            lanes,
            rows,
            resident: Some(rules.striding_invocations * 4 / rows),
            wide: rules.widely_loaded.contains(&dtype),
            ..Self::PLAIN
        }
    }

    /// The weight rows that one workgroup takes at once.
    pub fn workgroup_rows(self) -> u32 {
        self.workgroup / self.lanes * self.rows
    }

    /// The other tilings that the autotuner may try.
    pub fn alternatives(dtype: DType) -> impl Iterator<Item = Self> {
        let shapes: &[_] = if dtype.is_quantized() {
            &[
                (256, 16, 4, Some(512)),
                (256, 32, 4, Some(512)),
                (512, 16, 4, Some(512)),
                (512, 32, 4, Some(512)),
                (512, 64, 4, Some(512)),
                (256, 16, 2, Some(1024)),
                (256, 32, 2, Some(1024)),
                (512, 32, 2, Some(1024)),
                (512, 16, 2, Some(1024)),
                (256, 64, 4, Some(512)),
                (256, 64, 2, Some(1024)),
            ]
        } else {
            &[(128, 32, 4, None), (128, 64, 2, None), (128, 128, 2, None), (256, 256, 2, None)]
        };
        let widths = [false, true].into_iter().filter(move |&wide| !wide || dtype.block_len() == 32);
        widths.flat_map(move |wide| {
            shapes.iter().map(move |&(workgroup, lanes, rows, resident)| Self {
                workgroup,
                lanes,
                rows,
                resident,
                wide,
                ..Self::PLAIN
            })
        })
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { workgroup, lanes, rows, steps, resident, wide } = self;
        write!(f, "gemv_{workgroup}_lanes{lanes}_rows{rows}")?;
        match resident {
            Some(resident) => write!(f, "_resident{resident}")?,
            None => write!(f, "_steps{steps}")?,
        }
        f.write_str(if *wide { "_wide" } else { "" })
    }
}

/// A tiling that is valid for a device and a problem: the kernel's constants.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub workgroup: u32,
    /// 1 where subgroup operations are not used.
    pub subgroup: u32,
    /// Whether quantized weights are multiplied by integer dot products.
    pub uses_integers: bool,
    pub lanes: u32,
    pub rows: u32,
    pub vectors: u32,
    pub steps: u32,
    pub update_steps: u32,
    pub chunk: u32,
    pub restage: bool,
    pub loads_late: bool,
    pub prefetches_past_end: bool,
    pub wide: bool,
    /// Whether the outer loop runs once: a float row is one tile, or a workgroup has one group of quantized rows.
    pub once: bool,
    /// The groups of weight rows that a workgroup takes, one after another.
    pub passes: usize,
    pub one_tile: bool,
    pub compensated: bool,
    pub max_workgroups: usize,
    /// Whether the outer loop's last iteration, if it is not full, is spread over all the workgroups.
    pub interleaved: bool,
    /// For the kernel on cooperative matrices.
    pub matrices: Option<Division>,
}

impl Setup {
    pub const PLAIN: Self = Self {
        workgroup: 1,
        subgroup: 1,
        uses_integers: false,
        lanes: 1,
        rows: 2,
        vectors: 1,
        steps: 1,
        update_steps: 1,
        chunk: 1,
        restage: false,
        loads_late: false,
        prefetches_past_end: false,
        wide: false,
        once: false,
        passes: 1,
        one_tile: false,
        compensated: false,
        max_workgroups: usize::MAX,
        interleaved: false,
        matrices: None,
    };

    /// For pieces no larger than `piece`. If `aligned`, all floats can be loaded as vectors.
    pub fn new(
        call: Call,
        tiling: Tiling,
        shape: &Shape,
        piece: Piece,
        aligned: bool,
        b_in_packets: bool,
    ) -> Result<Self> {
        let Hardware { caps, units, class } = Hardware::of(call.device());
        let limits = class.gemv.limits;
        let (dtype, loads, is_quantized) = (shape.b.dtype, loads(shape), shape.b.dtype.is_quantized());
        let subgroup = if is_quantized && shape.precision == Precision::Exact { 1 } else { subgroup(caps) };
        let uses_integers = subgroup > 1
            && caps.has(Feature::IntegerDotProduct)
            && caps.has(Feature::SubgroupBallot)
            && can_size_arrays(caps)
            && !caps.entry().needs(Workaround::SlowDotProducts);
        let workgroup = tiling.workgroup.min(limits.workgroup).min(widest_workgroup(caps)).min(MAX_CLUSTERS * subgroup);

        // A lane group needs a lane to finish each row pair of each vector, and shared memory for 32 activations of
        // each vector for each lane.
        let staged = if is_quantized { staged_pairs(caps, dtype, uses_integers) } else { u32::MAX };
        let mixed = mixed(shape) as u32;
        let vectors = (vectors(shape) as u32).min(limits.vectors(dtype)).min(1 << (staged.ilog2() / 2)) * mixed;
        let room = staged / vectors;
        let widest = workgroup.min(mixed << room.ilog2());
        let rows =
            if 2 * vectors <= widest && vectors / mixed <= limits.vectors_with_four_rows { tiling.rows } else { 2 };
        let lane_group_lanes = tiling.lanes.clamp(rows / 2 * vectors, widest);
        let lanes = lane_group_lanes / mixed;

        // The tiles are of equal size. An unaligned packet already takes up to eight loads, so it gets one step.
        let most_steps = if is_quantized || !aligned { 1 } else { tiling.steps };
        let tiles = loads.div_ceil((lanes * most_steps) as usize).max(1);
        let steps = loads.div_ceil(tiles * lanes as usize).max(1) as u32;

        let restage = is_quantized && tiles > (room / lanes) as usize;
        let resident = tiling.resident.filter(|_| is_quantized && !restage);
        let setup = Self {
            workgroup,
            subgroup,
            uses_integers,
            lanes: lane_group_lanes,
            rows,
            vectors,
            steps,
            update_steps: if aligned { UPDATE_STEPS } else { 1 },
            chunk: lanes * tiles.next_power_of_two().min((room / lanes) as usize) as u32,
            restage,
            // With 128 registers, integer staging and its outlier handling leave none to prefetch a costly format.
            loads_late: restage && uses_integers && class.rolls_loops && dtype.format().has_costly_decoder,
            prefetches_past_end: false,
            wide: tiling.wide && dtype.block_len() == 32 && b_in_packets,
            once: tiles == 1,
            passes: 1,
            one_tile: tiles == 1,
            matrices: None,
            // Each load gives two terms at most.
            compensated: 2 * tiles * steps as usize > MAX_PLAIN_TERMS,
            max_workgroups: resident.map_or(usize::MAX, |resident| resident.div_ceil(workgroup) as usize * units),
            interleaved: false,
        };

        let [grid, ..] = setup.grid(piece.batches, piece.rows, piece.columns, shape.gated);
        let groups = setup.row_groups(piece.columns, shape.gated);
        let passes = groups.div_ceil(grid as usize);
        LaneGroup { subgroup, workgroup, lanes, steps }.tiles(call, passes * loads)?;
        // Load balancing helps only a compute-bound kernel. The others lose more to the extra branch.
        let is_uneven = passes > 1 && 100 * groups < class.gemv.least_iteration_percent * passes * grid as usize;
        let interleaved = is_quantized && dtype.format().has_costly_decoder && rows == 2 && is_uneven;
        let prefetches_past_end = passes > 1 && class.gemv.prefetched_past_end.contains(&dtype);
        Ok(if is_quantized {
            Self { once: passes == 1, passes, interleaved, prefetches_past_end, ..setup }
        } else {
            setup
        })
    }

    /// Whether the slow paths of a fused norm, in `ending.glsl`, are within the device's limit on loop iterations. One
    /// invocation loops over K once for the squares, and twice in each pass for the sums.
    pub fn can_fuse_norm(&self, call: Call, k_len: usize) -> bool {
        !has_short_loops(call.device().caps())
            || (1 + 2 * self.passes) * k_len.div_ceil(VEC4_LEN) <= MAX_SLOW_ITERATIONS
    }

    /// Checks that the loop over an update, for its norm, is within the device's limit on iterations.
    pub fn check_update(&self, call: Call, k_len: usize) -> Result<()> {
        let Self { subgroup, workgroup, vectors, update_steps: steps, .. } = *self;
        LaneGroup { subgroup, workgroup, lanes: workgroup / vectors, steps }
            .tiles(call, k_len.div_ceil(VEC4_LEN))
            .map(drop)
    }

    /// The grid is (groups of weight rows, groups of vectors, batches).
    pub fn grid(&self, batches: usize, vectors: usize, rows: usize, gated: bool) -> [u32; 3] {
        let vector_groups = vectors.div_ceil(self.vectors as usize);
        let across = match self.matrices {
            Some(division) => division.across(rows << u32::from(gated)),
            None => self.row_groups(rows, gated).min(self.max_workgroups.div_ceil(batches * vector_groups)),
        };
        [across, vector_groups, batches].map(|side| side as u32)
    }

    fn row_groups(&self, rows: usize, gated: bool) -> usize {
        let row_pairs = if gated { rows } else { rows.div_ceil(2) };
        row_pairs.div_ceil((self.workgroup / self.lanes * self.rows / 2) as usize)
    }
}

/// The pairs of runs that a workgroup can stage. Without integer dot products, `stage.glsl` has a fixed capacity.
fn staged_pairs(caps: &Caps, dtype: DType, uses_integers: bool) -> u32 {
    let taken = SUMS_BYTES + u64::from(dtype.codebook_bytes());
    let free = caps.limit(Limit::SharedMemorySize).min(caps.entry().shared_memory).saturating_sub(taken);
    let fixed = dtype.codebook_variant(64, 32);
    if uses_integers { ((free / STAGED_PAIR_BYTES) as u32).max(fixed) } else { fixed }
}

/// `count` rounded up to a power of two, and limited to `most`.
fn at_most(count: usize, most: u32) -> u32 {
    (count.min(most as usize) as u32).next_power_of_two()
}
