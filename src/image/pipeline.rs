//! All the stages of an edit as one graph, which reads its settings from buffers.

use super::edit::{Edit, FINISH, HAZE, MASKS, NOISE, Windows};
use super::finish::{self, Finishing, MAX_MASKS};
use super::map::{self, Change};
use super::mask::{Drawing, Outline};
use super::restore::{Restoration, Stage};
use super::window::{Extent, TOTALS_FROM, Window};
use super::{Filter, Format, Haze, Image, ImageBuffer, ImageMut, Noise, Sample};
use super::{call::Call, shape::Step, warp};
use crate::{Buffer, Graph, Result, Stream, Ticket};

/// An [`Edit`] from one image to another. It is recorded once, and replayed whenever a setting changes.
///
/// The edit that is passed to [`new`](Self::new) determines the pipeline's stages: whether it warps and with which
/// filter, whether it removes haze or noise, how many masks it has, and which of them are feathered or refined. A later
/// edit can change every number, the eyes, the curve and the masks' shapes, and can omit a stage. Each radius can rise
/// to 320 or to its initial value, whichever is larger.
///
/// ```
/// use lapilli::Device;
/// use lapilli::image::{Edit, Format, ImageBuffer, Pipeline};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let photo = ImageBuffer::upload(&stream, &[0.1f32, 0.2, 0.3, 1.0], [1, 1], Format::RGBA_F32)?;
/// let mut screen = ImageBuffer::zeros(&stream, [1, 1], Format::RGBA_F32)?;
///
/// let mut edit = Edit::default();
/// let mut pipeline = Pipeline::new(&stream, &photo, &mut screen, &edit)?;
/// for (stops, red) in [(1.0, 0.2), (2.0, 0.4)] {
///     edit.finish.adjustments.exposure = stops;
///     pipeline.run(&stream, &edit)?;
///     assert!((screen.to_vec::<f32>(&stream)?[0] - red).abs() < 1e-3);
/// }
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Debug)]
pub struct Pipeline {
    graph: Graph,
    controls: Controls,
}

/// The buffers that the graph reads its settings from.
#[derive(Debug)]
struct Controls {
    warp: Option<(Filter, Buffer<warp::Params>)>,
    restoration: Buffer<map::Params>,
    masks: Vec<(Buffer<Outline>, Buffer<Step>)>,
    finish: Buffer<finish::Params>,
    windows: Buffer<Window>,
    /// The windows that the graph was recorded with, each at its largest allowed radius.
    widest: Windows,
}

impl Pipeline {
    /// Compiles the kernels, records the graph and allocates all its memory. The pipeline keeps both images' buffers
    /// alive.
    ///
    /// # Errors
    /// Fails for invalid arguments, and with [`Error::OutOfMemory`](crate::Error) or [`Error::Limit`](crate::Error) if
    /// the device cannot hold the intermediate images. The device then remains usable, and the target is unchanged.
    pub fn new<'a>(
        stream: &Stream,
        source: impl Into<Image<'a>>,
        target: impl Into<ImageMut<'a>>,
        edit: &Edit,
    ) -> Result<Self> {
        Call::new(stream, NAME).run(|call| Self::recorded(call, source.into(), target.into(), edit))
    }

    pub(super) fn recorded(call: Call, source: Image, target: ImageMut, edit: &Edit) -> Result<Self> {
        call.ensure_colors(source, target)?;
        call.ensure_disjoint("source", source, target)?;
        if edit.warp.is_some() {
            call.ensure_alpha_kept(source, target)?;
        } else {
            call.ensure_size("target", target.view(), source.size())?;
        }
        let mut controls = Controls::new(call, edit)?;
        controls.set(call, edit)?;
        let graph = call.stream.record(|stream| controls.record(Call { stream, ..call }, source, target))?;
        Ok(Self { graph, controls })
    }

    /// Uploads the edit's settings and queues a replay, which writes the target. It allocates nothing. Every recorded
    /// stage runs, even if the edit omits it.
    ///
    /// # Errors
    /// Fails if a setting is out of range, or needs a stage that the pipeline lacks. Nothing is queued in that case.
    pub fn run(&mut self, stream: &Stream, edit: &Edit) -> Result<Ticket> {
        Call::new(stream, NAME).run(|call| {
            self.controls.set(call, edit)?;
            stream.replay(&self.graph)
        })
    }

    /// The recorded graph, for inspecting its size. Replaying it repeats the last edit.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }
}

const NAME: &str = "image::Pipeline";

impl Controls {
    fn new(call: Call, edit: &Edit) -> Result<Self> {
        let (stream, steps) = (call.stream, call.max_steps());
        let masks = edit.locals.iter().take(MAX_MASKS).map(|_| Ok((stream.zeros(1)?, stream.zeros(steps)?)));
        // Allowing radii of up to `TOTALS_FROM` costs nothing.
        let widen = |window: Window| Window { radius: window.radius.max(TOTALS_FROM), ..window };
        let widest = edit.windows().map(|windows| windows.map(|window| window.map(widen)));
        Ok(Self {
            warp: edit.warp.map(|warp| stream.zeros(1).map(|params| (warp.filter, params))).transpose()?,
            restoration: stream.zeros(1)?,
            masks: masks.collect::<Result<_>>()?,
            finish: stream.zeros(1)?,
            windows: stream.zeros(widest.as_flattened().len())?,
            widest,
        })
    }

    /// Validates the whole edit, and then uploads it. A stage that the edit omits gets neutral settings.
    fn set(&mut self, call: Call, edit: &Edit) -> Result<()> {
        let finish = edit.finish.params(call, edit.locals.iter().map(|local| local.adjustments))?;
        let windows = self.fit_windows(call, edit)?;
        let warp = edit.warp.unwrap_or_default().params(call)?;
        let restoration = edit.haze.unwrap_or(Haze::new(0.0)).set(call, call.corrections(edit.gains, &edit.eyes)?)?;
        let restoration = edit.noise.unwrap_or(Noise::new(0.0, 0.0)).set(call, restoration)?;
        let mut outlines = [Outline::default(); MAX_MASKS];
        for (outline, local) in outlines.iter_mut().zip(&edit.locals) {
            *outline = local.mask.outline(call)?;
        }

        let stream = call.stream;
        if let Some((_, params)) = &mut self.warp {
            stream.write(&[warp], params)?;
        }
        stream.write(&[restoration], &mut self.restoration)?;
        stream.write(&[finish], &mut self.finish)?;
        stream.write(windows.as_flattened(), &mut self.windows)?;
        for (index, (outline, steps)) in self.masks.iter_mut().enumerate() {
            let mask = edit.locals.get(index).map_or(&[][..], |local| &local.mask.steps);
            stream.write(&[outlines[index]], outline)?;
            stream.write(mask, steps.slice_mut(..mask.len())?)?;
        }
        Ok(())
    }

    /// The edit's windows. Fails if the edit needs a stage or a radius that the graph lacks.
    fn fit_windows(&self, call: Call, edit: &Edit) -> Result<[[Window; 2]; MASKS + MAX_MASKS]> {
        let has = |holds, what: &str| call.ensure(holds, format_args!("the pipeline was made without {what}"));
        let filter = self.warp.as_ref().map(|&(filter, _)| filter);
        has(edit.warp.is_none_or(|warp| Some(warp.filter) == filter), "a warp with that filter")?;
        has(edit.locals.len() <= self.masks.len(), "so many masks")?;

        let mut windows = [[Window { radius: 0, epsilon: 1.0 }; 2]; MASKS + MAX_MASKS];
        for (stage, wanted) in edit.windows().into_iter().enumerate() {
            for (index, wanted) in wanted.into_iter().enumerate() {
                let (Some(wanted), widest) = (wanted, self.widest[stage][index]) else { continue };
                let what = match stage {
                    HAZE => "haze removal",
                    NOISE => "noise reduction",
                    _ => ["a feather on that mask", "a refinement of that mask"][index],
                };
                has(widest.is_some(), what)?;
                let (radius, most) = (wanted.radius, widest.map_or(0, |widest| widest.radius));
                call.ensure(radius <= most, format_args!("a radius is {radius}, and the pipeline allows {most}"))?;
                windows[stage][index] = wanted;
            }
        }
        Ok(windows)
    }

    fn extents(&self, stage: usize) -> Result<[Option<Extent<'_>>; 2]> {
        let params = self.windows.slice(2 * stage..2 * stage + 2)?.split_at(1)?;
        let extent = |window: Option<Window>, dynamic_window| {
            Some(Extent { window: window?, dynamic_window: Some(dynamic_window) })
        };
        Ok([extent(self.widest[stage][0], params.0), extent(self.widest[stage][1], params.1)])
    }

    fn record(&self, call: Call, source: Image, target: ImageMut) -> Result<()> {
        let size = target.size();
        let channels = if source.format().channels().count() == 4 { source } else { target.view() }.format().channels();
        let mut working = call.scratch(size, Format::new(channels, Sample::F32))?;
        let mut lightness = call.scratch(size, Format::GRAY_F32)?;
        let (image, lightness) = (working.view_mut(), lightness.view_mut());

        if let Some((filter, params)) = &self.warp {
            call.warp(source, image, None, *filter, params.view())?;
        }
        let mut stages = Vec::new();
        for (stage, index) in [(Stage::Haze, HAZE), (Stage::Noise, NOISE)] {
            if let [Some(first), Some(second)] = self.extents(index)? {
                stages.push((stage, [first, second]));
            }
        }
        let params = self.restoration.view();
        let restoration = Restoration { first: Change::Correct, stages: &stages, params, lightness: Some(lightness) };
        let framed = if self.warp.is_some() { image.view() } else { source };
        call.scoped("restore", |call| call.restore(framed, image, restoration))?;

        let (image, lightness) = (image.view(), lightness.view());
        let masks = call.scoped("masks", |call| self.record_masks(call, image, lightness))?;
        let masks = std::array::from_fn(|index| masks.get(index).map(ImageBuffer::view));
        let extents = self.extents(FINISH)?.map(|extent| extent.expect("every edit has a finish"));
        let finishing = Finishing { lightness, extents, masks, params: self.finish.view() };
        call.scoped("finish", |call| call.finish(image, target, finishing))
    }

    /// Returns a gray plane for each mask, or a fit if the mask is refined.
    fn record_masks(&self, call: Call, image: Image, lightness: Image) -> Result<Vec<ImageBuffer>> {
        let record = |(index, (outline, steps)): (usize, &(Buffer<Outline>, Buffer<Step>))| {
            let [feather, refine] = self.extents(MASKS + index)?;
            let plane = call.drawn(image, Drawing { outline: outline.view(), steps: steps.view(), feather })?;
            let fit = refine.map(|refine| call.fit(lightness, Some(plane.view()), refine)).transpose()?;
            Ok(fit.unwrap_or(plane))
        };
        self.masks.iter().enumerate().map(record).collect()
    }
}
