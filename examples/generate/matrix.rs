//! Uploads weights, either in their stored format or quantized.

use anyhow::ensure;
use lapilli::ml::{DType, Matmul, Op, OwnedTensor, Precision, ProgramBuilder, Value};
use lapilli::{Result, Stream};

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
pub fn widen(stream: &Stream, vector: weights::Tensor) -> Result<OwnedTensor> {
    OwnedTensor::upload(stream, &vector.to_f32(), &[vector.columns])
}

pub struct Linear {
    weight: OwnedTensor,
    bias: Option<OwnedTensor>,
}

impl Linear {
    pub fn upload(stream: &Stream, linear: weights::Linear) -> anyhow::Result<Self> {
        let bias = linear.bias.map(|bias| widen(stream, bias)).transpose()?;
        Ok(Self { weight: upload(stream, linear.weight)?, bias })
    }

    /// `x · weightᵀ + bias`
    pub fn apply(&self, p: &ProgramBuilder, x: Value) -> Result<Value> {
        // During prefill, cooperative matrices would round the activations to the weights' type. bf16 has only 8 bits
        // of precision, which is enough to change the generated text.
        let would_round = self.weight.dtype() == DType::Bf16 && p.type_of(x)?.shape()[0] > 1;
        let options = Matmul::linear().precision(if would_round { Precision::Exact } else { Precision::Mixed });
        let bias = self.bias.as_ref().map(|bias| p.constant(bias)).transpose()?;
        p.apply(Op::Matmul(options), [Some(x), Some(p.constant(&self.weight)?), bias])
    }
}
