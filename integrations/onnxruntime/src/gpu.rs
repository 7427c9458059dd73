//! All that the plug-in keeps for one GPU. Its sessions share one stream, so their work and their copies are always in
//! order.

#![forbid(unsafe_code)]

use crate::memory::{Memory, Region};
use lapilli::{Adapter, Device, DeviceKind, Result, Stream};
use std::sync::OnceLock;

/// The vendor of our memory, which is "LA" in ASCII. ONNX Runtime tells kinds of memory apart by vendor, so with the
/// GPU's own it would hand our addresses to CUDA.
pub const VENDOR_ID: u32 = 0x4C41;

pub struct Gpu {
    pub adapter: Adapter,
    pub memory: Memory,
    /// Its place in [`Device::adapters`].
    adapter_index: usize,
    /// The device is opened on first use, since an application may list many devices and use only one.
    stream: OnceLock<Result<Stream>>,
}

impl Gpu {
    /// Every GPU, the best first. Where there is none, the software device that the user's settings allow, if they
    /// allow one.
    pub fn all() -> Result<Vec<Self>> {
        let closed = |(adapter_index, adapter)| Self {
            adapter,
            memory: Memory::default(),
            adapter_index,
            stream: OnceLock::new(),
        };
        let adapters = Device::adapters()?.into_iter().enumerate();
        let gpus: Vec<_> = adapters.filter(|(_, adapter)| adapter.kind() != DeviceKind::Software).map(closed).collect();
        if !gpus.is_empty() {
            return Ok(gpus);
        }
        let device = Device::builder().build()?;
        Ok(vec![Self { stream: Ok(device.stream()).into(), ..closed((0, device.adapter().clone())) }])
    }

    pub fn stream(&self) -> Result<&Stream> {
        let open = || Ok(Device::builder().adapter(self.adapter_index).build()?.stream());
        self.stream.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    pub fn find(&self, (address, bytes): (*const u8, usize)) -> Result<Region> {
        self.memory.find(self.stream()?, address.addr(), bytes)
    }
}
