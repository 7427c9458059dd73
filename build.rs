//! Compiles each folder of `glsl/` to SPIR-V, and lists its shaders in `$OUT_DIR/<folder>.rs`.

#[path = "build/codegen.rs"]
mod codegen;
#[path = "build/compile.rs"]
mod compile;

use std::{env, error::Error, fs, path::Path, process::ExitCode};

/// The folders of `glsl/` that hold shaders, each with the feature that needs it.
const FOLDERS: [(&str, Option<&str>); 3] = [("core", None), ("ml", Some("CARGO_FEATURE_ML")), ("test", None)];

fn build() -> Result<(), Box<dyn Error>> {
    let out = env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?;
    let compiler = compile::Compiler::new(Path::new("glsl/include"))?;
    for (folder, feature) in FOLDERS {
        let sources = Path::new("glsl").join(folder);
        if feature.is_some_and(|feature| env::var_os(feature).is_none()) || !sources.is_dir() {
            continue;
        }
        let shaders = compiler.compile_folder(&sources)?;
        let binaries = Path::new(&out).join(folder);
        fs::create_dir_all(&binaries)?;
        for shader in &shaders {
            shader.warnings.lines().for_each(|warning| println!("cargo::warning={warning}"));
            fs::write(binaries.join(format!("{}.spv", shader.name)), &shader.spirv)?;
        }
        fs::write(binaries.with_extension("rs"), codegen::statics(folder, &shaders))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    println!("cargo::rerun-if-changed=glsl");
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
