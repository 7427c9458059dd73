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
//! The crate includes the result with `mod shaders { include!(concat!(env!("OUT_DIR"), "/shaders.rs")); }`. For a file
//! `saxpy.comp`, that module has a static `SAXPY` with the SPIR-V, and a module `saxpy` with these items:
//!
//! | Item | What it is |
//! | --- | --- |
//! | `Kernel` | `Kernel::new(device, variants…, constants)`, and `kernel.launch(stream, buffers, push)` |
//! | `Buffers` | A `View` or `ViewMut` for each binding, in an `Option` if it is optional |
//! | `Push` | The push constants that follow the `LapilliLaunch` |
//! | `Constants` | The specialization constants, whose `Default` is the shader's |
//!
//! An item is omitted if the kernel has nothing to put in it. Directives in the `.comp` file's comments control the
//! rest:
//!
//! - `// @variants WEIGHT: f32 f16` compiles the file once for each word, with `WEIGHT_F32` or `WEIGHT_F16` defined.
//!   Several such lines give every combination. If the choice changes the kernel's interface, each word gets its own
//!   launcher, such as `saxpy_f32` and `saxpy_f16`. Otherwise the words become an enum that `Kernel::new` takes.
//! - `// @element x: half::f16` sets the Rust type of a buffer's elements. `any` makes it a type parameter.
//! - `// @shares gemm: Buffers Constants Push` moves those types into a module `gemm`, so that one value serves every
//!   shader that has the line. `Buffers` and `Constants` get the union of those shaders' fields, matched by name, and
//!   each kernel uses only its own. `Push`, or a shared struct within it, must be identical in all the shaders.
//! - `// @target vulkan1.3` compiles the file to SPIR-V 1.6.
//!
//! `@element` and `@shares` may also appear in a file that the shader includes.
//!
//! The generated statics assert that their SPIR-V meets the safety requirement of `Module::new`. So the shaders' author
//! must ensure that they are valid with every specialization constant that is set on them, and that any assembly is
//! valid.

// This crate's own build script includes this folder too, so it may import only `compiler` and `reflect` from the
// crate.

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

/// A folder of shaders. Its GLSL (`.comp`) and SPIR-V assembly (`.spvasm`) files are compiled, and its subfolders are
/// ignored.
#[derive(Clone, Debug)]
#[must_use = "nothing is compiled until `generate`"]
pub struct Shaders {
    folder: PathBuf,
    compiler: Compiler,
    out_dir: Option<PathBuf>,
}

impl Shaders {
    /// Selects a folder. A relative path starts at the crate's root.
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

    /// Writes the launchers to `<name>.rs`, and the SPIR-V into a folder `<name>` beside it. The output refers to no
    /// other path, so the two can be moved or shipped together. It also passes the compiler's warnings to Cargo, with
    /// the files to watch for changes.
    ///
    /// # Errors
    /// Reports the first shader that does not compile or cannot be bound, with its file and line.
    pub fn generate(self, name: &str) -> Result<(), Error> {
        let out = self.out_dir.or_else(|| env::var_os("OUT_DIR").map(PathBuf::from));
        let out = out.ok_or_else(|| Error::new(name, None, "OUT_DIR is not set, and no `out_dir` was given"))?;
        if !is_identifier(name) {
            return Err(Error::new(name, None, "the name of the output must be an identifier"));
        }
        let files: Vec<_> =
            sources(&self.folder)?.iter().map(|path| Compiled::new(&self.compiler, path)).collect::<Result<_, _>>()?;
        let variants = || files.iter().flat_map(|file| &file.variants);

        // If a watched path does not exist, Cargo reruns the script at every build.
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

/// The folder's shader files, sorted by name. Hidden files, which editors and archivers leave behind, are skipped.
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
