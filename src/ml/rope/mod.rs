//! Rotary position embedding (RoPE).

mod scaling;
mod sections;
mod table;

pub use scaling::RopeScaling;
pub use sections::RopeSections;
pub use table::{Rope, RopeBuilder, RopePairing};

use super::{
    Tensor, TensorMut,
    call::{Call, groups},
    lane_group::PORTABLE_WORKGROUP,
    layout::KERNEL_RANK,
    shaders::rope::{Buffers, Constants, Kernel, Push},
    split::{Axes, ROWS, WHOLE},
    strided::{VEC4_LEN, access, element_access, moved, row_count, row_len, shape, strides},
};
use crate::{Result, Stream};

/// Applies RoPE: rotates every head of `x` by the angles for its token's position. `out` may be `x`.
///
/// `x` and `out` are `[batches, tokens, heads, head_size]`, or have fewer leading axes. `positions` is broadcast to
/// `[batches, tokens]`. It is `U32` or `I32`, and either is read as `i32`: a negative position rotates backwards, which
/// shifts a KV cache. If `rope` has [sections](RopeBuilder::sections), `positions` has one more leading axis, of length
/// 4.
pub fn rope<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    positions: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    rope: &Rope,
) -> Result<()> {
    const POSITIONS: Axes = [None, None, Some(0), Some(1)];
    /// The elements that one invocation handles: four pairs.
    const ITEM: usize = 2 * VEC4_LEN;

    let (positions, out) = (positions.into(), out.into());
    Call::new(stream, "ml::rope").run(|call| {
        call.ensure_four_axes([("out", out.view())])?;
        call.ensure_float("out", &out.view())?;
        let x = call.float_like_output("x", x.into(), &out)?;
        let (width, size, rotated) = (row_len(&x), rope.head_size(), rope.rotated());
        call.ensure(width == size, format_args!("the last axis has {width} elements, and the head size is {size}"))?;
        call.ensure_indices("positions", &positions)?;
        call.ensure_disjoint("positions", &positions, &out)?;
        let tokens = &x.layout.dims()[(KERNEL_RANK - x.shape().len()).min(2)..2];
        let positions = broadcast_positions(call, positions, rope.position_rows(), tokens)?;

        // For vector access, the second half of the rotated elements and the unrotated ranges must each start at a
        // multiple of four too.
        let offset = rope.offset();
        let access =
            if rotated.is_multiple_of(ITEM) && offset.is_multiple_of(VEC4_LEN) { access } else { element_access };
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
                has_offset: offset > 0,
                has_sections: rope.coordinates().is_some(),
                ..Constants::DEFAULT
            };
            let kernel = Kernel::new(call.device(), constants)?;
            let buffers = Buffers {
                x: x.bytes(),
                positions: positions.bytes(),
                frequencies: rope.frequencies(),
                out: out.bytes(),
                coordinates: rope.coordinates(),
            };
            let [_, coordinate_stride, batch_stride, token_stride] = strides(&positions);
            let push = Push {
                shape: shape(&x),
                x_strides: strides(&x),
                out_strides: strides(&out.view()),
                position_strides: [batch_stride, token_stride],
                rotated: rotated as u32,
                magnitude: rope.magnitude(),
                offset: offset as u32,
                coordinate_stride,
            };
            let parts = [offset, rotated, size - offset - rotated];
            let items = row_count(&x) * parts.iter().map(|len| len.div_ceil(ITEM)).sum::<usize>();
            let launch = kernel.launch(stream, buffers, push).work(moved([x, out.view()]), 0);
            // SAFETY: the kernel accesses the elements of `x` and `out`, which have this shape, and the tables for one
            // head. It reads a token's position from the rows of `positions` that the table of coordinates selects. A
            // position is never used as an index.
            unsafe { launch.dispatch(groups(items, PORTABLE_WORKGROUP))? };
        }
        Ok(())
    })
}

/// Broadcasts each of the `rows` rows of positions to the shape `tokens`, which has up to two axes. With several rows,
/// the result has three axes.
fn broadcast_positions<'a>(call: Call, positions: Tensor<'a>, rows: usize, tokens: &[usize]) -> Result<Tensor<'a>> {
    if rows == 1 {
        return call.broadcast("positions", positions, tokens);
    }
    let shape = positions.shape();
    call.ensure(
        shape.first() == Some(&rows),
        format_args!("`positions` has the shape {shape:?}, and sections need a first axis of length {rows}"),
    )?;
    let row = call.broadcast("positions", positions.slice(0, 0..1)?, tokens)?;
    let ([.., batches, tokens], [.., batch_stride, token_stride]) = (row.layout.dims(), row.layout.steps());
    let strides = [positions.strides()[0], batch_stride, token_stride];
    Tensor::strided(positions.bytes(), positions.dtype(), &[rows, batches, tokens], &strides)
}
