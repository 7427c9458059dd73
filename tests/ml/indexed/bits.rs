//! Tensors of any unquantized type, whose elements are compared bit for bit.

use crate::array::{Form, Kind, POISON};
use fastrand::Rng;
use lapilli::ml::{DType, DType::*, Tensor, TensorMut, bf16, f16};
use lapilli::{Buffer, Stream};
use std::fmt::Debug;

pub const TYPES: [DType; 9] = [F32, I64, F16, Bool, I32, Bf16, I8, U32, U8];
pub const FORMS: [Form; 5] = [Form::Packed, Form::Shifted, Form::Padded, Form::Sparse, Form::Transposed];

/// Every type in every form. Each of the first nine has another type.
pub fn kinds() -> impl Iterator<Item = Kind> + Clone {
    (0..TYPES.len() * FORMS.len()).map(|number| (TYPES[number % TYPES.len()], FORMS[number % FORMS.len()]))
}

/// The first `count` kinds where tests take a sample, and otherwise all.
pub fn some_kinds(stream: &Stream, count: usize) -> impl Iterator<Item = Kind> {
    kinds().take(if crate::harness::is_sampling(stream) { count } else { usize::MAX })
}

/// The bits of a whole number. An integer type keeps the low ones.
pub fn from_integer(dtype: DType, value: i64) -> u64 {
    match dtype {
        Bool => (value != 0).into(),
        _ if dtype.is_float() => from_float(dtype, value as f32),
        _ => value as u64 & u64::MAX >> (64 - 8 * dtype.block_bytes()),
    }
}

pub fn from_float(dtype: DType, value: f32) -> u64 {
    match dtype {
        F16 => f16::from_f32(value).to_bits().into(),
        Bf16 => bf16::from_f32(value).to_bits().into(),
        _ => value.to_bits().into(),
    }
}

pub fn to_float(dtype: DType, bits: u64) -> f32 {
    match dtype {
        F16 => f16::from_bits(bits as u16).into(),
        Bf16 => bf16::from_bits(bits as u16).into(),
        _ => f32::from_bits(bits as u32),
    }
}

pub fn to_integer(dtype: DType, bits: u64) -> i64 {
    match dtype {
        I8 => (bits as i8).into(),
        I32 => (bits as i32).into(),
        _ => bits as i64,
    }
}

pub fn random_bits(rng: &mut Rng, dtype: DType) -> u64 {
    rng.u64(..) >> if dtype == Bool { 63 } else { 64 - 8 * dtype.block_bytes() }
}

/// The coordinates of every element, in row-major order.
pub fn coordinates(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    let strides = Form::Packed.place(shape).0;
    (0..shape.iter().product()).map(move |at| strides.iter().zip(shape).map(|(step, len)| at / step % len).collect())
}

/// The place of an element in row-major order. An axis of one element is broadcast.
pub fn place(shape: &[usize], coordinates: &[usize]) -> usize {
    shape.iter().zip(coordinates).fold(0, |place, (&len, &at)| place * len + if len == 1 { 0 } else { at })
}

/// A tensor in poison.
pub struct Bits {
    stream: Stream,
    memory: Buffer<u8>,
    kind: Kind,
    pub shape: Vec<usize>,
    /// What was uploaded, in row-major order.
    pub elements: Vec<u64>,
}

impl Bits {
    pub fn new(stream: &Stream, kind: Kind, shape: &[usize], element: impl FnMut() -> u64) -> Self {
        let ranges = kind.1.elements(kind.0, shape);
        let elements: Vec<_> = std::iter::repeat_with(element).take(ranges.len()).collect();
        let mut bytes = vec![POISON; ranges.iter().map(|range| range.end).max().unwrap_or(0) + 128];
        for (range, element) in ranges.into_iter().zip(&elements) {
            bytes[range].copy_from_slice(&element.to_le_bytes()[..kind.0.block_bytes()]);
        }
        Self { stream: stream.clone(), memory: stream.upload(&bytes).unwrap(), kind, shape: shape.to_vec(), elements }
    }

    /// Floats include NaN and subnormal numbers.
    pub fn random(stream: &Stream, rng: &mut Rng, kind: Kind, shape: &[usize]) -> Self {
        Self::new(stream, kind, shape, || random_bits(rng, kind.0))
    }

    /// Its elements are unlike poison, which is also the result of an index that is out of range.
    pub fn dirty(stream: &Stream, kind: Kind, shape: &[usize]) -> Self {
        Self::new(stream, kind, shape, || 0x5a5a_5a5a_5a5a_5a5a)
    }

    pub fn at(&self, coordinates: &[usize]) -> u64 {
        self.elements[place(&self.shape, coordinates)]
    }

    pub fn tensor(&self) -> Tensor<'_> {
        let (dtype, (strides, first)) = (self.kind.0, self.kind.1.place(&self.shape));
        let bytes = self.memory.slice(first * dtype.block_bytes()..).unwrap();
        Tensor::strided(bytes, dtype, &self.shape, &strides).unwrap()
    }

    pub fn tensor_mut(&mut self) -> TensorMut<'_> {
        let (dtype, (strides, first)) = (self.kind.0, self.kind.1.place(&self.shape));
        let bytes = self.memory.slice_mut(first * dtype.block_bytes()..).unwrap();
        TensorMut::strided(bytes, dtype, &self.shape, &strides).unwrap()
    }

    /// Also checks that nothing around the elements was written.
    #[track_caller]
    pub fn assert_equals(&self, expected: impl IntoIterator<Item = u64>, case: impl Debug) {
        let (mut bytes, case) = (self.stream.to_vec(&self.memory).unwrap(), (self.kind, &self.shape, case));
        let (ranges, expected) = (self.kind.1.elements(self.kind.0, &self.shape), Vec::from_iter(expected));
        assert_eq!(ranges.len(), expected.len(), "{case:?}");
        for (index, (range, expected)) in ranges.into_iter().zip(expected).enumerate() {
            let actual = bytes[range.clone()].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
            assert!(actual == expected, "{case:?}: element {index} is {actual:#x}, and should be {expected:#x}");
            bytes[range].fill(POISON);
        }
        assert!(bytes.iter().all(|&byte| byte == POISON), "{case:?}: a neighbour was written");
    }
}
