//! Kernels compiled from GLSL text at run time.
//!
//! ```
//! use lapilli::{Arg, Device, glsl::Compiler};
//!
//! let source = "#version 460
//!     layout(binding = 0) buffer X { float x[]; };
//!     void main() { x[gl_WorkGroupID.x] = FORMULA(x[gl_WorkGroupID.x]); }
//! ";
//! let device = Device::builder().allow_software(true).build()?;
//! let compiler = Compiler::new().define("FORMULA", "abs");
//! // SAFETY: the source is plain GLSL with no specialization constants.
//! let kernel = unsafe { compiler.module(&device, "abs", source)? }.kernel("main", &[])?;
//!
//! let stream = device.stream();
//! let mut x = stream.upload(&[-1.0f32, 2.0])?;
//! // SAFETY: each of the two workgroups touches its own element.
//! unsafe { stream.launch(&kernel).args(&[Arg::write(&mut x)]).dispatch(2)? };
//! assert_eq!(stream.to_vec(&x)?, [1.0, 2.0]);
//! # Ok::<(), lapilli::Error>(())
//! ```
//!
//! Compilation runs on the calling thread, and blocks neither streams nor other compilations. There is no cache by
//! source text, so keep the [`Module`] or its kernels for as long as you need them.

pub use crate::compiler::Compiler;

use crate::compiler::{Failure, Job, Source};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::kernel::Module;
use shaderc_rs::CompilationArtifact;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

/// The most characters of a shader's name that go into the name of its dump.
const MAX_STEM: usize = 64;

impl Compiler {
    /// Compiles a source to SPIR-V. The name appears in errors, and warnings go to `tracing`.
    ///
    /// # Errors
    /// [`Error::Compile`], with the file and line.
    pub fn compile(&self, name: &str, source: &str) -> Result<Vec<u8>> {
        let artifact = self.artifact(Job::Compile, name, source)?;
        if artifact.get_num_warnings() > 0 {
            tracing::warn!("{}", artifact.get_warning_messages().trim_end());
        }
        Ok(artifact.as_binary_u8().to_vec())
    }

    /// Compiles a source and loads it on a device. If the device has a [`dump_dir`](crate::DeviceBuilder::dump_dir),
    /// the source is first [dumped](Self::dump) there.
    ///
    /// # Errors
    /// The errors of [`compile`](Self::compile) and of [`Module::new`].
    ///
    /// # Safety
    /// As for [`Module::new`]. Plain GLSL meets the requirement, unless a specialization constant is later set to a
    /// value that would not have compiled, such as a zero divisor in the size of an array.
    pub unsafe fn module(&self, device: &Device, name: &str, source: &str) -> Result<Module> {
        if let Some(folder) = &device.shared.dump_dir
            && let Err(error @ Error::System { .. }) = self.dump(name, source, folder)
        {
            device.shared.gpu.log.warn(format_args!("{error}"));
        }
        // SAFETY: the caller meets the same requirement.
        unsafe { Module::new(device, name, &self.compile(name, source)?) }
    }

    /// Returns the source with its includes and macros expanded.
    ///
    /// # Errors
    /// As for [`compile`](Self::compile).
    pub fn preprocess(&self, name: &str, source: &str) -> Result<String> {
        Ok(self.artifact(Job::Preprocess, name, source)?.as_text())
    }

    /// Compiles a source, and returns its SPIR-V as assembly text.
    ///
    /// # Errors
    /// As for [`compile`](Self::compile).
    pub fn disassemble(&self, name: &str, source: &str) -> Result<String> {
        Ok(self.artifact(Job::Disassemble, name, source)?.as_text())
    }

    /// Writes a source into `folder` as a `.comp` file, and returns that file's path. It also writes the expanded
    /// source (`.glsl`), the SPIR-V (`.spv`) and the disassembly (`.spvasm`) beside it.
    ///
    /// The file names consist of the letters and digits of `name` and a hash. So the files are always directly in
    /// `folder`, and different sources with the same name do not overwrite each other.
    ///
    /// # Errors
    /// [`Error::System`] if a file cannot be written. On [`Error::Compile`], the `.comp` file has already been written.
    pub fn dump(&self, name: &str, source: &str, folder: impl AsRef<Path>) -> Result<PathBuf> {
        let (folder, expanded) = (folder.as_ref(), self.preprocess(name, source));
        let mut hasher = DefaultHasher::new();
        (name, source, expanded.as_ref().ok()).hash(&mut hasher);
        let stem: String =
            name.chars().take(MAX_STEM).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        let path = folder.join(format!("{stem}-{:016x}.comp", hasher.finish()));

        let write = |extension: &str, bytes: &[u8]| {
            let path = path.with_extension(extension);
            fs::create_dir_all(folder)
                .and_then(|()| fs::write(&path, bytes))
                .map_err(|error| Error::system("dumping a shader", format_args!("{}: {error}", path.display())))
        };
        write("comp", source.as_bytes())?;
        write("glsl", expanded?.as_bytes())?;
        write("spv", &self.compile(name, source)?)?;
        write("spvasm", self.disassemble(name, source)?.as_bytes())?;
        Ok(path)
    }

    fn artifact(&self, job: Job, name: &str, text: &str) -> Result<CompilationArtifact> {
        let _span = tracing::debug_span!("glsl", shader = name).entered();
        match self.run(job, &Source { name, path: None, text }) {
            Ok(output) => Ok(output.artifact),
            Err(Failure { file, line, log }) => Err(Error::Compile { file, line, log }),
        }
    }
}
