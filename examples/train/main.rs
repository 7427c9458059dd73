//! Trains a two-layer network to tell apart the arms of a spiral, on a small tensor back end of its own.
//!
//! ```text
//! scripts/run train
//! LAPILLI_VERBOSE=1 scripts/run train              # shows what the tuner tries
//! LAPILLI_DUMP_DIR=kernels scripts/run train       # keeps the generated GLSL
//! ```
//!
//! `fusion.rs` generates kernels, `product.rs` tunes one, and `training.rs` records a step and replays it.

#[path = "../common/mod.rs"]
mod common;

// The tests include this file as a module, and use its parts.
pub(crate) mod adam;
pub(crate) mod backend;
pub(crate) mod expr;
pub(crate) mod fusion;
pub(crate) mod network;
pub(crate) mod product;
pub(crate) mod program;
pub(crate) mod spiral;
pub(crate) mod tensor;
pub(crate) mod training;

use std::io;
use std::process::ExitCode;

use lapilli::Device;

use self::training::Options;

fn main() -> ExitCode {
    common::main(run)
}

fn run(options: &Options) -> anyhow::Result<()> {
    let device = Device::builder().allow_software(true).build()?;
    training::train(&device, options, &mut io::stdout())
}
