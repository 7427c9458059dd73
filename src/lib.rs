//! Low-level Vulkan compute for machine-learning frameworks.
//!
//! Open a [`Device`], put data in [`Buffer`]s, and queue transfers and [`Kernel`]s on a [`Stream`].
//! Work on a stream behaves as if it ran in order; lapilli batches it into frames, and places a
//! barrier only where two commands touch the same bytes.
//!
//! ```
//! let device = lapilli::Device::builder().allow_software(true).build()?;
//! let stream = device.stream();
//! let x = stream.upload(&[1u32, 2, 3])?;
//! let mut y = stream.zeros::<u32>(5)?;
//! stream.copy(&x, y.slice_mut(1..4)?)?;
//! assert_eq!(stream.to_vec(&y)?, [0, 1, 2, 3, 0]);
//! # Ok::<(), lapilli::Error>(())
//! ```
//!
//! Every handle is `Send + Sync`, and may be dropped on any thread, in any order, with work in flight.
//!
//! The package is named `lapilli-compute`, and its library `lapilli`. It is not published, so depend on a checkout with
//! `cargo add lapilli-compute --path ../lapilli`, or on a repository with `--git URL`.
//!
//! # Features
//!
//! - `build`: for a build script, the module `build`, which compiles GLSL and generates typed launchers.
//! - `fault`: a lost device and other faults on request, through `DeviceBuilder::fault` or `LAPILLI_FAULT`.
//! - `fft`: Fourier transforms and convolution, in the module `fft`.
//! - `from-source`, the default: compiles the built-in kernels with shaderc. Without it, the build needs Rust alone, and
//!   uses the SPIR-V that `scripts/package` has put into the checkout.
//! - `glsl`: kernels compiled at run time, in the module `glsl`.
//! - `image`: kernels for photographs, in the module `image`.
//! - `ml`: kernels for neural networks, in the module `ml`.
//! - `profile`: the time of each dispatch and transfer as a table or a timeline, through `Device::profile`
//!   or `LAPILLI_PROFILE`, and names for debuggers.

// Generated launchers name the crate as its users do.
extern crate self as lapilli;

mod adapter;
mod buffer;
#[cfg(feature = "build")]
pub mod build;
mod cache;
mod caps;
mod clock;
#[cfg(feature = "glsl")]
mod compiler;
mod config;
mod device;
mod error;
mod fault;
#[cfg(feature = "fft")]
pub mod fft;
mod files;
#[cfg(feature = "glsl")]
pub mod glsl;
mod graph;
#[cfg(feature = "image")]
pub mod image;
mod kernel;
mod launch;
mod log;
mod memory;
#[cfg(feature = "ml")]
pub mod ml;
mod names;
mod process;
#[cfg(feature = "profile")]
mod profile;
mod queue;
pub mod raw;
mod reflect;
mod shader;
mod stream;
mod sync;
mod ticket;
mod transfer;
mod tune;
mod vulkan;

pub use adapter::{Adapter, DeviceKind, Selector};
pub use buffer::{Buffer, View, ViewMut};
/// Its derives need `#[bytemuck(crate = "lapilli::bytemuck")]`, unless your crate depends on it too.
pub use bytemuck;
pub use caps::{Caps, DeviceClass, DeviceEntry, Feature, Imitation, Limit, MatrixShape, NumberType, Workaround};
#[cfg(feature = "profile")]
pub use device::Profiler;
pub use device::{Device, DeviceBuilder, Throughput};
pub use error::{Error, Result};
#[cfg(feature = "fault")]
pub use fault::Fault;
pub use graph::Graph;
pub use kernel::{Kernel, Module, Spirv};
pub use launch::{Arg, Grid, Launch, TypedLaunch};
pub use memory::MemoryStats;
#[cfg(feature = "profile")]
pub use profile::{Profile, ProfileRow};
pub use shader::{Binding, BindingKind, Constant, ConstantValue, Statistic};
pub use stream::Stream;
pub use ticket::{Ticket, TicketFuture};
pub use transfer::{PendingRead, PinnedBuffer, ReadFuture, ReadGuard};
pub use tune::{Choice, Tuner};
pub use vulkan::ValidationMessage;

/// Runs the programs in the README and the guides as tests.
#[cfg(all(doctest, feature = "ml"))]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/buffers.md")]
#[doc = include_str!("../docs/graphs.md")]
#[doc = include_str!("../docs/recurrent.md")]
#[doc = include_str!("../docs/programs.md")]
#[doc = include_str!("../docs/frameworks.md")]
struct Guides;

#[cfg(all(doctest, feature = "fft"))]
#[doc = include_str!("../docs/fft.md")]
struct FftGuide;

#[cfg(all(doctest, feature = "image"))]
#[doc = include_str!("../docs/image.md")]
struct ImageGuide;
