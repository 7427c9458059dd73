//! The checked operands of a convolution, and how they are cut into smaller convolutions.

#![forbid(unsafe_code)]

use crate::Result;
use crate::ml::Tensor;
use crate::ml::call::{Call, pieces};
use crate::ml::matmul::Epilogue;
use crate::ml::matmul::pieces::{Need, fit};
use crate::ml::matmul::problem::{Problem, can_merge, merged};
use std::ops::Range;

/// Where a filter's taps meet an image. Pairs are y and then x.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Window {
    pub stride: [usize; 2],
    /// Before the image. The output's size says how much there is after it.
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
}

/// The axes are images or filters, y, x and channels. The output is not empty.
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
    /// Of the output.
    pub lines: usize,
    pub groups: usize,
    /// In each group.
    pub filters: usize,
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

    /// The plain matmul that a convolution of single pixels is, if its strides allow.
    pub fn as_matmul(&self) -> Result<Option<Problem<'a>>> {
        let (Window { stride, padding, .. }, out) = (self.window, self.out());
        let is_pointwise = self.groups == 1 && self.taps() == [1; 2] && stride == [1; 2] && padding == [0; 2];
        if !(is_pointwise && can_merge(self.input, 1) && can_merge(out, 1)) {
            return Ok(None);
        }
        let epilogue = Epilogue { out: self.epilogue.out.reshape(&merged(out, 1))?, ..self.epilogue };
        let (a, b) = (self.input.reshape(&merged(self.input, 1))?, self.filters.permute(&[1, 2, 0, 3])?);
        Ok(Some(Problem::new(a, b, epilogue)))
    }

    /// Runs parts whose operands bind, and whose further `needs` are met.
    pub fn for_each_piece(
        self,
        call: Call,
        needs: impl Fn(Piece) -> [Need; 5],
        mut run: impl FnMut(Self) -> Result<()>,
    ) -> Result<()> {
        let ([images, lines, width, _], outputs) = (self.out().layout.dims(), self.group_outputs());
        let all_needs = |[images, lines, groups, filters]: [usize; 4]| {
            // Several groups are taken only with all their filters, so that they stay evenly spaced.
            let filters = if groups > 1 { outputs } else { filters };
            let (input_lines, count) = ((lines - 1) * self.window.stride[0] + self.reach(0) + 1, groups * filters);
            let input = self.input.corner_bytes([images, input_lines, usize::MAX, groups * self.group_inputs()]);
            let (out, all) = (self.out().corner_bytes([images, lines, width, count]), usize::MAX);
            let weights = self.filters.corner_bytes([count, all, all, all]).max(4 * count as u64);
            let [a, b, c, d, e] = needs(Piece { images, lines, groups, filters });
            [Need::Binding(input), Need::Binding(out), Need::Binding(weights), a, b, c, d, e]
        };
        let [image_step, line_step, group_step, filter_step] =
            fit(call, [images, lines, self.groups, outputs], [1; 4], all_needs)?;
        for groups in pieces(self.groups, group_step) {
            for filters in pieces(outputs, filter_step) {
                for images in pieces(images, image_step) {
                    for lines in pieces(lines, line_step) {
                        run(self.channels(groups.clone(), filters.clone())?.pixels(images.clone(), lines)?)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Some groups with all their filters, or one with some.
    fn channels(mut self, groups: Range<usize>, filters: Range<usize>) -> Result<Self> {
        let (inputs, outputs) = (self.group_inputs(), self.group_outputs());
        let range = groups.start * outputs + filters.start..(groups.end - 1) * outputs + filters.end;
        self.input = self.input.slice(3, groups.start * inputs..groups.end * inputs)?;
        self.filters = self.filters.slice(0, range.clone())?;
        self.epilogue.bias = self.epilogue.bias.map(|bias| bias.slice(3, range.clone())).transpose()?;
        self.epilogue.out = self.epilogue.out.slice(3, range)?;
        Ok(Self { groups: groups.len(), ..self })
    }

    fn pixels(mut self, images: Range<usize>, lines: Range<usize>) -> Result<Self> {
        let (stride, padding, height) = (self.window.stride[0], self.window.padding[0], self.input.layout.dims()[1]);
        let (top, bottom) = (lines.start * stride, (lines.end - 1) * stride + self.reach(0) + 1);
        let in_image = |padded: usize| padded.saturating_sub(padding).min(height);
        self.input = self.input.slice(0, images.clone())?.slice(1, in_image(top)..in_image(bottom))?;
        self.window.padding[0] = padding.saturating_sub(top);
        self.epilogue.out = self.epilogue.out.slice(0, images)?.slice(1, lines)?;
        Ok(self)
    }
}
