//! Checks the plug-in's declarations, and a version's row in `abi::ABIS`, against the source of that version of ggml.
//!
//! It writes what the plug-in assumes as static assertions, and has the C compiler try them on ggml's headers.
//! `scripts/llama --check-headers FOLDER...` runs it. A version that has no row is tried with the nearest one.

mod assertions;

use lapilli_ggml::abi::{ABIS, Abi, Version};
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let mut status = ExitCode::SUCCESS;
    for folder in env::args_os().skip(1).map(PathBuf::from) {
        // llama.cpp and whisper.cpp have ggml in a folder of its own.
        let nested = folder.join("ggml");
        match check(if nested.is_dir() { &nested } else { &folder }) {
            Ok(verdict) => println!("{verdict}"),
            Err(error) => {
                eprintln!("{}: {error}", folder.display());
                status = ExitCode::FAILURE;
            }
        }
    }
    status
}

fn check(ggml: &Path) -> Result<String> {
    let version = version(ggml)?;
    let abi = ABIS.iter().rfind(|abi| *abi.versions.start() <= version).unwrap_or(&ABIS[0]);
    let failures = compile(ggml, abi)?;
    if !failures.is_empty() {
        return Err(format!("ggml {version} does not fit the row for {abi}:\n  {}", failures.join("\n  ")).into());
    }
    let advice = if abi.versions.contains(&version) { "" } else { ", but is not in the table yet" };
    Ok(format!("ggml {version} fits the row for {abi}{advice}"))
}

fn version(ggml: &Path) -> Result<Version> {
    let text = fs::read_to_string(ggml.join("CMakeLists.txt")).map_err(|error| format!("CMakeLists.txt: {error}"))?;
    let number = |part| text.split_once(&format!("set(GGML_VERSION_{part} "))?.1.split_once(')')?.0.parse().ok();
    match ["MAJOR", "MINOR", "PATCH"].map(number) {
        [Some(major), Some(minor), Some(patch)] => Ok(Version(major, minor, patch)),
        _ => Err("CMakeLists.txt does not set ggml's version".into()),
    }
}

/// Returns the compiler's errors.
fn compile(ggml: &Path, abi: &Abi) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let source = folder.path().join("check.c");
    fs::write(&source, [include_str!("signatures.c"), &assertions::write(abi)].concat())?;
    let mut compiler = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    compiler.args(["-std=gnu11", "-fsyntax-only", "-w"]).arg(source).env("LC_ALL", "C");
    let output = compiler.arg("-I").arg(ggml.join("include")).arg("-I").arg(ggml.join("src")).output()?;
    let log = String::from_utf8_lossy(&output.stderr);
    let errors: Vec<_> = log.lines().filter_map(|line| Some(line.split_once("error: ")?.1.to_owned())).collect();
    if errors.is_empty() && !output.status.success() {
        return Err(format!("the compiler failed: {log}").into());
    }
    Ok(errors)
}
