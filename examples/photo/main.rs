//! Edits a photograph, or an array of numbers, on the GPU. `docs/image.md` has examples.

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/npy.rs"]
mod npy;

mod arguments;
mod command;
mod files;
mod local;
mod options;
mod scene;

fn main() -> std::process::ExitCode {
    common::main(|options| command::run(&lapilli::Device::builder().allow_software(true).build()?.stream(), options))
}
