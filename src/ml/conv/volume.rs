//! Runs a 3-D convolution as a 2-D one. Each plane of the output is an image, and the input planes that it reads become
//! extra channels of each group.

use super::geometry::Geometry;
use super::operands::{Convolution, Window, map_out};
use super::scratch::{every, reshaped};
use crate::Result;
use crate::ml::call::{Call, pieces};
use crate::ml::matmul::Epilogue;
use crate::ml::matmul::pieces::{Need, fit, product};
use crate::ml::matmul::strategy::MAX_STEP_BYTES;
use crate::ml::{OwnedTensor, Tensor, copy};
use std::ops::Range;

/// The axes of each tensor are images or filters, z, y, x and channels. `run` gets convolutions in two dimensions.
pub fn run(
    call: Call,
    geometry: &Geometry,
    [input, filters]: [Tensor; 2],
    epilogue: Epilogue,
    run: impl Fn(Convolution) -> Result<()>,
) -> Result<()> {
    let Geometry { images, groups, group_inputs, group_outputs, axes: [z, y, x], .. } = *geometry;
    let window =
        Window { stride: [y.stride, x.stride], padding: [y.padding, x.padding], dilation: [y.dilation, x.dilation] };
    let (count, tap_k_len, mut merged) = (groups * group_outputs, z.taps * group_inputs, None);
    let filters = reshaped(call, filters.permute(&[0, 2, 3, 1, 4])?, &[count, y.taps, x.taps, tap_k_len], &mut merged)?;
    let planar = |input: Tensor, epilogue: Epilogue| {
        let planes = epilogue.out.shape()[0] * epilogue.out.shape()[1];
        let input = input.reshape(&[planes, y.input, x.input, groups * tap_k_len])?;
        let epilogue = map_out!(epilogue, reshape(&[planes, y.output, x.output, count]));
        run(Convolution { input, filters, epilogue, window, groups })
    };
    if [z.input, z.output, z.taps, z.padding] == [1, 1, 1, 0] {
        return planar(input, epilogue);
    }

    let plane_bytes = product([y.input, x.input, groups, tap_k_len, input.dtype().block_bytes()]);
    let needs = |sides| [Need::Budget(product(sides).saturating_mul(plane_bytes), MAX_STEP_BYTES)];
    let [image_step, plane_step] = fit(call, [images, z.output], [1; 2], needs)?;
    for images in pieces(images, image_step) {
        for planes in pieces(z.output, plane_step) {
            let unfolded = unfold(call, geometry, input.slice(0, images.clone())?, planes.clone())?;
            let part = map_out!(map_out!(epilogue, slice(0, images.clone())), slice(1, planes.clone()));
            let has_one_stride = part.out.reshape(&[images.len() * planes.len(), y.output, x.output, count]).is_ok();
            for own in pieces(images.len(), if has_one_stride { images.len() } else { 1 }) {
                planar(unfolded.view().slice(0, own.clone())?, map_out!(part, slice(0, own.clone())))?;
            }
        }
    }
    Ok(())
}

/// Copies the input that some output planes read, as `[images, planes, y, x, groups, taps along z, channels]`.
fn unfold(call: Call, geometry: &Geometry, input: Tensor, planes: Range<usize>) -> Result<OwnedTensor> {
    let Geometry { groups, group_inputs, axes: [z, y, x], .. } = *geometry;
    let shape = [input.shape()[0], planes.len(), y.input, x.input, groups, z.taps, group_inputs];
    let mut unfolded = OwnedTensor::zeros(call.stream, input.dtype(), &shape)?;
    for tap in 0..z.taps {
        // The first output plane for which this tap is at or past plane `place` of the padded input.
        let past =
            |place: usize| place.saturating_sub(tap * z.dilation).div_ceil(z.stride).clamp(planes.start, planes.end);
        let (first, end) = (past(z.padding), past(z.padding + z.input));
        if first < end {
            let source = input.slice(1, first * z.stride + tap * z.dilation - z.padding..)?;
            let source = every(source, 1, z.stride)?.slice(1, ..end - first)?;
            let target = unfolded.view_mut().slice(1, first - planes.start..end - planes.start)?.slice(5, tap..=tap)?;
            copy(call.stream, source.reshape(target.shape())?, target)?;
        }
    }
    Ok(unfolded)
}
