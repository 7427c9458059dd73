//! Generates text with a Llama-style language model, entirely on the device.
//!
//! ```text
//! scripts/run generate "What is the capital of France?"
//! scripts/run generate --raw --tokens 16 "The capital of Japan is"
//! scripts/run generate --quantize q8_0 --temperature 0.8 --seed 1 "Write a short poem."
//! scripts/run generate --random 135m --check
//! ```
//!
//! `decoder.rs`, `layer.rs` and `matrix.rs` are the files that use lapilli, so start reading there.

#[path = "../common/mod.rs"]
mod common;

// The tests include this file as a module, and use its parts.
pub(crate) mod chat;
pub(crate) mod check;
pub(crate) mod checkpoint;
pub(crate) mod command;
pub(crate) mod config;
pub(crate) mod continuation;
pub(crate) mod decoder;
pub(crate) mod files;
pub(crate) mod hub;
pub(crate) mod layer;
pub(crate) mod matrix;
pub(crate) mod options;
pub(crate) mod quantize;
pub(crate) mod random;
pub(crate) mod reference;
pub(crate) mod text;
pub(crate) mod weights;

use std::io;
use std::process::ExitCode;

use lapilli::Device;

use self::command::Command;
use self::options::Options;

fn main() -> ExitCode {
    common::main(run)
}

fn run(options: &Options) -> anyhow::Result<()> {
    let device = Device::builder().allow_software(true).build()?;
    Command { options, device: &device, output: &mut io::stdout(), log: &mut io::stderr() }.run()
}
