//! A back end for ggml on lapilli's public API, which unmodified llama.cpp loads through `GGML_BACKEND_PATH`.
//!
//! | Layer | Modules |
//! | --- | --- |
//! | ggml's function tables | `registry`, `device`, `backend` |
//! | Where a node runs | `execution`, `placement`, `host`, `programs`, `scratch` |
//! | Memory | `buffer`, `context` |
//! | One GPU's state | `gpu`, `fallbacks`, `inbox`, `transfers` |
//! | From ggml's nodes to lapilli's operations | `support`, `ops`, `operands`, `node` |
//! | Base | `boundary`, `library`, [`names`], [`ffi`], [`abi`], `sync` |
//!
//! Each module uses only those that come after it.
//!
//! The `extern "C"` functions rely on ggml's own contract: it passes the objects that the table came with, alive, and
//! ranges that lie within their tensors.

pub mod abi;
mod backend;
mod boundary;
mod buffer;
mod context;
mod device;
mod execution;
mod fallbacks;
pub mod ffi;
mod gpu;
mod host;
mod inbox;
mod library;
pub mod names;
mod node;
mod operands;
mod ops;
mod placement;
mod programs;
mod registry;
mod scratch;
mod support;
mod sync;
mod transfers;

use std::io::{self, Write};
use std::{panic, ptr};

/// The plug-in's entry point. It returns null, and says why on standard error, under a ggml that it does not fit.
#[unsafe(no_mangle)]
pub extern "C" fn ggml_backend_init() -> *mut ffi::Registry {
    let outcome = panic::catch_unwind(|| library::connect().map(|()| registry::get()));
    outcome.unwrap_or_else(|_| Err("a bug in the plug-in".to_owned())).unwrap_or_else(|reason| {
        _ = writeln!(io::stderr(), "lapilli: {reason}");
        ptr::null_mut()
    })
}
