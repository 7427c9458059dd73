//! Shares a long transfer's pieces among threads. One thread's `memcpy` reaches a tenth of the bus's speed.

#![forbid(unsafe_code)]

use crate::error::Result;
use crate::sync::lock;
use std::sync::{LazyLock, Mutex};
use std::thread;

/// A thread must have this much to copy to be worth starting.
const BYTES_PER_LANE: usize = 4 << 20;
const MAX_LANES: usize = 8;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// Calls `lane` on this thread, and for a transfer of many `bytes` on others too, each with an iterator
/// that draws from `pieces`. After an error no more pieces are drawn.
pub fn run<Piece>(
    bytes: usize,
    mut pieces: impl Iterator<Item = Piece> + Send,
    lane: impl Fn(&mut dyn Iterator<Item = Piece>) -> Result<()> + Sync,
) -> Result<()> {
    if bytes < 2 * BYTES_PER_LANE {
        return lane(&mut pieces);
    }
    let shared = Mutex::new(Ok(pieces));
    let work = || {
        if let Err(error) = lane(&mut std::iter::from_fn(|| lock(&shared).as_mut().ok()?.next())) {
            *lock(&shared) = Err(error);
        }
    };
    thread::scope(|scope| {
        for _ in 1..(bytes / BYTES_PER_LANE).min(MAX_LANES).min(*CORES) {
            // If a thread cannot be had, the others do its share.
            _ = thread::Builder::new().name("lapilli-copy".to_owned()).spawn_scoped(scope, work);
        }
        work();
    });
    lock(&shared).as_ref().map(drop).map_err(Clone::clone)
}

/// `copy_from_slice`, shared among threads in pieces.
pub fn copy(to: &mut [u8], from: &[u8], piece: usize) -> Result<()> {
    run(from.len(), to.chunks_mut(piece).zip(from.chunks(piece)), |pieces| {
        pieces.for_each(|(to, from)| to.copy_from_slice(from));
        Ok(())
    })
}

/// Finishes each piece only after the next has been started, so that the GPU works while the host does.
pub fn one_ahead<Started>(
    started: impl Iterator<Item = Result<Started>>,
    finish: impl Fn(Started) -> Result<()>,
) -> Result<()> {
    let mut previous = None;
    for next in started {
        previous.replace(next?).map_or(Ok(()), &finish)?;
    }
    previous.map_or(Ok(()), finish)
}
