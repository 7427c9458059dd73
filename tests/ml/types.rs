//! Integers and `Bool`: casts, arithmetic, comparisons and choices, against Rust's own.

use crate::array::{Form, POISON};
use crate::harness::*;
use fastrand::Rng;
use lapilli::ml::DType::{self, *};
use lapilli::ml::{self, Activation, Binary, OwnedTensor, Reduction, Tensor, TensorMut, Unary, bf16, f16};
use lapilli::{Buffer, Stream};

const INTEGERS: [DType; 6] = [Bool, U8, I8, U32, I32, I64];
const FLOATS: [DType; 3] = [F32, F16, Bf16];
const FORMS: [Form; 3] = [Form::Packed, Form::Shifted, Form::Sparse];

/// `Array` keeps its values as `f64`, which cannot hold every `i64`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Value {
    Integer(i64),
    Float(f32),
}
use Value::{Float, Integer};

/// Rounds to the nearest even with `bits` significant bits, so that a later conversion to a float of that many is exact.
fn with_bits(value: i64, bits: u32) -> f32 {
    let spacing = 1i128 << (64 - value.unsigned_abs().leading_zeros()).saturating_sub(bits);
    let (below, rest) = (i128::from(value).div_euclid(spacing), i128::from(value).rem_euclid(spacing));
    ((below + i128::from(2 * rest > spacing || 2 * rest == spacing && below % 2 != 0)) * spacing) as f32
}

impl Value {
    /// The bytes of the value that `ml::copy` is documented to give.
    fn encode(self, dtype: DType) -> Vec<u8> {
        let float = |bits| match self {
            Integer(value) => with_bits(value, bits),
            Float(value) => value,
        };
        let bits = match (self, dtype) {
            (_, F32) => float(24).to_bits().into(),
            (_, F16) => f16::from_f32(float(11)).to_bits().into(),
            (_, Bf16) => bf16::from_f32(float(8)).to_bits().into(),
            (_, Bool) => (float(24) != 0.0).into(),
            (Integer(value), _) => value,
            (Float(value), U8) => (value as u8).into(),
            (Float(value), I8) => (value as i8).into(),
            (Float(value), U32) => (value as u32).into(),
            (Float(value), I32) => (value as i32).into(),
            (Float(value), _) => value as i64,
        };
        bits.to_le_bytes()[..dtype.block_bytes()].to_vec()
    }

    fn decode(dtype: DType, bytes: &[u8]) -> Self {
        let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | i64::from(byte));
        match dtype {
            F32 => Float(f32::from_bits(bits as u32)),
            F16 => Float(f16::from_bits(bits as u16).into()),
            Bf16 => Float(bf16::from_bits(bits as u16).into()),
            I8 => Integer((bits as i8).into()),
            I32 => Integer((bits as i32).into()),
            _ => Integer(bits),
        }
    }

    fn cast(self, dtype: DType) -> Self {
        Self::decode(dtype, &self.encode(dtype))
    }

    fn is_same_as(self, other: Self) -> bool {
        self == other || matches!((self, other), (Float(a), Float(b)) if a.is_nan() && b.is_nan())
    }
}

/// A vector in poison.
struct Vector {
    memory: Buffer<u8>,
    dtype: DType,
    form: Form,
    values: Vec<Value>,
}

impl Vector {
    fn new(stream: &Stream, dtype: DType, form: Form, values: impl IntoIterator<Item = Value>) -> Self {
        let values: Vec<_> = values.into_iter().map(|value| value.cast(dtype)).collect();
        let mut bytes = vec![POISON; (2 * values.len() + 32) * dtype.block_bytes()];
        for (element, value) in form.elements(dtype, &[values.len()]).into_iter().zip(&values) {
            bytes[element].copy_from_slice(&value.encode(dtype));
        }
        Self { memory: stream.upload(&bytes).unwrap(), dtype, form, values }
    }

    fn tensor(&self) -> Tensor<'_> {
        let (shape, size) = ([self.values.len()], self.dtype.block_bytes());
        let (strides, first) = self.form.place(&shape);
        Tensor::strided(self.memory.slice(first * size..).unwrap(), self.dtype, &shape, &strides).unwrap()
    }
}

/// Checks what `run` writes to an output of that type and form, and that it writes nothing else.
#[track_caller]
fn check(
    stream: &Stream,
    (dtype, form): (DType, Form),
    expected: impl IntoIterator<Item = Value>,
    case: impl std::fmt::Debug,
    run: impl FnOnce(TensorMut) -> lapilli::Result<()>,
) {
    let expected: Vec<_> = expected.into_iter().map(|value| value.cast(dtype)).collect();
    let (shape, size) = ([expected.len()], dtype.block_bytes());
    let ((strides, first), mut memory) =
        (form.place(&shape), stream.upload(&vec![POISON; (2 * shape[0] + 32) * size]).unwrap());
    run(TensorMut::strided(memory.slice_mut(first * size..).unwrap(), dtype, &shape, &strides).unwrap()).unwrap();
    let mut bytes = stream.to_vec(&memory).unwrap();
    for (index, (element, expected)) in form.elements(dtype, &shape).into_iter().zip(expected).enumerate() {
        let actual = Value::decode(dtype, &bytes[element.clone()]);
        assert!(
            actual.is_same_as(expected),
            "{case:?} to {dtype:?}: element {index} is {actual:?}, and should be {expected:?}"
        );
        bytes[element].fill(POISON);
    }
    assert!(bytes.iter().all(|&byte| byte == POISON), "{case:?} to {dtype:?} wrote a neighbour");
}

/// Each type's limits with their neighbours, ties for each float type, and numbers of every size.
fn integers(seed: u64) -> Vec<i64> {
    let mut rng = Rng::with_seed(seed);
    let edges = [0, 1, 7, 8, 11, 24, 31, 32, 53, 63].map(|bits| 1i64 << bits);
    let edges = edges.into_iter().flat_map(|edge| [-1, 0, 1].map(|step| edge.wrapping_add(step)));
    // The second of each pair rounds wrongly if it goes through the nearest f32.
    let ties = [8, 11, 24].into_iter().flat_map(|bits| [0, 1].map(|step| (1 << 40) + (1 << (40 - bits)) + step));
    let mut all: Vec<_> = edges.chain(ties).flat_map(|value| [value, value.wrapping_neg()]).collect();
    all.resize_with(256, || rng.i64(..) >> rng.u32(..64));
    rng.shuffle(&mut all);
    all
}

fn floats() -> Vec<f32> {
    let special = [0.0, 0.4, 0.5, 0.99, 1.5, 2.5, 127.9, 255.9, 1e-30, 1e30, f32::INFINITY, f32::NAN];
    special
        .into_iter()
        .flat_map(|value| [value, -value])
        .chain(integers(1).into_iter().map(|value| value as f32))
        .collect()
}

fn samples(dtype: DType, seed: u64) -> Vec<Value> {
    if dtype.is_float() {
        floats().into_iter().map(Float).collect()
    } else {
        integers(seed).into_iter().map(Integer).collect()
    }
}

#[test]
fn every_type_is_cast_to_every_other() {
    on_the_device(|stream| {
        let all = || INTEGERS.into_iter().chain(FLOATS);
        let pairs = all().flat_map(|from| all().map(move |to| (from, to))).enumerate();
        in_parallel(stream, pairs, |(index, (from, to))| {
            let x = Vector::new(stream, from, FORMS[index % 3], samples(from, 1));
            let kind = (to, FORMS[(index + index / 3 + index / 9) % 3]);
            check(stream, kind, x.values.clone(), from, |out| ml::copy(stream, x.tensor(), out));
        });
    });
}

#[test]
fn any_byte_but_zero_is_true() {
    on_the_device(|stream| {
        let bytes = stream.upload(&[0u8, 1, 2, 128, 255]).unwrap();
        let flags = Tensor::from_bytes(&bytes, Bool, &[5]).unwrap();
        check(stream, (I32, Form::Packed), [0, 1, 1, 1, 1].map(Integer), "copy", |out| ml::copy(stream, flags, out));
        let not = |out: TensorMut| ml::unary(stream, flags, out, Unary::Not);
        check(stream, (Bool, Form::Packed), [1, 0, 0, 0, 0].map(Integer), "not", not);
    });
}

fn integer_result(function: Binary, a: i64, b: i64) -> i64 {
    let (wide_a, wide_b, shift) = (i128::from(a), i128::from(b), u32::try_from(b).ok().filter(|&count| count < 64));
    let floor = || (wide_a * wide_b.signum()).div_euclid(wide_b.abs());
    match function {
        Binary::Div | Binary::FloorDiv | Binary::Rem | Binary::Mod if b == 0 => 0,
        Binary::Add => a.wrapping_add(b),
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div => a.wrapping_div(b),
        Binary::Rem => a.wrapping_rem(b),
        Binary::FloorDiv => floor() as i64,
        Binary::Mod => (wide_a - floor() * wide_b) as i64,
        Binary::Pow if b < 0 => (a as f64).powi(-2 - (b & 1) as i32) as i64 * i64::from(a != 0),
        Binary::Pow => a
            .wrapping_pow(1 << 31)
            .wrapping_pow(2)
            .wrapping_pow((b >> 32) as u32)
            .wrapping_mul(a.wrapping_pow(b as u32)),
        Binary::Minimum => a.min(b),
        Binary::Maximum => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::ShiftLeft => shift.map_or(0, |count| a << count),
        Binary::ShiftRight => a >> shift.unwrap_or(63),
        _ => compare(function, a, b).into(),
    }
}

fn compare<T: PartialOrd>(function: Binary, a: T, b: T) -> bool {
    match function {
        Binary::Equal => a == b,
        Binary::NotEqual => a != b,
        Binary::Less => a < b,
        Binary::LessOrEqual => a <= b,
        Binary::Greater => a > b,
        Binary::GreaterOrEqual => a >= b,
        _ => panic!("{function:?} is no comparison"),
    }
}

const COMPARISONS: [Binary; 6] =
    [Binary::Equal, Binary::NotEqual, Binary::Less, Binary::LessOrEqual, Binary::Greater, Binary::GreaterOrEqual];

#[test]
fn integer_arithmetic_is_exact_and_wraps() {
    use Binary::*;
    let functions =
        [Add, Sub, Mul, Div, FloorDiv, Rem, Mod, Pow, Minimum, Maximum, And, Or, Xor, ShiftLeft, ShiftRight];
    // Each left operand meets itself, another, and a small one that suits shifts and powers.
    let small = (0..256).map(|index| [-1, 0, 1, 2, index % 70][index as usize % 5]);
    let left = [integers(1).repeat(3), vec![i64::MIN, -1, -1, 1, 0]].concat();
    let right = [integers(1), integers(2), small.collect(), vec![-1, -3, -2, -5, -1]].concat();
    on_the_device(|stream| {
        let mixtures = [[I32; 3], [U32, I32, I64], [I8; 3], [U8, I8, U8], [U32; 3], [Bool; 3], [I64, U8, I32]];
        let cases = || functions.into_iter().chain(COMPARISONS);
        let narrow = sampled(stream, cases().flat_map(|function| mixtures.map(|types| (function, types))), 5);
        in_parallel(stream, cases().map(|function| (function, [I64; 3])).chain(narrow), |(function, types)| {
            let a = Vector::new(stream, types[0], Form::Packed, left.iter().copied().map(Integer));
            let b = Vector::new(stream, types[1], Form::Shifted, right.iter().copied().map(Integer));
            let expected = a.values.iter().zip(&b.values).map(|pair| {
                let (&Integer(a), &Integer(b)) = pair else { panic!("{pair:?}") };
                Integer(integer_result(function, a, b))
            });
            let run = |out: TensorMut| ml::binary(stream, a.tensor(), b.tensor(), out, function);
            check(stream, (types[2], Form::Packed), expected, (function, types), run);
        });
    });
}

#[test]
fn functions_of_one_integer_keep_all_its_bits() {
    type Definition = fn(i64) -> i64;
    let functions: [(Unary, Definition); 8] = [
        (Unary::Neg, i64::wrapping_neg),
        (Unary::Abs, i64::wrapping_abs),
        (Unary::Square, |x| x.wrapping_mul(x)),
        (Unary::Sign, i64::signum),
        (Unary::Not, |x| !x),
        (Unary::Floor, |x| x),
        (Unary::Clamp { min: -3.0, max: f32::INFINITY }, |x| x.max(-3)),
        (Activation::Relu.into(), |x| x.max(0)),
    ];
    on_the_device(|stream| {
        let x = Vector::new(stream, I64, Form::Packed, samples(I64, 1));
        in_parallel(stream, functions, |(function, definition)| {
            let expected = integers(1).into_iter().map(definition).map(Integer);
            check(stream, (I64, Form::Packed), expected, function, |out| ml::unary(stream, x.tensor(), out, function));
        });
    });
}

#[test]
fn a_float_among_the_tensors_makes_the_arithmetic_float() {
    on_the_device(|stream| {
        let (a, b) = (stream.upload(&[7i32, -1]).unwrap(), stream.upload(&[2u8]).unwrap());
        let halves = stream.upload(&[0.5f32]).unwrap();
        check(stream, (F32, Form::Packed), [3.5, -0.5].map(Float), "div", |out| ml::div(stream, &a, &b, out));
        check(stream, (I32, Form::Packed), [3, 0].map(Integer), "mul", |out| ml::mul(stream, &a, &halves, out));
        assert_invalid(
            ml::binary(stream, &a, &halves, &mut stream.zeros::<i32>(2).unwrap(), Binary::Xor),
            "`b` is F32",
        );
    });
}

#[test]
fn floats_compare_as_ieee_754_says() {
    let special = [0.0, -0.0, 1.0, -1.0, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let pairs: Vec<_> = special.into_iter().flat_map(|a| special.map(|b| [a, b])).collect();
    on_the_device(|stream| {
        let [a, b] = [0, 1]
            .map(|side| Vector::new(stream, FLOATS[side], Form::Packed, pairs.iter().map(|pair| Float(pair[side]))));
        in_parallel(stream, COMPARISONS, |function| {
            let expected = pairs.iter().map(|&[a, b]| Integer(compare(function, a, b).into()));
            check(stream, (Bool, Form::Shifted), expected, function, |out| {
                ml::binary(stream, a.tensor(), b.tensor(), out, function)
            });
        });
    });
}

#[test]
fn select_takes_a_condition_of_any_type_and_leaves_no_trace_of_the_other_value() {
    on_the_device(|stream| {
        in_parallel(stream, [[Bool, F32, F16], [F16, I64, I64], [I64, U8, I8], [F32, Bf16, I32]], |types| {
            let zero_or = |(index, value)| if index % 3 == 0 { Float(-0.0) } else { value };
            let condition = Vector::new(
                stream,
                types[0],
                Form::Sparse,
                samples(types[0], 3).into_iter().take(256).enumerate().map(zero_or),
            );
            let [a, b] = [1, 2].map(|side| {
                Vector::new(
                    stream,
                    types[side],
                    FORMS[side - 1],
                    samples(types[side], side as u64).into_iter().take(256),
                )
            });
            let in_common = |value: Value| if types[1].is_float() { value.cast(F32) } else { value };
            let chosen = |index: usize| {
                if condition.values[index].cast(Bool) == Integer(1) { a.values[index] } else { b.values[index] }
            };
            let run = |out: TensorMut| ml::select(stream, condition.tensor(), a.tensor(), b.tensor(), out);
            check(stream, (types[1], Form::Packed), (0..256).map(chosen).map(in_common), types, run);
        });
    });
}

#[test]
fn a_transposed_copy_keeps_elements_of_every_size() {
    on_the_device(|stream| {
        in_parallel(stream, [U8, I32, I64], |dtype| {
            let x = Vector::new(stream, dtype, Form::Shifted, samples(dtype, 1).into_iter().take(13 * 19));
            let expected = (0..13 * 19).map(|index| x.values[index % 13 * 19 + index / 13]);
            check(stream, (dtype, Form::Shifted), expected, dtype, |out| {
                ml::copy(stream, x.tensor().reshape(&[13, 19])?.transpose(0, 1)?, out)
            });
        });
    });
}

/// With no suffix, these literals are `i32`.
#[test]
fn indices_may_be_signed() {
    on_the_device(|stream| {
        let table = OwnedTensor::upload(stream, &[1i8, 2, 3, -4, -5, -6], &[2, 3]).unwrap();
        let (indices, mut rows) =
            (stream.upload(&[1, -1, 0]).unwrap(), OwnedTensor::zeros(stream, I8, &[3, 3]).unwrap());
        ml::gather(stream, &table, &indices, &mut rows).unwrap();
        assert_eq!(rows.to_vec::<i8>(stream).unwrap(), [-4, -5, -6, -1, -1, -1, 1, 2, 3]);

        let (scores, mut best) = (stream.upload(&[1.0f32, 3.0, 2.0]).unwrap(), stream.upload(&[0]).unwrap());
        ml::reduce(stream, &scores, &mut best, Reduction::ArgMax, 0).unwrap();
        assert_eq!(stream.to_vec(&best).unwrap(), [1]);
    });
}
