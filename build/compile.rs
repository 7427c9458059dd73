//! GLSL to SPIR-V, with includes and variants.
//!
//! `#include <name>` looks in the include folder, and `#include "name"` beside the including file
//! first. A line `// @variants WEIGHT: f32 f16` compiles the file once for each word, with
//! `WEIGHT_F32` or `WEIGHT_F16` defined, as the shaders `<file>_f32` and `<file>_f16`. Several such
//! lines give every combination.

use shaderc::{CompileOptions, EnvVersion, IncludeType, ResolvedInclude, ShaderKind, TargetEnv};
use std::{
    fs,
    path::{Path, PathBuf},
};

/// Includes nested deeper than this are taken for a cycle.
const MAX_INCLUDE_DEPTH: usize = 32;

/// One compiled variant of a source file.
#[derive(Debug)]
pub struct Shader {
    /// A lower-case identifier.
    pub name: String,
    pub spirv: Vec<u8>,
    pub warnings: String,
}

#[derive(Clone)]
struct Variant {
    name: String,
    defines: Vec<String>,
}

/// Errors are text for the build log, and start with the file and line where there is one.
pub struct Compiler {
    shaderc: shaderc::Compiler,
    includes: PathBuf,
}

impl Compiler {
    pub fn new(includes: &Path) -> Result<Self, String> {
        let shaderc = shaderc::Compiler::new().map_err(|error| format!("shaderc: {error}"))?;
        Ok(Self { shaderc, includes: includes.to_owned() })
    }

    /// Compiles the GLSL (`.comp`) and SPIR-V assembly (`.spvasm`) files of a folder, in the order of their names.
    pub fn compile_folder(&self, folder: &Path) -> Result<Vec<Shader>, String> {
        let mut paths = fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>())
            .map_err(|error| format!("{}: {error}", folder.display()))?;
        paths.retain(|path| path.extension().is_some_and(|kind| kind == "comp" || kind == "spvasm"));
        paths.sort();

        let mut shaders = Vec::<Shader>::new();
        for path in paths {
            let source = read(&path)?;
            for variant in variants(&path, &source)? {
                if shaders.iter().any(|shader| shader.name == variant.name) {
                    return Err(format!("{}: a second shader is named `{}`", path.display(), variant.name));
                }
                shaders.push(self.compile(&path, &source, variant)?);
            }
        }
        Ok(shaders)
    }

    fn compile(&self, path: &Path, source: &str, Variant { name, defines }: Variant) -> Result<Shader, String> {
        // No optimization: it strips the names that reflection reports, and every driver optimizes again.
        let mut options = CompileOptions::new().map_err(|error| format!("shaderc: {error}"))?;
        options.set_target_env(TargetEnv::Vulkan, EnvVersion::Vulkan1_2 as u32);
        options.set_include_callback(|name, kind, from, depth| self.include(name, kind, Path::new(from), depth));
        defines.iter().for_each(|define| options.add_macro_definition(define, Some("1")));

        let file = path.to_string_lossy();
        let result = if path.extension().is_some_and(|kind| kind == "spvasm") {
            self.shaderc.assemble(source, Some(&options))
        } else {
            self.shaderc.compile_into_spirv(source, ShaderKind::Compute, &file, "main", Some(&options))
        };
        match result {
            Ok(output) => {
                Ok(Shader { name, spirv: output.as_binary_u8().to_vec(), warnings: output.get_warning_messages() })
            }
            Err(shaderc::Error::CompilationError(_, messages)) => Err(format!("{messages}in the shader `{name}`")),
            Err(error) => Err(format!("{file}: {error}")),
        }
    }

    fn include(&self, name: &str, kind: IncludeType, from: &Path, depth: usize) -> Result<ResolvedInclude, String> {
        if depth > MAX_INCLUDE_DEPTH {
            return Err(format!("`{name}` is included more than {MAX_INCLUDE_DEPTH} levels deep"));
        }
        let beside = from.with_file_name(name);
        let path = if kind == IncludeType::Relative && beside.is_file() { beside } else { self.includes.join(name) };
        Ok(ResolvedInclude { content: read(&path)?, resolved_name: path.to_string_lossy().into_owned() })
    }
}

/// Reads a source file, less the byte-order mark that some editors add and glslang rejects.
fn read(path: &Path) -> Result<String, String> {
    let text = fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn variants(path: &Path, source: &str) -> Result<Vec<Variant>, String> {
    let is_word =
        |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let stem = path.file_stem().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    if !is_word(&stem) || stem.starts_with(|first: char| first.is_ascii_digit()) {
        return Err(format!("{}: a shader's file name must be an identifier", path.display()));
    }

    let mut variants = vec![Variant { name: stem, defines: Vec::new() }];
    for (line, number) in source.lines().zip(1..) {
        let Some(directive) = line.trim().strip_prefix("// @variants") else { continue };
        let (axis, values) = directive.trim().split_once(':').unwrap_or_default();
        if !is_word(axis) || values.trim().is_empty() || !values.split_whitespace().all(is_word) {
            return Err(format!("{}:{number}: error: expected `// @variants NAME: word word …`", path.display()));
        }
        let extend = |Variant { name, defines }: Variant| {
            values.split_whitespace().map(move |value| Variant {
                name: format!("{name}_{}", value.to_ascii_lowercase()),
                defines: [defines.as_slice(), &[format!("{axis}_{}", value.to_ascii_uppercase())]].concat(),
            })
        };
        variants = variants.into_iter().flat_map(extend).collect();
    }
    Ok(variants)
}
