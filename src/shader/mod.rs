//! From SPIR-V to pipelines: reflection, specialization, and one pipeline for each set of constants.

mod constant;
mod interface;
mod outline;
mod pipeline;
mod program;
mod spirv;
mod values;

pub use constant::Constant;
pub use interface::{Binding, BindingKind, LaunchHeader, MAX_BINDINGS, MAX_PUSH_SIZE};
pub use pipeline::Pipeline;
pub use program::Program;
