//! Compiles GLSL to SPIR-V with shaderc. The build script includes this file too, so it may import only `reflect` from
//! the crate.

#![forbid(unsafe_code)]

use crate::reflect::constant::{ConstantValue, Scalar};
use shaderc::{CompilationArtifact, CompileOptions, EnvVersion, IncludeType, ResolvedInclude, ShaderKind, TargetEnv};
use shaderc_rs as shaderc;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{fmt, fs};

/// Includes that nest deeper than this are reported as a cycle.
const MAX_INCLUDE_DEPTH: usize = 32;

/// The built-in header. It must match this version of the runtime, so it takes precedence over any file of the same
/// name.
const HEADER: (&str, &str) = ("lapilli.glsl", include_str!("../glsl/include/lapilli.glsl"));

/// glslang rebuilds its symbol tables after its last compiler is dropped, so one is kept alive. Threads can share it.
static SHADERC: LazyLock<shaderc::Result<shaderc::Compiler>> = LazyLock::new(shaderc::Compiler::new);

/// The macros and includes for compiling GLSL, in a build script or at run time.
///
/// Each source is a compute shader with the entry point `main`. It is compiled for Vulkan 1.2, or for 1.3 if it has the
/// line `// @target vulkan1.3`. `#include <lapilli.glsl>` is always available.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Compiler {
    pub(crate) macros: BTreeMap<String, Macro>,
    pub(crate) folders: Vec<PathBuf>,
    texts: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub enum Macro {
    Text(String),
    Constant(Scalar, u32),
}

/// An error from building shaders. Both `Display` and `Debug` print the compiler's log, so it is readable when returned
/// from `main`.
pub struct Failure {
    pub(crate) file: String,
    pub(crate) line: Option<u32>,
    pub(crate) log: String,
}

pub struct Source<'a> {
    /// The source's name in error messages.
    pub name: &'a str,
    pub path: Option<&'a Path>,
    pub text: &'a str,
}

/// What to do with a source.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "build"), allow(dead_code, reason = "only build scripts assemble"))]
pub enum Job {
    Compile,
    Preprocess,
    Disassemble,
    /// The source is SPIR-V assembly.
    Assemble,
}

pub struct Output {
    pub artifact: CompilationArtifact,
    #[cfg_attr(not(feature = "build"), allow(dead_code, reason = "only build scripts watch files"))]
    pub files: Vec<PathBuf>,
}

/// The files that one compilation has opened, keyed by the labels under which glslang knows them.
type Files = RefCell<BTreeMap<String, PathBuf>>;

impl Compiler {
    /// A compiler with no macros, whose only include is `lapilli.glsl`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Defines a macro. The text must be a single line.
    pub fn define(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.macros.insert(name.into(), Macro::Text(text.into()));
        self
    }

    /// Defines a macro as a `bool`, `i32`, `u32` or `f32` literal with exactly this value. In a build script, the
    /// generated launchers also get it as a Rust `const`.
    pub fn constant<V: ConstantValue>(mut self, name: impl Into<String>, value: V) -> Self {
        self.macros.insert(name.into(), Macro::Constant(V::SCALAR, value.bits()));
        self
    }

    /// Supplies the text for `#include <name>`. It takes precedence over the include folders.
    pub fn include(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.texts.insert(name.into(), text.into());
        self
    }

    /// Appends a folder to the search path of `#include`. A quoted include is first looked for beside the including
    /// file.
    pub fn include_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folders.push(folder.into());
        self
    }

    pub(crate) fn run(&self, job: Job, source: &Source) -> Result<Output, Failure> {
        let fail = |reason: String| Failure::new(source.name, None, reason);
        let shaderc = SHADERC.as_ref().map_err(|error| fail(error.to_string()))?;
        let (name, text) = (label(source.name), checked(source.name, source.text)?);
        // Without a `#version` line, glslang prints thousands of lines to standard output before its error.
        if !matches!(job, Job::Assemble)
            && !text.split('#').skip(1).any(|rest| rest.trim_start().starts_with("version"))
        {
            return Err(Failure::new(source.name, Some(1), "a shader must start with a line such as `#version 460`"));
        }
        let files = Files::new(source.path.iter().map(|&path| (name.clone(), path.to_owned())).collect());

        // No optimization: it strips the names that reflection reports, and every driver optimizes again.
        let mut options = CompileOptions::new().map_err(|error| fail(error.to_string()))?;
        options.set_target_env(TargetEnv::Vulkan, source.target()? as u32);
        options.set_include_callback(|name, kind, from, depth| self.resolve(name, kind, from, depth, &files));
        for (name, value) in &self.macros {
            let value = value.to_string();
            if !is_identifier(name) || value.contains(['\0', '\n', '\r']) || value.ends_with('\\') {
                return Err(fail(format!("the macro {name:?} must be an identifier with a value of one line")));
            }
            options.add_macro_definition(name, Some(&value));
        }

        let options = Some(&options);
        let result = match job {
            Job::Compile => shaderc.compile_into_spirv(text, ShaderKind::Compute, &name, "main", options),
            Job::Preprocess => shaderc.preprocess(text, &name, "main", options),
            Job::Disassemble => shaderc.compile_into_spirv_assembly(text, ShaderKind::Compute, &name, "main", options),
            Job::Assemble => shaderc.assemble(text, options),
        };
        match result {
            Ok(artifact) => Ok(Output { artifact, files: files.take().into_values().collect() }),
            Err(shaderc::Error::CompilationError(_, log)) => {
                let (file, line) = first_error(&log).unwrap_or((&name, None));
                let file = match files.borrow().get(file) {
                    Some(path) => path.display().to_string(),
                    None if file == name => source.name.to_owned(),
                    None => file.to_owned(),
                };
                Err(Failure { file, line, log: log.trim_end().to_owned() })
            }
            Err(error) => Err(fail(error.to_string())),
        }
    }

    fn resolve(
        &self,
        name: &str,
        kind: IncludeType,
        from: &str,
        depth: usize,
        files: &Files,
    ) -> Result<ResolvedInclude, String> {
        let found = |name: &str, text: &str| match checked(name, text) {
            Ok(text) => Ok(ResolvedInclude { resolved_name: label(name), content: text.to_owned() }),
            Err(failure) => Err(failure.log),
        };
        if depth > MAX_INCLUDE_DEPTH {
            return Err(format!("`{name}` is included more than {MAX_INCLUDE_DEPTH} levels deep"));
        } else if name == HEADER.0 {
            return found(name, HEADER.1);
        }
        let beside = files.borrow().get(from).map(|from| from.with_file_name(name));
        let beside = beside.filter(|path| kind == IncludeType::Relative && path.is_file());
        if let (None, Some(text)) = (&beside, self.texts.get(name)) {
            return found(name, text);
        }
        let path = beside.or_else(|| self.folders.iter().map(|folder| folder.join(name)).find(|path| path.is_file()));
        let path = path.ok_or_else(|| format!("`{name}` is in none of the include folders {:?}", self.folders))?;
        let included = found(&path.display().to_string(), &read(&path).map_err(|failure| failure.log)?)?;
        files.borrow_mut().insert(included.resolved_name.clone(), path);
        Ok(included)
    }
}

impl Source<'_> {
    /// For each line that starts with `// @name`, the line's number and the rest of its text.
    pub fn directives(&self, name: &str) -> impl Iterator<Item = (u32, &str)> {
        (1..).zip(self.text.trim_start_matches('\u{feff}').lines()).filter_map(move |(number, line)| {
            let rest = line.trim().strip_prefix("//")?.trim_start().strip_prefix('@')?.strip_prefix(name)?;
            (!rest.starts_with(|next: char| next.is_alphanumeric())).then_some((number, rest.trim()))
        })
    }

    fn target(&self) -> Result<EnvVersion, Failure> {
        match self.directives("target").last() {
            None | Some((_, "vulkan1.2")) => Ok(EnvVersion::Vulkan1_2),
            Some((_, "vulkan1.3")) => Ok(EnvVersion::Vulkan1_3),
            Some((line, _)) => Err(Failure::new(self.name, Some(line), "the target must be vulkan1.2 or vulkan1.3")),
        }
    }
}

impl fmt::Display for Macro {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Text(ref text) => f.write_str(text),
            Self::Constant(Scalar::Bool, bits) => write!(f, "{}", bits != 0),
            Self::Constant(Scalar::U32, bits) => write!(f, "{bits}u"),
            Self::Constant(Scalar::I32, bits) => write!(f, "({})", bits.cast_signed()),
            // glslang parses a literal as a double, so printing the value as an `f64` preserves it exactly.
            Self::Constant(Scalar::F32, bits) => match f64::from(f32::from_bits(bits)) {
                value if value.is_finite() => write!(f, "({value:?})"),
                _ => write!(f, "uintBitsToFloat({bits:#x}u)"),
            },
        }
    }
}

impl Failure {
    pub(crate) fn new(file: impl fmt::Display, line: Option<u32>, reason: impl fmt::Display) -> Self {
        let place = line.map_or_else(|| file.to_string(), |line| format!("{file}:{line}"));
        Self { file: file.to_string(), line, log: format!("{place}: error: {reason}") }
    }
}

#[cfg_attr(not(feature = "build"), allow(dead_code, reason = "only build scripts see this type"))]
impl Failure {
    /// The file of the first error: a shader, a file that it includes, or a file that could not be read or written.
    pub fn file(&self) -> &str {
        &self.file
    }

    /// The line of the first error, counted from 1, if it has one.
    pub fn line(&self) -> Option<u32> {
        self.line
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.log)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

/// Reads a source file. Invalid UTF-8 is replaced, which is harmless because valid GLSL can have it only in comments.
pub fn read(path: &Path) -> Result<String, Failure> {
    let bytes = fs::read(path).map_err(|error| Failure::new(path.display(), None, error))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Strips a byte-order mark, which glslang rejects. Fails at a NUL character, at which shaderc would panic.
fn checked<'a>(name: &str, text: &'a str) -> Result<&'a str, Failure> {
    match (1..).zip(text.lines()).find(|(_, line)| line.contains('\0')) {
        Some((line, _)) => Err(Failure::new(label(name), Some(line), "a NUL character; the text must be UTF-8")),
        None => Ok(text.trim_start_matches('\u{feff}')),
    }
}

/// Escapes a name for glslang, which pastes it between the quotes of a `#line` directive.
fn label(name: &str) -> String {
    let escape = |c: char| if c == '"' || c.is_control() { format!("%{:02x}", u32::from(c)) } else { c.to_string() };
    if name.is_empty() { "unnamed".to_owned() } else { name.chars().map(escape).collect() }
}

/// The file and line of a log's first error.
fn first_error(log: &str) -> Option<(&str, Option<u32>)> {
    let place = log.lines().find_map(|line| Some(line.split_once(": error: ")?.0))?;
    let numbered = place.rsplit_once(':').and_then(|(file, line)| Some((file, Some(line.parse().ok()?))));
    Some(numbered.unwrap_or((place, None)))
}
