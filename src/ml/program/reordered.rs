//! Copies of constants whose axes lie in another order, such as the filters of convolutions.
//!
//! A model with dynamic shapes has a program for each shape, so all live programs share one copy of a constant. Each new
//! program writes that copy again, because the caller may have changed the constant since the last one was compiled.

#![forbid(unsafe_code)]

use super::place::Place;
use crate::ml::layout::Layout;
use crate::ml::{self, DType, OwnedTensor, Tensor, TensorMut};
use crate::{Buffer, Result, Stream, sync::lock};
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, Weak};

/// The source of a copy: the id of its buffer, its offset in bytes, its type and its layout.
type Key = (u64, usize, DType, Layout);

static COPIES: LazyLock<Mutex<HashMap<Key, Weak<OwnedTensor>>>> = LazyLock::new(Mutex::default);

/// A copy that has memory, but has not been queued yet. That is put off so that its pipeline compiles beside the steps'
/// pipelines, and not before them.
pub struct Reordered {
    source: Buffer<u8>,
    place: Place,
    /// Other programs can find the copy for as long as this is held.
    pub target: Arc<OwnedTensor>,
}

impl Reordered {
    /// Finds or allocates a contiguous tensor for the elements of a place in `source`.
    pub fn new(stream: &Stream, source: &Buffer<u8>, place: Place) -> Result<Self> {
        let key = (source.view().buffer_id(), place.offset, place.dtype, place.layout);
        let known = lock(&COPIES).get(&key).and_then(Weak::upgrade);
        let target = known.map_or_else(|| allocate(stream, key), Ok)?;
        Ok(Self { source: source.share(), place, target })
    }

    pub fn enqueue(&self, stream: &Stream) -> Result<()> {
        let (Place { offset, dtype, layout, .. }, mut target) = (self.place, self.target.buffer().share());
        let source = Tensor::with_layout(self.source.slice(offset..)?, dtype, layout)?;
        ml::copy(stream, source, TensorMut::from_bytes(&mut target, dtype, source.shape())?)
    }
}

fn allocate(stream: &Stream, key @ (_, _, dtype, layout): Key) -> Result<Arc<OwnedTensor>> {
    let target = Arc::new(OwnedTensor::zeros(stream, dtype, layout.shape())?);
    // A tensor from a stream that only compiles has no memory to share.
    if !stream.is_compiling() {
        let mut copies = lock(&COPIES);
        if copies.len() == copies.capacity() {
            copies.retain(|_, copy| copy.strong_count() > 0);
        }
        copies.insert(key, Arc::downgrade(&target));
    }
    Ok(target)
}
