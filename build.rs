//! Puts the SPIR-V and the launchers of each folder of `glsl/` into `OUT_DIR`.
//!
//! With the feature `from-source`, it compiles the shaders with the code of `lapilli::build`. Without it, it copies the
//! output that `scripts/package` put in `spirv/`. Each folder's output has a stamp, which ties it to the sources.

#![allow(dead_code, reason = "the library uses the rest of these modules")]

#[cfg(feature = "from-source")]
#[path = "src/build/mod.rs"]
mod build;
#[cfg(feature = "from-source")]
#[path = "src/compiler.rs"]
mod compiler;
#[path = "src/ml/ids/glsl.rs"]
mod glsl;
#[path = "src/ml/ids/mod.rs"]
mod ids;
#[cfg(feature = "from-source")]
#[path = "src/reflect/mod.rs"]
mod reflect;

use std::error::Error;
use std::hash::Hasher;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs, io};
use twox_hash::XxHash64;

/// The folders of `glsl/` that hold shaders, and whether this build needs them.
const FOLDERS: [(&str, bool); 6] = [
    ("core", true),
    ("fft", cfg!(feature = "fft")),
    ("image", cfg!(feature = "image")),
    ("ml", cfg!(feature = "ml")),
    ("test", true),
    ("throughput", true),
];

/// The flag that `strided.glsl` adds to a tensor's type id if each of the tensor's vec4s is one aligned load.
const ALIGNED_VEC4: u32 = 128;

/// The numbers that a folder's kernels and their Rust code must agree on. Each becomes a macro in the GLSL, and a
/// `const` among the launchers.
const CONSTANTS: &[(&str, &str, u32)] = &[
    // The most complex `f32` points that one invocation holds in registers.
    ("fft", "MAX_HELD", 32),
    // The roots of unity that are stored for the odd factor of each stage's radix.
    ("fft", "ODD_ROOTS", 8),
    // The shared memory sizes of the two fixed-size variants, which Metal needs.
    ("fft", "SMALL_TILE_BYTES", 16 << 10),
    ("fft", "LARGE_TILE_BYTES", 32 << 10),
    // The floats of shared memory in `shared_pixels.glsl`.
    ("image", "SHARED_FLOATS", 4096),
    // The most shapes and brush points in a mask. `mask.comp` keeps a bit for each, in one word per invocation.
    ("image", "MAX_MASK_STEPS", 4096),
    // The most experts that a workgroup can route among, or group rows by.
    ("ml", "MAX_EXPERTS", 1024),
    ("ml", "ALIGNED_VEC4", ALIGNED_VEC4),
    // The flag that `walk.glsl` adds to the access constant of an input that is broadcast along its rows.
    ("ml", "BROADCAST_ROWS", 512),
    // The most invocations of `conv_depthwise.comp` that may divide the rows of one window among them.
    ("ml", "DEPTHWISE_SLICES", 8),
    // The words of push constants that `elementwise.comp` has for its shape and its strides.
    ("ml", "LAYOUT_WORDS", 22),
    // The entries that a workgroup sorts in shared memory, and the most invocations that it has.
    ("ml", "SORT_TILE_LEN", 1024),
    ("ml", "SORT_WORKGROUP", 256),
    // The rows that an invocation of `indexed_combine.comp` reduces to two.
    ("ml", "SEGMENT_CHUNK", 32),
    // The channels and the positions in a tile of `short_conv.comp`.
    ("ml", "CONV_TILE_CHANNELS", 32),
    ("ml", "CONV_TILE_POSITIONS", 64),
    // The padding modes of `pad.comp`.
    ("ml", "BORDER_CONSTANT", 0),
    ("ml", "BORDER_EDGE", 1),
    ("ml", "BORDER_REFLECT", 2),
    ("ml", "BORDER_WRAP", 3),
    // The kinds of sequence that `generate.comp` writes.
    ("ml", "SEQUENCE_CONSTANT", 0),
    ("ml", "SEQUENCE_RANGE", 1),
    ("ml", "SEQUENCE_UNIFORM", 2),
    ("ml", "SEQUENCE_NORMAL", 3),
];

/// Everything that the output depends on, except shaderc itself.
const SOURCES: [&str; 6] = ["build.rs", "glsl", "src/build", "src/compiler.rs", "src/ml/ids", "src/reflect"];

const SHIPPED: &str = "spirv";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    run().inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    println!("cargo::rerun-if-changed=glsl");
    let sources = digest(Path::new("."), &SOURCES)?;
    for (name, _) in FOLDERS.into_iter().filter(|&(_, needed)| needed) {
        let output = Output { name, sources };
        // Remove the old output, or the SPIR-V of a deleted shader would be shipped.
        if out.join(name).exists() {
            fs::remove_dir_all(out.join(name))?;
        }
        #[cfg(feature = "from-source")]
        output.compile(&out)?;
        #[cfg(not(feature = "from-source"))]
        output
            .copy_shipped(&out)
            .map_err(|cause| format!("{cause}. Turn on lapilli-compute's default feature, `from-source`."))?;
    }
    if cfg!(feature = "ml") {
        let header = glsl::standalone(Path::new("glsl/ml"), "tensor.glsl")?;
        fs::write(out.join("tensor.glsl"), header.replace("ALIGNED_VEC4", &format!("{ALIGNED_VEC4}u")))?;
    }
    Ok(())
}

/// The output for one folder of shaders: `NAME.rs`, `NAME/*.spv` and `NAME.stamp`.
struct Output {
    name: &'static str,
    /// The digest of [`SOURCES`].
    sources: u64,
}

impl Output {
    #[cfg(feature = "from-source")]
    fn compile(&self, out: &Path) -> Result<()> {
        let name = self.name;
        let mut compiler = compiler::Compiler::new().include_dir("glsl/include");
        if name == "ml" {
            compiler = compiler.include_dir("glsl/ml").include("ids.glsl", glsl::ids());
            compiler = compiler.include("quant_formats.glsl", glsl::quant_formats());
        }
        for &(_, constant, value) in CONSTANTS.iter().filter(|&&(folder, ..)| folder == name) {
            compiler = compiler.constant(constant, value);
        }
        match build::Shaders::new(Path::new("glsl").join(name)).compiler(compiler).generate(name) {
            Ok(()) => fs::write(out.join(name).with_extension("stamp"), self.stamp(out)?)?,
            // The shipped stamp matches, so these exact sources have compiled before, and this shaderc is too old.
            Err(error) if self.copy_shipped(out).is_ok() => {
                let cause = error.log.lines().next().unwrap_or_default();
                println!(
                    "cargo::warning=using the shipped SPIR-V, as this shaderc cannot compile glsl/{name}: {cause}"
                );
            }
            Err(error) if error.log.contains("extension not supported") => {
                return Err(format!("{error}\nlapilli's kernels need shaderc 2025.3 or later").into());
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn copy_shipped(&self, out: &Path) -> Result<()> {
        let (name, shipped) = (self.name, Path::new(SHIPPED));
        let stamp = fs::read_to_string(shipped.join(name).with_extension("stamp"))
            .map_err(|_| "this copy of lapilli has no shipped SPIR-V, which its scripts/package makes")?;
        println!("cargo::rerun-if-changed={SHIPPED}");
        if self.stamp(shipped).ok() != Some(stamp) {
            return Err(format!("{SHIPPED}/{name} is damaged, or its sources have changed since it was made").into());
        }
        fs::create_dir_all(out.join(name))?;
        // Not `fs::copy`, which would keep a read-only source's permissions, and so fail the next build.
        for file in files(shipped, &[name, &format!("{name}.rs"), &format!("{name}.stamp")])? {
            fs::write(out.join(&file), fs::read(shipped.join(&file))?)?;
        }
        Ok(())
    }

    /// Computes the stamp of the copy of this output in `folder`.
    fn stamp(&self, folder: &Path) -> io::Result<String> {
        let output = digest(folder, &[self.name, &format!("{}.rs", self.name)])?;
        Ok(format!("version 1, sources {:016x}, output {output:016x}", self.sources))
    }
}

/// A hash of the names and contents of files, which is the same on every system and with either kind of line end.
fn digest(root: &Path, paths: &[&str]) -> io::Result<u64> {
    let mut hasher = XxHash64::with_seed(0);
    for file in files(root, paths)? {
        let mut bytes = fs::read(root.join(&file))?;
        if !file.ends_with(".spv") {
            bytes.retain(|&byte| byte != b'\r');
        }
        hasher.write(format!("{file} {}\n", bytes.len()).as_bytes());
        hasher.write(&bytes);
    }
    Ok(hasher.finish())
}

/// The files at and below `paths`, sorted and relative to `root`. Hidden files, which editors leave behind, are
/// skipped.
fn files(root: &Path, paths: &[&str]) -> io::Result<Vec<String>> {
    let (mut pending, mut found): (Vec<_>, _) = (paths.iter().map(|&path| path.to_owned()).collect(), Vec::new());
    while let Some(path) = pending.pop() {
        if !root.join(&path).is_dir() {
            found.push(path);
            continue;
        }
        for entry in fs::read_dir(root.join(&path))? {
            let name = entry?.file_name();
            pending.extend(name.to_str().filter(|name| !name.starts_with('.')).map(|name| format!("{path}/{name}")));
        }
    }
    found.sort();
    Ok(found)
}
