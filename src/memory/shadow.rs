//! Simulates the host's cache in software, so that coherent memory behaves like non-coherent memory.
//!
//! The host works on a copy of the slab, and bytes pass between the two only at a flush or an invalidation. A missing
//! flush or invalidation therefore gives wrong bytes every time, where real hardware would do so only now and then.

use crate::sync::lock;
use std::cell::UnsafeCell;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Mutex;

/// The least alignment that Vulkan guarantees for a mapping.
const ALIGNMENT: usize = 64;

pub struct Shadow {
    /// Longer than the slab by [`ALIGNMENT`].
    copy: Box<[UnsafeCell<u8>]>,
    mapped: NonNull<u8>,
    atom: usize,
    /// Whether the host has written each atom since it was last flushed. The lock is held while bytes are copied.
    dirty: Mutex<Vec<bool>>,
}

// SAFETY: the bytes belong to no thread, and whoever accesses them must rule out races.
unsafe impl Send for Shadow {}
// SAFETY: as for `Send`.
unsafe impl Sync for Shadow {}

impl Shadow {
    /// `size` is a multiple of `atom`. `None` if the host is out of memory.
    pub fn new(mapped: NonNull<u8>, size: usize, atom: usize) -> Option<Self> {
        let copy = bytemuck::try_zeroed_slice_box(size + ALIGNMENT).ok()?;
        Some(Self { copy, mapped, atom, dirty: Mutex::new(vec![false; size / atom]) })
    }

    /// The host address of the copy's first byte.
    pub fn base(&self) -> NonNull<u8> {
        NonNull::from(&self.copy[self.copy.as_ptr().align_offset(ALIGNMENT)..]).cast()
    }

    pub fn note_write(&self, bytes: Range<usize>) {
        lock(&self.dirty)[bytes.start / self.atom..bytes.end.div_ceil(self.atom)].fill(true);
    }

    /// Copies each atom that the host has written, as a whole, to the real memory.
    ///
    /// # Safety
    /// The slab is mapped, and nothing else is accessing a dirty atom of this range.
    pub unsafe fn flush(&self, bytes: Range<usize>) {
        // SAFETY: by the caller's promise.
        unsafe { self.exchange(bytes, false) }
    }

    /// Copies the clean atoms from the real memory. Dirty atoms overwrite the GPU's bytes instead, as they would when a
    /// real cache evicts them.
    ///
    /// # Safety
    /// As for `flush`. Nothing writes the range, and the host reads none of it that is out of date.
    pub unsafe fn invalidate(&self, bytes: Range<usize>) {
        // SAFETY: by the caller's promise.
        unsafe { self.exchange(bytes, true) }
    }

    /// # Safety
    /// As for `invalidate` if `fetch`, and otherwise as for `flush`.
    unsafe fn exchange(&self, bytes: Range<usize>, fetch: bool) {
        let atom = self.atom;
        assert!(bytes.start.is_multiple_of(atom) && bytes.end.is_multiple_of(atom), "{bytes:?} cuts an atom");
        let (base, dirty) = (self.base(), &mut lock(&self.dirty)[bytes.start / atom..bytes.end / atom]);
        for (offset, dirty) in bytes.step_by(atom).zip(dirty) {
            // SAFETY: the atom has a dirty flag, so it lies within both copies. The caller rules out races, except with
            // readers of an atom that is already up to date, and such an atom is not written.
            unsafe {
                let (host, device) = (base.add(offset), self.mapped.add(offset));
                let contents = |start: NonNull<u8>| std::slice::from_raw_parts(start.as_ptr(), atom);
                if std::mem::take(dirty) {
                    device.copy_from_nonoverlapping(host, atom);
                } else if fetch && contents(host) != contents(device) {
                    host.copy_from_nonoverlapping(device, atom);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_cross_only_at_a_flush_or_an_invalidation_and_in_whole_atoms() {
        let mut memory = [9u8; 6];
        let device = NonNull::from(&mut memory);
        let shadow = Shadow::new(device.cast(), 6, 2).unwrap();
        let host = shadow.base().cast::<[u8; 6]>();
        // SAFETY: both pointers are to six bytes, which only this thread uses.
        unsafe {
            host.write([1, 0, 0, 0, 0, 5]);
            shadow.note_write(0..1);
            shadow.note_write(5..6);
            assert_eq!(device.read(), [9; 6]);
            shadow.flush(0..4);
            assert_eq!((host.read(), device.read()), ([1, 0, 0, 0, 0, 5], [1, 0, 9, 9, 9, 9]));
            shadow.invalidate(0..6);
            assert_eq!((host.read(), device.read()), ([1, 0, 9, 9, 0, 5], [1, 0, 9, 9, 0, 5]));
        }
    }
}
