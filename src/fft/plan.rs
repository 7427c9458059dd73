//! The public handles that run transforms and convolutions.

use super::program::Program;
use super::sample::Sample;
use crate::{Result, Stream, View, ViewMut};
use std::{fmt, marker::PhantomData, sync::Arc};

/// The forward and inverse transforms for signals of one shape, with samples of type `S`. Created by a
/// [`Planner`](super::Planner).
///
/// A plan is cheap to clone, and any number of threads and streams may use it at once. It displays as a list of its
/// passes. That text is meant for people, and may change in any version.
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
    /// The number of points in one signal.
    pub fn signal_len(&self) -> usize {
        self.forward.recipe.signal_len
    }

    /// The number of points in one spectrum. It equals the signal's length for a complex signal, and is about half of
    /// it for a real one.
    pub fn spectrum_len(&self) -> usize {
        self.forward.recipe.spectrum_len
    }

    /// Queues the forward transform of each signal in `input`, like numpy's `fftn` or `rfftn`.
    pub fn forward<'a>(
        &self,
        stream: &Stream,
        input: impl Into<View<'a, S>>,
        output: impl Into<ViewMut<'a, S::Spectral>>,
    ) -> Result<()> {
        self.forward.run(stream, input.into().cast()?, None, output.into().cast()?)
    }

    /// Queues the inverse transform of each spectrum in `input`, like numpy's `ifftn` or `irfftn`. Like `irfftn`, a
    /// real plan ignores components that no real signal's spectrum has, such as an imaginary part at frequency zero.
    pub fn inverse<'a>(
        &self,
        stream: &Stream,
        input: impl Into<View<'a, S::Spectral>>,
        output: impl Into<ViewMut<'a, S>>,
    ) -> Result<()> {
        self.inverse.run(stream, input.into().cast()?, None, output.into().cast()?)
    }
}

/// Circular convolution of signals of one shape. Created by
/// [`PlanBuilder::build_convolution`](super::PlanBuilder::build_convolution).
///
/// The multiplication by the response is fused into the forward transform. If a signal fits in shared memory, the
/// inverse transform is fused too, so the data is read and written only once.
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
    /// Queues `ifftn(fftn(signal) * response)` for each signal in `input`. `response` is a single spectrum: the
    /// unnormalized forward transform of the filter. It must not overlap `output`.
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
