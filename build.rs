//! Compiles each folder of `glsl/` to SPIR-V and launchers, with the files of `lapilli::build`.

#![allow(dead_code, reason = "the library uses the rest of these modules")]

#[path = "src/build/mod.rs"]
mod build;
#[path = "src/compiler.rs"]
mod compiler;
#[path = "src/reflect/mod.rs"]
mod reflect;

use std::{env, path::Path};

/// The folders of `glsl/` that hold shaders, each with the feature that needs it.
const FOLDERS: [(&str, Option<&str>); 6] = [
    ("core", None),
    ("fft", Some("CARGO_FEATURE_FFT")),
    ("image", Some("CARGO_FEATURE_IMAGE")),
    ("ml", Some("CARGO_FEATURE_ML")),
    ("test", None),
    ("throughput", None),
];

fn main() -> Result<(), build::Error> {
    for (folder, feature) in FOLDERS {
        let sources = Path::new("glsl").join(folder);
        if feature.is_none_or(|feature| env::var_os(feature).is_some()) && sources.is_dir() {
            let compiler = build::Compiler::new().include_dir("glsl/include");
            build::Shaders::new(sources).compiler(compiler).generate(folder)?;
        }
    }
    Ok(())
}
