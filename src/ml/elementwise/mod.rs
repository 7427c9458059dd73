//! Element-wise operations.

pub(super) mod chain;
mod function;
mod operands;
mod parts;
mod walk;

pub use function::{Binary, Unary};
pub(super) use {function::Function, operands::Operands, parts::SameShape};

use super::{Gating, Tensor, TensorMut, call::Call, ids::ElementwiseOp as Operation};
use crate::{Result, Stream};

/// `out = function(x)`. `x` is broadcast to the shape of `out`, and may be `out`. See [`binary`] for integers.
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
    Call::new(stream, "ml::unary").run(|call| map(call, Function::from(function.into()), [("x", x.into())], out.into()))
}

/// `out = function(a, b)`. Each input is broadcast to the shape of `out`, and may be `out`.
///
/// Each tensor may have any type that is not quantized. If all three are integers or `Bool`, arithmetic is exact in 64
/// bits. A comparison of two integers is exact too, whatever the output's type. Anything else is computed in `f32`. The
/// result is converted to the output's type as by [`copy`](super::copy()).
///
/// ```
/// use lapilli::{Device, ml::{self, Binary}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (a, b) = (stream.upload(&[7i64, -7, 1 << 40])?, stream.upload(&[3u8])?);
/// let mut out = stream.zeros::<i64>(3)?;
/// ml::binary(&stream, &a, &b, &mut out, Binary::FloorDiv)?;
/// assert_eq!(stream.to_vec(&out)?, [2, -3, 366_503_875_925]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn binary<'a>(
    stream: &Stream,
    a: impl Into<Tensor<'a>>,
    b: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    function: Binary,
) -> Result<()> {
    Call::new(stream, "ml::binary")
        .run(|call| map(call, function.into(), [("a", a.into()), ("b", b.into())], out.into()))
}

/// `out = a` where `condition` is not zero, and `b` elsewhere: NumPy's `where`.
///
/// Each input is broadcast to the shape of `out`, and may be `out`. A NaN in the input that is not selected does not
/// affect the result.
///
/// ```
/// use lapilli::{Device, ml};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (is_seen, masked) = (stream.upload(&[1u8, 0])?, stream.upload(&[f32::NEG_INFINITY])?);
/// let mut scores = stream.upload(&[0.5f32, 2.0])?;
/// let scores = scores.view_mut();
/// ml::select(&stream, &is_seen, scores, &masked, scores)?;
/// assert_eq!(stream.to_vec(scores)?, [0.5, f32::NEG_INFINITY]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn select<'a>(
    stream: &Stream,
    condition: impl Into<Tensor<'a>>,
    a: impl Into<Tensor<'a>>,
    b: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
) -> Result<()> {
    let inputs = [("a", a.into()), ("b", b.into()), ("condition", condition.into())];
    Call::new(stream, "ml::select").run(|call| map(call, Operation::Select.into(), inputs, out.into()))
}

macro_rules! shorthands {
    ($($name:ident = $operation:ident, $summary:literal;)*) => {$(
        #[doc = $summary]
        ///
        /// This is short for [`binary`].
        pub fn $name<'a>(
            stream: &Stream,
            a: impl Into<Tensor<'a>>,
            b: impl Into<Tensor<'a>>,
            out: impl Into<TensorMut<'a>>,
        ) -> Result<()> {
            Call::new(stream, concat!("ml::", stringify!($name)))
                .run(|call| map(call, Binary::$operation.into(), [("a", a.into()), ("b", b.into())], out.into()))
        }
    )*};
}

shorthands! {
    add = Add, "`out = a + b`.";
    sub = Sub, "`out = a − b`.";
    mul = Mul, "`out = a · b`.";
    div = Div, "`out = a / b`.";
    minimum = Minimum, "The smaller of `a` and `b`, or NaN if either is.";
    maximum = Maximum, "The larger of `a` and `b`, or NaN if either is.";
}

/// `out = activation(gate) · up` in one dispatch: SwiGLU, GEGLU and the other gated linear units.
///
/// Each input is broadcast to the shape of `out`, and may be `out`. If one projection produces both `gate` and `up`,
/// pass two [slices](Tensor::slice) of its result.
pub fn gated<'a>(
    stream: &Stream,
    gate: impl Into<Tensor<'a>>,
    up: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    gating: impl Into<Gating>,
) -> Result<()> {
    let function = Function::from(gating.into());
    Call::new(stream, "ml::gated")
        .run(|call| map(call, function, [("gate", gate.into()), ("up", up.into())], out.into()))
}

fn map<const N: usize>(call: Call, function: Function, inputs: [(&str, Tensor); N], out: TensorMut) -> Result<()> {
    call.ensure_unquantized("out", &out.view())?;
    let mut checked = [None; 3];
    for ((name, input), checked) in inputs.into_iter().zip(&mut checked) {
        call.ensure_unquantized(name, &input)?;
        let dtype = input.dtype();
        let is_defined = dtype.is_integer() || !function.takes_bits();
        call.ensure(is_defined, format_args!("`{name}` is {dtype:?}, and {:?} takes integers", function.operation))?;
        *checked = Some(call.like_output(name, input, &out)?);
    }
    Operands { inputs: checked, out }.for_each_block(|block| block.map(call, function))
}
