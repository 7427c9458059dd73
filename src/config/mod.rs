//! Settings from the builder, the environment and a file.
//!
//! Each source gives a [`Config`], in which any setting may be missing. The file's keys and the
//! variables' names both come from [`KEYS`], and their values pass through the same parsers.

#![forbid(unsafe_code)]

mod environment;
mod file;
mod folders;
mod json;
mod values;

pub use folders::cache_folder;

use crate::adapter::Selector;
use crate::caps::{Restriction, Row, TABLE};
use crate::error::Result;
use crate::fault::Fault;
use json::Value;
use std::path::PathBuf;
use std::time::Duration;

const MIN_RING_SIZE: u64 = 4 << 10;

/// Declares each setting once: its key, its type and its parser.
macro_rules! settings {
    ($($key:ident: $type:ty = $parse:expr,)*) => {
        const KEYS: &[&str] = &["limits", $(stringify!($key)),*];

        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Config {
            $(pub $key: Option<$type>,)*
            /// The restrictions of all sources apply together, because none can undo another.
            pub limits: Vec<Restriction>,
            /// The settings in force that came from the environment or the file.
            pub origins: Vec<Origin>,
        }

        impl Config {
            /// Parses one setting. `key` must be one of [`KEYS`].
            fn parse(&mut self, key: &str, value: &Value) -> Result<(), String> {
                match key {
                    $(stringify!($key) => self.$key = Some($parse(value)?),)*
                    _ => self.limits = values::limits(value)?,
                }
                Ok(())
            }

            /// Fills in the missing settings from a source of lower priority.
            fn over(mut self, mut weaker: Self) -> Self {
                $(match self.$key {
                    Some(_) => weaker.origins.retain(|origin| origin.key != stringify!($key)),
                    None => self.$key = weaker.$key,
                })*
                self.limits.extend(weaker.limits);
                self.origins.extend(weaker.origins);
                self
            }
        }
    };
}

settings! {
    device: Selector = values::selector,
    allow_software: bool = values::flag,
    device_entry: &'static Row = |value: &Value| row_named(&value.to_string()),
    pool_limit: u64 = values::size,
    spill_to_host: bool = values::flag,
    ring_size: u64 = |value| values::size(value).and_then(checked_ring_size),
    timeout: Duration = values::duration,
    tuning_budget: Duration = values::duration,
    cache: bool = values::flag,
    cache_dir: PathBuf = values::path,
    cache_size: u64 = values::size,
    dump_dir: PathBuf = values::path,
    profile: PathBuf = values::path,
    debug_labels: bool = values::flag,
    canary: bool = values::flag,
    fault: Vec<(Fault, u64)> = values::faults,
    validation: bool = values::flag,
    verbose: bool = values::flag,
}

/// Where a setting came from, for messages.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub key: &'static str,
    pub value: String,
    /// The variable's name or the file's path.
    pub source: String,
}

/// Which external sources of settings are read.
#[derive(Clone, Debug)]
pub struct Sources {
    pub environment: bool,
    pub file: bool,
    /// The file's path, if the program names one.
    pub path: Option<PathBuf>,
}

impl Config {
    /// Fills in the missing settings from the environment, and then from the file.
    pub fn complete(mut self, sources: &Sources) -> Result<Self> {
        let mut path = sources.path.clone();
        if sources.environment {
            let (config, named) = environment::read(std::env::vars_os())?;
            (self, path) = (self.over(config), path.or(named));
        }
        Ok(match path {
            _ if !sources.file => self,
            Some(path) => self.over(file::read(&path)?),
            None => self.over(file::read_default()?),
        })
    }

    fn set(&mut self, key: &'static str, value: &Value, source: &str) -> Result<(), String> {
        self.parse(key, value)?;
        self.origins.push(Origin { key, value: value.to_string(), source: source.to_owned() });
        Ok(())
    }
}

pub fn checked_ring_size(bytes: u64) -> Result<u64, String> {
    if bytes < MIN_RING_SIZE { Err(format!("it must be at least {MIN_RING_SIZE}, not {bytes}")) } else { Ok(bytes) }
}

pub fn row_named(name: &str) -> Result<&'static Row, String> {
    let names = || TABLE.iter().map(|row| row.name).collect::<Vec<_>>();
    TABLE.iter().find(|row| row.name == name).ok_or_else(|| unknown(name, &names()))
}

/// The name, if any, of which `word` is probably a misspelling.
fn nearest<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let distances = names.into_iter().map(|name| (strsim::osa_distance(&word, name), name));
    distances.filter(|&(distance, name)| distance <= (name.len() / 4).min(2)).min().map(|(_, name)| name)
}

fn unknown(word: &str, names: &[&str]) -> String {
    match nearest(word, names.iter().copied()) {
        Some(name) => format!("`{word}` is not known; did you mean `{name}`?"),
        None => format!("`{word}` is not one of {}", names.join(", ")),
    }
}
