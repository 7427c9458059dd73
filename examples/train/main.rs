//! Trains a two-layer network to tell apart the arms of a spiral, on a small tensor back end of its own.
//!
//! ```text
//! scripts/run train
//! LAPILLI_VERBOSE=1 scripts/run train              # shows what the tuner tries
//! LAPILLI_DUMP_DIR=kernels scripts/run train       # keeps the generated GLSL
//! ```
//!
//! `fusion.rs` generates kernels, `product.rs` tunes one, and `training.rs` records a step and replays it.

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

use clap::Parser;
use lapilli::Device;

use self::training::Options;

fn main() -> ExitCode {
    let options = match Options::try_parse() {
        Ok(options) => options,
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => {
            eprint!("{error}");
            return ExitCode::FAILURE;
        }
    };
    match run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: &Options) -> anyhow::Result<()> {
    let device = Device::builder().allow_software(true).build()?;
    training::train(&device, options, &mut io::stdout())
}
