//! A driver's statistics and listings for a pipeline, from `VK_KHR_pipeline_executable_properties`.

use super::pipeline::Pipeline;
use crate::caps::Feature;
use crate::error::{During, Result};
use crate::process::gate;
use crate::vulkan::text;
use ash::khr::pipeline_executable_properties::Device as Extension;
use ash::{prelude::VkResult, vk};
use std::fmt;

/// One of a driver's figures for a kernel, such as its registers or spills. Each driver has its own names. See
/// [`Kernel::statistics`](crate::Kernel::statistics).
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Statistic {
    /// Such as `Register Count` or `Spilled VGPRs`.
    pub name: String,
    /// The driver's explanation.
    pub description: String,
    /// A count, a size or a ratio. A boolean is 0 or 1.
    pub value: f64,
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.value)
    }
}

impl Pipeline {
    /// Returns the statistics, and the listings if they are wanted. They come from a second pipeline, because capturing
    /// them may bypass the driver's caches.
    pub fn inspect(&self, wants_listings: bool) -> Result<(Vec<Statistic>, String)> {
        self.gpu.caps().require(Feature::KernelStatistics, &self.name)?;
        let _pass = gate::enter()?;
        let mut flags = vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR;
        if wants_listings {
            flags |= vk::PipelineCreateFlags::CAPTURE_INTERNAL_REPRESENTATIONS_KHR;
        }
        let capturing = self.create(flags, vk::PipelineCache::null())?;
        let extension = Extension::new(&self.gpu.instance.raw, &self.gpu.raw);
        // SAFETY: the feature is enabled, and the pipeline was made to capture what is asked for.
        let found = unsafe { query(&extension, capturing, wants_listings) };
        // SAFETY: nothing else has seen the pipeline.
        unsafe { self.gpu.raw.destroy_pipeline(capturing, None) };
        found
    }
}

/// # Safety
/// The pipeline belongs to the extension's device. It captured statistics, and listings if they are wanted.
unsafe fn query(
    extension: &Extension,
    pipeline: vk::Pipeline,
    wants_listings: bool,
) -> Result<(Vec<Statistic>, String)> {
    // SAFETY: by the caller's promise.
    let executables =
        unsafe { extension.get_pipeline_executable_properties(&vk::PipelineInfoKHR::default().pipeline(pipeline)) };
    let (mut statistics, mut text) = (Vec::new(), String::new());
    for index in 0..executables.during("vkGetPipelineExecutablePropertiesKHR")?.len() as u32 {
        let info = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline).executable_index(index);
        // SAFETY: by the caller's promise, and the index is below the driver's count.
        let found = unsafe { extension.get_pipeline_executable_statistics(&info) };
        statistics.extend(found.during("vkGetPipelineExecutableStatisticsKHR")?.iter().filter_map(convert));
        if wants_listings {
            // SAFETY: as above.
            text +=
                &unsafe { listings(extension, &info) }.during("vkGetPipelineExecutableInternalRepresentationsKHR")?;
        }
    }
    Ok((statistics, text))
}

/// The internal representations that are text, one after another.
///
/// # Safety
/// The executable belongs to the extension's device, and its pipeline captured internal representations.
unsafe fn listings(extension: &Extension, info: &vk::PipelineExecutableInfoKHR) -> VkResult<String> {
    // SAFETY: by the caller's promise. With no room for their data, this call only gives their sizes.
    let mut found = unsafe { extension.get_pipeline_executable_internal_representations(info)? };
    let mut data: Vec<_> = found.iter().map(|listing| vec![0u8; listing.data_size]).collect();
    found.iter_mut().zip(&mut data).for_each(|(listing, bytes)| listing.p_data = bytes.as_mut_ptr().cast());
    let (fill, mut count) = (extension.fp().get_pipeline_executable_internal_representations_khr, found.len() as u32);
    // SAFETY: by the caller's promise, and each of the `count` entries points at `data_size` bytes.
    unsafe { fill(extension.device(), info, &mut count, found.as_mut_ptr()) }.result()?;
    let texts = found.iter().zip(&data).filter(|(listing, _)| listing.is_text == vk::TRUE);
    Ok(texts.map(|(_, bytes)| String::from_utf8_lossy(bytes).replace('\0', "\n")).collect())
}

/// `None` for a format from a later version of the extension.
fn convert(raw: &vk::PipelineExecutableStatisticKHR) -> Option<Statistic> {
    use vk::PipelineExecutableStatisticFormatKHR as Format;
    // SAFETY: the format names the member that the driver wrote.
    let value = unsafe {
        match raw.format {
            Format::BOOL32 => raw.value.b32.into(),
            Format::INT64 => raw.value.i64 as f64,
            Format::UINT64 => raw.value.u64 as f64,
            Format::FLOAT64 => raw.value.f64,
            _ => return None,
        }
    };
    Some(Statistic { name: text(raw.name_as_c_str().ok()), description: text(raw.description_as_c_str().ok()), value })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_read_in_the_format_that_the_driver_names() {
        use vk::{PipelineExecutableStatisticFormatKHR as Format, PipelineExecutableStatisticValueKHR as Value};
        let shown = |format, value| {
            let raw =
                vk::PipelineExecutableStatisticKHR::default().name(c"Spills").unwrap().format(format).value(value);
            convert(&raw).map(|statistic| statistic.to_string())
        };
        assert_eq!(shown(Format::BOOL32, Value { b32: 1 }).unwrap(), "Spills: 1");
        assert_eq!(shown(Format::INT64, Value { i64: -3 }).unwrap(), "Spills: -3");
        assert_eq!(shown(Format::UINT64, Value { u64: 1 << 40 }).unwrap(), "Spills: 1099511627776");
        assert_eq!(shown(Format::FLOAT64, Value { f64: 0.5 }).unwrap(), "Spills: 0.5");
        assert_eq!(shown(Format::from_raw(9), Value { u64: 0 }), None);
    }
}
