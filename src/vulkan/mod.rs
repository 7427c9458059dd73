//! The loader, the instance and the logical device: the handles that every other object is made from.

mod atomics;
mod debug;
mod device_fault;
mod disguise;
mod gpu;
mod instance;
mod loader;
mod matrices;
mod physical;
mod pipeline_cache;
mod report;
mod subgroups;
mod units;
mod validation;
mod words;

pub use debug::with_c_name;
pub use gpu::Gpu;
pub use instance::{Instance, Owner};
pub use physical::Physical;
pub use pipeline_cache::{CacheData, Compiled};
pub use report::{FloatControls, ORDINARY_MEMORY};
pub use validation::{MessageHandler, ValidationMessage};
pub use words::HostWords;

use std::ffi::CStr;
use std::sync::Mutex;

/// Held while an instance or a device is made or destroyed. Loaders and drivers load and unload
/// libraries in those calls, and NVIDIA's has crashed when several threads make them at once.
static LIFECYCLE: Mutex<()> = Mutex::new(());

/// A string from a driver, or an empty one if it gave none.
pub fn text(text: Option<&CStr>) -> String {
    text.unwrap_or_default().to_string_lossy().into_owned()
}
