//! Functions of one element or of two.

use super::movement::tiles;
use super::{Lowering, ROW, unsupported};
use crate::library::ggml;
use crate::names::{glu_op, unary_op};
use lapilli::Result;
use lapilli::ml::{Activation, Binary, DType, Gating, Op, Unary, Value};

/// The slope of the sigmoid in [`Activation::GeluQuick`].
const QUICK_GELU_SLOPE: f32 = 1.702;

impl Lowering<'_> {
    pub fn binary(self, function: Binary) -> Result<()> {
        let (p, (whole, tile)) = (self.p, tiles(self.node.shape(), self.reader.source(1)?.shape()));
        let inputs = [p.reshape(self.source(0)?, &whole)?, p.reshape(self.source(1)?, &tile)?];
        p.apply_into(Op::Binary(function), inputs, p.reshape(self.out, &whole)?)
    }

    pub fn unary(self) -> Result<()> {
        let Self { p, reader, out, .. } = self;
        let Some(function) = ggml().unary_ops.get(reader.int(0)) else { return unsupported(self.node) };
        self.of_first(Op::Unary(match function {
            unary_op::ABS => Unary::Abs,
            unary_op::SGN => Unary::Sign,
            unary_op::NEG => Unary::Neg,
            unary_op::EXP => Unary::Exp,
            unary_op::EXPM1 => Unary::Expm1,
            unary_op::SOFTPLUS => Unary::Softplus,
            unary_op::ELU => Unary::Elu { alpha: 1.0 },
            unary_op::HARDSWISH => Unary::HardSwish,
            unary_op::HARDSIGMOID => Unary::HardSigmoid { slope: 1.0 / 6.0, offset: 0.5 },
            unary_op::FLOOR => Unary::Floor,
            unary_op::CEIL => Unary::Ceil,
            unary_op::TRUNC => Unary::Trunc,
            unary_op::TANH => Activation::Tanh.into(),
            unary_op::RELU => Activation::Relu.into(),
            unary_op::SIGMOID => Activation::Sigmoid.into(),
            unary_op::SILU => Activation::Silu.into(),
            unary_op::GELU => Activation::Gelu.into(),
            unary_op::GELU_ERF => Activation::GeluErf.into(),
            unary_op::GELU_QUICK => Activation::GeluQuick.into(),
            unary_op::STEP => return p.assign(out, self.is_positive(self.source(0)?)?),
            unary_op::ROUND => return p.assign(out, self.rounded()?),
            unary_op::XIELU => return p.assign(out, self.xielu()?),
        }))
    }

    fn is_positive(self, x: Value) -> Result<Value> {
        self.p.apply(Op::Binary(Binary::Greater), [x, self.p.scalar(0.0f32)])
    }

    /// ggml rounds a tie away from zero. Adding the float just below ½ and truncating does so for every `f32`.
    fn rounded(self) -> Result<Value> {
        let (p, x) = (self.p, self.p.cast(self.source(0)?, DType::F32)?);
        let half = p.mul(p.unary(x, Unary::Sign)?, p.scalar(0.5f32.next_down()))?;
        p.unary(p.add(x, half)?, Unary::Trunc)
    }

    /// The activation of Apertus. A program makes one kernel of its steps.
    fn xielu(self) -> Result<Value> {
        let (p, x) = (self.p, self.p.cast(self.source(0)?, DType::F32)?);
        let [below, above, slope, limit] = [1, 2, 3, 4].map(|index| p.scalar(self.reader.float(index)));
        let exponential = p.unary(p.apply(Op::Binary(Binary::Minimum), [x, limit])?, Unary::Expm1)?;
        let (negative, positive) = (p.mul(p.sub(exponential, x)?, below)?, p.mul(p.mul(x, above)?, x)?);
        p.add(p.apply(Op::Select, [self.is_positive(x)?, positive, negative])?, p.mul(x, slope)?)
    }

    pub fn gated(self) -> Result<()> {
        let reader = self.reader;
        let Some(function) = ggml().glu_ops.get(reader.int(0)) else { return unsupported(self.node) };
        let gating = match function {
            glu_op::REGLU => Activation::Relu.into(),
            glu_op::SWIGLU => Activation::Silu.into(),
            glu_op::GEGLU => Activation::Gelu.into(),
            glu_op::GEGLU_ERF => Activation::GeluErf.into(),
            glu_op::GEGLU_QUICK => Activation::GeluQuick.into(),
            glu_op::SWIGLU_CLAMP => Gating::new(Activation::Silu).clamped(reader.float(3), 0.0),
            glu_op::SWIGLU_OAI => match reader.float(2) {
                QUICK_GELU_SLOPE => Gating::new(Activation::GeluQuick).clamped(reader.float(3), 1.0),
                _ => return reader.unknown(2),
            },
        };
        self.p.apply_into(Op::Gated(gating), self.halves()?, self.out)
    }

    /// The gate and the up projection, which are two sources or the two halves of one.
    fn halves(self) -> Result<[Value; 2]> {
        let (p, first, width) = (self.p, self.source(0)?, self.node.shape()[ROW]);
        if self.reader.optional(1).is_some() {
            return Ok([first, self.source(1)?]);
        }
        let (front, back) = (p.slice(first, ROW, 0..width)?, p.slice(first, ROW, width..2 * width)?);
        Ok(if self.reader.int(1) == 0 { [front, back] } else { [back, front] })
    }
}
