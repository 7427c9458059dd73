//! Every stage of an edit as one graph, which takes its settings from buffers.

use super::edit::{Edit, FINISH, HAZE, MASKS, NOISE, Windows};
use super::finish::{self, Finishing, MAX_MASKS};
use super::map::{self, Change};
use super::mask::{Drawing, Outline};
use super::restore::{Restoration, Stage};
use super::window::{Extent, TOTALS_FROM, Window};
use super::{Filter, Format, Haze, Image, ImageBuffer, ImageMut, Noise, Sample};
use super::{call::Call, shape::Step, warp};
use crate::{Buffer, Graph, Result, Stream, Ticket};

/// An [`Edit`] from one image to another, recorded once and replayed whenever a slider moves.
///
/// The edit that it is made with decides which stages it has: a warp and its filter, haze removal, noise reduction, how
/// many masks, and which of those are feathered or refined. Every number can then change, and so can the eyes, the
/// curve and the masks' shapes, and a stage can be left out. A radius can go up to 320, or to its first value.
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
    warp: Option<(Filter, Buffer<warp::Sliders>)>,
    restoration: Buffer<map::Sliders>,
    masks: Vec<(Buffer<Outline>, Buffer<Step>)>,
    finish: Buffer<finish::Sliders>,
    windows: Buffer<Window>,
    /// The windows that the graph has, each with its largest radius.
    widest: Windows,
}

impl Pipeline {
    /// Compiles the kernels, records the graph and allocates all that it needs. It keeps both images' buffers alive.
    ///
    /// # Errors
    /// Besides bad arguments, [`Error::OutOfMemory`](crate::Error) or [`Error::Limit`](crate::Error) if the device
    /// cannot hold the images between the stages. The device then goes on working, and the target is as it was.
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
        call.ensure_apart("source", source, target)?;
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

    /// Queues the settings and a replay, which writes the target. It allocates nothing, and every stage runs.
    ///
    /// # Errors
    /// A setting that is out of range, or that needs a stage which the pipeline lacks. Nothing is queued then.
    pub fn run(&mut self, stream: &Stream, edit: &Edit) -> Result<Ticket> {
        Call::new(stream, NAME).run(|call| {
            self.controls.set(call, edit)?;
            stream.replay(&self.graph)
        })
    }

    /// The graph, for its size. Replaying it repeats the last edit.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }
}

const NAME: &str = "image::Pipeline";

impl Controls {
    fn new(call: Call, edit: &Edit) -> Result<Self> {
        let (stream, steps) = (call.stream, call.most_steps());
        let masks = edit.locals.iter().take(MAX_MASKS).map(|_| Ok((stream.zeros(1)?, stream.zeros(steps)?)));
        // Up to this radius a wider limit costs nothing.
        let widen = |window: Window| Window { radius: window.radius.max(TOTALS_FROM), ..window };
        let widest = edit.windows().map(|windows| windows.map(|window| window.map(widen)));
        Ok(Self {
            warp: edit.warp.map(|warp| stream.zeros(1).map(|sliders| (warp.filter, sliders))).transpose()?,
            restoration: stream.zeros(1)?,
            masks: masks.collect::<Result<_>>()?,
            finish: stream.zeros(1)?,
            windows: stream.zeros(widest.as_flattened().len())?,
            widest,
        })
    }

    /// Checks all of an edit, and then writes it. A stage that it leaves out gets settings that change nothing.
    fn set(&mut self, call: Call, edit: &Edit) -> Result<()> {
        let finish = edit.finish.sliders(call, edit.locals.iter().map(|local| local.adjustments))?;
        let windows = self.fit_windows(call, edit)?;
        let warp = edit.warp.unwrap_or_default().sliders(call)?;
        let restoration = edit.haze.unwrap_or(Haze::new(0.0)).set(call, call.corrections(edit.gains, &edit.eyes)?)?;
        let restoration = edit.noise.unwrap_or(Noise::new(0.0, 0.0)).set(call, restoration)?;
        let mut outlines = [Outline::default(); MAX_MASKS];
        for (outline, local) in outlines.iter_mut().zip(&edit.locals) {
            *outline = local.mask.outline(call)?;
        }

        let stream = call.stream;
        if let Some((_, sliders)) = &mut self.warp {
            stream.write(&[warp], sliders)?;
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

    /// An edit's windows, if the graph has all that it needs.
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
        let sliders = self.windows.slice(2 * stage..2 * stage + 2)?.split_at(1)?;
        let extent = |window: Option<Window>, slider| Some(Extent { window: window?, slider: Some(slider) });
        Ok([extent(self.widest[stage][0], sliders.0), extent(self.widest[stage][1], sliders.1)])
    }

    fn record(&self, call: Call, source: Image, target: ImageMut) -> Result<()> {
        let size = target.size();
        let channels = if source.format().channels().count() == 4 { source } else { target.view() }.format().channels();
        let mut working = call.scratch(size, Format::new(channels, Sample::F32))?;
        let mut lightness = call.scratch(size, Format::GRAY_F32)?;
        let (image, lightness) = (working.view_mut(), lightness.view_mut());

        if let Some((filter, sliders)) = &self.warp {
            call.warp(source, image, None, *filter, sliders.view())?;
        }
        let mut stages = Vec::new();
        for (stage, place) in [(Stage::Haze, HAZE), (Stage::Noise, NOISE)] {
            if let [Some(first), Some(second)] = self.extents(place)? {
                stages.push((stage, [first, second]));
            }
        }
        let sliders = self.restoration.view();
        let restoration = Restoration { first: Change::Correct, stages: &stages, sliders, lightness: Some(lightness) };
        let framed = if self.warp.is_some() { image.view() } else { source };
        call.scoped("restore", |call| call.restore(framed, image, restoration))?;

        let (image, lightness) = (image.view(), lightness.view());
        let masks = call.scoped("masks", |call| self.record_masks(call, image, lightness))?;
        let masks = std::array::from_fn(|index| masks.get(index).map(ImageBuffer::view));
        let extents = self.extents(FINISH)?.map(|extent| extent.expect("every edit has a finish"));
        let finishing = Finishing { lightness, extents, masks, sliders: self.finish.view() };
        call.scoped("finish", |call| call.finish(image, target, finishing))
    }

    /// A plane for each, or the fit that refines it.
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
