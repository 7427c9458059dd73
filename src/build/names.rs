//! Converts the names in a shader to Rust identifiers.

use std::collections::BTreeSet;

/// Rust's keywords in every edition, including the reserved ones.
const KEYWORDS: &str = "Self abstract as async await become box break const continue crate do dyn else enum extern \
    false final fn for gen if impl in let loop macro match mod move mut override priv pub ref return self static \
    struct super trait true try type typeof unsafe unsized use virtual where while yield";

/// Converts to `snake_case`, keeping only ASCII letters and digits.
pub fn snake(name: &str) -> String {
    let chars: Vec<_> = name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    let mut spaced = String::new();
    for (i, &c) in chars.iter().enumerate() {
        let ends_acronym = chars.get(i + 1).is_some_and(char::is_ascii_lowercase);
        if c.is_ascii_uppercase() && i > 0 && (!chars[i - 1].is_ascii_uppercase() || ends_acronym) {
            spaced.push('_');
        }
        spaced.push(c.to_ascii_lowercase());
    }
    let words: Vec<_> = spaced.split('_').filter(|word| !word.is_empty()).collect();
    if words.is_empty() { "unnamed".to_owned() } else { words.join("_") }
}

/// Converts to `CamelCase`.
pub fn camel(name: &str) -> String {
    snake(name).split('_').map(|word| word[..1].to_ascii_uppercase() + &word[1..]).collect()
}

/// Makes a valid identifier, by adding an underscore before a leading digit or after a keyword.
pub fn identifier(name: &str) -> String {
    match name {
        _ if name.starts_with(|first: char| first.is_ascii_digit()) => format!("_{name}"),
        _ if KEYWORDS.split_whitespace().any(|keyword| keyword == name) => format!("{name}_"),
        _ => name.to_owned(),
    }
}

/// A set of identifiers that must be distinct.
#[derive(Default)]
pub struct Scope(BTreeSet<String>);

impl Scope {
    pub fn with(taken: &[&str]) -> Self {
        Self(taken.iter().map(|&name| name.to_owned()).collect())
    }

    /// Adds `name` as an identifier and returns it, with as many trailing underscores as make it unique.
    pub fn add(&mut self, name: &str) -> String {
        let mut name = identifier(name);
        while !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_found_in_every_style() {
        let names = ["XPackets", "ONE_TILE", "headSize", "Term10", "my kernel-2", "_é_"];
        assert_eq!(names.map(snake), ["x_packets", "one_tile", "head_size", "term10", "my_kernel_2", "unnamed"]);
        assert_eq!(names.map(camel), ["XPackets", "OneTile", "HeadSize", "Term10", "MyKernel2", "Unnamed"]);
    }

    #[test]
    fn a_scope_gives_identifiers_that_differ() {
        let mut scope = Scope::with(&["device"]);
        let names = ["type", "type", "8x8", "device", "x"].map(|name| scope.add(name));
        assert_eq!(names, ["type_", "type__", "_8x8", "device_", "x"]);
    }
}
