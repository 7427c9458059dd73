//! Matrices of `f32` on the device.

use lapilli::{Buffer, Error, Result, Stream, View};

/// Rows and columns.
pub type Shape = [usize; 2];

/// A matrix, stored row by row. Its sides and its length are below 2³¹, so kernels can count in 32 bits.
///
/// A clone is another handle on the same memory. Two tensors are either that or wholly apart.
#[derive(Debug)]
pub struct Tensor {
    buffer: Buffer<f32>,
    shape: Shape,
}

impl Tensor {
    pub fn upload(stream: &Stream, shape: Shape, values: &[f32]) -> Result<Self> {
        if values.len() != len_of(shape)? {
            return Err(Error::invalid_argument("tensor", format!("{} values do not fill {shape:?}", values.len())));
        }
        Ok(Self { buffer: stream.upload(values)?, shape })
    }

    pub fn zeros(stream: &Stream, shape: Shape) -> Result<Self> {
        Ok(Self { buffer: stream.zeros(len_of(shape)?)?, shape })
    }

    /// # Safety
    /// Each element must be written before it is read.
    pub unsafe fn uninit(stream: &Stream, shape: Shape) -> Result<Self> {
        // SAFETY: the same promise.
        Ok(Self { buffer: unsafe { stream.uninit(len_of(shape)?)? }, shape })
    }

    pub fn shape(&self) -> Shape {
        self.shape
    }

    pub fn view(&self) -> View<'_, f32> {
        self.buffer.view()
    }

    /// A handle through which to write it.
    pub fn buffer(&self) -> Buffer<f32> {
        self.buffer.share()
    }
}

impl Clone for Tensor {
    fn clone(&self) -> Self {
        Self { buffer: self.buffer(), shape: self.shape }
    }
}

fn len_of(shape @ [rows, columns]: Shape) -> Result<usize> {
    rows.checked_mul(columns)
        .filter(|&len| i32::try_from(len.max(rows).max(columns)).is_ok())
        .ok_or_else(|| Error::invalid_argument("tensor", format!("the shape {shape:?} is too large")))
}
