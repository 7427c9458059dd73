//! Copies between layouts and between types.

use super::{
    DType, OwnedTensor, Tensor, TensorMut,
    call::{Call, groups},
    device::binding_room,
    elementwise::{Operands, SameShape},
    ids::ElementwiseOp,
    indexed::{gather_rows, scatter_rows},
    lane_group::PORTABLE_WORKGROUP,
    layout::KERNEL_RANK,
    shaders::transpose::{Buffers, Constants, Kernel, Push},
    strided::{LAST, VEC4_LEN, access, moved, shape, strides},
};
use crate::{Result, Stream};

/// The side of a square tile in `transpose.comp`, in elements.
const SIDE: u32 = 32;

/// The shortest axis for which a tiled transpose is faster. With a shorter axis most of a tile would be empty, and the
/// cache already serves neighbouring invocations well.
const MIN_TILED_LEN: usize = 8;

/// Copies the elements of `x` to `out`, which may have other strides and another type: a cast, a transpose, a repeat or
/// one part of a concatenation.
///
/// If `x` and `out` have the same number of elements, their shapes may differ, and elements are paired in row-major
/// order. Otherwise `x` is broadcast. A copy within one type keeps every bit, and types convert as with Rust's `as`:
///
/// | To | Conversion |
/// | --- | --- |
/// | A float | Rounds once, to the nearest even |
/// | An integer, from a float | Rounds towards zero and saturates. NaN gives 0. |
/// | An integer, from an integer | Keeps the low bits |
/// | `Bool` | Whether the value is not zero |
///
/// Any quantized type converts to floats and to itself. Floats convert to the quantized types that
/// [`scatter`](super::scatter) can encode. With a quantized type, one of the two tensors must
/// [reshape](Tensor::reshape) to the other's shape, or `x` must broadcast.
///
/// ```
/// use lapilli::{Device, ml::{self, Tensor, f16}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (x, mut out) = (stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?, stream.zeros::<f16>(6)?);
/// ml::copy(&stream, Tensor::new(&x, &[2, 3])?.transpose(0, 1)?, &mut out)?;
/// assert_eq!(stream.to_vec(&out)?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0].map(f16::from_f32));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn copy<'a>(stream: &Stream, x: impl Into<Tensor<'a>>, out: impl Into<TensorMut<'a>>) -> Result<()> {
    let (x, out) = (x.into(), out.into());
    Call::new(stream, "ml::copy").run(|call| {
        if x.dtype().is_quantized() || out.dtype().is_quantized() {
            return convert_blocks(call, x, out);
        }
        if x.len() != out.len() || x.shape() == out.shape() {
            return copy_alike(call, x, out);
        }
        if let Ok(x) = x.reshape(out.shape()) {
            return copy_alike(call, x, out);
        }
        if let Ok(out) = out.reshape(x.shape()) {
            return copy_alike(call, x, out);
        }

        // Neither tensor can be reshaped to the other's shape, so the copy goes through a contiguous tensor, which can
        // be viewed in both shapes.
        call.ensure_disjoint("x", &x, &out)?;
        let dtype = out.dtype();
        // SAFETY: the first copy writes every element before the second reads it.
        let mut scratch = unsafe { stream.uninit::<u8>(x.len() * dtype.block_bytes())? };
        let packed = TensorMut::from_bytes(&mut scratch, dtype, x.shape())?;
        copy_alike(call, x, packed)?;
        copy_alike(call, packed.reshape(out.shape())?.into(), out)
    })
}

/// Copies whole rows where either side is quantized: it dequantizes, quantizes, or copies the blocks as bytes.
fn convert_blocks(call: Call, x: Tensor, out: TensorMut) -> Result<()> {
    let (x, out) = match (x.reshape(out.shape()), out.reshape(x.shape())) {
        (Ok(x), _) => (x, out),
        (_, Ok(out)) => (x, out),
        _ => (call.broadcast("x", x, out.shape())?, out),
    };
    if x.dtype() == out.dtype() {
        let (from, to) = (byte_layout(x), byte_layout(out.view()));
        let x = Tensor::strided(x.bytes(), DType::U8, &from[0], &from[1])?;
        copy_alike(call, x, TensorMut::strided(out.bytes(), DType::U8, &to[0], &to[1])?)
    } else if x.dtype().is_quantized() {
        gather_rows(call, ("x", x), None, out)
    } else {
        scatter_rows(call, x, None, ("out", out))
    }
}

/// The shape and the strides of a quantized tensor, viewed as a tensor of bytes.
fn byte_layout(x: Tensor) -> [Vec<usize>; 2] {
    let (last, bytes) = (x.shape().len() - 1, |len: usize| len / x.dtype().block_len() * x.dtype().block_bytes());
    let shape = x.shape()[..last].iter().copied().chain([bytes(x.shape()[last])]);
    [shape.collect(), x.layout.strides()[..last].iter().map(|&stride| bytes(stride)).chain([1]).collect()]
}

/// Makes a contiguous copy of `x` if its strides spread the image of one channel over more bytes than a binding holds.
pub(super) fn with_bindable_images(call: Call, x: Tensor) -> Result<Option<OwnedTensor>> {
    let (sides, _) = x.layout.last_axes::<2>();
    if x.is_contiguous() || x.corner_bytes(sides) <= binding_room(call.device().caps()) {
        return Ok(None);
    }
    // SAFETY: the copy writes every element.
    let mut packed = unsafe { OwnedTensor::uninit(call.stream, x.dtype(), x.shape()) }?;
    copy_alike(call, x, packed.view_mut()).map(|()| Some(packed))
}

pub(super) fn copy_alike(call: Call, x: Tensor, out: TensorMut) -> Result<()> {
    let operands = Operands { inputs: [Some(call.like_output("x", x, &out)?), None, None], out };
    // The tiled transpose holds elements as 32-bit words, and converts only between float types.
    let has_tiles =
        x.dtype().is_float() && out.dtype().is_float() || x.dtype() == out.dtype() && x.dtype().block_bytes() <= 4;
    operands.for_each_block(|block| {
        let crosswise =
            block.inputs[0].filter(|x| has_tiles && x.shape().len() == KERNEL_RANK).and_then(crosswise_axis);
        let Some(axis) = crosswise else { return block.map(call, ElementwiseOp::Copy) };
        block.for_each_piece(call, |Operands { inputs, out }| {
            inputs.into_iter().flatten().try_for_each(|x| {
                let x = x.transpose(axis, LAST - 1)?.transpose(LAST - 1, LAST)?;
                transpose(call, x, out.transpose(axis, LAST - 1)?)
            })
        })
    })
}

/// The outer axis along which `x` is contiguous, if its rows are not, and both axes are long enough for a tiled
/// transpose.
fn crosswise_axis(x: Tensor) -> Option<usize> {
    let (dims, steps) = (x.layout.dims(), x.layout.steps());
    (0..LAST).find(|&axis| steps[axis] == 1 && steps[LAST] > 1 && dims[axis].min(dims[LAST]) >= MIN_TILED_LEN)
}

/// Runs the tiled transpose. `out` has the shape of `x`, with the last two axes swapped.
fn transpose(call: Call, x: Tensor, out: TensorMut) -> Result<()> {
    let constants = Constants {
        workgroup_size_x: PORTABLE_WORKGROUP,
        steps: SIDE * SIDE / (PORTABLE_WORKGROUP * VEC4_LEN as u32),
        x_access: access(&x),
        out_access: access(&out.view()),
    };
    let kernel = Kernel::new(call.device(), constants)?;
    let push = Push { shape: shape(&x), x_strides: strides(&x), out_strides: strides(&out.view()) };
    let [outer, inner, rows, columns] = x.layout.dims();
    let tiles = (outer * inner) as u32 * groups(rows, SIDE) * groups(columns, SIDE);
    let launch = kernel.launch(call.stream, Buffers { x: x.bytes(), out: out.bytes() }, push);
    // SAFETY: the kernel accesses only the elements of the two tensors, each with its own strides and access constant.
    // There is one workgroup for each tile.
    unsafe { launch.work(moved([x, out.view()]), 0).dispatch(tiles) }
}
