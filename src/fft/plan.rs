//! Plans, and what they do.

use super::program::Program;
use super::sample::Sample;
use crate::{Result, Stream, View, ViewMut};
use std::{fmt, marker::PhantomData, sync::Arc};

/// The transforms between signals of one shape, whose points are `S`, and their spectra. From a
/// [`Planner`](super::Planner).
///
/// It is cheap to clone, and any number of threads and streams may use it at once. It displays as the passes that it
/// takes, for people to read: that text may change in any version.
///
/// ```
/// use lapilli::{Device, fft::{Complex, Planner}};
///
/// let device = Device::builder().allow_software(true).build()?;
/// let (stream, plan) = (device.stream(), Planner::new(&device).plan::<Complex<f32>>(&[2, 2])?);
///
/// // One image of 2 × 2, there and back in place.
/// let mut image = stream.upload(&[1.0, 2.0, 3.0, 4.0].map(Complex::from))?;
/// let image = image.view_mut();
/// plan.forward(&stream, image, image)?;
/// assert_eq!(stream.to_vec(image)?, [10.0, -2.0, -4.0, 0.0].map(Complex::from));
/// plan.inverse(&stream, image, image)?;
/// assert_eq!(stream.to_vec(image)?, [1.0, 2.0, 3.0, 4.0].map(Complex::from));
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone)]
pub struct Plan<S> {
    pub(super) forward: Arc<Program>,
    pub(super) inverse: Arc<Program>,
    pub(super) sample: PhantomData<fn() -> S>,
}

impl<S: Sample> Plan<S> {
    /// The points in one signal.
    pub fn signal_len(&self) -> usize {
        self.forward.recipe.signal_len
    }

    /// The points in one spectrum: as many as in a complex signal, and about half as many as in a real one.
    pub fn spectrum_len(&self) -> usize {
        self.forward.recipe.spectrum_len
    }

    /// Queues the transform of each signal in `input`, as numpy's `fftn` or `rfftn`.
    pub fn forward<'a>(
        &self,
        stream: &Stream,
        input: impl Into<View<'a, S>>,
        output: impl Into<ViewMut<'a, S::Spectral>>,
    ) -> Result<()> {
        self.forward.run(stream, input.into().cast()?, None, output.into().cast()?)
    }

    /// Queues the inverse transform of each spectrum in `input`, as numpy's `ifftn` or `irfftn`. Like the latter, it
    /// ignores what no real signal's spectrum has, such as an imaginary part at frequency zero.
    pub fn inverse<'a>(
        &self,
        stream: &Stream,
        input: impl Into<View<'a, S::Spectral>>,
        output: impl Into<ViewMut<'a, S>>,
    ) -> Result<()> {
        self.inverse.run(stream, input.into().cast()?, None, output.into().cast()?)
    }
}

/// Circular convolution of signals of one shape. From
/// [`PlanBuilder::build_convolution`](super::PlanBuilder::build_convolution).
///
/// The multiplication is part of a transform's pass. Where a signal fits in shared memory, so is the inverse transform,
/// and the whole takes one trip through memory.
///
/// ```
/// use lapilli::{Device, fft::Planner};
///
/// let device = Device::builder().allow_software(true).build()?;
/// let (stream, planner) = (device.stream(), Planner::new(&device));
/// let (plan, convolution) = (planner.plan::<f32>(&[4])?, planner.builder::<f32>(&[4]).build_convolution()?);
///
/// let (delay, mut response) = (stream.upload(&[0.0, 1.0, 0.0, 0.0])?, stream.zeros(plan.spectrum_len())?);
/// plan.forward(&stream, &delay, &mut response)?;
/// let mut signal = stream.upload(&[1.0, 2.0, 3.0, 4.0])?;
/// let signal = signal.view_mut();
/// convolution.run(&stream, signal, &response, signal)?;
/// assert_eq!(stream.to_vec(signal)?, [4.0, 1.0, 2.0, 3.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone)]
pub struct Convolution<S> {
    pub(super) program: Arc<Program>,
    pub(super) sample: PhantomData<fn() -> S>,
}

impl<S: Sample> Convolution<S> {
    /// Queues `ifftn(fftn(signal) * response)` for each signal in `input`. `response` is one spectrum: the filter's
    /// forward transform, not scaled. It must not overlap `output`.
    pub fn run<'a>(
        &self,
        stream: &Stream,
        input: impl Into<View<'a, S>>,
        response: impl Into<View<'a, S::Spectral>>,
        output: impl Into<ViewMut<'a, S>>,
    ) -> Result<()> {
        self.program.run(stream, input.into().cast()?, Some(response.into().cast()?), output.into().cast()?)
    }
}

impl<S> fmt::Display for Plan<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.forward.recipe.fmt(f)
    }
}

impl<S> fmt::Display for Convolution<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.program.recipe.fmt(f)
    }
}

impl<S> fmt::Debug for Plan<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan({self})")
    }
}

impl<S> fmt::Debug for Convolution<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Convolution({self})")
    }
}
