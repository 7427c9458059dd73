//! Imports point one way: down the table of layers in `docs/architecture.md`, and down the parts of the queue. The kernel
//! libraries and the plug-ins use only the public API.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

const ARCHITECTURE: &str = include_str!("../docs/architecture.md");
const ROOT: &str = include_str!("../src/lib.rs");

/// The modules that could be a crate of their own.
const LIBRARIES: [&str; 4] = ["ml", "fft", "image", "kit"];
/// The only private items that the libraries may use: generic utilities that know nothing of a device.
const UTILITIES: [&str; 2] = ["cache::Lru", "sync::lock"];
/// The modules that give the public handles their crate-private methods and fields.
const HANDLES: [&str; 6] = ["buffer", "device", "kernel", "stream", "ticket", "transfer"];
/// The parts of `src/queue`, the highest first.
const QUEUE_PARTS: [&str; 5] = ["scheduling", "health", "timing", "encoding", "threading"];

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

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

/// A file's code on one line, without its comments and its unit tests, which may name anything.
fn code(source: &str) -> String {
    let lines = source.lines().map(str::trim).filter(|line| !line.starts_with("//"));
    lines.take_while(|&line| line != "mod tests {" && line != "#![cfg(test)]").collect::<Vec<_>>().join(" ")
}

/// Each file of a module under `src`, with its code.
fn sources(module: &str) -> Vec<(PathBuf, String)> {
    let files = files(&in_checkout("src").join(module));
    assert!(!files.is_empty(), "`{module}` has no source");
    files.into_iter().map(|file| (file.clone(), code(&fs::read_to_string(file).unwrap()))).collect()
}

/// The paths that follow `prefix` in some code. A group gives a path for each member, up to any group nested in it.
fn imports(code: &str, prefix: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for tree in code.split(prefix).skip(1) {
        let mut depth = 0;
        for item in tree.split(';').next().unwrap().split(',') {
            let mut pieces = item.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
            if depth <= 1 {
                paths.extend(pieces.find(|path| !path.is_empty()).map(str::to_owned));
            }
            depth += item.matches('{').count() as i32 - item.matches('}').count() as i32;
            if !tree.starts_with('{') {
                break;
            }
        }
    }
    paths
}

fn first_segment(path: &str) -> &str {
    words(path).next().unwrap_or_default()
}

/// The module that exports `name` at the crate's root, if one does.
fn exporter_of(name: &str) -> Option<&'static str> {
    let mut exports = ROOT.split("pub use ").skip(1).map(|rest| rest.split(';').next().unwrap());
    exports.find(|export| words(export.rsplit("::").next().unwrap()).any(|word| word == name)).map(first_segment)
}

/// The module that a path from the crate's root leads into.
fn module_of(path: &str) -> &str {
    exporter_of(first_segment(path)).unwrap_or(first_segment(path))
}

fn is_public(path: &str) -> bool {
    let name = first_segment(path);
    exporter_of(name).is_some() || ROOT.contains(&format!("pub mod {name};"))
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

/// Asserts that none of `layers`, which are modules in `folder`, imports one that is listed before it.
fn assert_imports_point_down(folder: &str, prefix: &str, layers: &[&str]) {
    let mut upward = Vec::new();
    for (rank, layer) in layers.iter().enumerate() {
        for (file, code) in sources(&format!("{folder}{layer}")) {
            let higher = imports(&code, prefix).into_iter().filter(|path| layers[..rank].contains(&module_of(path)));
            upward.extend(higher.map(|path| format!("{} uses `{path}`", file.display())));
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn no_module_imports_a_higher_one() {
    assert_imports_point_down("", "crate::", &layers());
}

#[test]
fn the_queue_has_no_import_cycle() {
    assert_imports_point_down("queue/", "crate::queue::", &QUEUE_PARTS);
    for part in QUEUE_PARTS {
        let mut siblings = BTreeMap::new();
        for (file, code) in sources(&format!("queue/{part}")) {
            // An import through the exports of a `mod.rs` would hide which file it leads to.
            let (across, within) = (imports(&code, "crate::queue::"), imports(&code, "super::"));
            let is_direct = across.iter().all(|path| QUEUE_PARTS.contains(&first_segment(path)))
                && within.iter().all(|path| path.starts_with(char::is_lowercase));
            assert!(is_direct && !code.contains("super::super"), "{} imports through a `mod.rs`", file.display());
            siblings.insert(file.file_stem().unwrap().to_str().unwrap().to_owned(), within);
        }
        // Repeatedly remove a file that imports none of the remaining ones. Only a cycle stops that.
        let is_leaf = |paths: &[String], all: &BTreeMap<String, _>| {
            !paths.iter().any(|path| all.contains_key(first_segment(path)))
        };
        while let Some((leaf, _)) = siblings.iter().find(|(_, paths)| is_leaf(paths, &siblings)) {
            siblings.remove(&leaf.clone());
        }
        assert!(siblings.is_empty(), "these files of `{part}` are in a cycle or import one: {:?}", siblings.keys());
    }
}

#[test]
fn the_kernel_libraries_import_only_public_items() {
    let is_allowed = |path: &str| is_public(path) || first_segment(path) == "kit" || UTILITIES.contains(&path);
    for (file, code) in LIBRARIES.into_iter().flat_map(sources) {
        let private: Vec<_> = imports(&code, "crate::").into_iter().filter(|path| !is_allowed(path)).collect();
        assert!(private.is_empty(), "{} uses {private:?}", file.display());
    }
}

/// The check is by name, so it skips a member whose name the libraries also declare.
#[test]
fn the_kernel_libraries_use_no_private_member_of_a_handle() {
    let libraries: Vec<_> = LIBRARIES.into_iter().flat_map(sources).collect();
    let handles: Vec<_> = HANDLES.into_iter().flat_map(sources).collect();
    let declarations = handles.iter().flat_map(|(_, code)| code.split("pub(crate) ").skip(1));
    let mut members: BTreeSet<_> =
        declarations.filter_map(|rest| words(rest).find(|word| !["unsafe", "fn", "struct"].contains(word))).collect();
    let declares =
        |code: &str, name: &str| code.contains(&format!("fn {name}")) || code.contains(&format!(" {name}: "));
    members.retain(|name| !libraries.iter().any(|(_, code)| declares(code, name)));
    assert!(members.contains("copy_bytes"), "the handles' private members were not found: {members:?}");

    for (file, code) in &libraries {
        let code = code.replace(" .", ".");
        let used: Vec<_> = code.split('.').skip(1).map(first_segment).filter(|name| members.contains(name)).collect();
        assert!(used.is_empty(), "{} uses {used:?}", file.display());
        // Every internal part of a device is behind this field.
        let reaches_in = code.contains("device.shared") || code.contains("device().shared");
        assert!(!reaches_in, "{} uses `Device::shared`", file.display());
    }
}

/// A plug-in is a crate of its own, so the compiler hides private items from it. That leaves two ways around the API.
#[test]
fn the_plug_ins_use_neither_the_unstable_feature_nor_lapillis_files() {
    for plugin in ["integrations/ggml", "integrations/onnxruntime"].map(in_checkout) {
        let manifest = fs::read_to_string(plugin.join("Cargo.toml")).unwrap();
        assert!(!words(&manifest).any(|word| word == "unstable"), "{} enables `unstable`", plugin.display());
        for file in files(&plugin.join("src")) {
            let code = code(&fs::read_to_string(&file).unwrap());
            assert!(!code.contains("../src/") && !code.contains("../glsl/"), "{} includes lapilli's", file.display());
        }
    }
}

/// `packHalf2x16` truncates on RADV, which no driver that runs these tests would show.
#[test]
fn shaders_round_to_f16_only_through_the_shared_header() {
    let (glsl, mut callers) = (in_checkout("glsl"), Vec::new());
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
    assert_eq!(imports(&code(source), "crate::"), ["a::", "b::", "Stream", "c::X"]);
    assert_eq!(
        ["Stream", "raw::address", "stream::Recorder", "queue::Queue"].map(is_public),
        [true, true, false, false]
    );
    assert_eq!(["Stream", "Limit", "queue"].map(module_of), ["stream", "caps", "queue"]);
}
