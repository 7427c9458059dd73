//! Compiles each pipeline through a `VkPipelineCache` of its own, which is kept on disk.
//!
//! One cache for a whole device would have to be read before the first kernel, however large it had
//! grown, and could shrink only by being thrown away.

use super::Gpu;
use crate::cache::Kind;
use ash::vk;
use std::hash::Hash;

impl Gpu {
    /// Calls `create` with a cache that holds what it made in an earlier run, or with a null handle.
    /// `subject` is all that the pipeline is made from.
    pub fn with_pipeline_cache<T, E>(
        &self,
        name: &str,
        subject: impl Hash,
        create: impl FnOnce(vk::PipelineCache) -> Result<T, E>,
    ) -> Result<T, E> {
        let Some(cache) = &self.cache else { return create(vk::PipelineCache::null()) };
        let key = cache.key(Kind::Pipeline, subject);
        // Drivers should refuse another's data themselves, but some crash on it.
        let stored = cache.folder().load(key).filter(|data| is_for(&self.physical.cache_header, data));
        let stored = stored.unwrap_or_default();
        let new_cache = |data: &[u8]| {
            let mut info = vk::PipelineCacheCreateInfo::default();
            if !data.is_empty() {
                info = info.initial_data(data);
            }
            // SAFETY: by its checksum and its header, the data is what this driver gave us.
            unsafe { self.raw.create_pipeline_cache(&info, None) }
        };
        let Ok(raw) = new_cache(&stored).or_else(|_| new_cache(&[])) else { return create(vk::PipelineCache::null()) };

        let made = create(raw);
        if made.is_ok() && !stored.is_empty() {
            self.log.info(format_args!("found `{name}` in the cache"));
        }
        // SAFETY: the cache is this device's, and no other thread knows of it.
        let data = made.is_ok().then(|| unsafe { self.raw.get_pipeline_cache_data(raw) });
        // The data grows if the driver had to compile after all.
        if let Some(Ok(data)) = data
            && data.len() > stored.len()
        {
            cache.store_soon(key, data);
        }
        // SAFETY: a pipeline does not refer to its cache.
        unsafe { self.raw.destroy_pipeline_cache(raw, None) };
        made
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
