//! What a driver says of the code that it made for a kernel.

use super::pipeline::Pipeline;
use crate::caps::Feature;
use crate::error::{During, Result};
use crate::process::gate;
use crate::vulkan::text;
use ash::{khr, vk};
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
    /// A count, a size, a ratio, or 0 and 1 for no and yes.
    pub value: f64,
}

impl fmt::Display for Statistic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.value)
    }
}

impl Pipeline {
    /// Compiles a twin that captures statistics, since capturing may bypass the driver's caches.
    pub fn statistics(&self) -> Result<Vec<Statistic>> {
        self.gpu.caps().require(Feature::KernelStatistics, &self.name)?;
        let _pass = gate::enter()?;
        let twin = self.compile(vk::PipelineCreateFlags::CAPTURE_STATISTICS_KHR)?;
        let extension = khr::pipeline_executable_properties::Device::new(&self.gpu.instance.raw, &self.gpu.raw);
        // SAFETY: the feature is enabled, and the twin was made to capture.
        let statistics = unsafe { query(&extension, twin) };
        // SAFETY: nothing else has seen the twin.
        unsafe { self.gpu.raw.destroy_pipeline(twin, None) };
        statistics
    }
}

/// # Safety
/// The pipeline is of the extension's device, and captured statistics.
unsafe fn query(
    extension: &khr::pipeline_executable_properties::Device,
    pipeline: vk::Pipeline,
) -> Result<Vec<Statistic>> {
    // SAFETY: by the caller's promise.
    let executables =
        unsafe { extension.get_pipeline_executable_properties(&vk::PipelineInfoKHR::default().pipeline(pipeline)) };
    let mut statistics = Vec::new();
    for index in 0..executables.during("vkGetPipelineExecutablePropertiesKHR")?.len() as u32 {
        let info = vk::PipelineExecutableInfoKHR::default().pipeline(pipeline).executable_index(index);
        // SAFETY: by the caller's promise, and the index is below the driver's count.
        let found = unsafe { extension.get_pipeline_executable_statistics(&info) };
        statistics.extend(found.during("vkGetPipelineExecutableStatisticsKHR")?.iter().filter_map(convert));
    }
    Ok(statistics)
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
