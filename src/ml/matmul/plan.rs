//! The choice of a tiling and of the number of splits, by estimate or by the autotuner.

#![forbid(unsafe_code)]

use super::Precision;
use super::tiling::{COMPACT_TILINGS, TILINGS, Tiling};
use crate::ml::device::{binding_room, is_software};
use crate::ml::{DType, Tensor, TensorMut, call::Call};
use crate::{Buffer, Caps, Device, Error, Result, Stream};
use std::{fmt, hash::Hash, mem::discriminant};

/// The scratch memory for one factor. Larger panels fill a large GPU better, and smaller ones stay in its cache.
const PANEL_MIB: u32 = 64;

/// Rough figures for the estimate, of which only the ratios matter. The first two are the multiply-adds that a compute
/// unit does in a nanosecond: 338 and 44 TFLOP/s over an H100's 132.
const MATRIX_RATE: f32 = 1280.0;
const REGISTER_RATE: f32 = 170.0;
/// A step takes this long even where it has the unit to itself, since it waits for memory.
const STEP_NANOSECONDS: f32 = 300.0;
/// Starting and finishing a tile, as further depth.
const TILE_OVERHEAD: f32 = 128.0;
/// Merging splits takes a barrier and a dispatch, and moves their sums twice.
const MERGE_NANOSECONDS: f32 = 4000.0;
const UNIT_BYTES_PER_NANOSECOND: f32 = 25.0;
/// For a device that does not tell.
const USUAL_UNITS: u32 = 16;

/// One way to run a product or a convolution. What it leaves open is estimated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Plan {
    tiling: Option<Tiling>,
    splits: Option<u32>,
    panel_mib: Option<u32>,
}

impl Plan {
    /// What the autotuner chooses among for factors of two types. The first leaves everything open.
    pub fn candidates(device: &Device, a: DType, b: DType, precision: Precision) -> Vec<Self> {
        let open = Self::default();
        let suitable = || open.suitable_tilings(device, precision, [a, b]);
        let uses_matrices = suitable().any(Tiling::uses_matrices);
        let tilings = suitable().filter(|tiling| tiling.uses_matrices() == uses_matrices);
        let splits = [1, 2, 4].map(|splits| Self { splits: Some(splits), ..open });
        let panels = [16, 32, 128].map(|panel| Self { panel_mib: Some(panel), ..open });
        let tilings = tilings.map(|&tiling| Self { tiling: Some(tiling), ..open });
        let panels = panels.into_iter().filter(|_| b.is_quantized());
        [open].into_iter().chain(tilings).chain(splits).chain(panels).collect()
    }

    /// The tilings that this plan may choose from for operands of two types, in order of preference.
    fn suitable_tilings<'a>(
        &'a self,
        device: &'a Device,
        precision: Precision,
        [a, b]: [DType; 2],
    ) -> impl Iterator<Item = &'a Tiling> {
        let all = match self.tiling {
            Some(_) => self.tiling.as_slice(),
            None if is_software(device) => COMPACT_TILINGS,
            None => TILINGS,
        };
        let (caps, narrow) = (device.caps(), precision.narrow_type(a, b));
        let is_precise = move |tiling: &Tiling| precision != Precision::Exact || tiling.can_compensate(caps);
        all.iter().filter(move |tiling| tiling.suits(caps, narrow) && is_precise(tiling))
    }

    /// Every plan with one tiling of a GPU. The tests run some of them on a software device too.
    #[cfg(feature = "unstable")]
    pub fn with_each_tiling(device: &Device, a: DType, b: DType) -> impl Iterator<Item = Self> {
        let suits = move |tiling: &&Tiling| tiling.suits(device.caps(), Precision::Mixed.narrow_type(a, b));
        TILINGS.iter().filter(suits).map(|&tiling| Self { tiling: Some(tiling), ..Self::default() })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tiling {
            Some(tiling) => write!(f, "{tiling}")?,
            None => f.write_str("estimated")?,
        }
        self.splits.map_or(Ok(()), |splits| write!(f, "_splits{splits}"))?;
        self.panel_mib.map_or(Ok(()), |panel| write!(f, "_panel{panel}"))
    }
}

/// The sizes of a batch of products.
#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub batches: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
}

impl Size {
    pub fn flops(self) -> u64 {
        product([2, self.batches, self.rows, self.columns, self.depth])
    }

    /// The scratch memory for the sums of several splits, whose rows are whole quads.
    pub fn partial_bytes(self, splits: usize) -> u64 {
        if splits == 1 { 0 } else { product([4, splits, self.batches, self.rows, self.columns.next_multiple_of(4)]) }
    }
}

/// It saturates, and so passes every limit.
pub fn product(factors: impl IntoIterator<Item = usize>) -> u64 {
    factors.into_iter().fold(1, |product: u64, factor| product.saturating_mul(factor as u64))
}

/// A plan on a device: the path is settled, and with it the type in which factors are packed.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    device: &'a Device,
    plan: Plan,
    /// A tiling of the path that suits.
    first: Tiling,
    precision: Precision,
    dtypes: [DType; 2],
}

impl<'a> Planner<'a> {
    /// `dtypes` are those of the two operands.
    pub fn new(call: Call<'a>, plan: Plan, precision: Precision, dtypes: [DType; 2]) -> Result<Self> {
        let device = call.device();
        let first = plan.suitable_tilings(device, precision, dtypes).next();
        let reason = || format!("no tiling of the plan `{plan}` suits the operands and the device's limits");
        let &first = first.ok_or_else(|| Error::invalid_argument(call.name, reason()))?;
        Ok(Self { device, plan, first, precision, dtypes })
    }

    fn narrow_type(&self) -> Option<DType> {
        self.precision.narrow_type(self.dtypes[0], self.dtypes[1])
    }

    /// Whether a tiling's sums are compensated. Where the operands may be rounded, their error would hide the gain.
    pub fn compensates(&self, tiling: Tiling) -> bool {
        let is_wanted = self.precision == Precision::Exact || self.narrow_type().is_none() || tiling.is_compact;
        is_wanted && tiling.can_compensate(self.caps())
    }

    /// The widest tilings cannot compensate. Unrounded operands take one only if the output is large enough to need it.
    fn is_accurate_enough(&self, size: Size, tiling: Tiling) -> bool {
        let tiles =
            size.batches * size.rows.div_ceil(tiling.rows as usize) * size.columns.div_ceil(tiling.columns as usize);
        let is_large = size.rows.min(size.columns) >= tiling.rows as usize && 2 * tiles >= self.units() as usize;
        self.narrow_type().is_some() || tiling.can_compensate(self.caps()) || is_large
    }

    pub fn caps(&self) -> &'a Caps {
        self.device.caps()
    }

    /// The type that a factor must have, or `None` if any float will do.
    pub fn factor_type(&self) -> Option<DType> {
        self.narrow_type().filter(|_| self.first.uses_matrices())
    }

    pub fn panel_bytes(&self) -> u64 {
        u64::from(self.plan.panel_mib.unwrap_or(PANEL_MIB)) << 20
    }

    /// What one dispatch may do: a fraction of a second's work for even a slow compute unit.
    pub fn max_flops(&self) -> u64 {
        u64::from(self.units()) << if self.first.uses_matrices() { 34 } else { 31 }
    }

    /// So that a workgroup ends soon. lavapipe also ends a shader's loops after 65,535 iterations.
    pub fn least_splits(&self, depth: usize) -> usize {
        depth.div_ceil(if is_software(self.device) { 1 << 12 } else { 1 << 15 }).max(1)
    }

    /// The tiling and the number of splits. The sums of the [least](Self::least_splits) must bind.
    pub fn choose(&self, size: Size) -> (Tiling, usize) {
        let (caps, least) = (self.caps(), self.least_splits(size.depth));
        let wanted = self.plan.splits.map(|splits| [splits]);
        let splits = wanted.as_ref().map_or(&[1, 2, 3, 4, 6, 8, 16, 32, 64][..], |wanted| wanted);
        let splits = splits.iter().map(|&splits| least.max(splits as usize));
        let splits = splits.filter(|&splits| size.partial_bytes(splits) <= binding_room(caps));

        let allowed = self.plan.suitable_tilings(self.device, self.precision, self.dtypes);
        let on_path = allowed.filter(|tiling| discriminant(&tiling.path) == discriminant(&self.first.path));
        let tilings = on_path.filter(|&&tiling| self.plan.tiling.is_some() || self.is_accurate_enough(size, tiling));
        let choices = tilings.flat_map(|&tiling| splits.clone().map(move |splits| (tiling, splits)));
        let timed = choices.map(|(tiling, splits)| (self.estimate(size, tiling, splits), (tiling, splits)));
        timed.min_by(|(a, _), (b, _)| a.total_cmp(b)).map_or((self.first, least), |(_, choice)| choice)
    }

    /// In nanoseconds. A unit that gets one tile more than the others sets the time.
    fn estimate(&self, size: Size, tiling: Tiling, splits: usize) -> f32 {
        let Tiling { rows, columns, depth, rating, .. } = tiling;
        let tiles = size.rows.div_ceil(rows as usize) * size.columns.div_ceil(columns as usize);
        let waves = (size.batches * tiles * splits).div_ceil(self.units() as usize) as f32;
        let steps = size.depth.div_ceil(depth as usize).div_ceil(splits) as f32;

        let rate = if tiling.uses_matrices() { MATRIX_RATE } else { REGISTER_RATE } * rating as f32 / 100.0;
        let summing = waves * (rows * columns) as f32 * (steps * depth as f32 + TILE_OVERHEAD) / rate;
        let moving = 2.0 * size.partial_bytes(splits) as f32 / (UNIT_BYTES_PER_NANOSECOND * self.units() as f32);
        summing + steps * STEP_NANOSECONDS / waves + if splits > 1 { MERGE_NANOSECONDS + moving } else { 0.0 }
    }

    fn units(&self) -> u32 {
        self.caps().compute_units().unwrap_or(USUAL_UNITS).max(1)
    }
}

/// The settings that decide how a product or a convolution runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Strategy {
    pub precision: Precision,
    pub tune: bool,
    pub plan: Plan,
}

impl Strategy {
    /// The plan for two factors and an output. The autotuner gives `run` stand-ins for them, since the real ones may be
    /// the temporaries of a graph that is being recorded. `key` is whatever else the winner depends on.
    pub fn plan_for(
        self,
        call: Call,
        tensors: [Tensor; 3],
        key: impl Hash,
        run: impl Fn(Call, Tensor, Tensor, TensorMut, Plan) -> Result<()>,
    ) -> Result<Plan> {
        // An empty factor is in the class of shapes of one with a single element, whose winner need not suit it.
        if !self.tune || tensors.iter().any(Tensor::is_empty) {
            return Ok(self.plan);
        }
        let precision = self.precision;
        let candidates = Plan::candidates(call.device(), tensors[0].dtype(), tensors[1].dtype(), precision);
        let tuner = call.stream.tune(call.name).key((env!("CARGO_PKG_VERSION"), precision, key));
        let tuner = tensors.iter().fold(tuner, |tuner, tensor| {
            tuner.shape(tensor.shape()).key((tensor.dtype(), tensor.layout.steps.map(|step| step == 1)))
        });

        let mut stand_ins: Option<[Buffer<u8>; 3]> = None;
        let time = |trial: &Stream, &plan: &Plan| {
            let zeros = |index: usize| trial.device().stream().zeros(tensors[index].bytes().len());
            let [a, b, out] = match &mut stand_ins {
                Some(buffers) => buffers,
                None => stand_ins.insert([zeros(0)?, zeros(1)?, zeros(2)?]),
            };
            let like =
                |buffer, tensor: Tensor| Tensor::strided(buffer, tensor.dtype(), tensor.shape(), tensor.strides());
            let out = TensorMut::strided(out, tensors[2].dtype(), tensors[2].shape(), tensors[2].strides())?;
            run(Call::new(trial, call.name), like(&*a, tensors[0])?, like(&*b, tensors[1])?, out, plan)
        };
        Ok(*tuner.choose(&candidates, time)?.candidate)
    }
}
