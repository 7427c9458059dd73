//! A stream's transfers: host to device, device to host, within the device, and between devices.

mod across;
mod copy;
mod fill;
mod mapped;
mod parallel;
mod pinned;
mod read;
mod write;

pub use pinned::PinnedBuffer;
pub use read::{PendingRead, ReadFuture, ReadGuard};

use crate::error::{Error, Result};

fn check_lengths(operation: &str, source: usize, target: usize) -> Result<()> {
    if source == target {
        return Ok(());
    }
    Err(Error::invalid_argument(operation, format!("the source has {source} elements, and the target {target}")))
}
