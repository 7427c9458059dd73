//! Weight matrices on the device, in the format that they were stored in.

use lapilli::ml::{self, Float, bf16, f16};
use lapilli::{Buffer, Result, Stream, View, ViewMut};

use super::weights::{Format, Linear, Tensor};

/// A buffer of any [`Float`], since a model's format is known only at run time.
pub trait Matrix {
    fn gather(&self, stream: &Stream, row: View<u32>, out: ViewMut<f32>) -> Result<()>;

    /// `out = self · x + addend`
    fn multiply(&self, stream: &Stream, x: View<f32>, addend: Option<View<f32>>, out: ViewMut<f32>) -> Result<()>;
}

impl<T: Float + ml::Element> Matrix for Buffer<T> {
    fn gather(&self, stream: &Stream, row: View<u32>, out: ViewMut<f32>) -> Result<()> {
        let table = ml::Tensor::new(self, &[self.len() / out.len(), out.len()])?;
        ml::gather(stream, table, row, out)
    }

    fn multiply(&self, stream: &Stream, x: View<f32>, addend: Option<View<f32>>, out: ViewMut<f32>) -> Result<()> {
        let (weight, plain) = (ml::Tensor::new(self, &[out.len(), x.len()])?, ml::Matmul::linear());
        ml::matmul(stream, x, weight, out, addend.map_or(plain, |addend| plain.residual(addend)))
    }
}

/// Uploads the rows of all `parts` as one matrix. Parts that differ in format are widened to f32.
pub fn upload(stream: &Stream, parts: &[Tensor]) -> Result<Box<dyn Matrix>> {
    let all_are = |format| parts.iter().all(|part| part.format == format);
    Ok(if all_are(Format::F16) {
        Box::new(stack::<f16>(stream, parts)?)
    } else if all_are(Format::Bf16) {
        Box::new(stack::<bf16>(stream, parts)?)
    } else if all_are(Format::F32) {
        Box::new(stack::<f32>(stream, parts)?)
    } else {
        Box::new(widen(stream, parts)?)
    })
}

/// Uploads `parts` one after another, as f32.
pub fn widen(stream: &Stream, parts: &[Tensor]) -> Result<Buffer<f32>> {
    stream.upload(&parts.iter().flat_map(|part| part.to_f32()).collect::<Vec<_>>())
}

/// Copies straight from the mapped file, as bytes, since a tensor there need not be aligned.
fn stack<T: Float>(stream: &Stream, parts: &[Tensor]) -> Result<Buffer<T>> {
    let mut buffer = stream.zeros::<T>(parts.iter().map(|part| part.bytes.len() / size_of::<T>()).sum())?;
    let mut rest = buffer.view_mut().cast::<u8>()?;
    for part in parts {
        let (first, others) = rest.split_at(part.bytes.len())?;
        stream.write(first, part.bytes)?;
        rest = others;
    }
    Ok(buffer)
}

/// Linear layers that take the same input, stacked so that one dispatch computes them all.
pub struct Projection {
    weight: Box<dyn Matrix>,
    bias: Option<Buffer<f32>>,
}

impl Projection {
    /// Either all of `parts` have a bias, or none has.
    pub fn upload(stream: &Stream, parts: &[Linear]) -> Result<Self> {
        let weights: Vec<_> = parts.iter().map(|part| part.weight).collect();
        let biases: Option<Vec<_>> = parts.iter().map(|part| part.bias).collect();
        Ok(Self { weight: upload(stream, &weights)?, bias: biases.map(|biases| widen(stream, &biases)).transpose()? })
    }

    /// `out = weight · x + bias`
    pub fn apply(&self, stream: &Stream, x: View<f32>, out: ViewMut<f32>) -> Result<()> {
        self.weight.multiply(stream, x, self.bias.as_ref().map(Buffer::view), out)
    }

    /// `sum += weight · x + bias`
    pub fn accumulate(&self, stream: &Stream, x: View<f32>, sum: ViewMut<f32>) -> Result<()> {
        if let Some(bias) = &self.bias {
            ml::add(stream, sum, bias, sum)?;
        }
        self.weight.multiply(stream, x, Some(sum.view()), sum)
    }
}
