//! The sizes of a convolution, once they are known to fit together.

#![forbid(unsafe_code)]

use super::direct::MAX_CHANNELS;
use super::options::{Conv, MAX_AXES};
use crate::ml::matmul::gemm::VEC8_LEN;
use crate::ml::matmul::pieces::product;
use crate::{Error, Result};
use std::array;

/// The limit on a padded image's side, a stride or a dilation, so that the kernels' coordinates cannot overflow.
const MAX_SIDE: usize = 1 << 29;

/// `conv_transposed.comp` multiplies two numbers below the stride in 32 bits.
const MAX_TRANSPOSED_STRIDE: usize = 1 << 16;

/// An invocation of that kernel loops over the terms of four outputs, and lavapipe allows 65,535 iterations in all.
const MAX_TRANSPOSED_TERMS: u64 = 1 << 13;

/// One spatial axis.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// The padding before the image.
    pub padding: usize,
}

impl Axis {
    const ABSENT: Self = Self { input: 1, output: 1, taps: 1, stride: 1, dilation: 1, padding: 0 };

    /// The pixels from a filter's first tap to its last.
    pub fn reach(&self) -> usize {
        (self.taps - 1) * self.dilation
    }

    /// In a transposed convolution, the distance between the taps that reach one output.
    pub fn period(&self) -> usize {
        let (mut gcd, mut rest) = (self.stride, self.dilation);
        while rest > 0 {
            (gcd, rest) = (rest, gcd % rest);
        }
        self.stride / gcd
    }

    /// In a transposed convolution, the most input pixels that this many neighbouring outputs read.
    pub fn pixels_under(&self, outputs: usize) -> usize {
        ((outputs - 1 + self.reach()) / self.stride + 1).min(self.input)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    /// The number of spatial axes.
    pub rank: usize,
    pub is_transposed: bool,
    pub images: usize,
    pub groups: usize,
    pub group_inputs: usize,
    pub group_outputs: usize,
    /// z, y and x. The tensors may lack the first ones.
    pub axes: [Axis; MAX_AXES],
}

impl Conv<'_> {
    /// The geometry for an input and filters of these shapes. The error says why they are incompatible.
    pub(in crate::ml) fn geometry(&self, input: &[usize], filters: &[usize]) -> Result<Geometry, String> {
        if !(3..=2 + MAX_AXES).contains(&input.len()) || filters.len() != input.len() {
            return Err(format!(
                "the input {input:?} and the filters {filters:?} must both have three, four or five axes"
            ));
        }
        let (Self { groups, is_transposed, .. }, channels, rank) = (*self, input[1], input.len() - 2);
        let shared_out = filters[0].checked_div(groups).filter(|_| filters[0].is_multiple_of(groups));
        let fits = |&[inputs, outputs]: &[usize; 2]| {
            inputs > 0 && inputs.checked_mul(groups) == Some(channels) && outputs.checked_mul(groups).is_some()
        };
        let [group_inputs, group_outputs] = shared_out
            .map(|share| if is_transposed { [share, filters[1]] } else { [filters[1], share] })
            .filter(fits)
            .ok_or_else(|| format!("filters of {filters:?} in {groups} groups do not fit {channels} channels"))?;

        let (stride, dilation) = (self.stride.of("stride", rank, 1)?, self.dilation.of("dilation", rank, 1)?);
        let (padding, extra) =
            (self.padding.of("padding", rank, [0; 2])?, self.output_padding.of("output padding", rank, 0)?);
        if !is_transposed && extra != [0; MAX_AXES] {
            return Err("only a transposed convolution has output padding".to_owned());
        }
        let (size, taps) = (&input[2..], &filters[2..]);
        let axis = |axis: usize| {
            let (input, taps, stride, dilation) = (size[axis], taps[axis], stride[axis], dilation[axis]);
            let span = taps.checked_sub(1)?.checked_mul(dilation)?.checked_add(1)?;
            let margins = padding[axis][0].checked_add(padding[axis][1])?;
            let padded = match is_transposed {
                true => input.checked_sub(1)?.checked_mul(stride)?.checked_add(span)?.checked_add(extra[axis])?,
                false => input.checked_add(margins)?,
            };
            [padded, stride, dilation].iter().all(|side| (1..=MAX_SIDE).contains(side)).then_some(())?;
            let output =
                if is_transposed { padded.checked_sub(margins)? } else { padded.checked_sub(span)? / stride + 1 };
            Some(Axis { input, output, taps, stride, dilation, padding: padding[axis][0] })
        };
        let mut axes = [Axis::ABSENT; MAX_AXES];
        for (number, own) in axes[MAX_AXES - rank..].iter_mut().enumerate() {
            *own = axis(number).ok_or_else(|| {
                let (stride, padding, dilation) = (&stride[..rank], &padding[..rank], &dilation[..rank]);
                format!("{taps:?} taps with stride {stride:?}, padding {padding:?} and dilation {dilation:?} do not fit images of {size:?}")
            })?;
        }
        Ok(Geometry { rank, is_transposed, images: input[0], groups, group_inputs, group_outputs, axes })
    }
}

impl Geometry {
    pub fn out_shape(&self) -> Vec<usize> {
        let sides = self.axes[MAX_AXES - self.rank..].iter().map(|axis| axis.output);
        [self.images, self.groups * self.group_outputs].into_iter().chain(sides).collect()
    }

    pub fn taps(&self) -> [usize; MAX_AXES] {
        self.axes.map(|axis| axis.taps)
    }

    /// Fails past the limits of a transposed convolution. The caller fills in the error's operation name.
    pub fn ensure_implemented(&self) -> Result<()> {
        let terms = product(self.axes.map(|axis| axis.taps.div_ceil(axis.period())));
        let is_short =
            terms <= MAX_TRANSPOSED_TERMS && self.axes.iter().all(|axis| axis.stride <= MAX_TRANSPOSED_STRIDE);
        if is_short || !self.is_transposed {
            return Ok(());
        }
        let reason = format!(
            "a transposed convolution may have strides of {MAX_TRANSPOSED_STRIDE}, and {MAX_TRANSPOSED_TERMS} taps that reach one output"
        );
        Err(Error::unimplemented("", reason))
    }

    /// The most elements of one tensor that the dispatch for a single output must bind.
    pub fn least_binding(&self) -> usize {
        let [z, y, x] = self.axes;
        let elements = if self.is_transposed {
            let pixels = self.axes.map(|axis| axis.pixels_under(1));
            product(pixels.into_iter().chain(self.taps())).max(self.group_inputs as u64)
        } else {
            let tap_k_len = self.group_inputs.saturating_mul(z.taps).saturating_add(VEC8_LEN - 1) / VEC8_LEN * VEC8_LEN;
            let [image_rows, columns] = [y, x].map(|axis| axis.reach().min(axis.input.saturating_sub(1)));
            let window = product([image_rows, x.input]) + columns as u64 + 1;
            let channels = product([self.groups, self.group_inputs, z.taps]).max(tap_k_len as u64);
            window.saturating_mul(channels).max(product([y.taps, x.taps, tap_k_len]))
        };
        usize::try_from(elements).unwrap_or(usize::MAX)
    }

    /// The filters' axes in the order in which their kernel reads them, from the outermost.
    pub fn filter_order(&self, has_channels_last: bool) -> Vec<usize> {
        // The taps along z become channels of a convolution in two dimensions.
        let taps = if self.rank == MAX_AXES && !self.is_transposed { &[3, 4, 2] } else { &[2, 3, 4][..self.rank] };
        let is_narrow = self.group_inputs <= MAX_CHANNELS;
        match self.is_transposed {
            true if is_narrow || !has_channels_last => [&[0, 1], taps].concat(),
            false if self.group_inputs == 1 && self.group_outputs == 1 && has_channels_last => [taps, &[1, 0]].concat(),
            _ => [&[0], taps, &[1]].concat(),
        }
    }

    /// Pads a caller's shape to three spatial axes.
    pub fn widened(&self, shape: &[usize]) -> [usize; 2 + MAX_AXES] {
        let absent = MAX_AXES - self.rank;
        array::from_fn(|axis| match axis {
            0 | 1 => shape[axis],
            _ if axis < 2 + absent => 1,
            _ => shape[axis - absent],
        })
    }
}
