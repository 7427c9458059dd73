//! From SPIR-V to pipelines: specialization, and one pipeline for each set of constants.

#[cfg(feature = "fft")]
mod flatten;
mod float_controls;
mod float_modes;
mod metal;
mod pipeline;
mod program;
mod statistics;
mod variants;

pub use crate::reflect::constant::{Constant, ConstantValue};
pub use crate::reflect::interface::{Binding, BindingKind, LaunchHeader, MAX_BINDINGS, MAX_PUSH_SIZE, OFFSET_BINDINGS};
pub use pipeline::Pipeline;
pub use program::Program;
pub use statistics::Statistic;
pub use variants::Evictor;
