//! Weights on the device, in the format that they were stored in or quantized.

use anyhow::ensure;
use lapilli::ml::{self, DType, Matmul, OwnedTensor, Precision, TensorMut};
use lapilli::{Buffer, Result, Stream};

use super::quantize::BLOCK_LEN;
use super::weights::{self, Format};

pub fn upload(stream: &Stream, matrix: weights::Tensor) -> anyhow::Result<OwnedTensor> {
    let shape @ [rows, columns] = [matrix.rows(), matrix.columns];
    let Some(quantization) = matrix.quantization else {
        let dtype = match matrix.format {
            Format::F32 => DType::F32,
            Format::F16 => DType::F16,
            Format::Bf16 => DType::Bf16,
        };
        return Ok(OwnedTensor::from_buffer(stream.upload(matrix.bytes)?, dtype, &shape)?);
    };
    ensure!(
        columns.is_multiple_of(BLOCK_LEN),
        "cannot quantize rows of {columns} weights, which are not whole blocks of {BLOCK_LEN}"
    );
    let mut bytes = Vec::new();
    (0..rows).for_each(|row| quantization.encode(&matrix.row(row).stored_values(), &mut bytes));
    Ok(OwnedTensor::from_buffer(stream.upload(&bytes)?, quantization.dtype(), &shape)?)
}

/// Uploads a vector as f32.
pub fn widen(stream: &Stream, vector: weights::Tensor) -> Result<Buffer<f32>> {
    stream.upload(&vector.to_f32())
}

pub struct Linear {
    weight: OwnedTensor,
    bias: Option<Buffer<f32>>,
}

impl Linear {
    pub fn upload(stream: &Stream, linear: weights::Linear) -> anyhow::Result<Self> {
        let bias = linear.bias.map(|bias| widen(stream, bias)).transpose()?;
        Ok(Self { weight: upload(stream, linear.weight)?, bias })
    }

    /// As the fused projections take it.
    pub fn fused(&self) -> ml::Linear<'_> {
        let linear = ml::Linear::new(&self.weight);
        self.bias.as_ref().map_or(linear, |bias| linear.bias(bias))
    }

    /// `out = x · weightᵀ + bias`
    pub fn apply(&self, stream: &Stream, x: TensorMut, out: TensorMut) -> Result<()> {
        ml::matmul(stream, x, &self.weight, out, self.options())
    }

    /// `sum += x · weightᵀ + bias`
    pub fn accumulate(&self, stream: &Stream, x: TensorMut, sum: TensorMut) -> Result<()> {
        ml::matmul(stream, x, &self.weight, sum, self.options().residual(sum))
    }

    fn options(&self) -> Matmul<'_> {
        // Matrix units would round a prompt's activations to the weights' type. With bf16's 8 bits that changes the text.
        let precision = if self.weight.dtype() == DType::Bf16 { Precision::Exact } else { Precision::Mixed };
        let options = Matmul::linear().precision(precision);
        self.bias.as_ref().map_or(options, |bias| options.bias(bias))
    }
}
