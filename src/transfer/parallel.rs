//! Spreads the pieces of a long transfer over several threads. One thread's `memcpy` reaches only a tenth of the bus's
//! bandwidth.

#![forbid(unsafe_code)]

use crate::error::Result;
use crate::sync::lock;
use std::sync::{LazyLock, Mutex};
use std::thread;

/// The least work that is worth starting a thread for.
const BYTES_PER_THREAD: usize = 2 << 20;
const MAX_THREADS: usize = 8;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

/// Calls `copy_pieces` on this thread and, if `bytes` is large, on more threads. All the calls draw from the same
/// `pieces`. After an error, no more pieces are drawn.
pub fn run<Piece>(
    bytes: usize,
    mut pieces: impl Iterator<Item = Piece> + Send,
    copy_pieces: impl Fn(&mut dyn Iterator<Item = Piece>) -> Result<()> + Sync,
) -> Result<()> {
    if bytes < 2 * BYTES_PER_THREAD {
        return copy_pieces(&mut pieces);
    }
    let shared = Mutex::new(Ok(pieces));
    let work = || {
        if let Err(error) = copy_pieces(&mut std::iter::from_fn(|| lock(&shared).as_mut().ok()?.next())) {
            *lock(&shared) = Err(error);
        }
    };
    thread::scope(|scope| {
        for _ in 1..(bytes / BYTES_PER_THREAD).min(MAX_THREADS).min(*CORES) {
            // If a thread cannot be spawned, the others do its share.
            _ = thread::Builder::new().name("lapilli-copy".to_owned()).spawn_scoped(scope, work);
        }
        work();
    });
    lock(&shared).as_ref().map(drop).map_err(Clone::clone)
}

/// A `copy_from_slice` that several threads share, in pieces of `piece` bytes.
pub fn copy(to: &mut [u8], from: &[u8], piece: usize) -> Result<()> {
    run(from.len(), to.chunks_mut(piece).zip(from.chunks(piece)), |pieces| {
        pieces.for_each(|(to, from)| to.copy_from_slice(from));
        Ok(())
    })
}

/// Finishes each piece only after starting the next, so that the GPU's work overlaps the host's.
pub fn pipelined<Started>(
    started: impl Iterator<Item = Result<Started>>,
    finish: impl Fn(Started) -> Result<()>,
) -> Result<()> {
    let mut previous = None;
    for next in started {
        previous.replace(next?).map_or(Ok(()), &finish)?;
    }
    previous.map_or(Ok(()), finish)
}
