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
//! Compiling takes place on the calling thread, and holds no lock that a stream or another compilation needs. Nothing
//! is cached by its text: keep the [`Module`] or its kernels for as long as they are wanted.

pub use crate::compiler::Compiler;

use crate::compiler::{Failure, Job, Source};
use crate::device::Device;
use crate::error::{Error, Result};
use crate::kernel::Module;
use shaderc_rs::CompilationArtifact;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

/// The characters of a name that go into a file's.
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

    /// Compiles a source and loads it on a device. If the device has a
    /// [`dump_dir`](crate::DeviceBuilder::dump_dir), this first [dumps](Self::dump) it there.
    ///
    /// # Errors
    /// Those of [`compile`](Self::compile) and of [`Module::new`].
    ///
    /// # Safety
    /// As for [`Module::new`]. Plain GLSL meets that, unless a specialization constant is then given a value that the
    /// source could not have had, such as zero for a divisor in the size of an array.
    pub unsafe fn module(&self, device: &Device, name: &str, source: &str) -> Result<Module> {
        if let Some(folder) = &device.shared.dump_dir
            && let Err(error @ Error::System { .. }) = self.dump(name, source, folder)
        {
            device.shared.gpu.log.warn(format_args!("{error}"));
        }
        // SAFETY: the same promise.
        unsafe { Module::new(device, name, &self.compile(name, source)?) }
    }

    /// The source with its includes and macros expanded.
    ///
    /// # Errors
    /// As for [`compile`](Self::compile).
    pub fn preprocess(&self, name: &str, source: &str) -> Result<String> {
        Ok(self.artifact(Job::Preprocess, name, source)?.as_text())
    }

    /// The SPIR-V that a source compiles to, as assembly.
    ///
    /// # Errors
    /// As for [`compile`](Self::compile).
    pub fn disassemble(&self, name: &str, source: &str) -> Result<String> {
        Ok(self.artifact(Job::Disassemble, name, source)?.as_text())
    }

    /// Writes a source into a folder as a `.comp` file, and returns its path. Beside it go the expanded source
    /// (`.glsl`), the SPIR-V (`.spv`) and its disassembly (`.spvasm`).
    ///
    /// The files are named by the letters and digits of `name` and a hash, so they are always directly in the folder,
    /// and different sources of one name are kept apart.
    ///
    /// # Errors
    /// [`Error::System`] if a file cannot be written. [`Error::Compile`] comes after the source has been written.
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
