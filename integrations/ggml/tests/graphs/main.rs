//! The plug-in through ggml's public API, against ggml's CPU back end.

#[path = "../../../../tests/common/child.rs"]
mod child;
#[path = "../common/mod.rs"]
mod common;

mod fusions;
mod ggml;
mod harness;
mod loading;
mod memory;
mod operations;
mod placement;
