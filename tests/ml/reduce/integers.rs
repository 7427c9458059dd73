//! Reductions of integers and `Bool`, against Rust's wrapping arithmetic.

use super::*;
use lapilli::ml::{DType, TensorMut};
use lapilli::{Buffer, Result};

/// The value that a type keeps of an integer.
pub fn wrapped(dtype: DType, value: i64) -> i64 {
    match dtype {
        Bool => (value != 0).into(),
        U8 => (value as u8).into(),
        I8 => (value as i8).into(),
        U32 => (value as u32).into(),
        I32 => (value as i32).into(),
        _ => value,
    }
}

/// An integer tensor in poison. `Array` keeps its values as `f64`, which cannot hold every `i64`.
pub struct Integers {
    memory: Buffer<u8>,
    kind: Kind,
    shape: Vec<usize>,
    pub values: Vec<i64>,
}

fn bytes_of((dtype, form): Kind, shape: &[usize], values: &[i64]) -> Vec<u8> {
    let elements = form.elements(dtype, shape);
    let mut bytes = vec![POISON; elements.iter().map(|element| element.end).max().unwrap_or(0) + 128];
    for (element, &value) in elements.into_iter().zip(values) {
        bytes[element].copy_from_slice(&wrapped(dtype, value).to_le_bytes()[..dtype.block_bytes()]);
    }
    bytes
}

impl Integers {
    pub fn new(stream: &Stream, kind: Kind, shape: &[usize], value: impl FnMut(usize) -> i64) -> Self {
        let values = Vec::from_iter((0..shape.iter().product()).map(value).map(|value| wrapped(kind.0, value)));
        Self { memory: stream.upload(&bytes_of(kind, shape, &values)).unwrap(), kind, shape: shape.to_vec(), values }
    }

    pub fn tensor(&self) -> Tensor<'_> {
        let (dtype, (strides, first)) = (self.kind.0, self.kind.1.place(&self.shape));
        Tensor::strided(self.memory.slice(first * dtype.block_bytes()..).unwrap(), dtype, &self.shape, &strides)
            .unwrap()
    }
}

/// Checks what `run` writes to an output of that kind and shape, and that it writes nothing else.
#[track_caller]
pub fn assert_writes(
    stream: &Stream,
    kind: Kind,
    shape: &[usize],
    expected: &[i64],
    run: impl FnOnce(TensorMut) -> Result<()>,
) {
    let (mut memory, (strides, first)) = (stream.upload(&bytes_of(kind, shape, &[])).unwrap(), kind.1.place(shape));
    let bytes = memory.slice_mut(first * kind.0.block_bytes()..).unwrap();
    run(TensorMut::strided(bytes, kind.0, shape, &strides).unwrap()).unwrap();
    let (actual, expected) = (stream.to_vec(&memory).unwrap(), bytes_of(kind, shape, expected));
    let wrong = actual.iter().zip(&expected).position(|(actual, expected)| actual != expected);
    assert_eq!(wrong, None, "the first wrong byte of {kind:?} {shape:?}");
}

fn exact(reduction: Reduction, values: &[i64]) -> i64 {
    let sum = |term: fn(i64) -> i64| values.iter().map(|&value| term(value)).fold(0, i64::wrapping_add);
    let index_of = |best: Option<&i64>| values.iter().position(|value| Some(value) == best).unwrap() as i64;
    match reduction {
        Sum => sum(|value| value),
        L1 => sum(i64::wrapping_abs),
        SumOfSquares => sum(|value| value.wrapping_mul(value)),
        Product => values.iter().copied().fold(1, i64::wrapping_mul),
        Max => values.iter().copied().max().unwrap_or(0),
        Min => values.iter().copied().min().unwrap_or(1),
        ArgMax => index_of(values.iter().max()),
        _ => index_of(values.iter().min()),
    }
}

fn check(stream: &Stream, reduction: Reduction, x: &Integers, axes: &[usize], dtype: DType) {
    let expected = Vec::from_iter(lines(&x.values, &x.shape, axes).iter().map(|line| exact(reduction, line)));
    println!("{reduction:?} of {:?} {:?} over {axes:?}", x.kind, x.shape);
    let run = |out: TensorMut| ml::reduce_axes(stream, x.tensor(), out, reduction, axes);
    assert_writes(stream, (dtype, Shifted), &kept_shape(&x.shape, axes), &expected, run);
}

#[test]
fn every_integer_type_is_reduced_exactly() {
    let reductions = [Sum, Product, Max, Min, ArgMax, ArgMin, L1, SumOfSquares];
    let cases = [Bool, U8, I8, U32, I32, I64].into_iter().flat_map(|dtype| reductions.map(|each| (dtype, each)));
    on_the_device(|stream| {
        for (case, (dtype, reduction)) in sampled(stream, cases, 7).enumerate() {
            let mut rng = Rng::with_seed(case as u64);
            // Odd factors never wrap to zero.
            let value = |_| if dtype == Bool { (rng.u8(..40) > 0).into() } else { rng.i64(..) | 1 };
            let x = Integers::new(stream, (dtype, [Packed, Sparse][case % 2]), &[7, 44], value);
            let outputs = if matches!(reduction, ArgMax | ArgMin) { [I64, I32, U32] } else { [I64, dtype, I32] };
            check(stream, reduction, &x, &[1], outputs[case % 3]);
        }
    });
}

#[test]
fn integers_that_differ_only_in_their_low_words_are_reduced_exactly() {
    on_the_device(|stream| {
        let mut rng = Rng::with_seed(1);
        let x = Integers::new(stream, (I64, Packed), &[2, 2, 4000], |_| (rng.i64(-2..2) << 60) + rng.i64(-999..999));
        for reduction in [Sum, ArgMin] {
            check(stream, reduction, &x, &[0, 2], I64);
        }
    });
}

#[test]
fn the_least_integer_can_be_the_largest_of_a_row() {
    on_the_device(|stream| {
        let x = Integers::new(stream, (I32, Packed), &[2, 43], |index| i64::from(i32::MIN) + i64::from(index == 85));
        check(stream, Max, &x, &[1], I32);
        check(stream, ArgMax, &x, &[1], I64);
    });
}

#[test]
fn any_finds_one_true_value_in_each_byte_of_a_word() {
    let shape = [9, 8];
    let diagonal = |at: usize| i64::from(at / 8 == at % 8);
    on_the_device(|stream| {
        for (form, axes) in [(Packed, &[1][..]), (Padded, &[1]), (Padded, &[0, 1]), (Packed, &[0])] {
            check(stream, Reduction::Max, &Integers::new(stream, (Bool, form), &shape, diagonal), axes, Bool);
        }
    });
}

#[test]
fn any_of_no_values_is_false_and_all_of_them_is_true() {
    on_the_device(|stream| {
        for shape in [[3, 0], [3, 2]] {
            let x = Integers::new(stream, (Bool, Shifted), &shape, |index| (index > 2).into());
            check(stream, Max, &x, &[1], Bool);
            check(stream, Min, &x, &[1], Bool);
        }
    });
}

#[test]
fn integers_are_reduced_in_f32_where_the_output_is_a_float() {
    on_the_device(|stream| {
        for (dtype, reduction) in sampled(stream, [(U32, Mean), (I8, Variance), (I64, Max)], 2) {
            let mut rng = Rng::with_seed(1);
            let x = Integers::new(stream, (dtype, Packed), &[3, 20], |_| rng.i64(..));
            let mut out = Array::dirty(stream, PLAIN, &[3]);
            ml::reduce(stream, x.tensor(), out.tensor_mut(), reduction, 1).unwrap();
            let floats = Vec::from_iter(x.values.iter().map(|&value| value as f64));
            out.assert_close(&Vec::from_iter(floats.chunks(20).map(|row| reference(reduction, row))), 1e-6, 0.0, dtype);
        }
    });
}
