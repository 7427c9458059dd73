//! Copies between devices, by way of the host.

#![forbid(unsafe_code)]

use super::{check_lengths, lanes};
use crate::buffer::{View, ViewMut};
use crate::error::Result;
use crate::stream::Stream;
use bytemuck::Pod;

impl Stream {
    /// Copies a view on the device of the stream `from` into a view of the same length on this one.
    /// It returns once the source has been read, which may be before the target has it.
    ///
    /// Pieces go through the one's readback ring and the other's upload ring, so the two devices and
    /// the host's copy between the rings all work at once. On one device this is a plain [`copy`](Self::copy).
    pub fn copy_across<'a, 'b, T: Pod>(
        &self,
        from: &Self,
        source: impl Into<View<'a, T>>,
        target: impl Into<ViewMut<'b, T>>,
    ) -> Result<()> {
        const OPERATION: &str = "copy_across";
        let (source, target) = (source.into(), target.into());
        if from.device() == self.device() {
            return self.copy(source, target);
        }
        check_lengths(OPERATION, source.len(), target.len())?;
        let (source, target) = (from.admit(source.bytes, OPERATION)?, self.admit(target.view().bytes, OPERATION)?);
        let (reader, _) = (from.queue(OPERATION)?, self.queue(OPERATION)?);
        let (size, piece) = (source.size() as usize, from.piece().min(self.piece()));
        lanes::run(size, (0..size).step_by(piece), |offsets| {
            let start = |offset: usize| {
                let len = piece.min(size - offset) as u64;
                let snapshot = from.snapshot(source.part(offset as u64, len))?;
                reader.flush()?;
                Ok((snapshot, target.part(offset as u64, len)))
            };
            lanes::one_ahead(offsets.map(start), |(snapshot, to)| self.write_bytes(to, snapshot.wait()?.as_slice()))
        })
    }
}
