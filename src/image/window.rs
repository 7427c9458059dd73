//! Means and minima over square windows, at a cost that does not depend on the radius.

pub use super::shaders::window::Window;
use super::shaders::window::{Buffers, Constants, Kernel, Push};
use super::tiles::{Pass, Tile};
use super::{Channels, Format, Image, ImageMut, Sample, call::Call, rect::Rect};
use crate::{Result, Stream, View};

/// Above this radius, an extra pass that computes the totals of spans is cheaper than loading the gap's rows for each
/// window. `window.comp` defines these terms.
pub const TOTALS_FROM: u32 = 320;

/// Replaces each pixel with the mean of the square window of `2·radius + 1` pixels around it.
///
/// It takes two passes through a temporary `f32` image, whatever the radius. Above a radius of 320, each pass may take
/// an extra dispatch. It uses no running sum, so the error is that of summing one window, and a NaN or an infinity
/// affects only the pixels whose windows contain it.
pub fn box_blur<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    radius: u32,
) -> Result<()> {
    Call::new(stream, "image::box_blur").run(|call| call.box_blur(source.into(), target.into(), radius))
}

/// A window's radius and a guided filter's epsilon, either fixed or read on the device.
#[derive(Clone, Copy)]
pub struct Extent<'a> {
    /// If there is a `dynamic_window`, this radius is the upper limit on the dynamic radius.
    pub window: Window,
    /// Overrides `window` with values that the kernel reads from a buffer.
    pub dynamic_window: Option<View<'a, Window>>,
}

impl Extent<'_> {
    pub fn fixed(radius: u32, epsilon: f32) -> Self {
        Window { radius, epsilon }.into()
    }
}

impl From<Window> for Extent<'_> {
    fn from(window: Window) -> Self {
        Self { window, dynamic_window: None }
    }
}

/// What is computed over each window.
#[derive(Clone, Copy)]
pub enum Statistic<'a> {
    Mean,
    Minimum,
    /// A guided filter's fit: the slope and the offset of the least-squares line from the source, as the guide, to this
    /// *subject* plane. With `None`, the source is its own subject.
    Fit(Option<Image<'a>>),
    /// The same fit from central moments, which take more arithmetic but stay accurate however far the source is from
    /// zero.
    CentralFit(Option<Image<'a>>),
}

impl Call<'_> {
    pub(super) fn box_blur(self, source: Image, target: ImageMut, radius: u32) -> Result<()> {
        self.ensure_filter(source, target, source.size())?;
        self.square(Statistic::Mean, source, target, Extent::fixed(radius, 0.0), Sample::F32)
    }

    /// Runs both passes of a square window. `between` is the sample type of the intermediate image. The target may be
    /// the source.
    pub(super) fn square(
        self,
        statistic: Statistic,
        source: Image,
        target: ImageMut,
        extent: Extent,
        between: Sample,
    ) -> Result<()> {
        let (channels, subject) = match statistic {
            Statistic::Fit(None) | Statistic::CentralFit(None) => (Channels::Pair, None),
            Statistic::Fit(subject) | Statistic::CentralFit(subject) => (Channels::Premultiplied, subject),
            _ => (source.format().working().channels(), None),
        };
        let [width, height] = source.size();
        let mut columns = self.scratch([height, width], Format::new(channels, between))?;
        let minimum = matches!(statistic, Statistic::Minimum);
        let central = matches!(statistic, Statistic::CentralFit(_));
        let fits = central || matches!(statistic, Statistic::Fit(_));
        let both = Constants { channels: channels.count() as u32, minimum, central, ..Constants::DEFAULT };
        self.columns(Constants { loads_moments: fits, ..both }, source, subject, columns.view_mut(), extent)?;
        self.columns(Constants { stores_fit: fits, ..both }, columns.view(), None, target, extent)
    }

    /// One pass, which filters down the source's columns and writes them as the target's rows.
    fn columns(
        self,
        constants: Constants,
        source: Image,
        subject: Option<Image>,
        target: ImageMut,
        extent: Extent,
    ) -> Result<()> {
        let shape = self.tuning.window[if subject.is_some() { 3 } else { constants.channels.min(3) as usize - 1 }];
        let workgroup = self.workgroup(shape.columns * shape.chunks);
        let height = source.size()[1];
        let radius = extent.window.radius.min(height.saturating_sub(1));
        let constants = Constants {
            workgroup_size_x: workgroup,
            columns: shape.columns as i32,
            chunks: (workgroup / shape.columns) as i32,
            chunk: shape.chunk as i32,
            has_totals: radius > TOTALS_FROM,
            ..constants
        };
        let footprint = |area: Rect| area.transposed().grown([0, radius], source.size());
        let pass =
            Pass { sources: &[Some(source), subject], targets: &[Some(target)], footprint: &footprint, pixel_cost: 0 };
        self.tiles(&pass, &|tile| self.column_tile(tile, constants, extent, height, radius))
    }

    fn column_tile(self, tile: &Tile, constants: Constants, extent: Extent, height: u32, radius: u32) -> Result<()> {
        let (span, area) = ((constants.chunks * constants.chunk) as u32, tile.area);
        let spans = area.right.div_ceil(span) - area.left / span;
        let spans_with_gap = spans + 2 * radius / span;
        let len = spans_with_gap as usize * area.height() as usize;
        // SAFETY: the first dispatch writes every element that the second reads.
        let mut totals = constants.has_totals.then(|| unsafe { self.stream.uninit(len) }).transpose()?;

        let mut dispatch = |makes_totals, spans| {
            let [source_format, subject_format, target_format] = [0, 1, 2].map(|slot| tile.format(slot));
            let constants = Constants { source_format, subject_format, target_format, makes_totals, ..constants };
            let buffers = Buffers {
                source: tile.source(0),
                subject: tile.source(1),
                target: tile.target(2),
                dynamic_window: extent.dynamic_window,
                totals: totals.as_mut().map(|totals| totals.view_mut()),
            };
            let push = Push { tile: tile.header(), window: extent.window, height: height as i32 };
            let kernel = Kernel::new(self.device(), constants)?;
            let launch = kernel.launch(self.stream, buffers, push).work(tile.bytes(), 0);
            // SAFETY: apart from the tile's images, the kernel reads one `dynamic_window`, and clamps its radius to
            // `radius`. So every window ends within `spans_with_gap` spans, each of which has a total for every column.
            // The shape fits the kernel's shared memory.
            unsafe { launch.dispatch([area.height().div_ceil(constants.columns as u32), spans]) }
        };
        if constants.has_totals {
            dispatch(true, spans_with_gap)?;
        }
        dispatch(false, spans)
    }
}
