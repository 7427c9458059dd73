//! The table of operations: what each kernel requires of its inputs and of its output.

#![forbid(unsafe_code)]

use super::{Op, TensorType};
use crate::ml::elementwise::Function;
use crate::ml::ids::ElementwiseOp;
use crate::ml::layout::Layout;
use crate::ml::{Activation, DType};

/// The types that an input may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Any,
    Unquantized,
    Float,
    FloatOrQuantized,
    /// `U32`, `I32` or `I64`.
    Indices,
    /// `U32` or `I32`.
    ShortIndices,
}

impl Kind {
    pub fn admits(self, dtype: DType) -> bool {
        match self {
            Self::Any => true,
            Self::Unquantized => !dtype.is_quantized(),
            Self::Float => dtype.is_float(),
            Self::FloatOrQuantized => !dtype.is_integer(),
            Self::Indices => matches!(dtype, DType::U32 | DType::I32 | DType::I64),
            Self::ShortIndices => matches!(dtype, DType::U32 | DType::I32),
        }
    }
}

/// The strides that a tensor may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Any,
    DenseRows,
    Contiguous,
}

impl Form {
    pub fn admits(self, layout: &Layout) -> bool {
        match self {
            Self::Any => true,
            Self::DenseRows => layout.has_dense_rows(),
            Self::Contiguous => layout.is_contiguous(),
        }
    }
}

/// One input of an operation.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub name: &'static str,
    pub kind: Kind,
    pub form: Form,
    pub is_optional: bool,
    /// Whether it is broadcast to the output's shape.
    pub is_broadcast: bool,
    /// Whether the output may be exactly the same tensor as this input.
    pub may_be_output: bool,
}

impl Slot {
    pub const ANY: Self = Self::new("input", Kind::Any);

    const fn new(name: &'static str, kind: Kind) -> Self {
        Self { name, kind, form: Form::Any, is_optional: false, is_broadcast: false, may_be_output: false }
    }

    const fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    const fn with(self, form: Form) -> Self {
        Self { form, ..self }
    }

    const fn in_place(self) -> Self {
        Self { may_be_output: true, ..self }
    }

    const fn like_output(self) -> Self {
        Self { is_broadcast: true, ..self.in_place() }
    }
}

/// The results that an operation's kernel can write.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writes {
    /// A float result may be written as any float type, and is rounded once from `f32`.
    AnyFloat,
    /// The output must have the type that the shape rule gives.
    OwnType,
    /// The output is the first input, with some elements changed.
    Update,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub name: &'static str,
    pub inputs: &'static [Slot],
    /// Whether the last input may be repeated.
    pub is_variadic: bool,
    output: Form,
    writes: Writes,
}

const fn float(name: &'static str) -> Slot {
    Slot::new(name, Kind::Float)
}

const fn rows(name: &'static str) -> Slot {
    float(name).with(Form::DenseRows)
}

const fn plain(name: &'static str) -> Slot {
    Slot::new(name, Kind::Unquantized)
}

const fn weights(name: &'static str) -> Slot {
    Slot::new(name, Kind::FloatOrQuantized)
}

const fn short_indices(name: &'static str) -> Slot {
    Slot::new(name, Kind::ShortIndices)
}

const X: Slot = plain("x");
const FLOAT_X: Slot = float("x").like_output();
const INDICES: Slot = Slot::new("indices", Kind::Indices);
const WEIGHT: Slot = float("weight").optional();
const BIAS: Slot = float("bias").optional();
const PACKED_BIAS: Slot = BIAS.with(Form::Contiguous);
const RESIDUAL: Slot = float("residual").optional().like_output();
const STATE: Slot = float("state").with(Form::Contiguous);
const RECURRENT_WEIGHTS: Slot = float("recurrent_weights").with(Form::Contiguous);
const STATE_INDICES: Slot = short_indices("indices").optional();
const LENGTHS: Slot = short_indices("lengths").optional();

macro_rules! row {
    ($name:expr, [$($slot:expr),*] $(, $field:ident: $value:expr)*) => {{
        let inputs = const { &[$($slot),*] };
        Row { $($field: $value,)* ..Row { name: $name, inputs, is_variadic: false, output: Form::Any, writes: Writes::AnyFloat } }
    }};
}

impl Op {
    #[rustfmt::skip]
    pub(super) fn row(&self) -> Row {
        use {Form::*, Writes::*};
        match self {
            Self::Cast(_) => row!("Cast", [Slot::new("x", Kind::Any).like_output()], writes: OwnType),
            &Self::Unary(function) => row!(function_name(function.into()), [X.like_output()]),
            &Self::Binary(function) => row!(function_name(function.into()), [plain("a").like_output(), plain("b").like_output()]),
            Self::Select => row!("Select", [plain("condition").like_output(), plain("a").like_output(), plain("b").like_output()]),
            Self::Gated(_) => row!("Gated", [float("gate").like_output(), float("up").like_output()]),

            Self::Matmul(_) => row!("Matmul", [
                weights("a"), weights("b"), PACKED_BIAS, RESIDUAL, short_indices("experts").optional(), float("expert_weights").optional()
            ]),
            Self::Conv(_) => row!("Conv", [float("input"), float("filters"), PACKED_BIAS, RESIDUAL]),
            Self::Pool2d(_) => row!("Pool2d", [float("x")]),
            Self::Resize { .. } => row!("Resize", [float("x")]),
            Self::GridSample(_) => row!("GridSample", [float("x"), float("grid")]),
            Self::Attention(_) => row!("Attention", [
                rows("query").in_place(), weights("keys").with(DenseRows), weights("values").with(DenseRows),
                rows("mask").optional(), short_indices("length").optional(), rows("sinks").optional()
            ], output: DenseRows),
            Self::Rope(_) => row!("Rope", [FLOAT_X, short_indices("positions"), float("factors").with(Contiguous).optional()]),
            Self::Route { .. } => row!("Route", [float("logits"), PACKED_BIAS], writes: OwnType),

            Self::ShortConv(_) => row!("ShortConv", [float("x"), float("filters"), BIAS]),
            Self::GatedDeltaNet { .. } => row!("GatedDeltaNet", [
                rows("query"), rows("key"), rows("value"), rows("gate"), float("beta"), STATE, STATE_INDICES, LENGTHS
            ], output: Contiguous, writes: OwnType),
            Self::SelectiveScan { .. } => row!("SelectiveScan", [
                rows("x"), float("dt"), rows("a"), rows("b"), rows("c"), STATE, STATE_INDICES, LENGTHS
            ], output: Contiguous, writes: OwnType),
            Self::Lstm(_) => row!("Lstm", [
                float("x"), float("input_weights"), RECURRENT_WEIGHTS, BIAS, LENGTHS, float("hidden").optional(),
                float("cell").optional(), float("peepholes").optional()
            ], output: Contiguous),
            Self::Gru(_) => row!("Gru", [
                float("x"), float("input_weights"), RECURRENT_WEIGHTS, BIAS, LENGTHS, float("hidden").optional()
            ], output: Contiguous),

            Self::Reduce { .. } => row!("Reduce", [X]),
            Self::Cumsum(_) => row!("Cumsum", [X.like_output()]),
            Self::Softmax { .. } => row!("Softmax", [FLOAT_X, float("mask").optional().like_output()]),
            Self::LogSoftmax { .. } => row!("LogSoftmax", [FLOAT_X, float("mask").optional().like_output()]),
            Self::RmsNorm { .. } => row!("RmsNorm", [FLOAT_X, WEIGHT, BIAS, RESIDUAL]),
            Self::LayerNorm { .. } => row!("LayerNorm", [FLOAT_X, WEIGHT, BIAS, RESIDUAL]),
            Self::L2Norm { .. } => row!("L2Norm", [FLOAT_X]),
            Self::GroupNorm { .. } => row!("GroupNorm", [FLOAT_X, WEIGHT, BIAS]),
            Self::BatchNorm { .. } => row!("BatchNorm", [FLOAT_X, float("mean"), float("variance"), WEIGHT, BIAS]),

            Self::Gather => row!("Gather", [Slot::new("table", Kind::Any), INDICES]),
            Self::Scatter => row!("Scatter", [Slot::new("table", Kind::Any).in_place(), X, INDICES], writes: Update),
            Self::GatherSlices { .. } => row!("GatherSlices", [plain("table"), INDICES]),
            Self::GatherElements { .. } => row!("GatherElements", [plain("table"), INDICES]),
            Self::ScatterSlices { .. } => row!("ScatterSlices", [plain("table").in_place(), X, INDICES], writes: Update),
            Self::ScatterElements { .. } => row!("ScatterElements", [plain("table").in_place(), X, INDICES], writes: Update),
            Self::TopK { .. } => row!("TopK", [X], writes: OwnType),
            Self::ArgTopK { .. } => row!("ArgTopK", [X], writes: OwnType),
            Self::Concat { .. } => row!("Concat", [plain("input")], is_variadic: true, writes: OwnType),
            Self::Pad { .. } => row!("Pad", [X], writes: OwnType),
            Self::Flip { .. } => row!("Flip", [X]),
            Self::Triu { .. } => row!("Triu", [X.like_output()]),
            Self::Tril { .. } => row!("Tril", [X.like_output()]),

            Self::Fill { .. } => row!("Fill", [], writes: OwnType),
            Self::Arange { .. } => row!("Arange", [], writes: OwnType),
            Self::Random { .. } => row!("Random", [Slot::new("counter", Kind::Indices).optional()], writes: OwnType),
            Self::Sample(_) => row!("Sample", [float("logits"), short_indices("draw")], output: Contiguous, writes: OwnType),

            Self::Custom(_) => row!("Custom", [Slot::ANY.with(Contiguous).optional()], is_variadic: true, output: Contiguous, writes: OwnType),
        }
    }

    pub(in crate::ml) fn slot(&self, index: usize) -> Slot {
        let inputs = self.row().inputs;
        inputs.get(index).or(inputs.last()).copied().unwrap_or(Slot::ANY)
    }

    pub(in crate::ml) fn output_form(&self) -> Form {
        self.row().output
    }

    pub(in crate::ml) fn updates_input(&self) -> bool {
        self.row().writes == Writes::Update
    }

    /// Whether the kernel can write a result of the type `result` directly to a tensor of the type `target`, with the
    /// same effect as a cast.
    pub(in crate::ml) fn can_write(&self, result: TensorType, target: TensorType) -> bool {
        let rounds = self.row().writes == Writes::AnyFloat && result.dtype().is_float() && target.dtype().is_float();
        result == target || rounds && result.shape() == target.shape()
    }
}

fn function_name(function: Function) -> &'static str {
    if function.operation == ElementwiseOp::Activate {
        Activation::NAMES.1[function.activation as usize]
    } else {
        ElementwiseOp::NAMES.1[function.operation as usize]
    }
}
