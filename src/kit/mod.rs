//! What the kernel libraries share: the checks of a call's arguments, the arithmetic of splitting work into
//! dispatches, and threads for compiling. Like the libraries, it uses only the public API.

#![forbid(unsafe_code)]
#![cfg_attr(
    not(all(feature = "fft", feature = "image", feature = "ml")),
    allow(dead_code, unused_imports, reason = "each library uses only a part")
)]

mod call;
mod split;
mod threads;

pub use call::{Call, TunedCall};
pub use split::{PORTABLE_WORKGROUP, binding_lead, binding_room, groups, pieces};
pub use threads::compiler_thread;
