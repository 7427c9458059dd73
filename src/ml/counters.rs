//! The counters by which workgroups find out which of them is the last.

use super::call::Call;
use crate::{Buffer, Result, ViewMut};
use std::sync::atomic::{AtomicUsize, Ordering};

/// Zeroed counters for `arrival.glsl`.
///
/// Only the kernel that counts waits for the zeros, so they share a barrier with the work that makes its inputs. The
/// allocator gives successive calls the same memory, though, and zeroing what the last call's kernel used would take a
/// barrier of its own. So calls take turns among several places in their allocation.
pub struct Counters {
    words: Buffer<u32>,
    first: usize,
    len: usize,
}

impl Counters {
    const PLACES: usize = 4;
    /// A binding can start at any multiple of this many words.
    const ALIGNMENT: usize = 64;

    pub fn new(call: Call, len: usize) -> Result<Self> {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        let stride = len.next_multiple_of(Self::ALIGNMENT);
        // SAFETY: only the place that is filled below is ever bound.
        let words = unsafe { call.stream.uninit(Self::PLACES * stride) }?;
        let mut counters = Self { words, first: TURN.fetch_add(1, Ordering::Relaxed) % Self::PLACES * stride, len };
        call.stream.fill(counters.view_mut()?, 0)?;
        Ok(counters)
    }

    pub fn view_mut(&mut self) -> Result<ViewMut<'_, u32>> {
        self.words.slice_mut(self.first..self.first + self.len)
    }
}
