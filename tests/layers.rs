//! Imports point one way: down the table of layers in `docs/architecture.md`.

use std::fs;
use std::path::{Path, PathBuf};

const ARCHITECTURE: &str = include_str!("../docs/architecture.md");
const ROOT: &str = include_str!("../src/lib.rs");

/// The modules in the table, the highest first.
fn layers() -> Vec<&'static str> {
    let rows = ARCHITECTURE.lines().skip_while(|line| !line.starts_with("| Layer")).take_while(|line| !line.is_empty());
    rows.flat_map(|row| row.split('|').nth(2).unwrap().split('`').skip(1).step_by(2)).collect()
}

/// The files of a module, whose path is given with no extension.
fn files(module: &Path) -> Vec<PathBuf> {
    match fs::read_dir(module) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(Some(module.with_extension("rs")).filter(|file| file.is_file())),
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The names at the crate's root that a file uses. Its comments and its unit tests may name anything.
fn imports(source: &str) -> Vec<String> {
    let code = source.lines().map(str::trim).filter(|line| !line.starts_with("//"));
    let code: Vec<_> = code.take_while(|&line| line != "mod tests {" && line != "#![cfg(test)]").collect();
    let mut names = Vec::new();
    for path in code.join(" ").split("crate::").skip(1) {
        let mut depth = 0;
        for item in path.split(';').next().unwrap().split(',') {
            if depth <= 1 {
                names.extend(words(item).next().map(str::to_owned));
            }
            depth += item.matches('{').count() as i32 - item.matches('}').count() as i32;
            if !path.starts_with('{') {
                break;
            }
        }
    }
    names
}

/// The module that a name at the root is, or is exported from.
fn module_of(name: &str) -> &str {
    let exports = ROOT.split("pub use ").skip(1).map(|rest| rest.split(';').next().unwrap());
    let mut exports = exports.filter(|export| words(export).any(|word| word == name));
    exports.next().and_then(|export| words(export).next()).unwrap_or(name)
}

#[test]
fn the_table_has_every_module_once() {
    let declared =
        ROOT.lines().filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'));
    let (mut declared, mut listed) = (declared.collect::<Vec<_>>(), layers());
    declared.sort_unstable();
    listed.sort_unstable();
    assert_eq!(declared, listed);
}

#[test]
fn no_module_imports_a_higher_one() {
    let (layers, mut upward) = (layers(), Vec::new());
    for (rank, module) in layers.iter().enumerate() {
        let files = files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module));
        assert!(!files.is_empty(), "`{module}` has no source");
        for file in files {
            let names = imports(&fs::read_to_string(&file).unwrap());
            let higher = names.iter().filter(|name| layers[..rank].contains(&module_of(name)));
            upward.extend(higher.map(|name| format!("{} uses `{name}`", file.display())));
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

/// `packHalf2x16` truncates on RADV, which no driver that runs these tests would show.
#[test]
fn shaders_round_to_f16_only_through_the_shared_header() {
    let (glsl, mut callers) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("glsl"), Vec::new());
    let mut folders = vec![glsl.clone()];
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
            } else if words(&fs::read_to_string(&path).unwrap()).any(|word| word == "packHalf2x16") {
                callers.push(path);
            }
        }
    }
    assert_eq!(callers, [glsl.join("include").join("ieee.glsl")]);
}

#[test]
fn an_import_is_seen_in_any_form() {
    let source = "use crate::a::{x, y};\nuse crate::{\nb::{x, y},\nStream,\n};\n/// crate::x\nfn f(_: crate::c::X, y: Y) {}\n\
                  mod tests {\nuse crate::x;\n}";
    assert_eq!(imports(source), ["a", "b", "Stream", "c"]);
    assert_eq!(["Stream", "Limit", "queue"].map(module_of), ["stream", "caps", "queue"]);
}
