//! The host's side of `elementwise/walk.glsl`, which locates vec4s in tensors that have one shape.

#![forbid(unsafe_code)]

use crate::ml::Tensor;
use crate::ml::lane_group::BUSY_INVOCATIONS;
use crate::ml::layout::Layout;
use crate::ml::shaders::BROADCAST_ROWS;
use crate::ml::strided::{LAST, VEC4_LEN, access, row_len, vec4_count};

/// The specialization constants that say how the push constants are laid out.
pub struct Walk {
    pub rank: u32,
    pub reciprocals: u32,
}

impl Walk {
    /// Writes the shape of `out` and each layout's strides into `words`, which must have room for them. Any spare words
    /// are used for the reciprocals of the axes' lengths.
    pub fn write(words: &mut [u32], out: &Tensor, layouts: impl Iterator<Item = Layout> + Clone) -> Self {
        let rank = out.shape().iter().skip_while(|&&len| len == 1).count().max(1);
        let reciprocals = (words.len() - rank * (1 + layouts.clone().count())).min(rank - 1);
        let (front, lists) = words.split_at_mut(reciprocals);

        let lens = [row_len(out).div_ceil(VEC4_LEN)].into_iter().chain(out.shape().iter().rev().skip(1).copied());
        front.iter_mut().zip(lens).for_each(|(word, len)| *word = u32::MAX / len.max(1) as u32);

        let mut lists = lists.chunks_mut(rank);
        let mut put = |numbers: &[usize]| {
            let words = lists.next().expect("the words have room for every list");
            words.iter_mut().zip(numbers.iter().rev()).for_each(|(word, &number)| *word = number as u32);
        };
        put(out.shape());
        layouts.for_each(|layout| put(layout.strides()));
        Self { rank: rank as u32, reciprocals: reciprocals as u32 }
    }
}

/// An input's access constant.
pub fn input_access(input: &Tensor) -> u32 {
    access(input) + if input.layout.steps()[LAST] == 0 && row_len(input) > 1 { BROADCAST_ROWS } else { 0 }
}

/// The number of vec4s that an invocation loads from each input, given the number `steps` that suits `f32`.
///
/// With 16-bit elements, twice as many vec4s are needed to keep the same bytes in flight. A small tensor keeps `steps`,
/// since it runs faster with more invocations that each do less.
pub fn steps_for<'a>(steps: u32, out: &Tensor, mut tensors: impl Iterator<Item = Tensor<'a>>) -> u32 {
    let is_light = |tensor: Tensor| tensor.dtype().block_bytes() <= 2 || tensor.layout.span() < tensor.len();
    let fills_device = vec4_count(out) >= 2 * steps as usize * BUSY_INVOCATIONS;
    if fills_device && tensors.all(is_light) { 2 * steps } else { steps }
}
