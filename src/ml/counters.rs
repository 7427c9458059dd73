//! Atomic counters, by which a workgroup learns that it is the last of its group to finish.

use super::call::Call;
use crate::{Buffer, Result, ViewMut};
use std::sync::atomic::{AtomicUsize, Ordering};

/// Zeroed counters for `arrival.glsl`.
///
/// Only the kernel that uses the counters depends on the fill that zeroes them, so the fill shares a barrier with the
/// work that produces that kernel's inputs. However, the allocator gives successive calls the same memory, and zeroing
/// the counters of the previous call would need a barrier of its own. So the allocation holds several sets of counters,
/// and successive calls use them in rotation.
pub struct Counters {
    words: Buffer<u32>,
    first: usize,
    len: usize,
}

impl Counters {
    const PLACES: usize = 4;
    /// A binding can start at any multiple of this many words, on every device.
    const ALIGNMENT: usize = 64;

    pub fn new(call: Call, len: usize) -> Result<Self> {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        let stride = len.next_multiple_of(Self::ALIGNMENT);
        // SAFETY: only the set of counters that is filled below is ever bound.
        let words = unsafe { call.stream.uninit(Self::PLACES * stride) }?;
        let mut counters = Self { words, first: TURN.fetch_add(1, Ordering::Relaxed) % Self::PLACES * stride, len };
        call.stream.fill(counters.view_mut()?, 0)?;
        Ok(counters)
    }

    pub fn view_mut(&mut self) -> Result<ViewMut<'_, u32>> {
        self.words.slice_mut(self.first..self.first + self.len)
    }
}
