//! Arithmetic, logic, activations and casts.

use super::row::{ANY, FLOAT, INTEGER, NUMBER, Row, SHAPE, microsoft, row};
use super::{Inputs, Lowering, Reader, many, one};
use crate::lower::{Builder, Tensor, refuse};
use lapilli::Result;
use lapilli::ml::{Activation, Binary, DType, Unary};

pub const ROWS: &[Row] = &[
    row("Abs", 6..=13, &[NUMBER], |_| unary(Unary::Abs)).folds(),
    row("Acos", 7..=22, &[FLOAT], |_| unary(Unary::Acos)),
    row("Acosh", 9..=22, &[FLOAT], |_| unary(Unary::Acosh)),
    row("Asin", 7..=22, &[FLOAT], |_| unary(Unary::Asin)),
    row("Asinh", 9..=22, &[FLOAT], |_| unary(Unary::Asinh)),
    row("Atan", 7..=22, &[FLOAT], |_| unary(Unary::Atan)),
    row("Atanh", 9..=22, &[FLOAT], |_| unary(Unary::Atanh)),
    row("BitwiseNot", 18..=18, &[INTEGER], |_| unary(Unary::Not)),
    row("Ceil", 6..=13, &[FLOAT], |_| unary(Unary::Ceil)).folds(),
    row("Cos", 7..=22, &[FLOAT], |_| unary(Unary::Cos)),
    row("Cosh", 9..=22, &[FLOAT], |_| unary(Unary::Cosh)),
    row("Elu", 6..=22, &[FLOAT], |r| unary(Unary::Elu { alpha: r.get("alpha", 1.0)? })),
    row("Erf", 9..=13, &[FLOAT], |_| unary(Unary::Erf)),
    row("Exp", 6..=13, &[FLOAT], |_| unary(Unary::Exp)),
    row("Floor", 6..=13, &[FLOAT], |_| unary(Unary::Floor)).folds(),
    row("Gelu", 20..=20, &[FLOAT], |r| unary(r.choice("approximate", &GELUS)?)),
    row("HardSigmoid", 6..=22, &[FLOAT], hard_sigmoid),
    row("HardSwish", 14..=22, &[FLOAT], |_| unary(Unary::HardSwish)),
    row("IsInf", 10..=20, &[FLOAT], is_infinite),
    row("IsNaN", 9..=20, &[FLOAT], |_| unary(Unary::IsNan)),
    row("LeakyRelu", 6..=16, &[FLOAT], |r| unary(Unary::LeakyRelu { slope: r.get("alpha", 0.01)? })),
    row("Log", 6..=13, &[FLOAT], |_| unary(Unary::Log)),
    row("Mish", 18..=22, &[FLOAT], |_| unary(Unary::Mish)),
    row("Neg", 6..=13, &[NUMBER], |_| unary(Unary::Neg)).folds(),
    row("Not", 1..=1, &[INTEGER], |_| unary(Unary::Not)).folds(),
    row("Reciprocal", 6..=13, &[FLOAT], |_| unary(Unary::Reciprocal)).folds(),
    row("Relu", 6..=14, &[NUMBER], |_| unary(Activation::Relu)),
    row("Round", 11..=22, &[FLOAT], |_| unary(Unary::Round)).folds(),
    row("Sigmoid", 6..=13, &[FLOAT], |_| unary(Activation::Sigmoid)),
    row("Sign", 9..=13, &[NUMBER], |_| unary(Unary::Sign)),
    row("Sin", 7..=22, &[FLOAT], |_| unary(Unary::Sin)),
    row("Sinh", 9..=22, &[FLOAT], |_| unary(Unary::Sinh)),
    row("Softplus", 1..=22, &[FLOAT], |_| unary(Unary::Softplus)),
    row("Sqrt", 6..=13, &[FLOAT], |_| unary(Unary::Sqrt)).folds(),
    row("Tan", 7..=22, &[FLOAT], |_| unary(Unary::Tan)),
    row("Tanh", 6..=13, &[FLOAT], |_| unary(Activation::Tanh)),
    row("Add", 7..=14, &[NUMBER, NUMBER], |_| binary(Binary::Add)).folds(),
    row("And", 7..=7, &[INTEGER, INTEGER], |_| binary(Binary::And)).folds(),
    row("BitShift", 11..=28, &[INTEGER, INTEGER], |r| binary(r.choice("direction", &SHIFTS)?)),
    row("BitwiseAnd", 18..=18, &[INTEGER, INTEGER], |_| binary(Binary::And)),
    row("BitwiseOr", 18..=18, &[INTEGER, INTEGER], |_| binary(Binary::Or)),
    row("BitwiseXor", 18..=18, &[INTEGER, INTEGER], |_| binary(Binary::Xor)),
    row("Div", 7..=14, &[NUMBER, NUMBER], |_| binary(Binary::Div)).folds(),
    row("Equal", 7..=19, &[ANY, ANY], |_| binary(Binary::Equal)).folds(),
    row("Greater", 7..=13, &[NUMBER, NUMBER], |_| binary(Binary::Greater)).folds(),
    row("GreaterOrEqual", 12..=16, &[NUMBER, NUMBER], |_| binary(Binary::GreaterOrEqual)).folds(),
    row("Less", 7..=13, &[NUMBER, NUMBER], |_| binary(Binary::Less)).folds(),
    row("LessOrEqual", 12..=16, &[NUMBER, NUMBER], |_| binary(Binary::LessOrEqual)).folds(),
    row("Max", 8..=13, &[NUMBER], |_| binary(Binary::Maximum)).variadic().folds(),
    row("Mean", 8..=13, &[FLOAT], mean).variadic(),
    row("Min", 8..=13, &[NUMBER], |_| binary(Binary::Minimum)).variadic().folds(),
    row("Mod", 10..=28, &[NUMBER, NUMBER], |r| binary(if r.get("fmod", false)? { Binary::Rem } else { Binary::Mod }))
        .folds(),
    row("Mul", 7..=14, &[NUMBER, NUMBER], |_| binary(Binary::Mul)).folds(),
    row("Or", 7..=7, &[INTEGER, INTEGER], |_| binary(Binary::Or)).folds(),
    row("Pow", 7..=15, &[NUMBER, NUMBER], power).limits("An integer base needs an integer exponent"),
    row("Sub", 7..=14, &[NUMBER, NUMBER], |_| binary(Binary::Sub)).folds(),
    row("Sum", 8..=13, &[FLOAT], |_| one(sum)).variadic(),
    row("Xor", 7..=7, &[INTEGER, INTEGER], |_| binary(Binary::Xor)).folds(),
    row("Where", 9..=16, &[INTEGER, ANY, ANY], |_| one(|b, x| b.select(x[0], x[1], x[2]))).folds(),
    row("Clip", 6..=13, &[NUMBER, NUMBER.optional(), NUMBER.optional()], clip).folds(),
    row("Celu", 12..=28, &[FLOAT], celu),
    row("PRelu", 7..=16, &[NUMBER, NUMBER], |_| one(|b, x| prelu(b, x[0], x[1]))),
    row("Selu", 6..=22, &[FLOAT], selu),
    row("Shrink", 9..=9, &[FLOAT], shrink),
    row("Softsign", 1..=22, &[FLOAT], |_| one(|b, x| b.div(x[0], b.add(b.unary(x[0], Unary::Abs)?, 1.0)?))),
    row("Swish", 24..=24, &[FLOAT], |r| swish(r.get("alpha", 1.0)?)),
    row("ThresholdedRelu", 10..=22, &[FLOAT], thresholded_relu),
    row("Dropout", 7..=22, &[FLOAT, SHAPE.optional(), SHAPE.optional()], dropout).outputs(2).limits("Not for training"),
    row("Cast", 6..=28, &[ANY], cast).folds(),
    row("CastLike", 15..=25, &[ANY, SHAPE], cast).folds(),
    row("BitCast", 26..=26, &[ANY], bit_cast).limits("Not to `bool`"),
    microsoft("Gelu", &[FLOAT], |_| unary(Activation::GeluErf)),
    microsoft("BiasGelu", &[FLOAT, FLOAT], |_| biased(Activation::GeluErf)),
    microsoft("FastGelu", &[FLOAT, FLOAT.optional()], |_| biased(Activation::Gelu)),
    microsoft("QuickGelu", &[FLOAT], |r| swish(r.get("alpha", QUICK_GELU)?)),
];

const GELUS: [(&str, Activation); 2] = [("none", Activation::GeluErf), ("tanh", Activation::Gelu)];
const SHIFTS: [(&str, Binary); 2] = [("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)];
const QUICK_GELU: f32 = 1.702;

fn unary(function: impl Into<Unary>) -> Result<Lowering> {
    let function = function.into();
    one(move |b, x| b.unary(x[0], function))
}

/// Applies a binary function to any number of inputs, from left to right.
fn binary(function: Binary) -> Result<Lowering> {
    one(move |b, x| x.all().skip(1).try_fold(x[0], |left, right| b.binary(left, function, right)))
}

fn biased(activation: Activation) -> Result<Lowering> {
    one(move |b, x| b.unary(b.add_some(x[0], x.get(1))?, activation))
}

fn hard_sigmoid(r: &Reader) -> Result<Lowering> {
    unary(Unary::HardSigmoid { slope: r.get("alpha", 0.2)?, offset: r.get("beta", 0.5)? })
}

fn is_infinite(r: &Reader) -> Result<Lowering> {
    let wanted = match (r.get("detect_negative", true)?, r.get("detect_positive", true)?) {
        (true, true) => return unary(Unary::IsInfinite),
        (false, false) => return one(|b, x| b.fill(DType::Bool, x[0].shape(), false)),
        (true, false) => f32::NEG_INFINITY,
        (false, true) => f32::INFINITY,
    };
    one(move |b, x| b.binary(x[0], Binary::Equal, wanted))
}

/// Sums in `f32`, so that no partial sum is rounded to 16 bits.
fn sum(b: &Builder, x: &Inputs) -> Result<Tensor> {
    x.all().skip(1).try_fold(b.widen(x[0])?, |sum, term| b.add(sum, term))
}

fn mean(_: &Reader) -> Result<Lowering> {
    one(|b, x| b.div(sum(b, x)?, x.all().count() as f32))
}

fn power(r: &Reader) -> Result<Lowering> {
    // Such a power would be computed in `f32` and truncated, which can be off by one.
    if r.dtype(0).is_some_and(DType::is_integer) && r.dtype(1).is_some_and(DType::is_float) {
        return refuse("an integer has a float exponent");
    }
    binary(Binary::Pow)
}

fn clip(r: &Reader) -> Result<Lowering> {
    let attributes = [r.optional::<f32>("min")?, r.optional("max")?];
    one(move |b, x| {
        let mut sides = [Binary::Maximum, Binary::Minimum].into_iter().zip(attributes).enumerate();
        sides.try_fold(x[0], |clipped, (side, (function, attribute))| match (x.get(1 + side), attribute) {
            (Some(bound), _) => b.binary(clipped, function, b.reshape(bound, &[])?),
            (None, Some(bound)) => b.binary(clipped, function, bound),
            (None, None) => Ok(clipped),
        })
    })
}

fn celu(r: &Reader) -> Result<Lowering> {
    let alpha = r.get("alpha", 1.0)?;
    one(move |b, x| {
        let negative = b.scale(b.unary(b.div(x[0], alpha)?, Unary::Expm1)?, alpha)?;
        b.select(b.binary(x[0], Binary::Greater, 0.0)?, x[0], negative)
    })
}

fn prelu(b: &Builder, x: Tensor, slope: Tensor) -> Result<Tensor> {
    b.select(b.binary(x, Binary::Less, 0)?, b.mul(x, slope)?, x)
}

fn selu(r: &Reader) -> Result<Lowering> {
    let (alpha, gamma) = (r.get("alpha", 1.673_263_2)?, r.get("gamma", 1.050_701)?);
    one(move |b, x| b.scale(b.unary(b.widen(x[0])?, Unary::Elu { alpha })?, gamma))
}

fn shrink(r: &Reader) -> Result<Lowering> {
    let (bias, threshold) = (r.get("bias", 0.0f32)?, r.get("lambd", 0.5f32)?);
    one(move |b, x| {
        let above = b.select(b.binary(x[0], Binary::Greater, threshold)?, b.sub(x[0], bias)?, 0.0)?;
        b.select(b.binary(x[0], Binary::Less, -threshold)?, b.add(x[0], bias)?, above)
    })
}

fn swish(alpha: f32) -> Result<Lowering> {
    match alpha {
        1.0 => unary(Activation::Silu),
        QUICK_GELU => unary(Activation::GeluQuick),
        _ => one(move |b, x| b.mul(x[0], b.unary(b.mul(x[0], alpha)?, Activation::Sigmoid)?)),
    }
}

fn thresholded_relu(r: &Reader) -> Result<Lowering> {
    let alpha = r.get("alpha", 1.0f32)?;
    one(move |b, x| b.select(b.binary(x[0], Binary::Greater, alpha)?, x[0], 0.0))
}

fn dropout(r: &Reader) -> Result<Lowering> {
    // Outside training nothing is dropped.
    r.ignore(&["ratio", "seed"]);
    if r.input(2).is_some_and(|training| training.constant != Some(&[0])) {
        return refuse("it may be in training mode");
    } else if r.version() < 12 && r.has_output(1) {
        return refuse("before version 12 its mask is not specified");
    }
    many(|b, x| Ok(vec![x[0], b.fill(DType::Bool, x[0].shape(), true)?]))
}

/// Every result is cast to its declared type.
fn cast(r: &Reader) -> Result<Lowering> {
    // `to` is that type, and the other two apply only to 8-bit floats.
    r.ignore(&["to", "saturate", "round_mode"]);
    one(|_, x| Ok(x[0]))
}

fn bit_cast(r: &Reader) -> Result<Lowering> {
    // It is the declared type.
    r.ignore(&["to"]);
    let dtype = r.result_type()?;
    if dtype == DType::Bool || r.dtype(0).map(DType::block_bytes) != Some(dtype.block_bytes()) {
        return refuse("not every element is a value of the new type");
    }
    one(move |b, x| b.reinterpret(x[0], dtype))
}
