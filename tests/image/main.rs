//! The `image` kernels against references in f64, and against Pillow and SciPy.

#[path = "../common/mod.rs"]
mod common;

mod blur;
mod data;
mod editing;
mod errors;
mod extremes;
mod formats;
mod full_edit;
mod geometry;
mod harness;
mod maps;
mod peers;
mod picture;
mod reference;
mod refusals;
mod resize;
mod restore;
mod stages;
mod tiles;
