//! Crops, rotations, perspective and lens distortion.

pub use super::shaders::warp::Params;
use super::shaders::warp::{Buffers, Constants, Kernel, Push};
use super::{Channels, Filter, Image, ImageMut, call::Call, rect::Rect, tiles::Pass};
use crate::{Result, Stream, View};

/// How many pixels the widest filter extends on each side of the pixel under its center.
const HALO: u32 = 2;

/// A mapping from target coordinates to source coordinates: a perspective transform, followed by lens distortion.
///
/// Coordinates are in pixels from an image's top left corner, so the first pixel's center is at (0.5, 0.5). A warp does
/// not antialias, so to shrink by more than about half, [`resize`](super::resize()) first. The default is the identity.
///
/// ```
/// use lapilli::Device;
/// use lapilli::image::{self, Filter, Format, ImageBuffer, Warp};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let row = ImageBuffer::upload(&stream, &[1.0f32, 2.0, 3.0], [3, 1], Format::GRAY_F32)?;
/// let mut moved = ImageBuffer::zeros(&stream, [3, 1], Format::GRAY_F32)?;
///
/// // Each pixel comes from the one to its left, so the picture moves to the right.
/// let shift = Warp::affine([[1.0, 0.0, -1.0], [0.0, 1.0, 0.0]]).filter(Filter::Nearest);
/// image::warp(&stream, &row, &mut moved, shift)?;
/// assert_eq!(moved.to_vec::<f32>(&stream)?, [1.0, 1.0, 2.0]);
/// image::warp(&stream, &row, &mut moved, shift.fade_outside(true))?;
/// assert_eq!(moved.to_vec::<f32>(&stream)?, [0.0, 1.0, 2.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Warp {
    matrix: [[f32; 3]; 3],
    lens: [f32; 3],
    pub(super) filter: Filter,
    fades_outside: bool,
}

impl Default for Warp {
    fn default() -> Self {
        Self::affine([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]])
    }
}

impl Warp {
    /// An affine transform, whose two rows compute the source's x and y from the target's `[x, y, 1]`.
    pub fn affine([x, y]: [[f32; 3]; 2]) -> Self {
        Self::projective([x, y, [0.0, 0.0, 1.0]])
    }

    /// A homography, whose three rows compute the source's `x·w`, `y·w` and `w` from the target's `[x, y, 1]`. A target
    /// pixel whose `w` is not positive counts as outside the source.
    pub fn projective(matrix: [[f32; 3]; 3]) -> Self {
        Self { matrix, lens: [0.0; 3], filter: Filter::Bicubic, fades_outside: false }
    }

    /// A crop of `size` pixels around `center` in the source, with the picture rotated clockwise by `angle` radians.
    pub fn crop(center: [f32; 2], size: [u32; 2], angle: f32) -> Self {
        let ((sin, cos), [x, y]) = (f64::from(angle).sin_cos(), size.map(|side| f64::from(side) / 2.0));
        let row = |a: f64, b: f64, center: f32| [a, b, f64::from(center) - a * x - b * y].map(|value| value as f32);
        Self::affine([row(cos, sin, center[0]), row(-sin, cos, center[1])])
    }

    /// Maps a quadrilateral of the source onto a target of `size` pixels. The corners are in clockwise order from the
    /// top left.
    pub fn perspective(corners: [[f32; 2]; 4], size: [u32; 2]) -> Self {
        let [first, right, across, below] = corners.map(|corner| corner.map(f64::from));
        let from_across = |corner: [f64; 2]| [corner[0] - across[0], corner[1] - across[1]];
        let cross = |a: [f64; 2], b: [f64; 2]| a[0] * b[1] - a[1] * b[0];
        // The `w` of the two corners that are adjacent to the first, whose own `w` is 1.
        let (to_first, to_right, to_below) = (from_across(first), from_across(right), from_across(below));
        let w = [cross(to_first, to_below), cross(to_right, to_first)].map(|area| area / cross(to_right, to_below));
        let [width, height] = size.map(|side| f64::from(side.max(1)));
        let row = |first: f64, right: f64, below: f64| {
            [(right * w[0] - first) / width, (below * w[1] - first) / height, first].map(|value| value as f32)
        };
        Self::projective([row(first[0], right[0], below[0]), row(first[1], right[1], below[1]), row(1.0, 1.0, 1.0)])
    }

    /// Adds radial distortion after the transform. It scales each point's offset from the source's center by
    /// `1 + k₁r² + k₂r⁴ + k₃r⁶`, where `r` is 1 at a corner. A negative `k₁` corrects barrel distortion.
    pub fn lens(self, coefficients: [f32; 3]) -> Self {
        Self { lens: coefficients, ..self }
    }

    /// Sets the interpolation filter: `Nearest`, `Bilinear` or `Bicubic`. The default is `Bicubic`.
    pub fn filter(self, filter: Filter) -> Self {
        Self { filter, ..self }
    }

    /// If this is true, pixels that map outside the source become transparent, or black if the target has no alpha. By
    /// default the edges are replicated instead.
    pub fn fade_outside(self, fades: bool) -> Self {
        Self { fades_outside: fades, ..self }
    }

    pub(super) fn params(self, call: Call) -> Result<Params> {
        call.ensure_finite("the warp's matrix", self.matrix.as_flattened())?;
        call.ensure_finite("lens", &self.lens)?;
        let ([to_x, to_y, to_w], [lens_2, lens_4, lens_6]) = (self.matrix, self.lens);
        let fades_outside = self.fades_outside.into();
        Ok(Params { to_x, to_y, to_w, lens_2, lens_4, lens_6, fades_outside, ..Params::default() })
    }
}

/// Warps a non-empty source into a target of any size. The target may have color or alpha that the source lacks.
pub fn warp<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    warp: Warp,
) -> Result<()> {
    Call::new(stream, "image::warp").run(|call| call.warp_once(source.into(), target.into(), None, warp))
}

/// Like [`warp`], and also writes a gray mask that is 1 where the target shows the source and 0 elsewhere. The
/// transition is one source pixel wide.
pub fn warp_with_coverage<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    coverage: impl Into<ImageMut<'a>>,
    warp: Warp,
) -> Result<()> {
    let (source, target, coverage) = (source.into(), target.into(), coverage.into());
    Call::new(stream, "image::warp_with_coverage").run(|call| {
        call.ensure_size("coverage", coverage.view(), target.size())?;
        call.ensure_channels("coverage", coverage.view(), &[Channels::Gray])?;
        call.ensure_disjoint("coverage", coverage.view(), target)?;
        call.ensure_disjoint("source", source, coverage)?;
        call.warp_once(source, target, Some(coverage), warp)
    })
}

impl Call<'_> {
    fn warp_once(self, source: Image, target: ImageMut, coverage: Option<ImageMut>, warp: Warp) -> Result<()> {
        let params = self.stream.upload(&[warp.params(self)?])?;
        self.warp(source, target, coverage, warp.filter, params.view())
    }

    /// A warp fades a source through its alpha if it has one, so the target must have the same kind of alpha.
    pub(super) fn ensure_alpha_kept(self, source: Image, target: ImageMut) -> Result<()> {
        let channels = source.format().channels();
        if channels.count() == 4 { self.ensure_channels("target", target.view(), &[channels]) } else { Ok(()) }
    }

    /// `params` must be a whole buffer with one element.
    pub(super) fn warp(
        self,
        source: Image,
        target: ImageMut,
        coverage: Option<ImageMut>,
        filter: Filter,
        params: View<Params>,
    ) -> Result<()> {
        let size = source.size();
        self.ensure(!size.contains(&0) || target.size().contains(&0), format_args!("`source` is empty"))?;
        self.ensure_convertible(source, target)?;
        self.ensure_alpha_kept(source, target)?;
        self.ensure_disjoint("source", source, target)?;
        let taps = [(Filter::Nearest, 1), (Filter::Bilinear, 2), (Filter::Bicubic, 4)];
        let taps = taps.into_iter().find_map(|(known, taps)| (known == filter).then_some(taps)).unwrap_or(0);
        self.ensure(taps > 0, format_args!("a warp's filter is Nearest, Bilinear or Bicubic, and not {filter:?}"))?;

        // Only the device knows which cell of the source a pixel maps into, so every cell is dispatched over the whole
        // target.
        for cell in self.cells(source) {
            let (footprint, targets) = (|_| cell.grown([HALO; 2], size), [Some(target), coverage]);
            self.tiles(
                &Pass { sources: &[Some(source)], targets: &targets, footprint: &footprint, pixel_cost: 0 },
                &|tile| {
                    let [source_format, target_format, coverage_format] = [0, 1, 2].map(|slot| tile.format(slot));
                    let buffers = Buffers {
                        source: tile.source(0),
                        target: tile.target(1),
                        coverage: tile.target(2),
                        settings: params,
                    };
                    let push = Push {
                        tile: tile.header(),
                        size: size.map(u32::cast_signed),
                        cell_first: [cell.left, cell.top].map(u32::cast_signed),
                        cell_last: [cell.right - 1, cell.bottom - 1].map(u32::cast_signed),
                    };
                    let kernel =
                        Kernel::new(self.device(), Constants { source_format, target_format, coverage_format, taps })?;
                    let launch = kernel.launch(self.stream, buffers, push).work(tile.bytes(), 0);
                    // SAFETY: apart from the tile's images, the kernel reads one `Params`.
                    unsafe { launch.dispatch(tile.grid_of(&kernel)) }
                },
            )?;
        }
        Ok(())
    }

    /// Splits the source into *cells* that each fit a binding along with their halo. They are bands of rows, or squares
    /// if too few rows fit.
    fn cells(self, source: Image) -> impl Iterator<Item = Rect> {
        let ([width, height], room) = (source.size(), self.binding_room());
        let rows = (room / source.stride_bytes().max(1) as u64) as u32;
        let side = (room / source.format().pixel_bytes() as u64).isqrt() as u32 - 2 * HALO;
        let [across, down] = match rows {
            _ if source.span(source.size()) <= room => [width.max(1), height.max(1)],
            rows if rows >= 4 * HALO => [width, rows - 2 * HALO],
            _ => [side; 2],
        };
        let row = move |top: u32| {
            let cell = move |left| Rect { left, top, right: width.min(left + across), bottom: height.min(top + down) };
            (0..width).step_by(across as usize).map(cell)
        };
        (0..height).step_by(down as usize).flat_map(row)
    }
}
