//! The steps between a projection and attention, in one dispatch: an RMS norm of each head, RoPE, and a KV cache write.
//!
//! A GEMV cannot fuse a norm of its results, since several workgroups compute each head.

use super::check::check_norm;
use super::pieces::product;
use super::strategy::MAX_STEP_BYTES;
use crate::Result;
use crate::ml::call::{Call, groups, pieces};
use crate::ml::lane_group::{LaneGroup, PORTABLE_WORKGROUP, lane_group_kernel};
use crate::ml::shaders::heads::{Buffers, Push};
use crate::ml::split::{Axes, Piece, WHOLE};
use crate::ml::strided::{ABSENT, VEC4_LEN, access, element_access, moved, shape, strides};
use crate::ml::{self, DType, OwnedTensor, Rope, Tensor, TensorMut};

/// The elements of a head that a lane loads at once.
const ITEM: usize = 2 * VEC4_LEN;

/// The axes of the work are the table's rows, the tokens and the heads. Each range of tokens is dispatched against each
/// range of table rows, since the host cannot know where an index points.
const TABLE_ROWS: usize = 0;
const TABLE: Axes = [None, Some(TABLE_ROWS), Some(2), None];
const HEADS: Axes = [None, Some(1), Some(2), None];
const TOKENS: Axes = [None, None, None, Some(1)];

/// `out = rope(rms_norm(x))` for each head, with each token's row optionally sent to a row of a table.
#[derive(Clone, Copy)]
pub struct Heads<'a> {
    /// `[tokens, heads, head_size]` of floats, with dense rows.
    pub x: Tensor<'a>,
    /// The norm's weight, which is `head_size` contiguous floats, and its epsilon.
    pub norm: Option<(Tensor<'a>, f32)>,
    pub rope: &'a Rope,
    /// `[tokens]` of `U32` or `I32`, or `[4, tokens]` if `rope` has sections.
    pub positions: Tensor<'a>,
    /// `[tokens]` of `U32`, `I32` or `I64`. A token whose index is negative or past the table is dropped. If two tokens
    /// have the same index, that row gets unspecified values.
    pub indices: Option<Tensor<'a>>,
    /// Floats with dense rows. Without indices it has the shape of `x`, and may be `x`. With them it is
    /// `[capacity, heads, head_size]`.
    pub out: TensorMut<'a>,
}

impl Heads<'_> {
    /// This is one dispatch if the `rope` has no offset and the tensors fit the binding range.
    pub fn run(self, call: Call) -> Result<()> {
        self.check(call)?;
        let Self { x, norm, rope, positions, indices, out } = self;
        let norm = check_norm(call, "norm", norm, rope.head_size(), &out)?;
        if rope.offset() == 0 {
            return Fused { x, norm, rope: Some((rope, positions)), indices, out }.run(call);
        } else if x.is_empty() || out.is_empty() {
            return Ok(());
        }
        let [_, tokens, heads, size] = x.layout.dims();
        let band_len = (MAX_STEP_BYTES / product([4, heads, size])).max(1) as usize;
        pieces(tokens, band_len).try_for_each(|band| {
            let band = Self {
                x: x.slice(0, band.clone())?,
                norm,
                positions: positions.slice(positions.shape().len() - 1, band.clone())?,
                indices: indices.map(|indices| indices.slice(0, band.clone())).transpose()?,
                out: if indices.is_some() { out } else { out.slice(0, band)? },
                rope,
            };
            band.run_with_rope_apart(call)
        })
    }

    /// Runs RoPE as a separate kernel. Intermediate results are `f32`, so that the output is rounded only once.
    fn run_with_rope_apart(self, call: Call) -> Result<()> {
        let Self { x, norm, rope, positions, indices, out } = self;
        if norm.is_none() && indices.is_none() {
            return ml::rope(call.stream, x, positions, out, rope);
        }
        // SAFETY: the first step writes every element.
        let mut scratch = unsafe { OwnedTensor::uninit(call.stream, DType::F32, x.shape()) }?;
        let scratch = scratch.view_mut();
        if norm.is_some() {
            Fused { x, norm, rope: None, indices: None, out: scratch }.run(call)?;
        }
        let normed = if norm.is_some() { scratch.view() } else { x };
        if indices.is_none() {
            return ml::rope(call.stream, normed, positions, out, rope);
        }
        ml::rope(call.stream, normed, positions, scratch, rope)?;
        Fused { x: scratch.view(), norm: None, rope: None, indices, out }.run(call)
    }

    fn check(&self, call: Call) -> Result<()> {
        let Self { x, positions, indices, out, .. } = *self;
        let size = self.rope.head_size();
        for (name, tensor) in [("x", x), ("out", out.view())] {
            let shape = tensor.shape();
            call.ensure_float(name, &tensor)?;
            call.ensure(
                shape.len() == 3 && shape[2] == size,
                format_args!("`{name}` has the shape {shape:?}, and must be [rows, heads, {size}]"),
            )?;
            call.ensure(tensor.layout.has_dense_rows(), format_args!("the heads of `{name}` must have no gaps"))?;
        }
        let (own, other) = (x.shape(), out.shape());
        call.ensure(
            own[1] == other[1] && (own[0] == other[0] || indices.is_some()),
            format_args!("`x` has the shape {own:?}, and `out` has {other:?}"),
        )?;
        let ensure_list = |name, tensor: Tensor, wanted: &[usize]| {
            let shape = tensor.shape();
            call.ensure(shape == wanted, format_args!("`{name}` has the shape {shape:?}, and must have {wanted:?}"))?;
            call.ensure_disjoint(name, &tensor, &out)
        };
        call.ensure_indices("positions", &positions)?;
        let rows = self.rope.position_rows();
        ensure_list("positions", positions, &[rows, own[0]][usize::from(rows == 1)..])?;
        let Some(indices) = indices else { return call.like_output("x", x, &out).map(drop) };

        let (dtype, capacity) = (indices.dtype(), other[0]);
        call.ensure(
            matches!(dtype, DType::U32 | DType::I32 | DType::I64),
            format_args!("`indices` is {dtype:?}, and must be U32, I32 or I64"),
        )?;
        ensure_list("indices", indices, &own[..1])?;
        // The kernel reads a negative index as a large `u32`.
        call.ensure(i32::try_from(capacity).is_ok(), format_args!("`out` has {capacity} rows: too many for an `i32`"))?;
        call.ensure_disjoint("x", &x, &out)
    }
}

/// Checked arguments for `heads.comp`, in which every step is optional.
#[derive(Clone, Copy)]
struct Fused<'a> {
    x: Tensor<'a>,
    norm: Option<(Tensor<'a>, f32)>,
    /// A RoPE with no offset, and the positions.
    rope: Option<(&'a Rope, Tensor<'a>)>,
    indices: Option<Tensor<'a>>,
    out: TensorMut<'a>,
}

impl Fused<'_> {
    fn run(self, call: Call) -> Result<()> {
        let [_, tokens, heads, size] = self.x.layout.dims();
        let table_rows = self.indices.map_or(1, |_| self.out.shape()[0]);
        let frequencies = self.rope.map(|(rope, _)| rope.frequencies().cast::<u32>()).transpose()?;
        let tensors = [
            Some((self.x, HEADS)),
            Some((self.out.view(), self.out_axes())),
            self.norm.map(|(weight, _)| (weight, WHOLE)),
            self.rope.map(|(_, positions)| (positions, TOKENS)),
            frequencies.map(|frequencies| (frequencies.into(), WHOLE)),
            self.indices.map(|indices| (indices, TOKENS)),
        ];
        let split = call.split([table_rows, tokens, heads, 1], tensors.into_iter().flatten())?;
        let mut pieces = split.shortened(|[_, tokens, heads, _]| tokens * heads * size).pieces();
        pieces.try_for_each(|piece| self.launch(call, piece))
    }

    fn out_axes(&self) -> Axes {
        if self.indices.is_some() { TABLE } else { HEADS }
    }

    fn launch(&self, call: Call, piece: Piece) -> Result<()> {
        let (x, out) = (piece.of(self.x, HEADS)?, piece.of_mut(self.out, self.out_axes())?);
        let positions = self.rope.map(|(_, positions)| piece.of(positions, TOKENS)).transpose()?;
        let indices = self.indices.map(|indices| piece.of(indices, TOKENS)).transpose()?;
        let (rope, weight) = (self.rope.map(|(rope, _)| rope), self.norm.map(|(weight, _)| weight));
        let ([_, tokens, heads, size], rotated) = (x.layout.dims(), rope.map_or(0, Rope::rotated));

        let items = rotated.div_ceil(ITEM) + (size - rotated).div_ceil(ITEM);
        let lane_group = LaneGroup::new(call.device().caps(), items, 1, PORTABLE_WORKGROUP);
        // The second half of a head, and the part that is not rotated, must start on a vec4 boundary too.
        let access = if rotated.is_multiple_of(ITEM) { access } else { element_access };
        let kernel = lane_group_kernel!(
            call,
            lane_group,
            heads {
                x_access: access(&x),
                weight_access: weight.as_ref().map_or(ABSENT, access),
                out_access: access(&out.view()),
                index_words: indices.map_or(0, |indices| (indices.dtype().block_bytes() / 4) as u32),
                adjacent: rope.is_some_and(Rope::is_adjacent),
                has_sections: rope.is_some_and(|rope| rope.coordinates().is_some()),
                one_tile: lane_group.tiles(call, items)? == 1
            }
        )?;

        let outer_strides = |tensor: &Tensor| [strides(tensor)[1], strides(tensor)[2]];
        let [position_stride, index_stride] = [positions, indices].map(|list| list.map_or(0, |list| strides(&list)[3]));
        let push = Push {
            x_strides: outer_strides(&x),
            out_strides: outer_strides(&out.view()),
            tokens: tokens as u32,
            heads: heads as u32,
            head_size: size as u32,
            rotated: rotated as u32,
            magnitude: rope.map_or(1.0, Rope::magnitude),
            // The kernel tests the bits of epsilon, so −0 must become +0.
            epsilon: self.norm.map_or(0.0, |(_, epsilon)| epsilon.abs()),
            position_stride,
            coordinate_stride: positions.map_or(0, |positions| strides(&positions)[2]),
            index_stride,
            first_row: piece.range(TABLE_ROWS).start as u32,
            bound_rows: shape(&out.view())[1],
        };
        let buffers = Buffers {
            x: x.bytes(),
            weight: weight.as_ref().map(Tensor::bytes),
            positions: positions.as_ref().map(Tensor::bytes),
            frequencies: rope.map(Rope::frequencies),
            indices: indices.as_ref().map(Tensor::bytes),
            out: out.bytes(),
            coordinates: rope.and_then(Rope::coordinates),
        };
        // The kernel writes far less of a table than it binds.
        let bytes = moved([x].into_iter().chain(weight)) + (x.len() * out.dtype().block_bytes()) as u64;
        let launch = kernel.launch(call.stream, buffers, push).work(bytes, 0);
        // SAFETY: the kernel reads the heads of `x`, the weights and tables of one head, and the positions and an index
        // of each token. It writes a row of `out`, which has as many heads, only after checking the row against
        // `bound_rows`. `split` checked that all of these fit the binding range.
        unsafe { launch.dispatch(groups(tokens * heads, lane_group.count())) }
    }
}
