//! For a build script: compiles a folder of GLSL, and generates a typed launcher for each kernel.
//!
//! ```no_run
//! // build.rs
//! use lapilli::build::{Error, Shaders};
//! use lapilli::glsl::Compiler;
//!
//! fn main() -> Result<(), Error> {
//!     let compiler = Compiler::new().include_dir("shaders/include").constant("TILE", 16u32);
//!     Shaders::new("shaders").compiler(compiler).generate("shaders")
//! }
//! ```
//!
//! The crate then has `mod shaders { include!(concat!(env!("OUT_DIR"), "/shaders.rs")); }`. For a file
//! `saxpy.comp` that holds the static `SAXPY`, which is its SPIR-V, and a module `saxpy` with:
//!
//! | Item | What it is |
//! | --- | --- |
//! | `Kernel` | `Kernel::new(device, variants…, constants)`, and `kernel.launch(stream, buffers, push)` |
//! | `Buffers` | A `View` or `ViewMut` for each binding, in an `Option` if it is optional |
//! | `Push` | The push constants that follow the `LapilliLaunch` |
//! | `Constants` | The specialization constants, whose `Default` is the shader's |
//!
//! What a kernel does not have is left out. Comment lines in the `.comp` file say more:
//!
//! - `// @variants WEIGHT: f32 f16` compiles it once for each word, with `WEIGHT_F32` or `WEIGHT_F16` defined.
//!   Several such lines give every combination. A choice that changes the interface gives launchers of their own,
//!   `saxpy_f32` and `saxpy_f16`. Any other becomes an enum, which `Kernel::new` takes.
//! - `// @element x: half::f16` states the Rust type of a buffer's elements. With `any` it is a type parameter.
//! - `// @shares gemm: Buffers Constants Push` moves those types into a module `gemm`, so that one value serves all the
//!   shaders that have the line. `Buffers` and `Constants` get the fields of all of them, matched by name, and each
//!   kernel takes its own. `Push`, or a struct within it, must be the same in all.
//! - `// @target vulkan1.3` compiles it to SPIR-V 1.6.
//!
//! `@element` and `@shares` may also stand in a file that the shader includes.
//!
//! The statics vouch for their SPIR-V as `Module::new` asks. The shaders' author must see to it that they are valid
//! with the specialization constants that they are given, and that any assembly is valid.

// This crate's own build script compiles this folder too, so of the crate it uses only `compiler` and `reflect`.

#![forbid(unsafe_code)]

mod family;
mod launcher;
mod layout;
mod names;
mod shared;
mod signature;
mod source;
mod structs;
mod types;

pub use crate::compiler::Failure as Error;

use crate::compiler::{Compiler, Macro, is_identifier};
use source::Compiled;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// A folder of shaders: its GLSL (`.comp`) and SPIR-V assembly (`.spvasm`) files, but not its subfolders.
#[derive(Clone, Debug)]
#[must_use = "nothing is compiled until `generate`"]
pub struct Shaders {
    folder: PathBuf,
    compiler: Compiler,
    out_dir: Option<PathBuf>,
}

impl Shaders {
    /// A relative path starts at the crate's root.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), compiler: Compiler::new(), out_dir: None }
    }

    /// Sets the macros, constants and includes.
    pub fn compiler(self, compiler: Compiler) -> Self {
        Self { compiler, ..self }
    }

    /// Writes into this folder instead of Cargo's `OUT_DIR`.
    pub fn out_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { out_dir: Some(folder.into()), ..self }
    }

    /// Writes the launchers to `<name>.rs` and the SPIR-V into the folder `<name>` beside it. The two name no other
    /// path, so they can be moved or shipped together. Tells Cargo the compiler's warnings, and which files to watch.
    ///
    /// # Errors
    /// The first shader that does not compile or cannot be bound, with its file and line.
    pub fn generate(self, name: &str) -> Result<(), Error> {
        let out = self.out_dir.or_else(|| env::var_os("OUT_DIR").map(PathBuf::from));
        let out = out.ok_or_else(|| Error::new(name, None, "OUT_DIR is not set, and no `out_dir` was given"))?;
        if !is_identifier(name) {
            return Err(Error::new(name, None, "the name of the output must be an identifier"));
        }
        let files: Vec<_> =
            sources(&self.folder)?.iter().map(|path| Compiled::new(&self.compiler, path)).collect::<Result<_, _>>()?;
        let variants = || files.iter().flat_map(|file| &file.variants);

        // Cargo would run the script at every build for a path that does not exist.
        let folders = self.compiler.folders.iter().chain([&self.folder]).filter(|folder| folder.exists());
        for path in folders.chain(variants().flat_map(|variant| &variant.files)).collect::<BTreeSet<_>>() {
            println!("cargo::rerun-if-changed={}", path.display().to_string().replace('\n', " "));
        }
        for warning in variants().flat_map(|variant| variant.warnings.lines()).collect::<BTreeSet<_>>() {
            println!("cargo::warning={warning}");
        }

        let constants = self.compiler.macros.iter().filter_map(|(name, value)| match *value {
            Macro::Constant(scalar, bits) => Some((name.as_str(), scalar, bits)),
            Macro::Text(_) => None,
        });
        let code = launcher::file(name, constants, &files)?;
        let binaries = out.join(name);
        fs::create_dir_all(&binaries).map_err(|error| Error::new(binaries.display(), None, error))?;
        variants().try_for_each(|variant| write(&binaries.join(format!("{}.spv", variant.name)), &variant.spirv))?;
        write(&binaries.with_extension("rs"), code.as_bytes())
    }
}

/// In the order of their names. Hidden files are those that editors and archivers leave.
fn sources(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut paths = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>())
        .map_err(|error| Error::new(folder.display(), None, error))?;
    paths.retain(|path| path.extension().is_some_and(|kind| kind == "comp" || kind == "spvasm"));
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    if paths.is_empty() { Err(Error::new(folder.display(), None, "it has no `.comp` file")) } else { Ok(paths) }
}

fn write(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    fs::write(path, bytes).map_err(|error| Error::new(path.display(), None, error))
}
