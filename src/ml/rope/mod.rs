//! Rotary position embedding.

mod scaling;
mod table;

pub use scaling::RopeScaling;
pub use table::{Rope, RopeBuilder, RopePairing};

use super::{
    Tensor, TensorMut,
    call::{Call, groups},
    layout::KERNEL_RANK,
    shaders::rope::{Buffers, Constants, Kernel, Push},
    split::{Axes, ROWS, WHOLE},
    strided::{QUAD, access, element_access, moved, row_count, row_len, shape, strides},
    team::PORTABLE_WORKGROUP,
};
use crate::{Result, Stream};

/// Turns every head of `x` to its token's position. `out` may be `x`.
///
/// `x` and `out` are `[batches, tokens, heads, head_size]`, or have fewer leading axes. `positions` is broadcast to
/// `[batches, tokens]`. They are `U32`, read as `i32`: a negative one turns back, as when a cache is shifted.
pub fn rope<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    positions: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    rope: &Rope,
) -> Result<()> {
    const POSITIONS: Axes = [None, None, Some(0), Some(1)];
    /// The elements that an invocation takes.
    const ITEM: usize = 2 * QUAD;

    let (positions, out) = (positions.into(), out.into());
    Call::new(stream, "ml::rope").run(|call| {
        call.ensure_four_axes([("out", out.view())])?;
        call.ensure_float("out", &out.view())?;
        let x = call.float_like_output("x", x.into(), &out)?;
        let (width, size, rotated) = (row_len(&x), rope.head_size(), rope.rotated());
        call.ensure(width == size, format_args!("the last axis has {width} elements, and the head size is {size}"))?;
        call.ensure_indices("positions", &positions)?;
        call.ensure_disjoint("positions", &positions, &out)?;
        let positions =
            call.broadcast("positions", positions, &x.layout.dims()[(KERNEL_RANK - x.shape().len()).min(2)..2])?;

        // The second half of a head, and the part that does not turn, must start on a quad too.
        let access = if rotated.is_multiple_of(ITEM) { access } else { element_access };
        let frequencies = Tensor::from(rope.frequencies().cast::<u32>()?);
        for piece in
            call.split_rows(&x, [(x, ROWS), (out.into(), ROWS), (positions, POSITIONS), (frequencies, WHOLE)])?
        {
            let (x, positions, out) = (piece.of(x, ROWS)?, piece.of(positions, POSITIONS)?, piece.of_mut(out, ROWS)?);
            let constants = Constants {
                workgroup_size_x: PORTABLE_WORKGROUP,
                adjacent: rope.is_adjacent(),
                x_access: access(&x),
                out_access: access(&out.view()),
                ..Constants::DEFAULT
            };
            let kernel = Kernel::new(call.device(), constants)?;
            let buffers = Buffers {
                x: x.bytes(),
                positions: positions.bytes(),
                frequencies: rope.frequencies(),
                out: out.bytes(),
            };
            let [_, _, batch_stride, token_stride] = strides(&positions);
            let push = Push {
                shape: shape(&x),
                x_strides: strides(&x),
                out_strides: strides(&out.view()),
                position_strides: [batch_stride, token_stride],
                rotated: rotated as u32,
                magnitude: rope.magnitude(),
            };
            let items = row_count(&x) * (rotated.div_ceil(ITEM) + (size - rotated).div_ceil(ITEM));
            let launch = kernel.launch(stream, buffers, push).work(moved([x, out.view()]), 0);
            // SAFETY: the kernel touches the elements of two tensors of this shape, one position for each token, and the
            // frequencies of one head. A position is never used as an index.
            unsafe { launch.dispatch(groups(items, PORTABLE_WORKGROUP))? };
        }
        Ok(())
    })
}
