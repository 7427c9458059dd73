//! Gives buffers addresses. ONNX Runtime knows a tensor by a pointer, which it offsets but never follows.

#![forbid(unsafe_code)]

use lapilli::{Buffer, Error, Result, Stream, View, ViewMut};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Of every block, and of the tensors that ONNX Runtime places within one.
pub const ALIGNMENT: usize = 256;

/// No process has memory here, so code that takes an address for host memory faults at once. Each new buffer takes new
/// addresses, of which there are over 10¹⁹.
const FIRST_ADDRESS: usize = 1 << (usize::BITS - 2);

const MAX_IDLE_BLOCKS: usize = 256;
const MAX_IDLE_BYTES: usize = 256 << 20;

/// The blocks that ONNX Runtime has allocated on one device.
///
/// A program replays only on the very buffers that it was recorded with, and ONNX Runtime allocates the inputs and the
/// outputs anew for each run. So freed blocks are kept for a while, and the same requests get the same blocks again.
#[derive(Default)]
pub struct Memory(Mutex<Blocks>);

#[derive(Default)]
struct Blocks {
    /// The blocks in use, by address. An allocator has no way to return a status, so a block that could not be had
    /// keeps its error for its first use.
    live: BTreeMap<usize, Result<Buffer<u8>>>,
    /// The freed blocks, the oldest first.
    idle: VecDeque<(usize, Buffer<u8>)>,
    /// The buffer that all empty tensors share, so that a run with an empty argument can be replayed.
    empty: Option<Buffer<u8>>,
    /// The size of the address range that has been handed out.
    used: usize,
}

impl Memory {
    pub fn allocate(&self, stream: &Stream, bytes: usize) -> usize {
        let mut blocks = self.blocks();
        let fitting = blocks.idle.iter().enumerate().filter(|(_, (_, buffer))| buffer.len() == bytes);
        let lowest = fitting.min_by_key(|(_, (address, _))| *address).map(|(position, _)| position);
        let (address, buffer) = match lowest.and_then(|position| blocks.idle.remove(position)) {
            Some((address, buffer)) => (address, Ok(buffer)),
            None => {
                let buffer = stream.zeros(bytes).or_else(|_| {
                    blocks.idle.clear();
                    stream.zeros(bytes)
                });
                (blocks.unused_range(bytes), buffer)
            }
        };
        blocks.live.insert(address, buffer);
        address
    }

    pub fn free(&self, address: usize) {
        let mut blocks = self.blocks();
        let Some(Ok(buffer)) = blocks.live.remove(&address) else { return };
        if buffer.len() > MAX_IDLE_BYTES {
            return;
        }
        blocks.idle.push_back((address, buffer));
        let mut bytes: usize = blocks.idle.iter().map(|(_, buffer)| buffer.len()).sum();
        while bytes > MAX_IDLE_BYTES || blocks.idle.len() > MAX_IDLE_BLOCKS {
            bytes -= blocks.idle.pop_front().map_or(0, |(_, buffer)| buffer.len());
        }
    }

    /// Gives the idle blocks back to the device.
    pub fn trim(&self) {
        self.blocks().idle.clear();
    }

    /// The bytes at an address. ONNX Runtime gives an empty tensor no block, and here all of them share one.
    pub fn find(&self, stream: &Stream, address: usize, bytes: usize) -> Result<Region> {
        if bytes == 0 {
            let mut blocks = self.blocks();
            let empty = blocks.empty.take().map_or_else(|| stream.zeros(0), Ok)?;
            return Ok(Region { buffer: blocks.empty.insert(empty).share(), range: 0..0 });
        }
        let stray =
            || Error::invalid_argument("a tensor", format!("its {bytes} bytes at {address:#x} are not on this device"));
        let blocks = self.blocks();
        let (start, buffer) = blocks.live.range(..=address).next_back().ok_or_else(stray)?;
        let (buffer, offset) = (buffer.as_ref().map_err(Clone::clone)?, address - start);
        let end = offset.checked_add(bytes).filter(|&end| end <= buffer.len()).ok_or_else(stray)?;
        Ok(Region { buffer: buffer.share(), range: offset..end })
    }

    fn blocks(&self) -> MutexGuard<'_, Blocks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Blocks {
    fn unused_range(&mut self, bytes: usize) -> usize {
        // A request that no device can meet must not use up the addresses.
        const MAX_BLOCK: usize = FIRST_ADDRESS >> 22;
        let address = FIRST_ADDRESS + self.used;
        self.used += (bytes.min(MAX_BLOCK) + 1).next_multiple_of(ALIGNMENT);
        address
    }
}

/// Blocks that are freed when this is dropped. Work that is queued by then stays ahead of their next use.
pub struct Loans<'a> {
    memory: &'a Memory,
    addresses: Vec<usize>,
}

impl<'a> Loans<'a> {
    pub fn new(memory: &'a Memory) -> Self {
        Self { memory, addresses: Vec::new() }
    }

    pub fn take(&mut self, stream: &Stream, bytes: usize) -> Result<Region> {
        let address = self.memory.allocate(stream, bytes);
        self.addresses.push(address);
        self.memory.find(stream, address, bytes)
    }
}

impl Drop for Loans<'_> {
    fn drop(&mut self) {
        self.addresses.iter().for_each(|&address| self.memory.free(address));
    }
}

/// A part of a buffer.
pub struct Region {
    buffer: Buffer<u8>,
    range: Range<usize>,
}

impl PartialEq for Region {
    fn eq(&self, other: &Self) -> bool {
        self.buffer.view() == other.buffer.view() && self.range == other.range
    }
}

impl Region {
    pub fn view(&self) -> Result<View<'_, u8>> {
        self.buffer.slice(self.range.clone())
    }

    pub fn view_mut(&mut self) -> Result<ViewMut<'_, u8>> {
        self.buffer.slice_mut(self.range.clone())
    }
}
