//! Compiles each pipeline through a `VkPipelineCache` of its own, which is kept on disk.
//!
//! One cache for a whole device would have to be read before the first kernel, however large it had grown, and could
//! shrink only by being discarded.
//!
//! NVIDIA's driver (580) must not get a submission while it creates a pipeline. A kernel that runs at that moment can
//! leave the new pipeline's address stale in the GPU's instruction cache, and the device is then lost to an illegal
//! instruction. So on that driver a pipeline is created twice: first to fill its cache, while the queues keep running,
//! and then from that cache, while submissions wait. The second step is deferred until the pipeline is first
//! dispatched, so that compiling in advance does not delay the work that is running.

use super::Gpu;
use crate::cache::{Key, Kind};
use crate::error::Result;
use crate::sync::unpoisoned;
use ash::vk;
use std::hash::Hash;
use std::sync::RwLockReadGuard;
use std::time::Instant;

pub enum Compiled {
    Ready(vk::Pipeline),
    /// The pipeline is compiled into its cache, and must still be [loaded](Gpu::load_pipeline).
    Cached(CacheData),
}

/// The contents of one pipeline's cache. The bytes are empty, or come from this driver.
pub struct CacheData {
    bytes: Vec<u8>,
    /// The key of their record in the cache on disk.
    key: Option<Key>,
}

impl Gpu {
    /// Blocks pipeline creation, on a driver that needs that. Hold the guard across each submission, and take it after
    /// the queue's lock.
    #[must_use]
    pub fn between_pipelines(&self) -> Option<RwLockReadGuard<'_, ()>> {
        self.making_pipeline.as_ref().map(|lock| unpoisoned(lock.read()))
    }

    /// Compiles a pipeline without delaying any submission. `subject` is everything that the pipeline is built from.
    /// `create` creates the pipeline with the cache that it is given, which may be a null handle.
    pub fn compile_pipeline(
        &self,
        name: &str,
        subject: impl Hash,
        create: impl Fn(vk::PipelineCache) -> Result<vk::Pipeline>,
    ) -> Result<Compiled> {
        let key = self.cache.as_ref().map(|cache| cache.key(Kind::Pipeline, subject));
        let stored = self.cache.as_ref().zip(key).and_then(|(cache, key)| cache.folder().load(key));
        // A driver should reject another driver's cache data itself, but some crash on it.
        let bytes = stored.filter(|data| is_for(&self.physical.cache_header, data)).unwrap_or_default();
        let (is_cached, start) = (!bytes.is_empty(), Instant::now());
        let compiled = self.compile_through(CacheData { bytes, key }, create)?;
        if is_cached {
            self.log.info(format_args!("found `{name}` in the cache"));
        } else {
            self.log.info(format_args!("compiled `{name}` in {:.1?}", start.elapsed()));
        }
        Ok(compiled)
    }

    fn compile_through(
        &self,
        mut data: CacheData,
        create: impl Fn(vk::PipelineCache) -> Result<vk::Pipeline>,
    ) -> Result<Compiled> {
        if self.making_pipeline.is_none() {
            return self.load_pipeline(&data, create).map(Compiled::Ready);
        }
        if data.bytes.is_empty() {
            let (pipeline, filled) = self.through_cache(&[], create)?;
            // SAFETY: nothing has used it.
            unsafe { self.raw.destroy_pipeline(pipeline, None) };
            let bytes = filled.data();
            self.store_if_grown(&data, || bytes.clone());
            data.bytes = bytes;
        }
        Ok(Compiled::Cached(data))
    }

    /// Creates a pipeline from its cache's data. Submissions wait meanwhile, if the driver needs that.
    pub fn load_pipeline(
        &self,
        data: &CacheData,
        create: impl Fn(vk::PipelineCache) -> Result<vk::Pipeline>,
    ) -> Result<vk::Pipeline> {
        if data.key.is_none() && self.making_pipeline.is_none() {
            return create(vk::PipelineCache::null());
        }
        let alone = self.making_pipeline.as_ref().map(|lock| unpoisoned(lock.write()));
        let (pipeline, filled) = self.through_cache(&data.bytes, create)?;
        drop(alone);
        self.store_if_grown(data, || filled.data());
        Ok(pipeline)
    }

    /// Stores a pipeline's cache if it has grown, which means that the driver had to compile. `after` returns the new
    /// contents, and is called only if there is a disk cache.
    fn store_if_grown(&self, before: &CacheData, after: impl FnOnce() -> Vec<u8>) {
        if let Some((cache, key)) = self.cache.as_ref().zip(before.key) {
            let bytes = after();
            if bytes.len() > before.bytes.len() {
                cache.store_soon(key, bytes);
            }
        }
    }

    /// Creates a pipeline with a cache that is initialized from `data`, and returns both. `data` is empty, or comes
    /// from this driver.
    fn through_cache(
        &self,
        data: &[u8],
        create: impl Fn(vk::PipelineCache) -> Result<vk::Pipeline>,
    ) -> Result<(vk::Pipeline, DriverCache<'_>)> {
        let new_cache = |data: &[u8]| {
            let mut info = vk::PipelineCacheCreateInfo::default();
            if !data.is_empty() {
                info = info.initial_data(data);
            }
            // SAFETY: the data comes from this driver. It was either just returned by it, or verified by its checksum
            // and header.
            unsafe { self.raw.create_pipeline_cache(&info, None) }
        };
        let cache = DriverCache { gpu: self, raw: new_cache(data).or_else(|_| new_cache(&[])).ok() };
        Ok((create(cache.raw.unwrap_or_default())?, cache))
    }
}

/// A `VkPipelineCache` that only one thread uses. If the driver fails to create it, the pipeline is compiled with no
/// cache.
struct DriverCache<'a> {
    gpu: &'a Gpu,
    raw: Option<vk::PipelineCache>,
}

impl DriverCache<'_> {
    fn data(&self) -> Vec<u8> {
        // SAFETY: the cache is this device's.
        self.raw.and_then(|raw| unsafe { self.gpu.raw.get_pipeline_cache_data(raw) }.ok()).unwrap_or_default()
    }
}

impl Drop for DriverCache<'_> {
    fn drop(&mut self) {
        if let Some(raw) = self.raw {
            // SAFETY: a pipeline does not refer to its cache.
            unsafe { self.gpu.raw.destroy_pipeline_cache(raw, None) };
        }
    }
}

/// Whether data starts with the header that a device writes. Vulkan lays it out in little-endian order.
fn is_for(device: &vk::PipelineCacheHeaderVersionOne, data: &[u8]) -> bool {
    let words = [device.header_size, device.header_version.as_raw() as u32, device.vendor_id, device.device_id];
    let rest = data.strip_prefix(words.map(u32::to_le_bytes).as_flattened());
    rest.is_some_and(|rest| rest.starts_with(&device.pipeline_cache_uuid))
}

pub fn header(properties: &vk::PhysicalDeviceProperties) -> vk::PipelineCacheHeaderVersionOne {
    vk::PipelineCacheHeaderVersionOne {
        header_size: size_of::<vk::PipelineCacheHeaderVersionOne>() as u32,
        header_version: vk::PipelineCacheHeaderVersion::ONE,
        vendor_id: properties.vendor_id,
        device_id: properties.device_id,
        pipeline_cache_uuid: properties.pipeline_cache_uuid,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_that_is_short_or_differs_in_any_field_is_refused() {
        let properties = vk::PhysicalDeviceProperties {
            vendor_id: 0x10de,
            device_id: 0x2335,
            pipeline_cache_uuid: [7; 16],
            ..Default::default()
        };
        let data = [&[32, 0, 0, 0, 1, 0, 0, 0, 0xde, 0x10, 0, 0, 0x35, 0x23, 0, 0][..], &[7; 16], b"code"].concat();
        assert!(is_for(&header(&properties), &data));
        for byte in 0..32 {
            let mut other = data.clone();
            other[byte] ^= 1;
            assert!(!is_for(&header(&properties), &other) && !is_for(&header(&properties), &data[..byte]));
        }
    }
}
