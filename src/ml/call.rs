//! What every operation does before it launches a kernel: check its arguments, and cut them into pieces that bind.

use crate::{Device, Error, Limit, Result, Stream, View};
use bytemuck::Pod;
use std::{fmt, ops::Range};

/// The size of a packet, which is the widest load. See `packet.glsl`.
const PACKET_BYTES: usize = 16;

/// No piece of several rows is larger, so that a dispatch stays short and its indices stay far from 2^32.
const MAX_PIECE_BYTES: u64 = 1 << 30;

/// One call of an operation. Its errors carry the operation's name.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub stream: &'a Stream,
    name: &'static str,
}

impl<'a> Call<'a> {
    pub fn new(stream: &'a Stream, name: &'static str) -> Self {
        Self { stream, name }
    }

    pub fn device(self) -> &'a Device {
        self.stream.device()
    }

    pub fn ensure(self, holds: bool, reason: fmt::Arguments) -> Result<()> {
        if holds { Ok(()) } else { Err(Error::invalid_argument(self.name, reason.to_string())) }
    }

    pub fn ensure_len<T: Pod>(self, name: &str, view: View<T>, len: usize) -> Result<()> {
        self.ensure(view.len() == len, format_args!("`{name}` has {} elements, and must have {len}", view.len()))
    }

    pub fn ensure_apart<T: Pod, U: Pod>(self, name: &str, input: View<T>, output: View<U>) -> Result<()> {
        self.ensure(!input.overlaps(output), format_args!("`{name}` overlaps the output"))
    }

    /// Checks an input that has the output's length, and may be the output itself.
    pub fn ensure_like_output(self, name: &str, input: View<f32>, output: View<f32>) -> Result<()> {
        self.ensure_len(name, input, output.len())?;
        let allowed = input == output || !input.overlaps(output);
        self.ensure(allowed, format_args!("`{name}` overlaps the output, and is not the same view"))
    }

    /// The number of rows of `width` elements in a view.
    pub fn rows<T: Pod>(self, name: &str, view: View<T>, width: usize) -> Result<usize> {
        let len = view.len();
        self.ensure(len.is_multiple_of(width), format_args!("`{name}` has {len} elements: not whole rows of {width}"))?;
        Ok(len.checked_div(width).unwrap_or(0))
    }

    /// The number of elements in each of a view's `rows` rows.
    pub fn width<T: Pod>(self, name: &str, view: View<T>, rows: usize) -> Result<usize> {
        let len = view.len();
        self.ensure(len.is_multiple_of(rows), format_args!("`{name}` has {len} elements: not {rows} equal rows"))?;
        Ok(len.checked_div(rows).unwrap_or(0))
    }

    /// How many of a view's rows one dispatch can bind, wherever they start: at least one, and at most 2^30.
    pub fn rows_that_bind<T: Pod>(self, view: View<T>, width: usize) -> Result<usize> {
        let caps = self.device().caps();
        let (range, alignment) = (caps.limit(Limit::StorageBufferRange), caps.limit(Limit::OffsetAlignment));
        let row = (width as u64 * size_of::<T>() as u64).max(1);

        // A binding starts at the aligned offset below its view, and ends on a whole word.
        let mut room = MAX_PIECE_BYTES;
        if (view.byte_offset() % alignment + bytes(view)).next_multiple_of(4) > range {
            let lead = if view.len() == width { view.byte_offset() % alignment } else { alignment };
            caps.check(Limit::StorageBufferRange, (lead + row).next_multiple_of(4), self.name)?;
            room = room.min(range / 4 * 4 - lead);
        }
        Ok((room / row).max(1) as usize)
    }
}

/// Cuts `0..len` into ranges of at most `step`.
pub fn pieces(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(step).map(move |start| start..start + step.min(len - start))
}

/// The elements of some rows.
pub fn elements(rows: &Range<usize>, width: usize) -> Range<usize> {
    rows.start * width..rows.end * width
}

/// The bytes in a view, to declare as a dispatch's work.
pub fn bytes<'a, T: Pod>(view: impl Into<View<'a, T>>) -> u64 {
    (view.into().len() * size_of::<T>()) as u64
}

/// The number of elements in a packet.
pub const fn packet_len<T>() -> usize {
    PACKET_BYTES / size_of::<T>()
}

/// Whether every row of a view is a whole number of aligned packets.
pub fn is_aligned<T: Pod>(view: View<T>, width: usize) -> bool {
    view.byte_offset().is_multiple_of(PACKET_BYTES as u64) && width.is_multiple_of(packet_len::<T>())
}

/// The number of workgroups that take `each` of `len` items, which one piece holds.
pub fn groups(len: usize, each: u32) -> u32 {
    len.div_ceil(each as usize) as u32
}
