//! Masks: planes from 0 to 1 that say where an adjustment applies.

use super::shaders::MAX_MASK_STEPS;
pub use super::shaders::mask::Outline;
use super::shaders::mask::{Buffers, Constants, Kernel, Push};
use super::shape::{self, Shape, Step};
use super::window::{Extent, Statistic, Window};
use super::{Format, Image, ImageBuffer, ImageMut, Sample, call::Call, tiles::Pass};
use crate::{Result, Stream, View};

/// That of the guided filter which refines a mask.
const EPSILON: f32 = 2e-3;

/// The operations of `mask.comp`.
#[derive(Clone, Copy)]
enum Operation {
    Add,
    Subtract,
    Intersect,
    Invert,
}

/// Shapes that are joined from first to last. The result is then feathered, and then refined.
///
/// It holds up to 4,096 shapes, where a brush counts once for each of its points. The default is 0 everywhere.
///
/// ```
/// use lapilli::image::{Mask, Shape};
///
/// // The bright part of the upper half, up to the edges of what stands in front of it.
/// let sky = Mask::new(Shape::linear([0.0, 1000.0], [0.0, 2000.0]))
///     .intersect(Shape::luminance(0.7, 1.0, 0.1))
///     .refine(32);
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Mask {
    pub(super) steps: Vec<Step>,
    feather: Option<u32>,
    refine: Option<u32>,
}

impl Mask {
    /// One shape.
    pub fn new(shape: Shape) -> Self {
        Self::default().add(shape)
    }

    /// `mask + shape − mask · shape`.
    #[expect(clippy::should_implement_trait, reason = "it is an editor's word, and no sum")]
    pub fn add(self, shape: Shape) -> Self {
        self.join(shape.steps, Operation::Add)
    }

    /// `mask · (1 − shape)`.
    pub fn subtract(self, shape: Shape) -> Self {
        self.join(shape.steps, Operation::Subtract)
    }

    /// `mask · shape`.
    pub fn intersect(self, shape: Shape) -> Self {
        self.join(shape.steps, Operation::Intersect)
    }

    /// `1 − mask`.
    pub fn invert(self) -> Self {
        self.join(vec![shape::stroke()], Operation::Invert)
    }

    /// Softens it with a box blur.
    pub fn feather(self, radius: u32) -> Self {
        Self { feather: Some(radius), ..self }
    }

    /// Draws its edges to those of the image within a radius, with a guided filter.
    pub fn refine(self, radius: u32) -> Self {
        Self { refine: Some(radius), ..self }
    }

    fn join(mut self, steps: Vec<Step>, operation: Operation) -> Self {
        self.steps.extend(steps.into_iter().map(|step| Step { operation: operation as u32, ..step }));
        self
    }

    /// Those of the feather and of the refinement.
    pub(super) fn windows(&self) -> [Option<Window>; 2] {
        [self.feather, self.refine].map(|radius| Some(Window { radius: radius?, epsilon: EPSILON }))
    }

    /// Checks the steps too.
    pub(super) fn outline(&self, call: Call) -> Result<Outline> {
        let (steps, most) = (self.steps.len(), call.most_steps());
        call.ensure(steps <= most, format_args!("a mask has {steps} shapes and brush points, and may have {most}"))?;
        self.steps.iter().try_for_each(|step| step.check(call))?;
        Ok(Outline { steps: steps as u32, reads_color: self.steps.iter().any(Step::reads_color).into() })
    }
}

/// Draws a mask for an image, to a gray one of its size. Refinement may overshoot 0 and 1 a little.
pub fn draw_mask<'a>(
    stream: &Stream,
    source: impl Into<Image<'a>>,
    target: impl Into<ImageMut<'a>>,
    mask: &Mask,
) -> Result<()> {
    let (source, target) = (source.into(), target.into());
    Call::new(stream, "image::draw_mask").run(|call| {
        call.ensure_measure(source, target)?;
        let outline = stream.upload(&[mask.outline(call)?])?;
        // A binding holds at least one.
        let steps =
            stream.upload(&[&mask.steps[..], &[Step::default()][..usize::from(mask.steps.is_empty())]].concat())?;
        let [feather, refine] = mask.windows().map(|window| window.map(Extent::from));
        let drawing = Drawing { outline: outline.view(), steps: steps.view(), feather };
        let Some(refine) = refine else { return call.draw(source, target, drawing) };
        let (lightness, plane) = (call.lightness(source)?, call.drawn(source, drawing)?);
        call.apply_fit(lightness.view(), call.fit(lightness.view(), Some(plane.view()), refine)?.view(), target)
    })
}

/// A mask on the device, less its refinement.
#[derive(Clone, Copy)]
pub struct Drawing<'a> {
    /// Both are whole buffers, and there are as many steps as the outline says, or more.
    pub outline: View<'a, Outline>,
    pub steps: View<'a, Step>,
    pub feather: Option<Extent<'a>>,
}

impl Call<'_> {
    pub fn most_steps(self) -> usize {
        (MAX_MASK_STEPS as usize).min(self.room() as usize / size_of::<Step>())
    }

    pub fn drawn(self, source: Image, drawing: Drawing) -> Result<ImageBuffer> {
        let mut plane = self.scratch(source.size(), Format::GRAY_F32)?;
        self.draw(source, plane.view_mut(), drawing)?;
        Ok(plane)
    }

    fn draw(self, source: Image, target: ImageMut, drawing: Drawing) -> Result<()> {
        let Drawing { outline, steps, feather } = drawing;
        // Few of a stroke's segments are near any one pixel.
        let pixel_cost = steps.len() as u64 / 32;
        let pass = Pass { sources: &[Some(source)], targets: &[Some(target)], reach: &|area| area, pixel_cost };
        self.tiles(&pass, &|tile| {
            let constants = Constants { source_format: tile.format(0), target_format: tile.format(1) };
            let buffers = Buffers { source: tile.source(0), target: tile.target(1), outlines: outline, steps };
            let kernel = Kernel::new(self.device(), constants)?;
            let launch = kernel.launch(self.stream, buffers, Push { tile: tile.header() });
            // A workgroup draws a square as wide as itself.
            let [side, ..] = kernel.workgroup_size();
            // SAFETY: besides the tile's images it reads the outline, and the steps that this counts.
            unsafe { launch.work(tile.bytes(), 0).cost(tile.cost()).dispatch(tile.grid([side; 2])) }
        })?;
        feather.map_or(Ok(()), |feather| self.square(Statistic::Mean, target.view(), target, feather, Sample::F32))
    }
}
