//! The shapes that masks are made of.

pub use super::shaders::mask::Step;
use super::{call::Call, view::MAX_SIDE};
use crate::Result;
use std::f32::consts::{PI, TAU};

/// The shapes of `mask.comp`.
const LINEAR: u32 = 0;
const RADIAL: u32 = 1;
const LUMINANCE: u32 = 2;
const COLOR: u32 = 3;
const SEGMENT: u32 = 4;
const STROKE: u32 = 5;

/// A part of a [`Mask`](super::Mask): 1 inside, 0 outside, and a smooth step between.
///
/// Places are in pixels from the image's top left corner, so that the first pixel's center is at 0.5, 0.5. The numbers
/// are checked when the mask is drawn.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Shape {
    /// The last is the one that joins the shape to the mask.
    pub(super) steps: Vec<Step>,
}

impl Shape {
    /// A gradient from 1 at `from` to 0 at `to`.
    pub fn linear(from: [f32; 2], to: [f32; 2]) -> Self {
        Self { steps: vec![step(LINEAR, [from[0], from[1], to[0], to[1]], 0.0, 0.0)] }
    }

    /// An ellipse, turned clockwise by `angle` in radians. It fades over the outer share `softness`, from 0 to 1.
    pub fn radial(center: [f32; 2], radii: [f32; 2], angle: f32, softness: f32) -> Self {
        // A device's sine is only accurate within half a turn of zero.
        let angle = (angle + PI).rem_euclid(TAU) - PI;
        Self { steps: vec![step(RADIAL, [center[0], center[1], radii[0], radii[1]], angle, softness)] }
    }

    /// What a round brush covers on its way through some points. It fades over the outer share `softness`.
    pub fn brush(points: &[[f32; 2]], radius: f32, softness: f32) -> Self {
        let ends = points.iter().zip(points.iter().skip(usize::from(points.len() > 1)));
        let segments = ends.map(|(from, to)| step(SEGMENT, [from[0], from[1], to[0], to[1]], radius, softness));
        Self { steps: segments.chain([stroke()]).collect() }
    }

    /// The pixels whose lightness in OKLab is from `low` to `high`. It fades over `softness` beyond each.
    pub fn luminance(low: f32, high: f32, softness: f32) -> Self {
        Self { steps: vec![step(LUMINANCE, [low, high, 0.0, 0.0], 0.0, softness)] }
    }

    /// The pixels within `tolerance` of a linear color, in OKLab with lightness counted by half. It fades over
    /// `softness` beyond that.
    pub fn color([red, green, blue]: [f32; 3], tolerance: f32, softness: f32) -> Self {
        Self { steps: vec![step(COLOR, [red, green, blue, 0.0], tolerance, softness)] }
    }
}

fn step(shape: u32, geometry: [f32; 4], size: f32, softness: f32) -> Step {
    Step { geometry, size, softness, shape, operation: 0 }
}

/// The end of a stroke. With no segments before it, it is an empty shape.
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
            .try_for_each(|&value| call.ensure_within("a shape's number", value, -far, far))?;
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
