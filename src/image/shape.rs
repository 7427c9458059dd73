//! The shapes that masks are made of.

pub use super::shaders::mask::Step;
use super::{call::Call, view::MAX_SIDE};
use crate::Result;
use std::f32::consts::{PI, TAU};

/// The values of `Step::shape` in `mask.comp`.
const LINEAR: u32 = 0;
const RADIAL: u32 = 1;
const LUMINANCE: u32 = 2;
const COLOR: u32 = 3;
const SEGMENT: u32 = 4;
const STROKE: u32 = 5;

/// One component of a [`Mask`](super::Mask). It is 1 inside and 0 outside, with a smooth transition.
///
/// Coordinates are in pixels from the image's top left corner, so the first pixel's center is at (0.5, 0.5). The
/// parameters are validated when the mask is drawn.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Shape {
    /// The last step is the one that combines the shape with the mask.
    pub(super) steps: Vec<Step>,
}

impl Shape {
    /// A gradient from 1 at `from` to 0 at `to`.
    pub fn linear(from: [f32; 2], to: [f32; 2]) -> Self {
        Self { steps: vec![step(LINEAR, [from[0], from[1], to[0], to[1]], 0.0, 0.0)] }
    }

    /// An ellipse, rotated clockwise by `angle` radians. It fades out over the outer fraction `softness` of its radii,
    /// from 0 to 1.
    pub fn radial(center: [f32; 2], radii: [f32; 2], angle: f32, softness: f32) -> Self {
        // A device's sine is accurate only from −π to π.
        let angle = (angle + PI).rem_euclid(TAU) - PI;
        Self { steps: vec![step(RADIAL, [center[0], center[1], radii[0], radii[1]], angle, softness)] }
    }

    /// The stroke of a round brush through `points`. It fades out over the outer fraction `softness` of its radius.
    pub fn brush(points: &[[f32; 2]], radius: f32, softness: f32) -> Self {
        let ends = points.iter().zip(points.iter().skip(usize::from(points.len() > 1)));
        let segments = ends.map(|(from, to)| step(SEGMENT, [from[0], from[1], to[0], to[1]], radius, softness));
        Self { steps: segments.chain([stroke()]).collect() }
    }

    /// The pixels whose OKLab lightness is from `low` to `high`. It fades out over a further `softness` on each side.
    pub fn luminance(low: f32, high: f32, softness: f32) -> Self {
        Self { steps: vec![step(LUMINANCE, [low, high, 0.0, 0.0], 0.0, softness)] }
    }

    /// The pixels within `tolerance` of a linear color. Distance is measured in OKLab, with lightness at half weight.
    /// It fades out over a further `softness`.
    pub fn color([red, green, blue]: [f32; 3], tolerance: f32, softness: f32) -> Self {
        Self { steps: vec![step(COLOR, [red, green, blue, 0.0], tolerance, softness)] }
    }
}

fn step(shape: u32, geometry: [f32; 4], size: f32, softness: f32) -> Step {
    Step { geometry, size, softness, shape, operation: 0 }
}

/// The step that ends a brush stroke. With no segments before it, it is an empty shape.
pub fn stroke() -> Step {
    step(STROKE, [0.0; 4], 0.0, 0.0)
}

impl Step {
    pub(super) fn reads_color(&self) -> bool {
        matches!(self.shape, LUMINANCE | COLOR)
    }

    pub(super) fn check(&self, call: Call) -> Result<()> {
        let (Self { geometry, size, softness, shape, .. }, far) = (*self, 16.0 * MAX_SIDE as f32);
        geometry
            .iter()
            .chain([&size])
            .try_for_each(|&value| call.ensure_within("a shape's parameter", value, -far, far))?;
        call.ensure_within("a shape's softness", softness, 0.0, 1.0)?;
        match shape {
            LINEAR => call.ensure(geometry[..2] != geometry[2..], format_args!("a gradient's two ends are the same")),
            RADIAL => call.ensure_within("an ellipse's radius", geometry[2].min(geometry[3]), 0.01, far),
            SEGMENT => call.ensure_within("a brush's radius", size, 0.01, far),
            COLOR => call.ensure_within("a color's tolerance", size, 0.0, far),
            LUMINANCE => call.ensure_within("a range's upper lightness", geometry[1], geometry[0], far),
            _ => Ok(()),
        }
    }
}
