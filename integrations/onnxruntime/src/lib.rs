//! An execution provider on lapilli's public API, which unmodified ONNX Runtime 1.24 and later loads as a plug-in.
//!
//! | Layer | Modules |
//! | --- | --- |
//! | ONNX Runtime's function tables | `factory`, `provider`, `compute`, `allocator`, `transfer` |
//! | One GPU's state | `gpu`, `memory` |
//! | Which nodes run together, and their programs | `subgraph`, `caches`, `partition` |
//! | From ONNX's nodes to lapilli's operations | `ops`, `lower` |
//! | Base | `boundary`, `ort`, `graph` |
//!
//! Each module uses only those that come after it.
//!
//! The `extern` functions rely on ONNX Runtime's own contract: it passes the objects that the table came with, alive,
//! and pointers that are valid for the call.

mod allocator;
mod boundary;
mod caches;
mod compute;
mod factory;
mod gpu;
mod graph;
mod lower;
mod memory;
mod ops;
mod ort;
mod partition;
mod provider;
mod subgraph;
mod transfer;

pub use ops::operator_table;

use ort::{api, tables};
use std::ffi::c_char;

/// The plug-in's entry point.
///
/// # Safety
/// The arguments are those of `CreateEpApiFactoriesFn` in ONNX Runtime's C API.
#[unsafe(no_mangle)]
unsafe extern "system" fn CreateEpFactories(
    _registered_name: *const c_char,
    base: *const tables::ApiBase,
    logger: *const api::Logger,
    factories: *mut *mut tables::Factory,
    capacity: usize,
    count: *mut usize,
) -> api::Status {
    // SAFETY: the pointers are valid, and `factories` has room for `capacity` entries.
    unsafe {
        *count = 0;
        if let Err(status) = api::connect(&*base) {
            return status;
        }
        #[cfg(windows)]
        pin_library();
        if capacity > 0 {
            (*factories, *count) = (factory::new(ort::Log::new(logger)), 1);
        }
    }
    api::OK
}

/// # Safety
/// The factory came from [`CreateEpFactories`], and is not used again.
#[unsafe(no_mangle)]
unsafe extern "system" fn ReleaseEpFactory(factory: *mut tables::Factory) -> api::Status {
    // SAFETY: by the caller's promise.
    unsafe { factory::release(factory) };
    api::OK
}

/// Keeps this library loaded until the process ends. `build.rs` says why.
#[cfg(windows)]
fn pin_library() {
    use std::ffi::c_void;
    const PIN: u32 = 1;
    const FROM_ADDRESS: u32 = 4;
    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn GetModuleHandleExW(flags: u32, address: *const c_void, module: *mut *mut c_void) -> i32;
    }
    // SAFETY: the address lies in this library, and the handle has a place to go.
    unsafe { GetModuleHandleExW(PIN | FROM_ADDRESS, pin_library as *const c_void, &mut std::ptr::null_mut()) };
}
