//! Operations on each element by itself.

use super::{
    Activation, Gating, Tensor, TensorMut,
    call::{Call, groups},
    ids::ElementwiseOp as Operation,
    shaders::elementwise::{Buffers, Constants, Kernel, Push},
    split::ELEMENTS,
    strided::{ABSENT, LAST, Merger, QUAD, access, moved, quad_count, row_count, shape, strides},
    team::PORTABLE_WORKGROUP,
};
use crate::{Result, Stream};

/// The quads that an invocation loads from each input.
const STEPS: u32 = 2;

/// From this length, contiguous data gains more from wide loads than a dispatch for its last few elements costs.
const MIN_LEN_WITH_TAIL: usize = 1 << 12;

/// A function of one element, for [`unary`]. An [`Activation`] converts to one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Unary {
    /// An activation function.
    Activation(Activation),
    /// `x · factor + bias`.
    Scale {
        /// The multiplier.
        factor: f32,
        /// What is added to the product.
        bias: f32,
    },
    /// `x`, raised to `min` and then lowered to `max`.
    Clamp {
        /// The lower bound, which may be −∞.
        min: f32,
        /// The upper bound, which may be ∞.
        max: f32,
    },
    /// `−x`.
    Neg,
    /// `|x|`.
    Abs,
    /// `x²`.
    Square,
    /// `√x`.
    Sqrt,
    /// `eˣ`.
    Exp,
    /// The natural logarithm.
    Log,
    /// The sine of any number of radians.
    Sin,
    /// The cosine of any number of radians.
    Cos,
}

impl From<Activation> for Unary {
    fn from(activation: Activation) -> Self {
        Self::Activation(activation)
    }
}

/// An operation with its settings.
#[derive(Clone, Copy)]
pub struct Function {
    operation: Operation,
    activation: Activation,
    parameters: [f32; 2],
}

impl From<Operation> for Function {
    fn from(operation: Operation) -> Self {
        Self { operation, activation: Activation::Identity, parameters: [0.0; 2] }
    }
}

impl Unary {
    fn function(self) -> Function {
        match self {
            Self::Activation(activation) => Function { activation, ..Operation::Activate.into() },
            Self::Scale { factor, bias } => Function { parameters: [factor, bias], ..Operation::Scale.into() },
            Self::Clamp { min, max } => Function { parameters: [min, max], ..Operation::Clamp.into() },
            Self::Neg => Operation::Neg.into(),
            Self::Abs => Operation::Abs.into(),
            Self::Square => Operation::Square.into(),
            Self::Sqrt => Operation::Sqrt.into(),
            Self::Exp => Operation::Exp.into(),
            Self::Log => Operation::Log.into(),
            Self::Sin => Operation::Sin.into(),
            Self::Cos => Operation::Cos.into(),
        }
    }
}

/// `out = function(x)`. `x` is broadcast to the shape of `out`, and may be `out`.
///
/// ```
/// use lapilli::{Device, ml::{self, Activation, Unary}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let mut buffer = stream.upload(&[-1.0f32, 2.0])?;
/// let x = buffer.view_mut();
/// ml::unary(&stream, x, x, Activation::Relu)?;
/// ml::unary(&stream, x, x, Unary::Scale { factor: 3.0, bias: 1.0 })?;
/// assert_eq!(stream.to_vec(x)?, [1.0, 7.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn unary<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    function: impl Into<Unary>,
) -> Result<()> {
    Call::new(stream, "ml::unary").run(|call| map(call, function.into().function(), ("x", x.into()), None, out.into()))
}

macro_rules! binary {
    ($($name:ident = $operation:ident, $summary:literal;)*) => {$(
        #[doc = $summary]
        ///
        /// Each input is broadcast to the shape of `out`, and may be `out`.
        pub fn $name<'a>(
            stream: &Stream,
            a: impl Into<Tensor<'a>>,
            b: impl Into<Tensor<'a>>,
            out: impl Into<TensorMut<'a>>,
        ) -> Result<()> {
            Call::new(stream, concat!("ml::", stringify!($name)))
                .run(|call| map(call, Operation::$operation.into(), ("a", a.into()), Some(("b", b.into())), out.into()))
        }
    )*};
}

binary! {
    add = Add, "`out = a + b`.";
    sub = Sub, "`out = a − b`.";
    mul = Mul, "`out = a · b`.";
    div = Div, "`out = a / b`.";
    minimum = Minimum, "The smaller of `a` and `b`, or NaN if either is.";
    maximum = Maximum, "The larger of `a` and `b`, or NaN if either is.";
}

/// `out = activation(gate) · up`: SwiGLU, GEGLU and their kin, in one dispatch.
///
/// Each input is broadcast to the shape of `out`, and may be `out`. Where one projection makes both, pass its two
/// [slices](Tensor::slice).
pub fn gated<'a>(
    stream: &Stream,
    gate: impl Into<Tensor<'a>>,
    up: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    gating: impl Into<Gating>,
) -> Result<()> {
    let function = Function { activation: gating.into().activation, ..Operation::Gate.into() };
    Call::new(stream, "ml::gated")
        .run(|call| map(call, function, ("gate", gate.into()), Some(("up", up.into())), out.into()))
}

fn map(call: Call, function: Function, a: (&str, Tensor), b: Option<(&str, Tensor)>, out: TensorMut) -> Result<()> {
    call.ensure_float("out", &out.view())?;
    let (a, b) = (call.float_like_output(a.0, a.1, &out)?, b.map(|(name, b)| call.float_like_output(name, b, &out)));
    Operands::merged(a, b.transpose()?, out)?.map(call, function)
}

/// Tensors of one shape and of rank 4, with their axes in the order of the output's memory.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub a: Tensor<'a>,
    b: Option<Tensor<'a>>,
    pub out: TensorMut<'a>,
}

impl<'a> Operands<'a> {
    /// The tensors have one shape.
    pub fn merged(a: Tensor<'a>, b: Option<Tensor<'a>>, out: TensorMut<'a>) -> Result<Self> {
        let merger = Merger::new(&[&out.view(), &a, b.as_ref().unwrap_or(&a)], LAST + 1);
        Ok(Self { a: merger.apply(a)?, b: b.map(|b| merger.apply(b)).transpose()?, out: merger.apply_mut(out)? })
    }

    /// Calls `launch` with pieces that bind.
    pub fn for_each_piece(self, call: Call, launch: impl Fn(Self) -> Result<()>) -> Result<()> {
        let Self { a, b, out } = self;
        let tensors = [a, out.view()].into_iter().chain(b).map(|tensor| (tensor, ELEMENTS));
        call.split(a.layout.dims, tensors)?.shortened(|lens| lens.iter().product()).pieces().try_for_each(|piece| {
            let b = b.map(|b| piece.of(b, ELEMENTS)).transpose()?;
            launch(Self { a: piece.of(a, ELEMENTS)?, b, out: piece.of_mut(out, ELEMENTS)? })
        })
    }

    pub fn map(self, call: Call, function: Function) -> Result<()> {
        self.for_each_piece(call, |piece| {
            let (len, Self { a, b, out }) = (piece.a.len(), piece);
            if row_count(&a) > 1 || len < MIN_LEN_WITH_TAIL || len.is_multiple_of(QUAD) {
                return piece.launch(call, function);
            }
            [0..len / QUAD * QUAD, len / QUAD * QUAD..len].into_iter().try_for_each(|range| {
                let b = b.map(|b| b.slice(LAST, range.clone())).transpose()?;
                Self { a: a.slice(LAST, range.clone())?, b, out: out.slice(LAST, range)? }.launch(call, function)
            })
        })
    }

    fn launch(self, call: Call, function: Function) -> Result<()> {
        let (Self { a, b, .. }, out) = (self, &self.out.view());
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            steps: STEPS,
            operation: function.operation.id(),
            activation: function.activation.id(),
            flat: row_count(out) == 1,
            a_access: access(&a),
            b_access: b.as_ref().map_or(ABSENT, access),
            out_access: access(out),
        };
        let kernel = Kernel::new(call.device(), constants)?;
        let buffers = Buffers { a: a.bytes(), b: b.as_ref().map(Tensor::bytes), out: self.out.bytes() };
        let push = Push {
            shape: shape(out),
            a_strides: strides(&a),
            b_strides: b.as_ref().map(strides).unwrap_or_default(),
            out_strides: strides(out),
            parameters: function.parameters,
        };
        let launch = kernel.launch(call.stream, buffers, push).work(moved([a, *out].into_iter().chain(b)), 0);
        // SAFETY: the kernel touches the elements of tensors that all have this shape, each by its own strides and
        // access.
        unsafe { launch.dispatch(groups(quad_count(out), PORTABLE_WORKGROUP * STEPS)) }
    }
}
