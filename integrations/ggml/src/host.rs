//! Computes a node whose tensors are on the device with ggml's CPU back end, on a host copy of them.

use crate::boundary::refuse;
use crate::ffi::{self, Aligned};
use crate::{buffer::locate, gpu::Gpu, library::ggml, node::Node};
use lapilli::{Buffer, Result};
use std::ops::Range;
use std::{ptr, slice};

/// One of ggml's CPU back ends.
pub struct Host<'a> {
    gpu: &'a Gpu,
    backend: *mut ffi::Backend,
}

/// Bytes of a device buffer that hold one or more of a node's operands.
struct Extent<'a> {
    buffer: &'a Buffer<u8>,
    bytes: Range<usize>,
    /// Some operations also write to their sources, as an optimizer's step does to its moments, but none to a weight
    /// that is not its destination.
    may_change: bool,
}

impl<'a> Host<'a> {
    pub fn new(gpu: &'a Gpu) -> Result<Self> {
        let backends = ggml().backends.as_ref();
        // SAFETY: the call takes any type of device, and no parameters.
        let backend = backends.map(|all| unsafe { (all.backend_init_by_type)(ffi::device_type::CPU, ptr::null()) });
        match backend.filter(|backend| !backend.is_null()) {
            Some(backend) => Ok(Self { gpu, backend }),
            None => refuse("the graph has a node that the device cannot compute, and ggml has no CPU back end"),
        }
    }

    /// Waits for the work so far. Later work on the device sees the result.
    pub fn compute(&self, node: Node) -> Result<()> {
        let stream = self.gpu.stream()?;
        let extents = self.extents(node)?;
        let mut copies = Vec::new();
        for extent in &extents {
            let mut copy = allocate(extent.bytes.len())?;
            stream.read_into(extent.buffer.slice(extent.bytes.clone())?, as_bytes(&mut copy, extent.bytes.len()))?;
            copies.push(copy);
        }

        let starts: Vec<_> = copies.iter_mut().map(|copy| copy.as_mut_ptr().cast::<u8>()).collect();
        let on_host = |tensor: Node| {
            let data = locate(self.gpu, tensor).and_then(|(buffer, offset)| {
                let index = extents.iter().position(|extent| extent.holds(buffer, offset))?;
                Some(starts[index].wrapping_add(offset - extents[index].bytes.start))
            });
            tensor.detached(data.unwrap_or_default().cast())
        };
        let mut sources: [_; ffi::MAX_SOURCES] = std::array::from_fn(|index| node.source(index).map(on_host));
        let mut copy = on_host(node);
        copy.src = sources.each_mut().map(|source| source.as_mut().map_or(ptr::null_mut(), ptr::from_mut));
        // SAFETY: the tensors are the node's and its sources', over copies of all their bytes.
        if !unsafe { self.run(&mut copy) } {
            return refuse(format!("neither the device nor the CPU can compute the {} of {node}", node.op_name()));
        }

        for (extent, copy) in extents.iter().zip(&mut copies).filter(|(extent, _)| extent.may_change) {
            stream.write(as_bytes(copy, extent.bytes.len()), extent.buffer.share().slice_mut(extent.bytes.clone())?)?;
        }
        // ggml may wait for the graph, and must then wait for these writes too.
        self.gpu.transfers.queue(|| stream.flush()).map(drop)
    }

    /// Operands that overlap share an extent, since ggml's in-place code relies on their aliasing.
    fn extents<'n>(&self, node: Node<'n>) -> Result<Vec<Extent<'n>>> {
        let mut extents = Vec::new();
        for tensor in node.sources().chain([node]).filter(|tensor| !tensor.is_empty()) {
            let Some((buffer, offset)) = locate(self.gpu, tensor) else {
                return refuse(format!("{tensor} is not on this device"));
            };
            let bytes = offset - offset % align_of::<Aligned>()..offset + tensor.size();
            extents.push(Extent { buffer, bytes, may_change: tensor == node || !tensor.is_weight() });
        }
        extents.sort_by_key(|extent| (ptr::from_ref(extent.buffer).addr(), extent.bytes.start));
        extents.dedup_by(|next, kept| {
            let overlaps = kept.holds(next.buffer, next.bytes.start);
            if overlaps {
                kept.bytes.end = kept.bytes.end.max(next.bytes.end);
                kept.may_change |= next.may_change;
            }
            overlaps
        });
        Ok(extents)
    }

    /// Returns whether the node was computed.
    ///
    /// # Safety
    /// The node and its sources are valid, and their data is in host memory that nothing else uses.
    unsafe fn run(&self, mut node: *mut ffi::Tensor) -> bool {
        let base = &ggml().base;
        // SAFETY: all zeros is an empty graph. The CPU back end reads no more of a graph of one node than that node.
        unsafe {
            let mut graph = ffi::Graph { size: 1, n_nodes: 1, nodes: &mut node, ..std::mem::zeroed() };
            (base.backend_supports_op)(self.backend, node)
                && (base.backend_graph_compute)(self.backend, &mut graph) == ffi::status::SUCCESS
        }
    }
}

impl Drop for Host<'_> {
    fn drop(&mut self) {
        // SAFETY: the back end is this value's own.
        unsafe { (ggml().base.backend_free)(self.backend) };
    }
}

impl Extent<'_> {
    fn holds(&self, buffer: &Buffer<u8>, offset: usize) -> bool {
        ptr::eq(self.buffer, buffer) && self.bytes.contains(&offset)
    }
}

fn allocate(size: usize) -> Result<Vec<Aligned>> {
    let (mut memory, len) = (Vec::new(), size.div_ceil(size_of::<Aligned>()));
    if memory.try_reserve_exact(len).is_err() {
        return refuse(format!("the host has no memory for a copy of {size} bytes"));
    }
    memory.resize(len, Aligned::ZERO);
    Ok(memory)
}

fn as_bytes(memory: &mut [Aligned], len: usize) -> &mut [u8] {
    // SAFETY: `Aligned` is plain bytes, with no padding.
    let bytes = unsafe { slice::from_raw_parts_mut(memory.as_mut_ptr().cast(), size_of_val(memory)) };
    &mut bytes[..len]
}
