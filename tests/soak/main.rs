//! The runtime at length and at size. Each test has the process and the device to itself.
//!
//! | Variable | Effect |
//! | --- | --- |
//! | `LAPILLI_TEST_SOAK` | The number of operations in the soak |
//! | `LAPILLI_TEST_SEED` | Their seed |
//! | `LAPILLI_TEST_FILL=1` | The memory that is filled is all of the device's, rather than 64 MiB |

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/counting.rs"]
mod counting;
#[path = "../common/fixtures.rs"]
mod fixtures;

mod census;
mod large;
mod soak;
mod worker;

use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Keeps the other tests waiting.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Prints past the harness's capture, so that a run which is cut short still tells how far it got.
fn report(line: std::fmt::Arguments) {
    _ = writeln!(std::io::stderr(), "{line}");
}
