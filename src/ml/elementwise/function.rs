//! The element-wise functions, and whether each is computed in floats or in integers.

#![forbid(unsafe_code)]

use crate::ml::ids::ElementwiseOp as Operation;
use crate::ml::{Activation, DType, Gating};

/// A function of one element, for [`unary`](super::unary). An [`Activation`] converts to one.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Unary {
    /// An activation function.
    Activation(Activation),
    /// `x · factor + bias`.
    Scale {
        /// The multiplier.
        factor: f32,
        /// The term that is added to the product.
        bias: f32,
    },
    /// `x / divisor`, rounded as [`div`](super::div) rounds it.
    DivideBy {
        /// The number that every element is divided by.
        divisor: f32,
    },
    /// `min(max(x, min), max)`.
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
    /// The tangent of any number of radians.
    Tan,
    /// The arcsine.
    Asin,
    /// The arccosine.
    Acos,
    /// The arctangent.
    Atan,
    /// The hyperbolic sine.
    Sinh,
    /// The hyperbolic cosine.
    Cosh,
    /// The inverse hyperbolic sine.
    Asinh,
    /// The inverse hyperbolic cosine.
    Acosh,
    /// The inverse hyperbolic tangent.
    Atanh,
    /// `1 / x`.
    Reciprocal,
    /// `1 / √x`.
    Rsqrt,
    /// `eˣ − 1`, which stays accurate near 0.
    Expm1,
    /// `ln(1 + x)`, which stays accurate near 0.
    Log1p,
    /// The error function.
    Erf,
    /// `ln(1 + eˣ)`.
    Softplus,
    /// `x · tanh(softplus(x))`.
    Mish,
    /// `x`, or `slope · x` below 0.
    LeakyRelu {
        /// The multiplier of negative arguments.
        slope: f32,
    },
    /// `x`, or `alpha · (eˣ − 1)` below 0.
    Elu {
        /// The result approaches `−alpha` for very negative arguments.
        alpha: f32,
    },
    /// `slope · x + offset`, clamped to the range from 0 to 1. PyTorch uses a slope of 1/6 and an offset of 1/2.
    HardSigmoid {
        /// The multiplier.
        slope: f32,
        /// The result at 0.
        offset: f32,
    },
    /// `x · HardSigmoid(x)`, with PyTorch's slope and offset.
    HardSwish,
    /// −1, 0 or 1.
    Sign,
    /// Rounds down to an integer.
    Floor,
    /// Rounds up to an integer.
    Ceil,
    /// Rounds to the nearest integer, with ties to even.
    Round,
    /// Rounds towards zero.
    Trunc,
    /// 1 for NaN, and otherwise 0.
    IsNan,
    /// 1 for either infinity, and otherwise 0.
    IsInfinite,
    /// The logical not of a `Bool`, or the bitwise not of an integer.
    Not,
}

impl From<Activation> for Unary {
    fn from(activation: Activation) -> Self {
        Self::Activation(activation)
    }
}

impl Unary {
    /// The factor, if the function only scales its argument. For a division it is the divisor's rounded reciprocal.
    pub(crate) fn factor(self) -> Option<f32> {
        match self {
            Self::Scale { factor, bias: 0.0 } => Some(factor),
            Self::DivideBy { divisor } => Some(divisor.recip()).filter(|factor| factor.is_normal()),
            _ => None,
        }
    }
}

/// A function of two elements, for [`binary`](super::binary). Integer arithmetic wraps around, and integer division by
/// zero gives 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Binary {
    /// `a + b`.
    Add,
    /// `a − b`.
    Sub,
    /// `a · b`.
    Mul,
    /// `a / b`. A quotient of integers is rounded towards zero, as in C and ONNX.
    Div,
    /// `a / b` rounded down, as in Python.
    FloorDiv,
    /// The remainder of a division that rounds towards zero. It has the sign of `a`, as in C and Rust, and is exact.
    Rem,
    /// The remainder of [`FloorDiv`](Self::FloorDiv). It has the sign of `b`, as in Python.
    Mod,
    /// `a` to the power `b`, with the special cases of C's `pow`. A negative power of an integer is rounded towards zero.
    Pow,
    /// `atan2(a, b)`: the angle of the point with y = `a` and x = `b`.
    Atan2,
    /// The smaller of the two, or NaN if either is NaN.
    Minimum,
    /// The larger of the two, or NaN if either is NaN.
    Maximum,
    /// 1 if `a = b`, and otherwise 0. NaN equals nothing.
    Equal,
    /// The opposite of [`Equal`](Self::Equal).
    NotEqual,
    /// 1 if `a < b`, and otherwise 0.
    Less,
    /// 1 if `a ≤ b`, and otherwise 0.
    LessOrEqual,
    /// 1 if `a > b`, and otherwise 0.
    Greater,
    /// 1 if `a ≥ b`, and otherwise 0.
    GreaterOrEqual,
    /// Bitwise and, which for `Bool` is the logical and.
    And,
    /// Bitwise or.
    Or,
    /// Bitwise exclusive or.
    Xor,
    /// `a · 2ᵇ`, wrapped. A negative `b` shifts every bit out.
    ShiftLeft,
    /// `a / 2ᵇ`, rounded down. A negative `b` shifts every bit out.
    ShiftRight,
}

/// An element-wise operation with its parameters.
#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub operation: Operation,
    pub activation: Activation,
    pub parameters: [f32; 2],
}

impl From<Operation> for Function {
    fn from(operation: Operation) -> Self {
        Self { operation, activation: Activation::Identity, parameters: [0.0; 2] }
    }
}

impl From<Gating> for Function {
    fn from(gating: Gating) -> Self {
        let operation = if gating.clamp.is_some() { Operation::ClampedGate } else { Operation::Gate };
        Self { operation, activation: gating.activation, parameters: gating.clamp.unwrap_or_default() }
    }
}

impl From<Unary> for Function {
    fn from(function: Unary) -> Self {
        let with = |operation: Operation, parameters| Self { parameters, ..operation.into() };
        match function {
            Unary::Activation(activation) => Self { activation, ..Operation::Activate.into() },
            Unary::Scale { factor, bias } => with(Operation::Scale, [factor, bias]),
            Unary::DivideBy { divisor } => with(Operation::DivideBy, [divisor, 0.0]),
            Unary::Clamp { min, max } => with(Operation::Clamp, [min, max]),
            Unary::LeakyRelu { slope } => with(Operation::LeakyRelu, [slope, 0.0]),
            Unary::Elu { alpha } => with(Operation::Elu, [alpha, 0.0]),
            Unary::HardSigmoid { slope, offset } => with(Operation::HardSigmoid, [slope, offset]),
            Unary::Neg => Operation::Neg.into(),
            Unary::Abs => Operation::Abs.into(),
            Unary::Square => Operation::Square.into(),
            Unary::Sqrt => Operation::Sqrt.into(),
            Unary::Exp => Operation::Exp.into(),
            Unary::Log => Operation::Log.into(),
            Unary::Sin => Operation::Sin.into(),
            Unary::Cos => Operation::Cos.into(),
            Unary::Tan => Operation::Tan.into(),
            Unary::Asin => Operation::Asin.into(),
            Unary::Acos => Operation::Acos.into(),
            Unary::Atan => Operation::Atan.into(),
            Unary::Sinh => Operation::Sinh.into(),
            Unary::Cosh => Operation::Cosh.into(),
            Unary::Asinh => Operation::Asinh.into(),
            Unary::Acosh => Operation::Acosh.into(),
            Unary::Atanh => Operation::Atanh.into(),
            Unary::Reciprocal => Operation::Reciprocal.into(),
            Unary::Rsqrt => Operation::Rsqrt.into(),
            Unary::Expm1 => Operation::Expm1.into(),
            Unary::Log1p => Operation::Log1p.into(),
            Unary::Erf => Operation::Erf.into(),
            Unary::Softplus => Operation::Softplus.into(),
            Unary::Mish => Operation::Mish.into(),
            Unary::HardSwish => Operation::HardSwish.into(),
            Unary::Sign => Operation::Sign.into(),
            Unary::Floor => Operation::Floor.into(),
            Unary::Ceil => Operation::Ceil.into(),
            Unary::Round => Operation::Round.into(),
            Unary::Trunc => Operation::Trunc.into(),
            Unary::IsNan => Operation::IsNan.into(),
            Unary::IsInfinite => Operation::IsInfinite.into(),
            Unary::Not => Operation::Not.into(),
        }
    }
}

impl From<Binary> for Function {
    fn from(function: Binary) -> Self {
        Self::from(match function {
            Binary::Add => Operation::Add,
            Binary::Sub => Operation::Sub,
            Binary::Mul => Operation::Mul,
            Binary::Div => Operation::Div,
            Binary::FloorDiv => Operation::FloorDiv,
            Binary::Rem => Operation::Rem,
            Binary::Mod => Operation::Mod,
            Binary::Pow => Operation::Pow,
            Binary::Atan2 => Operation::Atan2,
            Binary::Minimum => Operation::Minimum,
            Binary::Maximum => Operation::Maximum,
            Binary::Equal => Operation::Equal,
            Binary::NotEqual => Operation::NotEqual,
            Binary::Less => Operation::Less,
            Binary::LessOrEqual => Operation::LessOrEqual,
            Binary::Greater => Operation::Greater,
            Binary::GreaterOrEqual => Operation::GreaterOrEqual,
            Binary::And => Operation::And,
            Binary::Or => Operation::Or,
            Binary::Xor => Operation::Xor,
            Binary::ShiftLeft => Operation::ShiftLeft,
            Binary::ShiftRight => Operation::ShiftRight,
        })
    }
}

impl Function {
    /// The parameters to pass to the kernel, given the type of the first argument. `Not` must know whether that is
    /// `Bool`.
    pub fn parameters_for(self, argument: DType) -> [f32; 2] {
        if self.operation == Operation::Not { [f32::from(argument == DType::Bool), 0.0] } else { self.parameters }
    }

    /// Whether the function is defined only for integers.
    pub fn takes_bits(self) -> bool {
        use Operation::*;
        matches!(self.operation, Not | And | Or | Xor | ShiftLeft | ShiftRight)
    }

    /// Whether the function is computed in 64-bit integers rather than in `f32`, given integer operands and an output
    /// of the type `out`.
    pub fn keeps_integers(self, out: DType) -> bool {
        use Operation::*;
        match self.operation {
            Copy | Select | Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual => true,
            Add | Sub | Mul | Div | FloorDiv | Rem | Mod | Pow | Minimum | Maximum => out.is_integer(),
            Neg | Abs | Square | Sign | Floor | Ceil | Round | Trunc | Clamp => out.is_integer(),
            Activate => out.is_integer() && matches!(self.activation, Activation::Identity | Activation::Relu),
            _ => self.takes_bits(),
        }
    }
}
