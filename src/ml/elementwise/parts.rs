//! Splits tensors of one shape into the parts that each take one dispatch.

#![forbid(unsafe_code)]

use crate::Result;
use crate::ml::call::Call;
use crate::ml::layout::MAX_RANK;
use crate::ml::split::Axes;
use crate::ml::strided::{VEC4_LEN, row_count};
use crate::ml::{Tensor, TensorMut};
use std::array;

/// The shortest contiguous tensor whose last few elements get a second dispatch. From this length on, vector loads for
/// the rest save more time than that dispatch takes.
const MIN_LEN_WITH_TAIL: usize = 1 << 12;

/// The inputs and the outputs of an element-wise kernel.
pub trait SameShape<'a>: Copy {
    /// The first output.
    fn out(&self) -> Tensor<'a>;

    fn tensors(&self) -> impl Iterator<Item = Tensor<'a>>;

    /// Takes the same part of every tensor, with `of` for the inputs and `of_mut` for the outputs.
    fn part(
        self,
        of: impl Fn(Tensor<'a>) -> Result<Tensor<'a>>,
        of_mut: impl Fn(TensorMut<'a>) -> Result<TensorMut<'a>>,
    ) -> Result<Self>;

    /// Calls `launch` for each piece of a split in which every tensor fits in a binding.
    fn for_each_piece(self, call: Call, launch: impl Fn(Self) -> Result<()>) -> Result<()> {
        let (lens, axes): (_, Axes<MAX_RANK>) = (self.out().layout.last_axes().0, array::from_fn(Some));
        let split = call.split(lens, self.tensors().map(|tensor| (tensor, axes)))?;
        let mut pieces = split.shortened(|lens| lens.iter().product()).pieces();
        pieces.try_for_each(|piece| launch(self.part(|input| piece.of(input, axes), |out| piece.of_mut(out, axes))?))
    }

    /// As [`for_each_piece`](Self::for_each_piece), but if a piece is one long row whose length is not a multiple of
    /// four, its last few elements get a call of their own. The rest can then use vector loads.
    fn for_each_dispatch(self, call: Call, launch: impl Fn(Self) -> Result<()>) -> Result<()> {
        self.for_each_piece(call, |piece| {
            let (len, last) = (piece.out().len(), piece.out().shape().len() - 1);
            if row_count(&piece.out()) > 1 || len < MIN_LEN_WITH_TAIL || len.is_multiple_of(VEC4_LEN) {
                return launch(piece);
            }
            [0..len / VEC4_LEN * VEC4_LEN, len / VEC4_LEN * VEC4_LEN..len].into_iter().try_for_each(|range| {
                launch(piece.part(|input| input.slice(last, range.clone()), |out| out.slice(last, range.clone()))?)
            })
        })
    }
}
