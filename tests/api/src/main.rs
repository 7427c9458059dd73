//! Prints a line for each public item in the file of rustdoc's JSON that the argument names.

use std::collections::{BTreeSet, HashSet};
use std::error::Error;

/// Traits that no program on stable Rust can name. `Send` and the other automatic ones are part of the API.
const UNSTABLE: [&str; 3] = ["::Freeze for ", "::StructuralPartialEq for ", "::UnsafeUnpin for "];

fn main() -> Result<(), Box<dyn Error>> {
    let json = std::env::args_os().nth(1).ok_or("usage: lapilli-api FILE")?;
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    let (mut trait_impls, mut lines) = (HashSet::new(), BTreeSet::new());
    for item in api.items() {
        let line = item.to_string();
        if line.starts_with("impl") && line.contains(" for ") {
            trait_impls.insert(item.id());
        }
        let is_trait_method =
            line.starts_with("pub fn") && item.parent_id().is_some_and(|id| trait_impls.contains(&id));
        if !is_trait_method && !UNSTABLE.iter().any(|name| line.contains(name)) {
            lines.insert((subject(&line).to_owned(), line));
        }
    }
    lines.iter().for_each(|(_, line)| println!("{line}"));
    Ok(())
}

/// The path that a line is about. In that order, moving a method to another file changes nothing.
fn subject(line: &str) -> &str {
    let start = line.rfind(" for ").unwrap_or(0);
    let path = line[start..].find("lapilli").map_or(line, |at| &line[start + at..]);
    path.split([' ', '(']).next().unwrap_or(path)
}
