//! Tensors of any type and layout, with their values on the host.

use crate::data::Data;
use fastrand::Rng;
use lapilli::ml::{DType, Tensor, TensorMut, bf16, f16};
use lapilli::{Buffer, Stream};
use std::{fmt::Debug, ops::Range};

/// Every byte around and between the elements. It makes NaN in each float type.
pub const POISON: u8 = 0xff;

/// How elements lie in memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// Contiguous, from a multiple of 16 bytes.
    Packed,
    /// Contiguous, from one element later.
    Shifted,
    /// With four elements between rows, and the outer axes in reverse order.
    Padded,
    /// With a gap after every element, from an odd place.
    Sparse,
    /// With all axes in reverse order.
    Transposed,
    /// With the second axis innermost.
    ChannelsLast,
}

impl Form {
    /// The strides, and the place of the first element.
    pub fn place(self, shape: &[usize]) -> (Vec<usize>, usize) {
        let mut inner_first: Vec<_> = (0..shape.len()).rev().collect();
        match self {
            Self::Padded if shape.len() > 1 => inner_first[1..].reverse(),
            Self::Transposed => inner_first.reverse(),
            Self::ChannelsLast => inner_first[..shape.len() - 1].rotate_right(1),
            _ => {}
        }
        let (mut strides, mut stride) = (vec![0; shape.len()], if self == Self::Sparse { 2 } else { 1 });
        for (depth, &axis) in inner_first.iter().enumerate() {
            strides[axis] = stride;
            stride = stride * shape[axis] + if self == Self::Padded && depth == 0 { 4 } else { 0 };
        }
        (strides, if matches!(self, Self::Shifted | Self::Sparse) { 9 } else { 8 })
    }

    /// The bytes of each element, in row-major order.
    pub fn elements(self, dtype: DType, shape: &[usize]) -> Vec<Range<usize>> {
        let ((strides, first), size) = (self.place(shape), dtype.block_bytes());
        places(shape, &strides, first).into_iter().map(|place| place * size..(place + 1) * size).collect()
    }
}

/// A type and a form.
pub type Kind = (DType, Form);

pub const PLAIN: Kind = (DType::F32, Form::Packed);

/// Where each element is, in row-major order.
fn places(shape: &[usize], strides: &[usize], first: usize) -> Vec<usize> {
    let along = |all: Vec<usize>, (&len, &stride): (&usize, &usize)| {
        all.into_iter().flat_map(|outer| (0..len).map(move |at| outer + at * stride)).collect()
    };
    shape.iter().zip(strides).fold(vec![first], along)
}

/// Row-major values of one shape, repeated to fill another.
pub fn broadcast<T: Copy>(values: &[T], from: &[usize], to: &[usize]) -> Vec<T> {
    let own = from.iter().zip(Form::Packed.place(from).0).map(|(&len, stride)| if len == 1 { 0 } else { stride });
    let strides: Vec<_> = vec![0; to.len() - from.len()].into_iter().chain(own).collect();
    places(to, &strides, 0).into_iter().map(|place| values[place]).collect()
}

fn encode(dtype: DType, value: f64, bytes: &mut [u8]) {
    match dtype {
        DType::F32 => bytes.copy_from_slice(&(value as f32).to_le_bytes()),
        DType::F16 => bytes.copy_from_slice(&f16::from_f32(value as f32).to_le_bytes()),
        DType::Bf16 => bytes.copy_from_slice(&bf16::from_f32(value as f32).to_le_bytes()),
        DType::U8 | DType::Bool => bytes[0] = value as u8,
        _ => bytes.copy_from_slice(&(value as u32).to_le_bytes()),
    }
}

fn decode(dtype: DType, bytes: &[u8]) -> f64 {
    match dtype {
        DType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
        DType::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).into(),
        DType::Bf16 => bytemuck::pod_read_unaligned::<bf16>(bytes).into(),
        DType::U8 | DType::Bool => bytes[0].into(),
        _ => bytemuck::pod_read_unaligned::<u32>(bytes).into(),
    }
}

/// The nearest value of a type.
pub fn round(dtype: DType, value: f64) -> f64 {
    let bytes = &mut [0; 4][..dtype.block_bytes()];
    encode(dtype, value, bytes);
    decode(dtype, bytes)
}

/// A tensor in poison, which spoils the result if it is read and is missed if it is written.
pub struct Array {
    stream: Stream,
    memory: Buffer<u8>,
    kind: Kind,
    pub shape: Vec<usize>,
    /// What was uploaded, in row-major order.
    pub values: Vec<f64>,
}

impl Array {
    /// The values are rounded to the type. With none, the elements are poison too.
    pub fn new<T: Copy + Into<f64>>(stream: &Stream, kind: Kind, shape: &[usize], values: &[T]) -> Self {
        let elements = kind.1.elements(kind.0, shape);
        let mut bytes = vec![POISON; elements.iter().map(|element| element.end).max().unwrap_or(0) + 64];
        for (element, &value) in elements.into_iter().zip(values) {
            encode(kind.0, value.into(), &mut bytes[element]);
        }
        let values = values.iter().map(|&value| round(kind.0, value.into())).collect();
        Self { stream: stream.clone(), memory: stream.upload(&bytes).unwrap(), kind, shape: shape.to_vec(), values }
    }

    /// Values from `-bound` to `bound`.
    pub fn random(stream: &Stream, rng: &mut Rng, kind: Kind, shape: &[usize], bound: f64) -> Self {
        Self::of(stream, Data::Noise, rng, kind, shape, bound)
    }

    /// That kind of data, times `bound`.
    pub fn of(stream: &Stream, data: Data, rng: &mut Rng, kind: Kind, shape: &[usize], bound: f64) -> Self {
        let values: Vec<_> = (0..shape.iter().product()).map(|_| data.value(rng) * bound).collect();
        Self::new(stream, kind, shape, &values)
    }

    pub fn dirty(stream: &Stream, kind: Kind, shape: &[usize]) -> Self {
        Self::new::<f64>(stream, kind, shape, &[])
    }

    pub fn tensor(&self) -> Tensor<'_> {
        let (dtype, (strides, first)) = (self.kind.0, self.kind.1.place(&self.shape));
        Tensor::strided(self.memory.slice(first * dtype.block_bytes()..).unwrap(), dtype, &self.shape, &strides)
            .unwrap()
    }

    pub fn tensor_mut(&mut self) -> TensorMut<'_> {
        let (dtype, (strides, first)) = (self.kind.0, self.kind.1.place(&self.shape));
        let bytes = self.memory.slice_mut(first * dtype.block_bytes()..).unwrap();
        TensorMut::strided(bytes, dtype, &self.shape, &strides).unwrap()
    }

    /// The values that were uploaded, repeated to fill a shape.
    pub fn broadcast(&self, shape: &[usize]) -> Vec<f64> {
        broadcast(&self.values, &self.shape, shape)
    }

    #[track_caller]
    pub fn read(&self) -> Vec<f64> {
        let mut bytes = self.stream.to_vec(&self.memory).unwrap();
        let take = |element: Range<usize>| {
            let value = decode(self.kind.0, &bytes[element.clone()]);
            bytes[element].fill(POISON);
            value
        };
        let values = self.kind.1.elements(self.kind.0, &self.shape).into_iter().map(take).collect();
        assert!(bytes.iter().all(|&byte| byte == POISON), "a neighbour was written: {:?} {:?}", self.kind, self.shape);
        values
    }

    /// Each element must be a value within `relative · |expected| + absolute`, rounded to the type. NaN must be NaN.
    #[track_caller]
    pub fn assert_close(&self, expected: &[f64], relative: f64, absolute: f64, case: impl Debug) {
        let (actual, case) = (self.read(), (self.kind, &self.shape, case));
        assert_eq!(actual.len(), expected.len(), "{case:?}");
        for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
            let error = if expected.is_finite() { relative * expected.abs() + absolute } else { 0.0 };
            let [low, high] = [expected - error, expected + error].map(|bound| round(self.kind.0, bound));
            let close = (low..=high).contains(&actual) || actual.is_nan() && expected.is_nan();
            assert!(close, "{case:?}: element {index} is {actual}, and should be {expected}");
        }
    }

    #[track_caller]
    pub fn assert_equals(&self, expected: &[f64], case: impl Debug) {
        self.assert_close(expected, 0.0, 0.0, case);
    }
}
