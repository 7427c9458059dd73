//! Concatenation along an axis.

#![forbid(unsafe_code)]

use super::{agree_off_axis, axis_len};
use crate::ml::{Tensor, TensorMut, call::Call, copy};
use crate::{Result, Stream};

/// Concatenates any number of tensors along an axis. Along every other axis they must be as long as `out`.
///
/// Each input takes one [`copy`](copy()), and its type converts in the same way. An input that is already its own part
/// of `out` is skipped, so a cache can grow in place.
///
/// ```
/// use lapilli::{Device, ml::{self, Tensor, TensorMut}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let (a, b, mut out) = (stream.upload(&[1, 2, 3, 4])?, stream.upload(&[5, 6])?, stream.zeros::<i32>(6)?);
/// let inputs = [Tensor::new(&a, &[2, 2])?, Tensor::new(&b, &[2, 1])?];
/// ml::concat(&stream, &inputs, TensorMut::new(&mut out, &[2, 3])?, 1)?;
/// assert_eq!(stream.to_vec(&out)?, [1, 2, 5, 3, 4, 6]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn concat<'a>(stream: &Stream, inputs: &[Tensor<'a>], out: impl Into<TensorMut<'a>>, axis: usize) -> Result<()> {
    let out = out.into();
    Call::new(stream, "ml::concat").run(|call| {
        call.ensure_unquantized("out", &out.view())?;
        let (len, shape, mut total) = (axis_len(call, "out", &out.view(), axis)?, out.shape(), 0u128);
        for (number, input) in inputs.iter().enumerate() {
            let (dtype, own) = (input.dtype(), input.shape());
            call.ensure(!dtype.is_quantized(), format_args!("input {number} is {dtype:?}, and must not be quantized"))?;
            call.ensure(
                agree_off_axis(own, shape, axis),
                format_args!("input {number} has the shape {own:?}, which differs from {shape:?} off axis {axis}"),
            )?;
            total += own[axis] as u128;
        }
        call.ensure(
            total == len as u128,
            format_args!("the inputs have {total} elements along axis {axis}, and `out` has {len}"),
        )?;

        // Calls `run` with each input that must be copied, and with its part of the output.
        let for_each_move = |run: &dyn Fn(usize, Tensor, TensorMut) -> Result<()>| {
            inputs.iter().enumerate().try_fold(0, |start, (number, &input)| {
                let end = start + input.shape()[axis];
                let part = out.slice(axis, start..end)?;
                if input.is_empty() || input == part.view() { Ok(end) } else { run(number, input, part).map(|()| end) }
            })
        };
        for_each_move(&|number, input, _| {
            call.ensure(!input.overlaps(&out.view()), format_args!("input {number} overlaps the output"))
        })?;
        for_each_move(&|_, input, part| copy(stream, input, part)).map(drop)
    })
}
