//! One source file, compiled once for each of its variants.

use super::names::{identifier, snake};
use crate::compiler::{self, Compiler, Failure, Job, Source, is_identifier};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const MAX_VARIANTS: usize = 1024;

pub struct Compiled {
    /// The path, for error messages.
    pub file: String,
    /// The file's stem in snake case.
    pub stem: String,
    pub axes: Vec<Axis>,
    /// One for each combination of words, with the last axis changing fastest.
    pub variants: Vec<Variant>,
    pub elements: Vec<StatedElement>,
    /// For each type that a `// @shares module: Type Type` directive names, the module.
    pub shares: BTreeMap<String, String>,
}

/// A `// @variants NAME: word word` directive.
pub struct Axis {
    pub name: String,
    pub words: Vec<String>,
}

/// A `// @element buffer: type` directive.
pub struct StatedElement {
    pub file: String,
    pub line: u32,
    pub buffer: String,
    /// `None` for `any`.
    pub rust: Option<String>,
}

pub struct Variant {
    /// The stem, followed by the variant's word on each axis.
    pub name: String,
    /// For each axis, the index of the variant's word.
    pub choices: Vec<usize>,
    pub spirv: Vec<u8>,
    pub warnings: String,
    /// The source, and the files that it includes.
    pub files: Vec<PathBuf>,
}

impl Compiled {
    pub fn new(compiler: &Compiler, path: &Path) -> Result<Self, Failure> {
        let (file, text) = (path.display().to_string(), compiler::read(path)?);
        let source = Source { name: &file, path: Some(path), text: &text };
        let stem = snake(&path.file_stem().unwrap_or_default().to_string_lossy());
        let job = if path.extension().is_some_and(|kind| kind == "spvasm") { Job::Assemble } else { Job::Compile };
        let axes = axes(&source)?;

        let variant = |choices: Vec<usize>| {
            let (mut name, mut compiler) = (stem.clone(), compiler.clone());
            for (axis, &choice) in axes.iter().zip(&choices) {
                name = format!("{name}_{}", snake(&axis.words[choice]));
                compiler = compiler.define(format!("{}_{}", axis.name, axis.words[choice].to_ascii_uppercase()), "1");
            }
            let output = compiler.run(job, &source).map_err(|failure| match axes.is_empty() {
                true => failure,
                false => Failure { log: format!("{failure}\nin the variant `{name}`"), ..failure },
            })?;
            let (spirv, warnings) = (output.artifact.as_binary_u8().to_vec(), output.artifact.get_warning_messages());
            Ok(Variant { name, choices, spirv, warnings, files: output.files })
        };
        let variants: Vec<_> = combinations(&axes).into_iter().map(variant).collect::<Result<_, _>>()?;

        // Included files are searched too, because a header that declares bindings also holds their directives.
        let (mut stated, mut shared) = (Vec::new(), BTreeMap::new());
        for path in variants.iter().flat_map(|variant| &variant.files).collect::<BTreeSet<_>>() {
            let (name, text) = (path.display().to_string(), compiler::read(path)?);
            let source = Source { name: &name, path: Some(path), text: &text };
            stated.extend(elements(&source)?);
            shared.extend(shares(&source)?);
        }
        Ok(Self { file, stem, axes, variants, elements: stated, shares: shared })
    }
}

fn combinations(axes: &[Axis]) -> Vec<Vec<usize>> {
    axes.iter().fold(vec![Vec::new()], |heads, axis| {
        heads.iter().flat_map(|head| (0..axis.words.len()).map(move |choice| [head, &[choice][..]].concat())).collect()
    })
}

fn axes(source: &Source) -> Result<Vec<Axis>, Failure> {
    let (mut axes, mut count) = (Vec::new(), 1usize);
    for (line, directive) in source.directives("variants") {
        let fail = |reason: &str| Err(Failure::new(source.name, Some(line), reason));
        let (name, words) = directive.split_once(':').unwrap_or_default();
        let (name, words): (_, Vec<_>) = (name.trim(), words.split_whitespace().map(str::to_owned).collect());
        count = count.saturating_mul(words.len());
        if !is_identifier(name) || words.is_empty() || !words.iter().all(|word| is_identifier(&format!("_{word}"))) {
            return fail("expected `// @variants NAME: word word …`");
        } else if words.iter().map(|word| word.to_ascii_uppercase()).collect::<BTreeSet<_>>().len() < words.len() {
            return fail("a word is there twice");
        } else if count > MAX_VARIANTS {
            return fail(&format!("a file may have {MAX_VARIANTS} variants"));
        }
        axes.push(Axis { name: name.to_owned(), words });
    }
    Ok(axes)
}

fn elements(source: &Source) -> Result<Vec<StatedElement>, Failure> {
    let parse = |(line, directive): (u32, &str)| match directive.split_once(':') {
        Some((buffer, rust)) if is_identifier(buffer.trim()) && !rust.trim().is_empty() => {
            let rust = Some(rust.trim().to_owned()).filter(|rust| rust != "any");
            Ok(StatedElement { file: source.name.to_owned(), line, buffer: snake(buffer), rust })
        }
        _ => Err(Failure::new(source.name, Some(line), "expected `// @element buffer: type`")),
    };
    source.directives("element").map(parse).collect()
}

fn shares(source: &Source) -> Result<Vec<(String, String)>, Failure> {
    let mut shares = Vec::new();
    for (line, directive) in source.directives("shares") {
        let (module, types) = directive.split_once(':').unwrap_or_default();
        if !is_identifier(module.trim()) || types.trim().is_empty() || !types.split_whitespace().all(is_identifier) {
            return Err(Failure::new(source.name, Some(line), "expected `// @shares module: Type Type …`"));
        }
        shares.extend(types.split_whitespace().map(|name| (name.to_owned(), identifier(&snake(module)))));
    }
    Ok(shares)
}
