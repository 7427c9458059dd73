//! Tensors of any type and layout, with their values on the host, and poison between and around their elements.

use crate::blocks::{dequantize, random_blocks};
use fastrand::Rng;
use lapilli::ml::{DType, Tensor, TensorMut, bf16, f16};
use lapilli::{Buffer, Stream};
use std::fmt::Debug;

/// It makes NaN in each float type.
const POISON: u8 = 0xff;

/// How a tensor lies in memory.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    pub dtype: DType,
    /// The axes, outermost first.
    pub order: [usize; 4],
    /// The blocks before the tensor, and after each run of its innermost axis.
    pub offset: usize,
    pub gap: usize,
}

pub const fn dense(dtype: DType) -> Form {
    Form { dtype, order: [0, 1, 2, 3], offset: 0, gap: 0 }
}

impl Form {
    pub const fn ordered(self, order: [usize; 4]) -> Self {
        Self { order, ..self }
    }

    pub const fn transposed(self) -> Self {
        self.ordered([0, 1, 3, 2])
    }

    pub const fn spaced(self, offset: usize, gap: usize) -> Self {
        Self { offset, gap, ..self }
    }
}

/// Every index of a shape, in row-major order.
pub fn indices([a, b, c, d]: [usize; 4]) -> impl Iterator<Item = [usize; 4]> {
    (0..a * b * c * d).map(move |i| [i / (b * c * d), i / (c * d) % b, i / d % c, i % d])
}

/// A multiple of 1/16 within ±1. Every type holds it, and `f32` holds sums of many products, so no path rounds at all.
pub fn coarse(rng: &mut Rng) -> f32 {
    f32::from(rng.i8(-16..=16)) / 16.0
}

pub struct Operand {
    pub shape: [usize; 4],
    dtype: DType,
    strides: [usize; 4],
    start: usize,
    /// In row-major order.
    values: Vec<f64>,
    buffer: Buffer<u8>,
}

impl Operand {
    /// Floats are rounded from `value`, and quantized blocks are random.
    pub fn new(stream: &Stream, rng: &mut Rng, form: Form, shape: [usize; 4], value: fn(&mut Rng) -> f32) -> Self {
        let (dtype, mut strides, mut len) = (form.dtype, [0; 4], 1);
        let (block_len, block_bytes) = (dtype.block_len(), dtype.block_bytes());
        for (depth, &axis) in form.order.iter().rev().enumerate() {
            strides[axis] = len;
            len = len * shape[axis] + if depth == 0 { form.gap * block_len } else { 0 };
        }
        let start = 32 + form.offset * block_bytes;
        let (mut bytes, mut values) = (vec![POISON; start + len / block_len * block_bytes + 32], Vec::new());
        for index in indices(shape).step_by(block_len) {
            let block = &mut bytes[start + dot(index, strides) / block_len * block_bytes..][..block_bytes];
            match dtype {
                DType::F32 => block.copy_from_slice(&value(rng).to_le_bytes()),
                DType::F16 => block.copy_from_slice(&f16::from_f32(value(rng)).to_le_bytes()),
                DType::Bf16 => block.copy_from_slice(&bf16::from_f32(value(rng)).to_le_bytes()),
                _ => block.copy_from_slice(&random_blocks(rng, dtype, block_len)),
            }
            if dtype.is_float() {
                values.push(widen(dtype, block));
            } else {
                values.extend(dequantize(dtype, block).into_iter().map(f64::from));
            }
        }
        Self { shape, dtype, strides, start, values, buffer: stream.upload(&bytes).unwrap() }
    }

    pub fn at(&self, [a, b, c, d]: [usize; 4]) -> f64 {
        self.values[((a * self.shape[1] + b) * self.shape[2] + c) * self.shape[3] + d]
    }

    pub fn tensor(&self) -> Tensor<'_> {
        Tensor::strided(self.buffer.slice(self.start..).unwrap(), self.dtype, &self.shape, &self.strides).unwrap()
    }

    pub fn tensor_mut(&mut self) -> TensorMut<'_> {
        let bytes = self.buffer.slice_mut(self.start..).unwrap();
        TensorMut::strided(bytes, self.dtype, &self.shape, &self.strides).unwrap()
    }

    pub fn bytes(&self, stream: &Stream) -> Vec<u8> {
        stream.to_vec(&self.buffer).unwrap()
    }

    /// Each element must be within its type's rounding and `slack` of what is expected, and the poison must be intact.
    #[track_caller]
    pub fn assert_holds(&self, stream: &Stream, expected: impl Fn([usize; 4]) -> f64, slack: f64, case: impl Debug) {
        let rounding = match self.dtype {
            DType::F32 => 2e-6,
            DType::F16 => 1.01 / 2048.0,
            _ => 1.01 / 256.0,
        };
        let (mut bytes, size) = (self.bytes(stream), self.dtype.block_bytes());
        for index in indices(self.shape) {
            let element = &mut bytes[self.start + dot(index, self.strides) * size..][..size];
            let (actual, expected) = (widen(self.dtype, element), expected(index));
            let is_close = (actual - expected).abs() <= rounding * expected.abs() + slack;
            assert!(is_close, "{case:?}: element {index:?} is {actual}, and should be {expected}");
            element.fill(POISON);
        }
        assert!(bytes.iter().all(|&byte| byte == POISON), "{case:?}: a neighbour was written");
    }
}

fn dot(index: [usize; 4], strides: [usize; 4]) -> usize {
    index.iter().zip(strides).map(|(at, stride)| at * stride).sum()
}

fn widen(dtype: DType, bytes: &[u8]) -> f64 {
    match dtype {
        DType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
        DType::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).into(),
        _ => bytemuck::pod_read_unaligned::<bf16>(bytes).into(),
    }
}
