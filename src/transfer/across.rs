//! Copies between devices, through host memory.

#![forbid(unsafe_code)]

use super::{check_lengths, parallel};
use crate::buffer::{View, ViewMut};
use crate::error::Result;
use crate::stream::Stream;
use bytemuck::Pod;

impl Stream {
    /// Copies `source`, on the device of the stream `from`, into `target`, on this stream's device. The views must have
    /// the same length. It returns once the source has been read, which may be before the target is written.
    ///
    /// The data moves in pieces from the source's readback ring to the target's upload ring, so both devices and the
    /// host's copy between the rings overlap. If both streams are on one device, this is a plain [`copy`](Self::copy).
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
        let (source, target) =
            (from.check_usable(source.bytes, OPERATION)?, self.check_usable(target.view().bytes, OPERATION)?);
        let (reader, _) = (from.queue(OPERATION)?, self.queue(OPERATION)?);
        let (size, piece) = (source.size() as usize, from.piece_size().min(self.piece_size()));
        parallel::run(size, (0..size).step_by(piece), |offsets| {
            let start = |offset: usize| {
                let len = piece.min(size - offset) as u64;
                let snapshot = from.snapshot(source.part(offset as u64, len))?;
                reader.flush()?;
                Ok((snapshot, target.part(offset as u64, len)))
            };
            parallel::pipelined(offsets.map(start), |(snapshot, to)| self.write_bytes(to, snapshot.wait()?.as_slice()))
        })
    }
}
