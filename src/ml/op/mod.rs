//! Every operation as plain data, with no tensors.
//!
//! Each operation has a row in `slots`, which says what its inputs may be, a rule in `shapes` for the types of its
//! results, and one eager call in `run`. Apart from the fusion rules, programs know nothing else about an operation.

mod run;
mod shapes;
mod slots;
mod types;

pub(super) use run::Inputs;
pub(super) use slots::{Form, Kind, Slot};
pub use types::TensorType;

use super::{
    Activation, Attention, Binary, Combine, Conv, Cumsum, DType, DeltaNet, Gating, GridSample, Matmul, Padding, Pool2d,
    Random, Reduction, Resize, Rnn, RopeBuilder, Routing, Sampling, Scalar, SortOrder, Tensor, TensorMut, Unary,
};
use crate::{Device, Result, Stream};
use std::{borrow::Cow, fmt, sync::Arc};

/// An operation without its tensors: a node of a [`Program`](super::Program).
///
/// Each variant's description starts with its inputs, in order, and a `?` marks the optional ones. The variant computes
/// the same result as the function that it links to. Options such as [`Matmul`] must hold no tensors here, since those
/// are passed as inputs.
///
/// Unless a variant says otherwise, the result has the type of the first input. If the inputs of an element-wise
/// operation differ in type, a float and an integer give the float's type, two floats give `F32`, and two integers give
/// `I64`. `Bool` and any other type give that other type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Op {
    /// `x`. The result is a contiguous copy in this type. See [`copy`](super::copy()).
    Cast(DType),
    /// `x`. See [`unary`](super::unary). A test for NaN or infinity gives `Bool`. A function that is not exact on
    /// integers gives `F32` for an integer input.
    Unary(Unary),
    /// `a, b`, which are broadcast to each other. See [`binary`](super::binary). A comparison gives `Bool`.
    Binary(Binary),
    /// `condition, a, b`. See [`select`](super::select).
    Select,
    /// `gate, up`. See [`gated`](super::gated).
    Gated(Gating),

    /// `a, b, bias?, residual?, experts?, expert_weights?`. See [`matmul`](super::matmul()). If `a` is a 16-bit float,
    /// and `b` has the same type or is quantized, the result has the type of `a`. Otherwise it is `F32`.
    Matmul(Matmul<'static>),
    /// `input, filters, bias?, residual?`. See [`conv`](super::conv()).
    Conv(Conv<'static>),
    /// `x`. See [`pool2d`](super::pool2d).
    Pool2d(Pool2d),
    /// `x`. See [`resize`](super::resize()).
    Resize {
        /// The height and the width of the result.
        size: [usize; 2],
        /// The filter and the pixel grid.
        resize: Resize,
    },
    /// `x, grid`. See [`grid_sample`](super::grid_sample()).
    GridSample(GridSample),
    /// `query, keys, values, mask?, length?, sinks?`. See [`attention`](super::attention()).
    Attention(Attention<'static>),
    /// `x, positions, factors?`. See [`rope`](super::rope()). The program builds the table of frequencies.
    Rope(RopeBuilder<'static>),
    /// `logits, selection_bias?`. The results are the indices as `U32` and the weights as `F32`. See
    /// [`route`](super::route()).
    Route {
        /// The number of experts that each token chooses.
        chosen: usize,
        /// How the experts are scored and weighted.
        routing: Routing<'static>,
    },

    /// `x, filters, bias?`. See [`short_conv`](super::short_conv()).
    ShortConv(Activation),
    /// `query, key, value, gate, beta, state, indices?, lengths?`. The results are the output and the snapshots of the
    /// state. See [`gated_delta_net`](super::gated_delta_net) and [`RecurrentState`](super::RecurrentState).
    GatedDeltaNet {
        /// The number of snapshots, which are stacked along a leading fifth axis. It may be from 1 to the number of
        /// tokens, but must be 1 if `lengths` is given.
        snapshots: usize,
        /// The settings of the delta rule.
        delta_net: DeltaNet,
    },
    /// `x, dt, a, b, c, state, indices?, lengths?`. The results are the output and the snapshots of the state. See
    /// [`selective_scan`](super::selective_scan).
    SelectiveScan {
        /// As for [`GatedDeltaNet`](Self::GatedDeltaNet).
        snapshots: usize,
    },
    /// `x, input_weights, recurrent_weights, bias?, lengths?, hidden?, cell?, peepholes?`. The results are the output
    /// sequence, the final hidden state and the final cell state. See [`lstm`](super::lstm).
    Lstm(Rnn),
    /// The first six inputs of [`Lstm`](Self::Lstm). The results are the output sequence and the final hidden state.
    /// See [`gru`](super::gru).
    Gru(Rnn),

    /// `x`. See [`reduce_axes`](super::reduce_axes). An argmax or argmin gives `I64`, and so does a sum or a product of
    /// `Bool`. A mean, a variance, `L2` or `LogSumExp` of integers gives `F32`.
    Reduce {
        /// The kind of reduction.
        reduction: Reduction,
        /// The axes to reduce. The result keeps them, with the length 1.
        axes: Vec<usize>,
    },
    /// `x`. See [`cumsum`](super::cumsum()). A `Bool` input gives `I64`.
    Cumsum(Cumsum),
    /// `x, mask?`. See [`softmax`](super::softmax).
    Softmax {
        /// The factor by which `x` is multiplied before the mask is added.
        scale: f32,
    },
    /// `x, mask?`. See [`log_softmax`](super::log_softmax).
    LogSoftmax {
        /// The factor by which `x` is multiplied before the mask is added.
        scale: f32,
    },
    /// `x, weight?, bias?, residual?`. See [`rms_norm`](super::rms_norm).
    RmsNorm {
        /// The term that is added to the mean of the squares.
        epsilon: f32,
    },
    /// `x, weight?, bias?, residual?`. See [`layer_norm`](super::layer_norm).
    LayerNorm {
        /// The term that is added to the variance.
        epsilon: f32,
    },
    /// `x`. See [`l2_norm`](super::l2_norm).
    L2Norm {
        /// The lower bound on the divisor.
        epsilon: f32,
        /// The axis along which it normalizes.
        axis: usize,
    },
    /// `x, weight?, bias?`. See [`group_norm`](super::group_norm). With a group for each channel it is instance norm.
    GroupNorm {
        /// The number of groups of channels.
        groups: usize,
        /// The term that is added to the variance.
        epsilon: f32,
        /// The activation that is applied to the result.
        activation: Activation,
    },
    /// `x, mean, variance, weight?, bias?`. See [`batch_norm`](super::batch_norm).
    BatchNorm {
        /// The term that is added to the variance.
        epsilon: f32,
        /// The activation that is applied to the result.
        activation: Activation,
    },

    /// `table, indices`. See [`gather`](super::gather). The rows of a quantized table become `F32`.
    Gather,
    /// `table, x, indices`. The result is the table after a [`scatter`](super::scatter). To update the table in place,
    /// also make it the node's [target](super::ProgramBuilder::apply_into). The other scatters work in the same way.
    Scatter,
    /// `table, indices`. See [`gather_slices`](super::gather_slices).
    GatherSlices {
        /// The axis that is indexed.
        axis: usize,
    },
    /// `table, indices`. The result has the shape of the indices. See [`gather_elements`](super::gather_elements).
    GatherElements {
        /// The axis that is indexed.
        axis: usize,
    },
    /// `table, x, indices`. See [`scatter_slices`](super::scatter_slices).
    ScatterSlices {
        /// The axis that is indexed.
        axis: usize,
        /// How a scattered value is combined with the table's element.
        combine: Combine,
    },
    /// `table, x, indices`. See [`scatter_elements`](super::scatter_elements).
    ScatterElements {
        /// The axis that is indexed.
        axis: usize,
        /// How a scattered value is combined with the table's element.
        combine: Combine,
    },
    /// `x`. The results are the values and their indices. See [`top_k`](super::top_k). If `k` is the length of the
    /// axis, this is a sort and an argsort.
    TopK {
        /// The number of elements to keep.
        k: usize,
        /// The axis that it sorts along.
        axis: usize,
        /// Whether the smallest or the largest elements come first.
        order: SortOrder,
        /// The type of the indices: `U32`, `I32` or `I64`.
        indices: DType,
    },
    /// `x`. As [`TopK`](Self::TopK), but the only result is the indices.
    ArgTopK {
        /// The number of elements to keep.
        k: usize,
        /// The axis that it sorts along.
        axis: usize,
        /// Whether the smallest or the largest elements come first.
        order: SortOrder,
        /// The type of the result: `U32`, `I32` or `I64`.
        indices: DType,
    },
    /// One input or more. See [`concat`](super::concat()).
    Concat {
        /// The axis along which the inputs are joined.
        axis: usize,
    },
    /// `x`. See [`pad`](super::pad()).
    Pad {
        /// For each axis, the elements to add before it and after it.
        amounts: Vec<[isize; 2]>,
        /// How the added elements are filled.
        padding: Padding,
    },
    /// `x`. See [`flip`](super::flip).
    Flip {
        /// The axes that are reversed.
        axes: Vec<usize>,
    },
    /// `x`. See [`triu`](super::triu).
    Triu {
        /// The lowest diagonal that is kept.
        diagonal: i64,
    },
    /// `x`. See [`tril`](super::tril).
    Tril {
        /// The highest diagonal that is kept.
        diagonal: i64,
    },

    /// No input. See [`fill`](super::fill()).
    Fill {
        /// The type of the result.
        result: TensorType,
        /// The value of every element.
        value: Scalar,
    },
    /// No input. See [`arange`](super::arange).
    Arange {
        /// The type of the result, which has one axis.
        result: TensorType,
        /// The first element.
        start: Scalar,
        /// The difference between consecutive elements.
        step: Scalar,
    },
    /// `counter?`. See [`random`](super::random()).
    Random {
        /// The type of the result.
        result: TensorType,
        /// The distribution and the seed.
        random: Random,
    },
    /// `logits, draw`. The result is one `U32` for each row. See [`sample`](super::sample()).
    Sample(Sampling),

    /// Any inputs. The results are those that [`CustomOp::check`] declares.
    Custom(Arc<dyn CustomOp>),
}

/// An operation of your own, for [`Op::Custom`]. A program plans its memory and replays it, but does not fuse it.
///
/// # Safety
/// [`run`](Self::run) must write every element of every output. Outputs are not initialized, so later nodes would
/// otherwise read stale data from other buffers.
pub unsafe trait CustomOp: fmt::Debug + Send + Sync {
    /// The operation's name, for error messages and for the text form of a program.
    fn name(&self) -> &str;

    /// Returns the types of the results, or an error if the operation does not accept these inputs.
    fn check(&self, device: &Device, inputs: &[TensorType]) -> Result<Vec<TensorType>>;

    /// Queues the work. Every tensor is contiguous and has the type that was checked, and no output overlaps another
    /// tensor.
    ///
    /// The stream may be [recording](Stream::record) a graph, in which case the work may run many times or never.
    fn run(&self, stream: &Stream, inputs: &[Tensor], outputs: &[TensorMut]) -> Result<()>;
}

impl Op {
    /// Returns the types of the results for inputs of these types, if the device can compute them. Nothing is compiled
    /// or recorded.
    ///
    /// Strides do not matter, since a program copies any input whose strides its kernel does not support.
    ///
    /// ```
    /// use lapilli::{Device, Error, ml::{DType, Matmul, Op, TensorType}};
    ///
    /// let device = Device::builder().allow_software(true).build()?;
    /// let matrix = |dtype, shape: [usize; 2]| TensorType::new(dtype, &shape).map(Some);
    /// let linear = Op::Matmul(Matmul::linear());
    ///
    /// let results = linear.check(&device, &[matrix(DType::F32, [3, 256])?, matrix(DType::Q4K, [8, 256])?])?;
    /// assert_eq!(results[0].to_string(), "F32[3, 8]");
    /// let integers = linear.check(&device, &[matrix(DType::I64, [3, 4])?, matrix(DType::I64, [8, 4])?]);
    /// assert!(matches!(integers, Err(Error::Unimplemented { .. })));
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidArgument`](crate::Error) if the inputs or the settings are invalid on every device.
    /// [`Error::Unimplemented`](crate::Error) if they are valid but no kernel supports them, and
    /// [`Error::Limit`](crate::Error) if they exceed a limit of this device.
    pub fn check(&self, device: &Device, inputs: &[Option<TensorType>]) -> Result<Vec<TensorType>> {
        shapes::results(self, device, inputs).map_err(|error| error.in_call(self.name()))
    }

    /// The name of the variant, such as `Matmul`, or of its element-wise function, such as `Silu`.
    pub fn name(&self) -> &str {
        match self {
            Self::Custom(custom) => custom.name(),
            _ => self.row().name,
        }
    }

    pub(super) fn static_name(&self) -> Cow<'static, str> {
        if let Self::Custom(custom) = self { custom.name().to_owned().into() } else { self.row().name.into() }
    }
}
