//! Transfers from pageable host memory to the device.

use super::{check_lengths, mapped, parallel};
use crate::buffer::{Allocation, Buffer, Bytes, Direction, ViewMut};
use crate::error::{Error, Result};
use crate::process::gate;
use crate::stream::Stream;
use bytemuck::Pod;
use std::sync::Arc;

/// A write of a few megabytes is divided into about this many pieces, so that its threads finish together and the GPU
/// has little left to copy when they do. On an H200, that saves 0.6 ms in uploading a batch of 32 images.
const WRITE_PIECES: usize = 32;
/// A smaller piece would not be worth the overhead of its own copy command.
const MIN_WRITE_PIECE: usize = 512 << 10;

impl Stream {
    /// Allocates a buffer that holds a copy of `data`. It returns once `data` has been read, which may be before the
    /// device has the copy.
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        let mut buffer = self.new_buffer(data.len(), "upload")?;
        self.write(data, &mut buffer)?;
        Ok(buffer)
    }

    /// Copies a slice into a view of the same length. It returns once `source` has been read, which may be before the
    /// device has the copy.
    ///
    /// The data moves through the upload ring in pieces, so a transfer of any size needs no host memory beyond the
    /// ring. Transfers of 4 MiB or more are copied by several threads.
    pub fn write<'a, T: Pod>(&self, source: &[T], target: impl Into<ViewMut<'a, T>>) -> Result<()> {
        let target = target.into().view();
        check_lengths("write", source.len(), target.len())?;
        self.write_bytes(self.check_usable(target.bytes, "write")?, bytemuck::cast_slice(source))
    }

    /// Writes a view through a closure that fills the upload ring's mapped memory directly. This saves a copy when the
    /// data is being decoded or read from a file.
    ///
    /// `produce` is called for each piece in order, with the index of the piece's first element. Each piece is zeroed
    /// beforehand.
    ///
    /// ```
    /// use std::{error::Error, io::Read};
    ///
    /// # let stream = lapilli::Device::builder().allow_software(true).build()?.stream();
    /// let mut file = &b"weights"[..];
    /// let mut weights = stream.zeros::<u8>(7)?;
    /// stream.write_with(&mut weights, |_, piece| file.read_exact(piece).map_err(Box::<dyn Error>::from))?;
    /// assert_eq!(stream.to_vec(&weights)?, b"weights");
    /// # Ok::<(), Box<dyn Error>>(())
    /// ```
    ///
    /// # Errors
    /// The first error that `produce` returns, or lapilli's own error converted to `E`. The earlier pieces are written,
    /// and the rest of the view is unchanged.
    pub fn write_with<'a, T: Pod, E: From<Error>>(
        &self,
        target: impl Into<ViewMut<'a, T>>,
        mut produce: impl FnMut(usize, &mut [T]) -> Result<(), E>,
    ) -> Result<(), E> {
        let target = target.into().view();
        self.check_usable(target.bytes, "write_with")?;
        let piece = (self.piece_size() / size_of::<T>()).max(1);
        for start in (0..target.len()).step_by(piece) {
            self.stage(target.slice(start..target.len().min(start + piece))?.bytes, "upload", |bytes| {
                bytes.fill(0);
                produce(start, mapped::elements_mut(bytes))
            })?;
        }
        Ok(())
    }

    /// The size in bytes of one piece of a long transfer.
    pub(super) fn piece_size(&self) -> usize {
        Direction::Upload.staging(self.device(), self.index).piece()
    }

    pub(super) fn write_bytes(&self, to: Bytes, data: &[u8]) -> Result<()> {
        let _pass = gate::enter()?;
        let piece = (data.len() / WRITE_PIECES).next_power_of_two().max(MIN_WRITE_PIECE).min(self.piece_size());
        if self.recorder.is_none()
            && to.is_writable_in_place()
            && let Some(_loan) = self.device().shared.scheduler.lend(&to.allocation.usage)?
        {
            // SAFETY: the bytes are mapped, and under the loan neither the GPU nor another thread touches them.
            return parallel::copy(unsafe { to.as_mut_slice() }, data, piece);
        }
        parallel::run(data.len(), data.chunks(piece).enumerate(), |pieces| {
            for (index, part) in pieces {
                self.stage(to.part((index * piece) as u64, part.len() as u64), "upload", |bytes| {
                    bytes.copy_from_slice(part);
                    Ok::<_, Error>(())
                })?;
            }
            Ok(())
        })
    }

    /// Calls `produce` to fill a segment of the upload ring, and queues a copy from the segment to `to`.
    pub(super) fn stage<E: From<Error>>(
        &self,
        to: Bytes,
        name: &'static str,
        produce: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let (segment, kept);
        let from = if self.recorder.is_none() {
            segment = Allocation::staged(self.device(), self.index, Direction::Upload, to.size())?;
            segment.bytes(to.size())
        } else {
            // A graph copies these bytes at every replay, so they need an allocation that it can retain.
            kept = Arc::new(Allocation::on_host(self.device(), to.size())?);
            kept.shared_bytes(to.size())
        };
        // SAFETY: the memory is mapped, no frame uses it yet, and nothing else has a reference to it.
        produce(unsafe { from.as_mut_slice() })?;
        from.flush()?;
        Ok(self.copy_bytes(from, to, name)?)
    }
}
