//! The checked operands of a convolution, and how they are split into smaller convolutions.

#![forbid(unsafe_code)]

use super::scratch::every;
use crate::Result;
use crate::ml::call::{Call, pieces};
use crate::ml::matmul::Epilogue;
use crate::ml::matmul::pieces::{Need, fit};
use crate::ml::matmul::problem::{Problem, can_merge, merged};
use crate::ml::{Tensor, TensorMut};
use std::ops::Range;

/// How a filter slides over an image. Pairs are (y, x).
#[derive(Clone, Copy, Debug, Hash)]
pub struct Window {
    pub stride: [usize; 2],
    /// The padding before the image. The padding after it follows from the output's size.
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
}

/// A 2-D convolution. The axes are (images or filters, y, x, channels). The output is not empty, and the residual has
/// its strides.
#[derive(Clone, Copy)]
pub struct Convolution<'a> {
    pub input: Tensor<'a>,
    pub filters: Tensor<'a>,
    pub epilogue: Epilogue<'a>,
    pub window: Window,
    pub groups: usize,
}

/// The size of a part of a convolution.
#[derive(Clone, Copy)]
pub struct Piece {
    pub images: usize,
    /// The output's height and width.
    pub sides: [usize; 2],
    pub groups: usize,
    /// The filters in each group.
    pub filters: usize,
}

/// Applies a view method to both the output and the residual. Their strides are equal, so it suits both or neither.
macro_rules! map_out {
    ($epilogue:expr, $($method:tt)*) => {{
        let epilogue: $crate::ml::matmul::Epilogue = $epilogue;
        let residual = epilogue.residual.map(|residual| residual.$($method)*).transpose()?;
        $crate::ml::matmul::Epilogue { out: epilogue.out.$($method)*?, residual, ..epilogue }
    }};
}
pub(super) use map_out;

/// The epilogue of a range of the output's channels, which are its last axis.
pub fn out_channels(epilogue: Epilogue, range: Range<usize>) -> Result<Epilogue> {
    let (bias, axis) =
        (epilogue.bias.map(|bias| bias.slice(3, range.clone())).transpose()?, epilogue.out.shape().len() - 1);
    Ok(Epilogue { bias, ..map_out!(epilogue, slice(axis, range.clone())) })
}

/// The bytes that a corner of the output or of the residual spans, whichever is more.
pub fn out_bytes<const N: usize>(epilogue: &Epilogue, corner: [usize; N]) -> u64 {
    let tensors = epilogue.residual.into_iter().chain([epilogue.out].map(TensorMut::view));
    tensors.map(|tensor| tensor.corner_bytes(corner)).max().unwrap_or_default()
}

impl<'a> Convolution<'a> {
    pub fn out(&self) -> Tensor<'a> {
        self.epilogue.out.view()
    }

    pub fn taps(&self) -> [usize; 2] {
        [self.filters.layout.dims()[1], self.filters.layout.dims()[2]]
    }

    /// The channels that a group reads.
    pub fn group_inputs(&self) -> usize {
        self.filters.layout.dims()[3]
    }

    pub fn group_outputs(&self) -> usize {
        self.filters.layout.dims()[0] / self.groups
    }

    /// The pixels from a filter's first tap to its last.
    pub fn reach(&self, axis: usize) -> usize {
        (self.taps()[axis] - 1) * self.window.dilation[axis]
    }

    /// The largest height and width of the input that an output with these sides reads.
    pub fn input_sides(&self, sides: [usize; 2]) -> [usize; 2] {
        let covered = |axis: usize| (sides[axis] - 1) * self.window.stride[axis] + self.reach(axis) + 1;
        [0, 1].map(|axis| covered(axis).min(self.input.layout.dims()[1 + axis]))
    }

    pub fn with_out_shape(&self, shape: &[usize]) -> Result<Epilogue<'a>> {
        Ok(map_out!(self.epilogue, reshape(shape)))
    }

    /// Along an axis with one tap and no leading padding, replaces the stride by a strided view of the input.
    pub fn subsampled(mut self) -> Result<Self> {
        for axis in 0..2 {
            if self.taps()[axis] == 1 && self.window.padding[axis] == 0 {
                self.input = every(self.input, 1 + axis, std::mem::replace(&mut self.window.stride[axis], 1))?;
            }
        }
        Ok(self)
    }

    /// A 1×1 convolution as a plain matmul, if its strides allow.
    pub fn as_matmul(&self) -> Result<Option<Problem<'a>>> {
        let (Window { stride, padding, .. }, out) = (self.window, self.out());
        let is_pointwise = self.groups == 1 && self.taps() == [1; 2] && stride == [1; 2] && padding == [0; 2];
        let is_unpadded = self.input.shape()[..3] == out.shape()[..3];
        if !(is_pointwise && is_unpadded && can_merge(self.input, 1) && can_merge(out, 1)) {
            return Ok(None);
        }
        let (a, b) = (self.input.reshape(&merged(self.input, 1))?, self.filters.permute(&[1, 2, 0, 3])?);
        Ok(Some(Problem::new(a, b, self.with_out_shape(&merged(out, 1))?)))
    }

    /// Splits the convolution into pieces that fit the binding range and meet the further `needs`, and runs each.
    pub fn for_each_piece(
        self,
        call: Call,
        needs: impl Fn(Piece) -> [Need; 5],
        mut run: impl FnMut(Self) -> Result<()>,
    ) -> Result<()> {
        let ([images, height, width, _], outputs) = (self.out().layout.dims(), self.group_outputs());
        let all_needs = |[images, height, width, groups, filters]: [usize; 5]| {
            // A piece with several groups has all their filters, so that the groups keep one stride.
            let filters = if groups > 1 { outputs } else { filters };
            let ([input_height, input_width], count) = (self.input_sides([height, width]), groups * filters);
            let input = self.input.corner_bytes([images, input_height, input_width, groups * self.group_inputs()]);
            let (out, all) = (out_bytes(&self.epilogue, [images, height, width, count]), usize::MAX);
            let weights = self.filters.corner_bytes([count, all, all, all]).max(4 * count as u64);
            let [a, b, c, d, e] = needs(Piece { images, sides: [height, width], groups, filters });
            [Need::Binding(input), Need::Binding(out), Need::Binding(weights), a, b, c, d, e]
        };
        // Whole image rows keep a piece contiguous, so a row is split only if it is the only one, or is too large.
        let with_width = |[images, height, groups, filters]: [usize; 4]| [images, height, width, groups, filters];
        let whole = [images, height, self.groups, outputs];
        let [image_step, image_row_step, column_step, group_step, filter_step] =
            match fit(call, whole, [1; 4], |sides| all_needs(with_width(sides))) {
                Ok(steps) if height > 1 => with_width(steps),
                _ => fit(call, with_width(whole), [1; 5], all_needs)?,
            };
        for groups in pieces(self.groups, group_step) {
            for filters in pieces(outputs, filter_step) {
                let part = self.channels(groups.clone(), filters)?;
                for images in pieces(images, image_step) {
                    let (input, epilogue) =
                        (part.input.slice(0, images.clone())?, map_out!(part.epilogue, slice(0, images.clone())));
                    for image_rows in pieces(height, image_row_step) {
                        let band = Self { input, epilogue, ..part }.pixels(0, image_rows)?;
                        pieces(width, column_step).try_for_each(|columns| run(band.pixels(1, columns)?))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The part for several groups with all their filters, or for one group with some of its filters.
    fn channels(mut self, groups: Range<usize>, filters: Range<usize>) -> Result<Self> {
        let (inputs, outputs) = (self.group_inputs(), self.group_outputs());
        let range = groups.start * outputs + filters.start..(groups.end - 1) * outputs + filters.end;
        self.input = self.input.slice(3, groups.start * inputs..groups.end * inputs)?;
        self.filters = self.filters.slice(0, range.clone())?;
        Ok(Self { groups: groups.len(), epilogue: out_channels(self.epilogue, range)?, ..self })
    }

    /// The part for a range of the output along y or x.
    fn pixels(mut self, axis: usize, range: Range<usize>) -> Result<Self> {
        let (stride, padding, len) =
            (self.window.stride[axis], self.window.padding[axis], self.input.shape()[1 + axis]);
        let (start, end) = (range.start * stride, (range.end - 1) * stride + self.reach(axis) + 1);
        let in_image = |padded: usize| padded.saturating_sub(padding).min(len);
        self.input = self.input.slice(1 + axis, in_image(start)..in_image(end))?;
        self.window.padding[axis] = padding.saturating_sub(start);
        Ok(Self { epilogue: map_out!(self.epilogue, slice(1 + axis, range.clone())), ..self })
    }
}
