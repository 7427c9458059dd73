//! One pass of `reduce.comp` along the last axis, and the partial results that one pass hands to the next.

use super::plan::Plan;
use crate::Result;
use crate::ml::call::{Call, groups, pieces};
use crate::ml::ids::ReduceOp;
use crate::ml::lane_group::{LaneGroup, lane_group_kernel};
use crate::ml::layout::KERNEL_RANK;
use crate::ml::merger::Merger;
use crate::ml::shaders::reduce::{Buffers, Push};
use crate::ml::split::ROWS;
use crate::ml::strided::{ABSENT, LAST, access, element_access, moved, row_count, row_len, shape, strides};
use crate::ml::{DType, OwnedTensor, Tensor, TensorMut};

/// What a pass computes.
#[derive(Clone, Copy)]
pub struct Job {
    pub operation: ReduceOp,
    /// Whether the arithmetic is in 64-bit integers rather than in `f32`.
    pub is_exact: bool,
    /// The multiplier of a sum or a variance.
    pub factor: f32,
    /// Whether an argmax gives `u32::MAX` if the maximum is NaN or −∞.
    pub may_find_none: bool,
    /// The index of an extremum is its column times this step, plus the index that an earlier pass found, if any.
    pub index_step: u32,
    pub reads_partials: bool,
    pub writes_partials: bool,
}

impl Job {
    /// A single pass in `f32`, which reads elements and writes final results.
    pub fn new(operation: ReduceOp) -> Self {
        Self {
            operation,
            is_exact: false,
            factor: 1.0,
            may_find_none: false,
            index_step: 1,
            reads_partials: false,
            writes_partials: false,
        }
    }

    /// Whether a partial result consists of several floats, as `reduce/states.glsl` describes.
    fn has_float_states(self) -> bool {
        use ReduceOp::{EuclideanNorm, LogSumExp, Moments, Product};
        !self.is_exact && matches!(self.operation, Product | EuclideanNorm | LogSumExp | Moments)
    }
}

/// The rows to reduce, and outputs that have an element for each chunk of a row.
///
/// An *extra* accompanies a value: it is the index of an extremum, or the variance that goes with a mean. Extras have
/// the same layout as their values.
#[derive(Clone, Copy)]
pub struct Pass<'a> {
    pub job: Job,
    pub x: Tensor<'a>,
    pub input_extras: Option<Tensor<'a>>,
    pub values: Option<TensorMut<'a>>,
    pub extras: Option<TensorMut<'a>>,
}

impl<'a> Pass<'a> {
    /// A pass with no extras.
    pub fn new(job: Job, x: Tensor<'a>, values: TensorMut<'a>) -> Self {
        Self { job, x, input_extras: None, values: Some(values), extras: None }
    }

    /// The same pass, with `input` applied to each input and `output` to each output.
    pub fn map(
        self,
        input: impl Fn(Tensor<'a>) -> Result<Tensor<'a>>,
        output: impl Fn(TensorMut<'a>) -> Result<TensorMut<'a>>,
    ) -> Result<Self> {
        Ok(Self {
            job: self.job,
            x: input(self.x)?,
            input_extras: self.input_extras.map(&input).transpose()?,
            values: self.values.map(&output).transpose()?,
            extras: self.extras.map(&output).transpose()?,
        })
    }

    fn inputs(&self) -> impl Iterator<Item = Tensor<'a>> + use<'a> {
        [self.x].into_iter().chain(self.input_extras)
    }

    fn outputs(&self) -> impl Iterator<Item = Tensor<'a>> + use<'a> {
        self.values.into_iter().chain(self.extras).map(TensorMut::view)
    }

    /// Reduces whole rows. The tensors may have any number of outer axes.
    pub fn run(self, call: Call) -> Result<()> {
        let Some(out) = self.outputs().next() else { return Ok(()) };
        let mut blocks = Merger::new(&[&self.x, &out], 1).blocks(KERNEL_RANK);
        blocks.try_for_each(|block| self.map(|x| block.of(x), |out| block.of_mut(out))?.run_block(call))
    }

    fn run_block(self, call: Call) -> Result<()> {
        let plan = Plan::new(call, &self.x, self.inputs())?;
        let [outer, middle, inner, len] = self.x.layout.dims();
        if plan.chunk_len >= len {
            return self.launch_in_pieces(call, plan, 0);
        }
        let shape = [outer, middle, inner, len.div_ceil(plan.chunk_len)];
        self.through_partials(call, &shape, 0, |first| first.run_chunks(call, plan), |second| second.run(call))
    }

    /// Does the job in two passes, with partial results of the shape `shape` between them. `first` must write every
    /// partial result.
    pub fn through_partials(
        self,
        call: Call,
        shape: &[usize],
        index_step: u32,
        first: impl FnOnce(Pass) -> Result<()>,
        second: impl FnOnce(Pass) -> Result<()>,
    ) -> Result<()> {
        let job = self.job;
        // SAFETY: the first pass writes every element before the second reads it.
        let scratch = |dtype| unsafe { OwnedTensor::uninit(call.stream, dtype, shape) };
        let mut values = scratch(if job.is_exact || job.has_float_states() { DType::I64 } else { DType::F32 })?;
        let mut extras = match job.operation {
            ReduceOp::Moments => Some(scratch(DType::I64)?),
            _ => self.extras.map(|_| scratch(DType::U32)).transpose()?,
        };
        first(Pass {
            job: Job { factor: 1.0, writes_partials: true, ..job },
            values: Some(values.view_mut()),
            extras: extras.as_mut().map(OwnedTensor::view_mut),
            ..self
        })?;
        let operation = match job.operation {
            ReduceOp::SumOfMagnitudes | ReduceOp::SumOfSquares => ReduceOp::Sum,
            other => other,
        };
        let job = Job { operation, index_step, reads_partials: true, ..job };
        second(Pass { job, x: values.view(), input_extras: extras.as_ref().map(OwnedTensor::view), ..self })
    }

    /// Reduces each chunk of each row. The tensors must have four axes.
    pub fn run_chunks(self, call: Call, plan: Plan) -> Result<()> {
        pieces(row_len(&self.x), plan.slab_len).try_for_each(|slab| {
            let part = self.map(|x| x.slice(LAST, slab.clone()), |out| out.slice(LAST, plan.chunks_of(&slab)))?;
            part.launch_in_pieces(call, plan, slab.start)
        })
    }

    fn launch_in_pieces(self, call: Call, plan: Plan, first_column: usize) -> Result<()> {
        let [outer, middle, inner, len] = self.x.layout.dims();
        let tensors = self.inputs().chain(self.outputs()).map(|tensor| (tensor, ROWS));
        let split = call.split([outer, middle, inner, 1], tensors)?;
        split.shortened(|lens| lens.iter().product::<usize>() * len.max(1)).pieces().try_for_each(|piece| {
            let part = self.map(|x| piece.of(x, ROWS), |out| piece.of_mut(out, ROWS))?;
            part.launch(call, plan.lane_group, plan.chunk_len as u32, first_column as u32)
        })
    }

    fn launch(self, call: Call, lane_group: LaneGroup, chunk_len: u32, first_column: u32) -> Result<()> {
        let Self { job, x, input_extras, values, extras } = self;
        let [values_access, extras_access] =
            [values, extras].map(|out| out.map_or(ABSENT, |out| element_access(&out.view())));
        let kernel = lane_group_kernel!(
            call,
            lane_group,
            reduce {
                operation: job.operation.id(),
                x_access: access(&x),
                values_access,
                extras_access,
                may_find_none: job.may_find_none,
                is_exact: job.is_exact,
                reads_states: job.reads_partials && job.has_float_states(),
                writes_states: job.writes_partials && job.has_float_states()
            }
        )?;
        let buffers = Buffers {
            x: x.bytes(),
            input_extras: input_extras.as_ref().map(Tensor::bytes),
            values: values.as_ref().map(TensorMut::bytes),
            extras: extras.as_ref().map(TensorMut::bytes),
        };
        let push = Push {
            shape: shape(&x),
            x_strides: strides(&x),
            out_strides: self.outputs().next().as_ref().map(strides).unwrap_or_default(),
            chunk_len,
            first_column,
            index_step: job.index_step,
            factor: job.factor,
        };
        let grid = [groups(row_count(&x), lane_group.count()), groups(row_len(&x), chunk_len).max(1)];
        let launch = kernel.launch(call.stream, buffers, push).work(moved(self.outputs().chain([x])), x.len() as u64);
        // SAFETY: the kernel reads the elements of `x`, and those of its extras with the same strides. A chunk is a
        // whole row or has a length that is a power of two, so it starts on a vec4 boundary wherever the access
        // constant promises alignment. Both outputs have the same layout, with an element for each workgroup along the
        // grid's y axis.
        unsafe { launch.dispatch(grid) }
    }
}
