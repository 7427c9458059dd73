//! Any file gives settings, or an error that names the file. Variables go through the same parsers of values.

#![no_main]

#[path = "../../../src/adapter.rs"]
mod adapter;
#[path = "../../../src/caps/mod.rs"]
mod caps;
#[path = "../../../src/config/mod.rs"]
mod config;
#[path = "../../../src/error.rs"]
mod error;
#[path = "../../../src/fault/mod.rs"]
mod fault;
#[path = "../../../src/names.rs"]
mod names;

use config::{Config, Sources};
use std::{env, fs, process};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let name = format!("lapilli-fuzz-{}.json", process::id());
    let path = env::temp_dir().join(&name);
    fs::write(&path, bytes).unwrap();
    let result = Config::default().complete(&Sources { environment: false, file: true, path: Some(path.clone()) });
    fs::remove_file(path).unwrap();
    match result {
        Ok(config) => assert!(config.limits.iter().all(|limit| limit.checked().is_ok())),
        Err(error) => assert!(error.to_string().contains(&name), "{error}"),
    }
});
