//! Sampling of images at coordinates that are in device memory.

use super::{
    OwnedTensor, Tensor, TensorMut,
    call::{Call, groups},
    copy::with_bindable_images,
    ids::ResizeFilter as Filter,
    lane_group::PORTABLE_WORKGROUP,
    shaders::grid_sample::{Buffers, Constants, Kernel, Push},
    split::{Axes, ELEMENTS, ROWS},
    strided::{access, element_access, moved, shape, strides, vec4_count},
};
use crate::{Result, Stream};

/// The longest side of an image. Up to this length, an `f32` represents every pixel's coordinate exactly.
const MAX_LEN: usize = 1 << 23;

/// What a [`grid_sample`] reads outside the image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GridPadding {
    /// Zeros.
    #[default]
    Zeros,
    /// The nearest pixel.
    Border,
    /// The image, reflected at −1 and at 1 as many times as needed.
    Reflection,
}

/// The settings of a [`grid_sample`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct GridSample {
    filter: Filter,
    padding: GridPadding,
    align_corners: bool,
}

impl GridSample {
    /// The nearest pixel. A tie goes to the even coordinate.
    pub fn nearest() -> Self {
        Self { filter: Filter::Nearest, padding: GridPadding::default(), align_corners: false }
    }

    /// Bilinear interpolation.
    pub fn linear() -> Self {
        Self { filter: Filter::Linear, ..Self::nearest() }
    }

    /// Bicubic interpolation, with −0.75 for Keys' parameter.
    pub fn cubic() -> Self {
        Self { filter: Filter::Cubic, ..Self::nearest() }
    }

    /// Sets what is read outside the image. The default is [`GridPadding::Zeros`].
    pub fn padding(self, padding: GridPadding) -> Self {
        Self { padding, ..self }
    }

    /// Whether −1 and 1 are the centres of the outermost pixels. By default they are those pixels' outer edges.
    pub fn align_corners(self, align_corners: bool) -> Self {
        Self { align_corners, ..self }
    }
}

/// The shape of the output, given those of the images and the grid, or the reason why they are invalid.
pub(super) fn output_shape(x: &[usize], grid: &[usize]) -> Result<[usize; 4], String> {
    match (x, grid) {
        (&[images, channels, height, width], &[grids, rows, columns, 2]) if grids == images => {
            let has_pixels = [height, width].iter().all(|len| (1..=MAX_LEN).contains(len));
            let shape = has_pixels.then_some([images, channels, rows, columns]);
            shape.ok_or_else(|| format!("the images are {height} × {width}, and each side must be from 1 to {MAX_LEN}"))
        }
        _ => {
            Err(format!("`x` is {x:?} and `grid` is {grid:?}, and they must be [N, C, H, W] and [N, rows, columns, 2]"))
        }
    }
}

/// Samples `x`, which is `[N, C, H, W]`, at the coordinates in `grid`, which is `[N, rows, columns, 2]`. `out` is
/// `[N, C, rows, columns]`.
///
/// As in PyTorch and ONNX, each pair in `grid` is a horizontal and then a vertical coordinate, which go from −1 to 1
/// across the image. A NaN coordinate gives NaN, and so does an infinite one with [`GridPadding::Reflection`]. For
/// channels-last data, pass [permuted](Tensor::permute) tensors.
///
/// ```
/// use lapilli::{Device, ml::{self, DType, GridSample, OwnedTensor}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let x = OwnedTensor::upload(&stream, &[2.0f32, 4.0], &[1, 1, 1, 2])?;
/// let grid = OwnedTensor::upload(&stream, &[0.0f32, 0.0, 1.0, 0.0], &[1, 1, 2, 2])?;
/// let mut out = OwnedTensor::zeros(&stream, DType::F32, &[1, 1, 1, 2])?;
/// ml::grid_sample(&stream, &x, &grid, &mut out, GridSample::linear())?;
/// assert_eq!(out.to_vec::<f32>(&stream)?, [3.0, 2.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn grid_sample<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    grid: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    options: GridSample,
) -> Result<()> {
    let (x, grid, out) = (x.into(), grid.into(), out.into());
    Call::new(stream, "ml::grid_sample").run(|call| {
        for (name, input) in [("x", x), ("grid", grid)] {
            call.ensure_float(name, &input)?;
            call.ensure_disjoint(name, &input, &out)?;
        }
        call.ensure_float("out", &out.view())?;
        let (lens, own) = (output_shape(x.shape(), grid.shape()).map_err(|reason| call.invalid(reason))?, out.shape());
        call.ensure(own == lens, format_args!("`out` has the shape {own:?}, and must have {lens:?}"))?;

        let packed = with_bindable_images(call, x)?;
        let x = packed.as_ref().map_or(x, OwnedTensor::view);
        let (x, out) = (x.permute(&[0, 2, 3, 1])?, out.permute(&[0, 2, 3, 1])?);
        const IMAGES: Axes = [Some(0), None, None, Some(3)];
        let split = call.split(out.view().layout.dims(), [(x, IMAGES), (grid, ROWS), (out.into(), ELEMENTS)])?;
        let taps = match options.filter {
            Filter::Nearest => 1,
            Filter::Linear => 4,
            Filter::Cubic => 16,
        };
        for piece in split.shortened(|lens| lens.iter().product::<usize>().saturating_mul(taps)).pieces() {
            let (x, grid, out) = (piece.of(x, IMAGES)?, piece.of(grid, ROWS)?, piece.of_mut(out, ELEMENTS)?);
            let constants = Constants {
                workgroup_size_x: PORTABLE_WORKGROUP,
                filter: options.filter.id(),
                clamps: options.padding == GridPadding::Border,
                reflects: options.padding == GridPadding::Reflection,
                aligns_corners: options.align_corners,
                channels_last: out.strides()[3] == 1,
                x_access: access(&x),
                grid_access: element_access(&grid),
                out_access: access(&out.view()),
                ..Constants::DEFAULT
            };
            let push = Push {
                shape: shape(&out.view()),
                x_strides: strides(&x),
                grid_strides: strides(&grid),
                out_strides: strides(&out.view()),
                image: [shape(&x)[1], shape(&x)[2]],
            };
            let kernel = Kernel::new(call.device(), constants)?;
            let launch = kernel.launch(stream, Buffers { x: x.bytes(), grid: grid.bytes(), out: out.bytes() }, push);
            let (loads, workgroups) = ((out.len() * taps) as u64, groups(vec4_count(&out.view()), PORTABLE_WORKGROUP));
            // SAFETY: the kernel writes the elements of `out`, and reads their coordinates from `grid`. It reads `x` in
            // the same images and channels, and only at pixels that it has checked against the image's bounds.
            unsafe { launch.work(moved([x, grid, out.view()]), 2 * loads).cost(4 * loads).dispatch(workgroups)? };
        }
        Ok(())
    })
}
