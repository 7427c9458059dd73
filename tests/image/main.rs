//! The `image` kernels against references in f64, and against Pillow and SciPy.

#[path = "../common/mod.rs"]
mod common;

mod blur;
mod formats;
mod harness;
mod maps;
mod picture;
mod reference;
mod resize;
mod tiles;
