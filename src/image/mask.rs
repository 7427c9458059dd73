//! Masks: planes of weights from 0 to 1 that say where an adjustment applies.

use super::shaders::MAX_MASK_STEPS;
pub use super::shaders::mask::Outline;
use super::shaders::mask::{Buffers, Constants, Kernel, Push};
use super::shape::{self, Shape, Step};
use super::window::{Extent, Statistic, Window};
use super::{Format, Image, ImageBuffer, ImageMut, Sample, call::Call, tiles::Pass};
use crate::{Result, Stream, View};

/// The epsilon of the guided filter that refines a mask.
const EPSILON: f32 = 2e-3;

/// The values of `Step::operation` in `mask.comp`.
#[derive(Clone, Copy)]
enum Operation {
    Add,
    Subtract,
    Intersect,
    Invert,
}

/// A list of shapes that are combined in order. The result is then optionally feathered, and then optionally refined.
///
/// A mask holds up to 4,096 shapes. An inversion counts as a shape, and a brush stroke counts once for each of its
/// points, or twice if it has only one. The default mask is 0 everywhere.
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
    /// A mask that consists of one shape.
    pub fn new(shape: Shape) -> Self {
        Self::default().add(shape)
    }

    /// Adds a shape, giving `mask + shape − mask · shape`.
    #[expect(clippy::should_implement_trait, reason = "this is a photo editor's term, and not an arithmetic sum")]
    pub fn add(self, shape: Shape) -> Self {
        self.join(shape.steps, Operation::Add)
    }

    /// Subtracts a shape, giving `mask · (1 − shape)`.
    pub fn subtract(self, shape: Shape) -> Self {
        self.join(shape.steps, Operation::Subtract)
    }

    /// Intersects with a shape, giving `mask · shape`.
    pub fn intersect(self, shape: Shape) -> Self {
        self.join(shape.steps, Operation::Intersect)
    }

    /// Inverts the mask so far, giving `1 − mask`.
    pub fn invert(self) -> Self {
        self.join(vec![shape::stroke()], Operation::Invert)
    }

    /// Softens the mask with a box blur of this radius.
    pub fn feather(self, radius: u32) -> Self {
        Self { feather: Some(radius), ..self }
    }

    /// Snaps the mask's edges to the image's edges within this radius, with a guided filter.
    pub fn refine(self, radius: u32) -> Self {
        Self { refine: Some(radius), ..self }
    }

    fn join(mut self, steps: Vec<Step>, operation: Operation) -> Self {
        self.steps.extend(steps.into_iter().map(|step| Step { operation: operation as u32, ..step }));
        self
    }

    /// The windows of the feathering and of the refinement.
    pub(super) fn windows(&self) -> [Option<Window>; 2] {
        [self.feather, self.refine].map(|radius| Some(Window { radius: radius?, epsilon: EPSILON }))
    }

    /// Validates the steps, and returns the `Outline` that tells the kernel their count and whether any reads color.
    pub(super) fn outline(&self, call: Call) -> Result<Outline> {
        let (steps, most) = (self.steps.len(), call.max_steps());
        call.ensure(
            steps <= most,
            format_args!("a mask has {steps} shapes and brush points, but the limit is {most}"),
        )?;
        self.steps.iter().try_for_each(|step| step.check(call))?;
        Ok(Outline { steps: steps as u32, reads_color: self.steps.iter().any(Step::reads_color).into() })
    }
}

/// Draws a mask for `source` into a gray target of the same size. Refinement may overshoot 0 and 1 slightly.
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
        // The binding needs at least one element.
        let steps =
            stream.upload(&[&mask.steps[..], &[Step::default()][..usize::from(mask.steps.is_empty())]].concat())?;
        let [feather, refine] = mask.windows().map(|window| window.map(Extent::from));
        let drawing = Drawing { outline: outline.view(), steps: steps.view(), feather };
        let Some(refine) = refine else { return call.draw(source, target, drawing) };
        let (lightness, plane) = (call.lightness(source)?, call.drawn(source, drawing)?);
        call.apply_fit(lightness.view(), call.fit(lightness.view(), Some(plane.view()), refine)?.view(), target)
    })
}

/// A mask's data on the device, without its refinement.
#[derive(Clone, Copy)]
pub struct Drawing<'a> {
    /// Both views are whole buffers, and `steps` has at least as many elements as `outline` says.
    pub outline: View<'a, Outline>,
    pub steps: View<'a, Step>,
    pub feather: Option<Extent<'a>>,
}

impl Call<'_> {
    pub(super) fn max_steps(self) -> usize {
        (MAX_MASK_STEPS as usize).min(self.binding_room() as usize / size_of::<Step>())
    }

    pub(super) fn drawn(self, source: Image, drawing: Drawing) -> Result<ImageBuffer> {
        let mut plane = self.scratch(source.size(), Format::GRAY_F32)?;
        self.draw(source, plane.view_mut(), drawing)?;
        Ok(plane)
    }

    fn draw(self, source: Image, target: ImageMut, drawing: Drawing) -> Result<()> {
        let Drawing { outline, steps, feather } = drawing;
        // Only a few of a stroke's segments are near any one pixel.
        let pixel_cost = steps.len() as u64 / 32;
        let pass = Pass { sources: &[Some(source)], targets: &[Some(target)], footprint: &|area| area, pixel_cost };
        self.tiles(&pass, &|tile| {
            let constants = Constants { source_format: tile.format(0), target_format: tile.format(1) };
            let buffers = Buffers { source: tile.source(0), target: tile.target(1), outlines: outline, steps };
            let kernel = Kernel::new(self.device(), constants)?;
            let launch = kernel.launch(self.stream, buffers, Push { tile: tile.header() });
            // A workgroup draws a square whose side is the workgroup's width.
            let [side, ..] = kernel.workgroup_size();
            // SAFETY: apart from the tile's images, the kernel reads the outline and the steps that the outline counts.
            unsafe { launch.work(tile.bytes(), 0).cost(tile.cost()).dispatch(tile.grid([side; 2])) }
        })?;
        feather.map_or(Ok(()), |feather| self.square(Statistic::Mean, target.view(), target, feather, Sample::F32))
    }
}
