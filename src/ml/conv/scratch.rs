//! Copies and views of a convolution's operands, in the layouts that its kernels take.

use crate::Result;
use crate::ml::call::Call;
use crate::ml::layout::inverse;
use crate::ml::{DType, OwnedTensor, Tensor, TensorMut, copy};

/// A dense tensor whose axes are stored in any order.
pub struct Arranged {
    stored: OwnedTensor,
    /// For each axis, its place in `stored`.
    places: Vec<usize>,
}

impl Arranged {
    /// Copies a tensor. `order` lists its axes from the outermost to the innermost.
    pub fn copy_of(call: Call, tensor: Tensor, dtype: DType, order: &[usize]) -> Result<Self> {
        let source = tensor.permute(order)?;
        // SAFETY: the copy writes every element.
        let mut stored = unsafe { OwnedTensor::uninit(call.stream, dtype, source.shape()) }?;
        copy(call.stream, source, &mut stored)?;
        Ok(Self { stored, places: inverse(order) })
    }

    pub fn view(&self) -> Result<Tensor<'_>> {
        self.stored.view().permute(&self.places)
    }

    pub fn view_mut(&mut self) -> Result<TensorMut<'_>> {
        self.stored.view_mut().permute(&self.places)
    }
}

/// The tensor if it is contiguous, and otherwise a contiguous copy, whose memory is left in `scratch`.
pub fn contiguous<'a>(call: Call, tensor: Tensor<'a>, scratch: &'a mut Option<Arranged>) -> Result<Tensor<'a>> {
    if tensor.is_contiguous() {
        return Ok(tensor);
    }
    let order = Vec::from_iter(0..tensor.shape().len());
    scratch.insert(Arranged::copy_of(call, tensor, tensor.dtype(), &order)?).view()
}

/// As [`Tensor::reshape`], through a copy if the strides cannot express it.
pub fn reshaped<'a>(
    call: Call,
    tensor: Tensor<'a>,
    shape: &[usize],
    scratch: &'a mut Option<Arranged>,
) -> Result<Tensor<'a>> {
    tensor.reshape(shape).or_else(|_| contiguous(call, tensor, scratch)?.reshape(shape))
}

/// The first element along an axis, and each `step`th after it.
pub fn every(tensor: Tensor, axis: usize, step: usize) -> Result<Tensor> {
    if step == 1 {
        return Ok(tensor);
    }
    let (mut shape, mut strides) = (tensor.shape().to_vec(), tensor.strides().to_vec());
    shape[axis] = shape[axis].div_ceil(step);
    strides[axis] = strides[axis].saturating_mul(step);
    Tensor::strided(tensor.bytes(), tensor.dtype(), &shape, &strides)
}
