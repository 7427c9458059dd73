//! Fills a view with one value. The element may have any size, and the view any offset.

#![forbid(unsafe_code)]

use crate::buffer::{Buffer, Bytes, ViewMut};
use crate::error::Result;
use crate::stream::Stream;
use bytemuck::Pod;

/// For a pattern that does not repeat every 4 bytes, the host writes about this many bytes. The GPU then doubles the
/// filled part until the view is full.
const SEED: u64 = 16 << 10;

impl Stream {
    /// Allocates a buffer of `len` elements whose bytes are all zero.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.new_buffer::<T>(len, "zeros")?;
        let bytes = buffer.view().bytes;
        // An allocation consists of whole blocks, so rounding up to a word stays within it.
        self.fill_words(Bytes { region: bytes.allocation.bytes(bytes.size().next_multiple_of(4)).region, ..bytes }, 0)?;
        Ok(buffer)
    }

    /// Sets every element of a view to `value`.
    pub fn fill<'a, T: Pod>(&self, target: impl Into<ViewMut<'a, T>>, value: T) -> Result<()> {
        self.fill_bytes(self.check_usable(target.into().view().bytes, "fill")?, bytemuck::bytes_of(&value))
    }

    fn fill_bytes(&self, to: Bytes, pattern: &[u8]) -> Result<()> {
        let (size, period) = (to.size(), pattern.len() as u64);
        let byte = |index: u64| pattern[(index % period) as usize];
        let from_host = |offset: u64, len: u64| match len {
            0 => Ok(()),
            _ => self.stage(to.part(offset, len), "fill", |bytes| {
                (offset..).zip(bytes).for_each(|(i, slot)| *slot = byte(i));
                Ok(())
            }),
        };

        if (0..period).all(|index| byte(index) == byte(index + 4)) {
            // The kernel writes only whole words, so the host writes the unaligned ends, of up to three bytes each.
            let head = (to.region.offset.wrapping_neg() % 4).min(size);
            let body = (size - head) / 4 * 4;
            self.fill_words(to.part(head, body), u32::from_ne_bytes([0, 1, 2, 3].map(|index| byte(head + index))))?;
            from_host(0, head)?;
            return from_host(head + body, size - head - body);
        }

        // Starting from a multiple of 16 elements keeps every copy as well aligned as the view is.
        let mut done = SEED.next_multiple_of(16 * period).min(size);
        from_host(0, done)?;
        while done < size {
            let len = done.min(size - done);
            self.copy_bytes(to.part(0, len), to.part(done, len), "fill")?;
            done += len;
        }
        Ok(())
    }
}
