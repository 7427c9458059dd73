//! Fast Fourier transforms of any size, and convolution through them.
//!
//! A [`Planner`] creates a [`Plan`] for one shape. The plan transforms a batch of any number of arrays of that shape,
//! either eagerly or inside [`Stream::record`](crate::Stream::record).
//!
//! ```
//! use lapilli::{Device, fft::{Complex, Planner}};
//!
//! let device = Device::builder().allow_software(true).build()?;
//! let (stream, plan) = (device.stream(), Planner::new(&device).plan::<f32>(&[4])?);
//!
//! // Two real signals of 4 points, whose spectra have 3 each.
//! let mut signals = stream.upload(&[1.0, 1.0, 1.0, 1.0, 0.0, 1.0, 0.0, -1.0])?;
//! let mut spectra = stream.zeros::<Complex<f32>>(2 * plan.spectrum_len())?;
//! plan.forward(&stream, &signals, &mut spectra)?;
//! assert_eq!(stream.to_vec(&spectra)?[0], Complex::new(4.0, 0.0));
//! assert_eq!(stream.to_vec(&spectra)?[4], Complex::new(0.0, -2.0));
//!
//! plan.inverse(&stream, &spectra, &mut signals)?;
//! assert_eq!(stream.to_vec(&signals)?, [1.0, 1.0, 1.0, 1.0, 0.0, 1.0, 0.0, -1.0]);
//! # Ok::<(), lapilli::Error>(())
//! ```
//!
//! - **Layout** is the same as numpy's: the last axis is contiguous, and the arrays of a batch are consecutive. In the
//!   spectrum of a real signal, a last axis of length `n` has `n / 2 + 1` points.
//! - **Sign and scale.** The forward transform sums `x[j] · exp(-2πi·jk/n)`. By default the inverse divides by `n`;
//!   see [`Scaling`].
//! - **Overlap.** The output may overlap the input. If both are the same view of the same type, the transform runs in
//!   place. For any other overlap, the input is copied first. An input that the output does not overlap is left
//!   unchanged.
//! - **Scratch memory** comes from the stream's pool for each call. In a graph it is a temporary.
//!
//! # Errors
//!
//! [`Error::InvalidArgument`](crate::Error) if a length does not match the plan, and [`Error::Limit`](crate::Error) if
//! one array of the batch is too large to bind. Nothing is queued in either case.

// A *recipe* is a plan as plain data. It has a *step* for each axis, and a step has *passes*, each of which is one
// dispatch of `glsl/fft/pass.comp`. That file and `signal.glsl` define stages, lines, tiles and slabs. A *program* is a
// recipe with its pipelines and tables.
mod banks;
mod builder;
mod chooser;
mod launch;
mod plan;
mod planner;
mod program;
mod recipe;
mod sample;
mod scaling;
mod store;
mod tables;
mod tile;
mod tuning;

mod shaders {
    include!(concat!(env!("OUT_DIR"), "/fft.rs"));
}

pub use builder::PlanBuilder;
pub use chooser::Algorithm;
pub use num_complex::Complex;
pub use plan::{Convolution, Plan};
pub use planner::Planner;
pub use sample::Sample;
pub use scaling::Scaling;
#[cfg(feature = "unstable")]
#[doc(hidden)]
pub use tuning::Tuning;
