//! Every operation as plain data, with no tensors.
//!
//! An operation has a row in `slots`, which says what its inputs may be, a rule in `shapes` for its results, and one
//! eager call in `run`. Apart from the fusion rules, programs know nothing else about an operation.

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
/// Each variant lists its inputs, with a `?` on the optional ones. It computes what the function that it names does.
/// Options such as [`Matmul`] hold only settings here, since their tensors are inputs.
///
/// Unless a variant says otherwise, the result has the type of the first input. Where an element-wise operation mixes
/// types, a float beats an integer, two float types give `F32`, and two integer types give `I64`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Op {
    /// `x`, as a contiguous tensor of this type. See [`copy`](super::copy()).
    Cast(DType),
    /// `x`. See [`unary`](super::unary). A test gives `Bool`, and a function that is not exact on integers gives `F32`
    /// for them.
    Unary(Unary),
    /// `a, b`, which are broadcast to each other. See [`binary`](super::binary). A comparison gives `Bool`.
    Binary(Binary),
    /// `condition, a, b`. See [`select`](super::select).
    Select,
    /// `gate, up`. See [`gated`](super::gated).
    Gated(Gating),

    /// `a, b, bias?, residual?, experts?, expert_weights?`. See [`matmul`](super::matmul()). The result is `F32` unless
    /// `a` has 16 bits and `b` is alike or quantized.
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
    /// `x, positions, factors?`. See [`rope`](super::rope()). The program makes the table of frequencies.
    Rope(RopeBuilder<'static>),
    /// `logits, selection_bias?`, to the indices as `U32` and the weights as `F32`. See [`route`](super::route()).
    Route {
        /// The number of experts that each token chooses.
        chosen: usize,
        /// How the experts are scored and weighted.
        routing: Routing<'static>,
    },

    /// `x, filters, bias?`. See [`short_conv`](super::short_conv()).
    ShortConv(Activation),
    /// `query, key, value, gate, beta, state, indices?, lengths?`, to the output and the snapshots of the state. See
    /// [`gated_delta_net`](super::gated_delta_net) and [`RecurrentState`](super::RecurrentState).
    GatedDeltaNet {
        /// The number of states that it returns, along a fifth axis: 1, or without `lengths` up to one for each token.
        snapshots: usize,
        /// Its settings.
        delta_net: DeltaNet,
    },
    /// `x, dt, a, b, c, state, indices?, lengths?`, to the same two results. See
    /// [`selective_scan`](super::selective_scan).
    SelectiveScan {
        /// As for [`GatedDeltaNet`](Self::GatedDeltaNet).
        snapshots: usize,
    },
    /// `x, input_weights, recurrent_weights, bias?, lengths?, hidden?, cell?, peepholes?`, to the sequence, the final
    /// hidden state and the final cell. See [`lstm`](super::lstm).
    Lstm(Rnn),
    /// The first six inputs of [`Lstm`](Self::Lstm), to its first two results. See [`gru`](super::gru).
    Gru(Rnn),

    /// `x`. See [`reduce_axes`](super::reduce_axes). An index is `I64`, and so is the sum or the product of `Bool`. A
    /// mean or a norm of integers is `F32`.
    Reduce {
        /// The kind of reduction.
        reduction: Reduction,
        /// The axes that it reduces, which the result keeps with the length 1.
        axes: Vec<usize>,
    },
    /// `x`. See [`cumsum`](super::cumsum()). The sums of `Bool` are `I64`.
    Cumsum(Cumsum),
    /// `x, mask?`. See [`softmax`](super::softmax).
    Softmax {
        /// What `x` is multiplied by first.
        scale: f32,
    },
    /// `x, mask?`. See [`log_softmax`](super::log_softmax).
    LogSoftmax {
        /// What `x` is multiplied by first.
        scale: f32,
    },
    /// `x, weight?, bias?, residual?`. See [`rms_norm`](super::rms_norm).
    RmsNorm {
        /// What is added to the mean of the squares.
        epsilon: f32,
    },
    /// `x, weight?, bias?, residual?`. See [`layer_norm`](super::layer_norm).
    LayerNorm {
        /// What is added to the variance.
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
        /// What is added to the variance.
        epsilon: f32,
        /// The activation that is applied to the result.
        activation: Activation,
    },
    /// `x, mean, variance, weight?, bias?`. See [`batch_norm`](super::batch_norm).
    BatchNorm {
        /// What is added to the variance.
        epsilon: f32,
        /// The activation that is applied to the result.
        activation: Activation,
    },

    /// `table, indices`. See [`gather`](super::gather). The rows of a quantized table become `F32`.
    Gather,
    /// `table, x, indices`, to the table after a [`scatter`](super::scatter). To update it in place, make it the node's
    /// [target](super::ProgramBuilder::apply_into) too. The same goes for the other scatters.
    Scatter,
    /// `table, indices`. See [`gather_slices`](super::gather_slices).
    GatherSlices {
        /// The axis that is indexed.
        axis: usize,
    },
    /// `table, indices`, to the shape of the indices. See [`gather_elements`](super::gather_elements).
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
    /// `x`, to values and their indices. See [`top_k`](super::top_k). With the whole axis for `k` it is a sort and an
    /// argsort.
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
    /// `x`, to the indices of [`TopK`](Self::TopK) alone.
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
        /// Its first element.
        start: Scalar,
        /// The difference between consecutive elements.
        step: Scalar,
    },
    /// `counter?`. See [`random`](super::random()).
    Random {
        /// The type of the result.
        result: TensorType,
        /// Its distribution and its seed.
        random: Random,
    },
    /// `logits, draw`, to one `U32` for each row. See [`sample`](super::sample()).
    Sample(Sampling),

    /// Any inputs, to the results that the operation declares.
    Custom(Arc<dyn CustomOp>),
}

/// An operation of your own, for [`Op::Custom`]. A program plans its memory and replays it, but does not fuse it.
///
/// # Safety
/// [`run`](Self::run) writes every element of every output. Outputs are not initialized, so later nodes would otherwise
/// read what other buffers left in their memory.
pub unsafe trait CustomOp: fmt::Debug + Send + Sync {
    /// Its name in errors and in a program's text.
    fn name(&self) -> &str;

    /// The types of its results, or why it does not take these inputs.
    fn check(&self, device: &Device, inputs: &[TensorType]) -> Result<Vec<TensorType>>;

    /// Queues the work. Every tensor is contiguous and has the type that was checked, and no output overlaps another
    /// tensor.
    ///
    /// The stream may be a [recording](Stream::record) one, whose work runs many times or never.
    fn run(&self, stream: &Stream, inputs: &[Tensor], outputs: &[TensorMut]) -> Result<()>;
}

impl Op {
    /// The types of the results for inputs of these types, if the device can compute them. It compiles and records
    /// nothing.
    ///
    /// Strides play no part, since a program copies an input whose strides its kernel does not take.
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
    /// [`Error::InvalidArgument`](crate::Error) if the inputs or the settings are wrong, as they would be on any
    /// device. [`Error::Unimplemented`](crate::Error) if they are right but no kernel takes them, and
    /// [`Error::Limit`](crate::Error) if this device is too small for them.
    pub fn check(&self, device: &Device, inputs: &[Option<TensorType>]) -> Result<Vec<TensorType>> {
        shapes::results(self, device, inputs).map_err(|error| error.in_call(self.name()))
    }

    /// The name of the variant, or of its element-wise function: `Matmul` or `Silu`.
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
