//! Trains a two-layer network to classify points by the arm of a spiral that they lie on.
//!
//! ```text
//! scripts/run train
//! scripts/run train --show     # also prints the program, with what was fused
//! ```
//!
//! `network.rs` and `adamw.rs` write a training step as unfused operations. `training.rs` compiles the step, and runs
//! it for each batch.

#[path = "../common/mod.rs"]
mod common;

// The tests include this file as a module, and use its parts.
pub(crate) mod adamw;
pub(crate) mod network;
pub(crate) mod spiral;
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
