//! The argument checks that tensor operations share, and the splitting of their work into pieces that fit in a binding.

use super::{
    DType, Tensor, TensorMut, check,
    layout::KERNEL_RANK,
    split::{Axes, Piece, Split, can_be_cut},
};
use crate::kit::binding_lead;
use crate::{Limit, Result};

pub use crate::kit::{Call, groups, pieces};

impl Call<'_> {
    pub fn ensure_float(self, name: &str, tensor: &Tensor) -> Result<()> {
        self.run(|_| check::ensure_float(name, tensor.dtype()))
    }

    pub fn ensure_unquantized(self, name: &str, tensor: &Tensor) -> Result<()> {
        let dtype = tensor.dtype();
        self.ensure(!dtype.is_quantized(), format_args!("`{name}` is {dtype:?}, and must not be quantized"))
    }

    pub fn ensure_dtype(self, name: &str, tensor: &Tensor, dtype: DType) -> Result<()> {
        self.run(|_| check::ensure_dtype(name, tensor.dtype(), dtype))
    }

    /// Checks the type of indices, positions or lengths. Kernels read a negative value as a large `u32`.
    pub fn ensure_indices(self, name: &str, tensor: &Tensor) -> Result<()> {
        self.run(|_| check::ensure_indices(name, tensor.dtype()))
    }

    pub fn ensure_one_index(self, name: &str, tensor: &Tensor) -> Result<()> {
        self.ensure_indices(name, tensor)?;
        self.ensure(tensor.len() == 1, format_args!("`{name}` has {} elements, and must have 1", tensor.len()))
    }

    /// Checks that no tensor has more than four axes. Operations that give each axis a meaning need this check, since
    /// they cannot merge axes.
    pub fn ensure_four_axes<'t>(self, tensors: impl IntoIterator<Item = (&'t str, Tensor<'t>)>) -> Result<()> {
        tensors.into_iter().try_for_each(|(name, tensor)| {
            let shape = tensor.shape();
            self.ensure(
                shape.len() <= KERNEL_RANK,
                format_args!("`{name}` has the shape {shape:?}: more than four axes"),
            )
        })
    }

    pub fn ensure_disjoint(self, name: &str, input: &Tensor, output: &TensorMut) -> Result<()> {
        self.ensure(!input.overlaps(&output.view()), format_args!("`{name}` overlaps the output"))
    }

    /// Broadcasts an input to the output's shape. The input must be the output itself, or not overlap it.
    pub fn like_output<'t>(self, name: &str, input: Tensor<'t>, output: &TensorMut) -> Result<Tensor<'t>> {
        let input = self.broadcast(name, input, output.shape())?;
        let allowed = input == output.view() || !input.overlaps(&output.view());
        self.ensure(allowed, format_args!("`{name}` overlaps the output, and is not the same tensor"))?;
        Ok(input)
    }

    pub fn float_like_output<'t>(self, name: &str, input: Tensor<'t>, output: &TensorMut) -> Result<Tensor<'t>> {
        self.ensure_float(name, &input)?;
        self.like_output(name, input, output)
    }

    /// As [`Tensor::broadcast_to`], with an error that names the argument. Leading axes of length 1 may also be
    /// dropped.
    pub fn broadcast<'t>(self, name: &str, tensor: Tensor<'t>, shape: &[usize]) -> Result<Tensor<'t>> {
        let own = tensor.shape();
        if own == shape {
            return Ok(tensor);
        }
        let spare = own.iter().take_while(|&&len| len == 1).count().min(own.len().saturating_sub(shape.len()));
        let trimmed = if spare == 0 { tensor } else { tensor.reshape(&own[spare..])? };
        let refusal = |_| self.invalid(format!("`{name}` has the shape {own:?}, and must broadcast to {shape:?}"));
        trimmed.broadcast_to(shape).map_err(refusal)
    }

    /// Splits work of the shape `lens` into pieces in which every tensor fits in a binding. Returns a limit error if
    /// that is impossible.
    ///
    /// ```text
    /// let split = call.split(x.layout.dims(), [(x, ELEMENTS), (out.view(), ELEMENTS)])?;
    /// for piece in split.shortened(|lens| lens.iter().product()).pieces() {
    ///     launch(piece.of(x, ELEMENTS)?, piece.of_mut(out, ELEMENTS)?)?;
    /// }
    /// ```
    pub fn split<'t, const N: usize>(
        self,
        lens: [usize; N],
        tensors: impl IntoIterator<Item = (Tensor<'t>, Axes<N>)>,
    ) -> Result<Split<N>> {
        let caps = self.device().caps();
        let alignment = caps.limit(Limit::OffsetAlignment);
        let mut split = Split::uncut(lens);
        if lens.contains(&0) {
            return Ok(split);
        }
        for (tensor, axes) in tensors {
            let lead = binding_lead(caps, (!can_be_cut(&tensor, axes)).then(|| tensor.bytes().byte_offset()));
            let bytes = split.fit(&tensor, axes, caps.max_view_bytes() + alignment - lead);
            self.ensure_binds(lead, bytes)?;
        }
        Ok(split)
    }

    /// Splits work that has the outer axes of `like` into pieces of whole rows. Each piece fits in its bindings, and is
    /// small enough for one dispatch.
    pub fn split_rows<'t, T: IntoIterator<Item = (Tensor<'t>, Axes)>>(
        self,
        like: &Tensor,
        tensors: T,
    ) -> Result<impl Iterator<Item = Piece> + use<T>> {
        let [outer, middle, inner, width] = like.layout.dims();
        let split = self.split([outer, middle, inner, width.min(1)], tensors)?;
        Ok(split.shortened(|lens| lens.iter().product::<usize>() * width).pieces())
    }
}
