//! Low-level Vulkan compute for machine-learning frameworks.
//!
//! Open a [`Device`], put data in [`Buffer`]s, and queue transfers and [`Kernel`]s on a [`Stream`]. Work on a stream
//! behaves as if it ran in order. lapilli batches the commands into submissions, called *frames*, and inserts a barrier
//! only where two commands access the same bytes and one of them writes.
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
//! Every handle is `Send + Sync`, and may be dropped on any thread and in any order, even while work is in flight.
//!
//! The package is named `lapilli-compute`, and its library is named `lapilli`. It is not published, so depend on a
//! checkout with `cargo add lapilli-compute --path ../lapilli`, or on a repository with `--git URL`.
//!
//! # Features
//!
//! - `build`: the module `build`, with which a build script compiles GLSL and generates typed launchers.
//! - `check`: the module `check` and the command `lapilli-check`, which test the built-in kernels on a user's GPU.
//! - `fault`: fault injection, such as a lost device, through `DeviceBuilder::fault` or `LAPILLI_FAULT`.
//! - `fft`: Fourier transforms and convolution, in the module `fft`.
//! - `from-source` (default): compiles the built-in kernels with shaderc. Without it, the build needs only Rust, and
//!   uses the SPIR-V that `scripts/package` has written into the checkout.
//! - `glsl`: kernels compiled at run time, in the module `glsl`.
//! - `image`: kernels for photographs, in the module `image`.
//! - `ml`: kernels for neural networks, in the module `ml`.
//! - `profile`: the time of each dispatch and transfer as a table or a timeline, through `Device::profile` or
//!   `LAPILLI_PROFILE`. It also labels commands for debuggers.

// Generated launchers refer to `::lapilli`, inside this crate as well as outside it.
extern crate self as lapilli;

mod adapter;
mod buffer;
#[cfg(feature = "build")]
pub mod build;
mod cache;
mod caps;
#[cfg(feature = "check")]
pub mod check;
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
#[cfg(any(feature = "fft", feature = "image", feature = "ml"))]
mod kit;
mod launch;
mod lists;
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
/// To use its derive macros without depending on it directly, add `#[bytemuck(crate = "lapilli::bytemuck")]`.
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
#[doc = include_str!("../docs/configuration.md")]
#[doc = include_str!("../docs/graphs.md")]
#[doc = include_str!("../docs/errors.md")]
#[doc = include_str!("../docs/raw.md")]
#[doc = include_str!("../docs/ml.md")]
#[doc = include_str!("../docs/matmul.md")]
#[doc = include_str!("../docs/attention.md")]
#[doc = include_str!("../docs/convolution.md")]
#[doc = include_str!("../docs/tuning.md")]
#[doc = include_str!("../docs/recurrent.md")]
#[doc = include_str!("../docs/reductions.md")]
#[doc = include_str!("../docs/indexing.md")]
#[doc = include_str!("../docs/programs.md")]
#[doc = include_str!("../docs/frameworks.md")]
struct Guides;

#[cfg(all(doctest, feature = "fft"))]
#[doc = include_str!("../docs/fft.md")]
struct FftGuide;

#[cfg(all(doctest, feature = "image"))]
#[doc = include_str!("../docs/image.md")]
struct ImageGuide;

#[cfg(all(doctest, feature = "ml", feature = "profile"))]
#[doc = include_str!("../docs/profiling.md")]
struct ProfilingGuide;
