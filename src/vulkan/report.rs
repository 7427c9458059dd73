//! Turns what a physical device reports into its limits and features.

use super::atomics::AtomicFeatures;
use super::matrices::MatrixFeatures;
use super::{Instance, units};
use crate::adapter::DeviceKind;
use crate::caps::{Caps, Facts, Feature, Limit, Row};
use ash::{ext, khr, vk};
use std::ffi::{CStr, CString};
use std::ops::RangeInclusive;

/// Any other flag marks memory for a special use: protected, lazily allocated, or uncached on the device.
pub const ORDINARY_MEMORY: vk::MemoryPropertyFlags = {
    use vk::MemoryPropertyFlags as Flags;
    let host = Flags::HOST_VISIBLE.as_raw() | Flags::HOST_COHERENT.as_raw() | Flags::HOST_CACHED.as_raw();
    Flags::from_raw(Flags::DEVICE_LOCAL.as_raw() | host)
};

/// What a physical device reports. A structure that its driver does not know stays zeroed.
#[derive(Default)]
pub struct Report<'a> {
    properties: vk::PhysicalDeviceProperties,
    pub properties11: vk::PhysicalDeviceVulkan11Properties<'a>,
    pub properties12: vk::PhysicalDeviceVulkan12Properties<'a>,
    subgroup_sizes: vk::PhysicalDeviceSubgroupSizeControlProperties<'a>,
    push_descriptors: vk::PhysicalDevicePushDescriptorPropertiesKHR<'a>,
    maintenance4: vk::PhysicalDeviceMaintenance4Properties<'a>,
    dot_products: vk::PhysicalDeviceShaderIntegerDotProductProperties<'a>,
    features: vk::PhysicalDeviceFeatures,
    features11: vk::PhysicalDeviceVulkan11Features<'a>,
    pub features12: vk::PhysicalDeviceVulkan12Features<'a>,
    subgroup_control: vk::PhysicalDeviceSubgroupSizeControlFeatures<'a>,
    memory: vk::PhysicalDeviceMemoryProperties,
    queue: vk::QueueFamilyProperties,
    budget: bool,
    readable_clock: bool,
    is_portability: bool,
    matrices: MatrixFeatures,
    atomics: AtomicFeatures,
    compute_units: Option<u32>,
    executables: vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR<'a>,
    pub robustness: vk::PhysicalDevicePipelineRobustnessFeaturesEXT<'a>,
}

/// The execution modes that a shader may declare, for floats of 16, 32 and 64 bits.
#[derive(Clone, Copy, Default)]
pub struct FloatControls {
    /// `SignedZeroInfNanPreserve`.
    pub preserves_specials: [bool; 3],
    /// `RoundingModeRTE`.
    pub rounds_to_even: [bool; 3],
    /// `RoundingModeRTZ`.
    pub rounds_to_zero: [bool; 3],
    /// `DenormPreserve`.
    pub preserves_denormals: [bool; 3],
    /// `DenormFlushToZero`.
    pub flushes_denormals: [bool; 3],
}

impl Report<'_> {
    pub fn query(
        instance: &Instance,
        raw: vk::PhysicalDevice,
        properties: vk::PhysicalDeviceProperties,
        memory: vk::PhysicalDeviceMemoryProperties,
        queue: vk::QueueFamilyProperties,
        extensions: &[CString],
    ) -> Self {
        let offers = |extension: &CStr| extensions.iter().any(|offered| **offered == *extension);
        let has_1_3 = properties.api_version >= vk::API_VERSION_1_3;
        let mut report =
            Self { properties, memory, queue, budget: offers(ext::memory_budget::NAME), ..Self::default() };

        let mut properties = vk::PhysicalDeviceProperties2::default()
            .push_next(&mut report.properties11)
            .push_next(&mut report.properties12);
        let mut features =
            vk::PhysicalDeviceFeatures2::default().push_next(&mut report.features11).push_next(&mut report.features12);
        if has_1_3 || offers(ext::subgroup_size_control::NAME) {
            properties = properties.push_next(&mut report.subgroup_sizes);
            features = features.push_next(&mut report.subgroup_control);
        }
        if has_1_3 {
            properties = properties.push_next(&mut report.maintenance4);
        }
        if has_1_3 || offers(khr::shader_integer_dot_product::NAME) {
            properties = properties.push_next(&mut report.dot_products);
        }
        if offers(khr::pipeline_executable_properties::NAME) {
            features = features.push_next(&mut report.executables);
        }
        if offers(ext::pipeline_robustness::NAME) {
            features = features.push_next(&mut report.robustness);
        }
        if offers(khr::push_descriptor::NAME) {
            properties = properties.push_next(&mut report.push_descriptors);
        }
        // SAFETY: `raw` came from this instance, and the chains hold only structures that it knows.
        unsafe {
            instance.raw.get_physical_device_properties2(raw, &mut properties);
            instance.raw.get_physical_device_features2(raw, &mut features);
        }
        report.features = features.features;
        report.matrices = MatrixFeatures::query(&instance.raw, raw, has_1_3, offers);
        report.atomics = AtomicFeatures::query(&instance.raw, raw, offers);
        report.is_portability = offers(khr::portability_subset::NAME);
        report.compute_units = units::count(&instance.raw, raw, offers);
        report.readable_clock = has_readable_clock(instance, raw, extensions);
        report
    }

    pub fn kind(&self) -> DeviceKind {
        match self.properties.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => DeviceKind::Discrete,
            vk::PhysicalDeviceType::INTEGRATED_GPU => DeviceKind::Integrated,
            vk::PhysicalDeviceType::VIRTUAL_GPU => DeviceKind::Virtual,
            vk::PhysicalDeviceType::CPU => DeviceKind::Software,
            _ => DeviceKind::Other,
        }
    }

    pub fn facts(&self) -> Facts {
        Facts {
            vendor_id: self.properties.vendor_id,
            driver: self.properties12.driver_id,
            is_software: self.kind() == DeviceKind::Software,
            is_integrated: self.kind() == DeviceKind::Integrated,
            is_portability: self.is_portability,
            has_dot_product: self.dot_products.integer_dot_product4x8_bit_packed_signed_accelerated == vk::TRUE,
            min_subgroup_size: *self.subgroup_sizes().start(),
            has_mixed_dot_product: self.dot_products.integer_dot_product4x8_bit_packed_mixed_signedness_accelerated
                == vk::TRUE,
            compute_units: self.compute_units,
        }
    }

    /// What the driver reports, before the device table is applied.
    pub fn caps(&self) -> Caps {
        let limits = &self.properties.limits;
        let (count, size) = (limits.max_compute_work_group_count, limits.max_compute_work_group_size);
        let usual = self.properties11.subgroup_size;
        let mut caps = Caps::new(|limit| self.limit(limit), |feature| self.has(feature), count, size, usual);
        caps.subgroup_sizes = self.subgroup_sizes();
        caps.max_pinned_subgroups =
            self.can_pin_subgroups().then_some(self.subgroup_sizes.max_compute_workgroup_subgroups);
        caps.compute_units = self.compute_units;
        caps.drop_unusable();
        caps
    }

    fn subgroup_sizes(&self) -> RangeInclusive<u32> {
        match self.subgroup_sizes.min_subgroup_size {
            0 => self.properties11.subgroup_size..=self.properties11.subgroup_size,
            least => least..=self.subgroup_sizes.max_subgroup_size,
        }
    }

    fn can_pin_subgroups(&self) -> bool {
        self.subgroup_sizes.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)
    }

    pub fn float_controls(&self) -> FloatControls {
        let properties = &self.properties12;
        let on = |flags: [vk::Bool32; 3]| flags.map(|flag| flag == vk::TRUE);
        FloatControls {
            preserves_specials: on([
                properties.shader_signed_zero_inf_nan_preserve_float16,
                properties.shader_signed_zero_inf_nan_preserve_float32,
                properties.shader_signed_zero_inf_nan_preserve_float64,
            ]),
            rounds_to_even: on([
                properties.shader_rounding_mode_rte_float16,
                properties.shader_rounding_mode_rte_float32,
                properties.shader_rounding_mode_rte_float64,
            ]),
            rounds_to_zero: on([
                properties.shader_rounding_mode_rtz_float16,
                properties.shader_rounding_mode_rtz_float32,
                properties.shader_rounding_mode_rtz_float64,
            ]),
            preserves_denormals: on([
                properties.shader_denorm_preserve_float16,
                properties.shader_denorm_preserve_float32,
                properties.shader_denorm_preserve_float64,
            ]),
            flushes_denormals: on([
                properties.shader_denorm_flush_to_zero_float16,
                properties.shader_denorm_flush_to_zero_float32,
                properties.shader_denorm_flush_to_zero_float64,
            ]),
        }
    }

    /// The index and size of each heap that holds buffers: the largest device-local one, or all on an integrated GPU.
    fn buffer_heaps(&self) -> Vec<(u32, u64)> {
        let heaps = (0..).zip(self.memory.memory_heaps_as_slice());
        if Row::matching(&self.facts()).entry(&self.facts()).uses_every_heap {
            let is_usable = |index| self.memory_flags(index).any(|flags| !flags.is_empty());
            return heaps.filter(|&(index, _)| is_usable(index)).map(|(index, heap)| (index, heap.size)).collect();
        }
        let local = heaps.filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        Vec::from_iter(local.map(|(index, heap)| (index, heap.size)).max_by_key(|&(_, size)| size))
    }

    /// The properties of each ordinary memory type of a heap.
    fn memory_flags(&self, heap: u32) -> impl Iterator<Item = vk::MemoryPropertyFlags> {
        let types = self.memory.memory_types_as_slice().iter().filter(move |kind| kind.heap_index == heap);
        types.map(|kind| kind.property_flags).filter(|&flags| ORDINARY_MEMORY.contains(flags))
    }

    fn limit(&self, limit: Limit) -> u64 {
        let limits = &self.properties.limits;
        match limit {
            Limit::StorageBufferRange => limits.max_storage_buffer_range.into(),
            Limit::UniformBufferRange => limits.max_uniform_buffer_range.into(),
            // At least 16, so that a kernel can read any binding as vectors.
            Limit::OffsetAlignment => limits.min_storage_buffer_offset_alignment.max(16),
            Limit::WorkgroupCount => limits.max_compute_work_group_count.into_iter().fold(u32::MAX, u32::min).into(),
            Limit::WorkgroupInvocations => limits.max_compute_work_group_invocations.into(),
            Limit::SharedMemorySize => limits.max_compute_shared_memory_size.into(),
            Limit::PushConstantsSize => limits.max_push_constants_size.min(256).into(),
            Limit::StorageBufferCount => limits.max_per_stage_descriptor_storage_buffers.min(32).into(),
            Limit::UniformBufferCount => limits.max_per_stage_descriptor_uniform_buffers.min(32).into(),
            Limit::AllocationSize => match self.maintenance4.max_buffer_size {
                0 => self.properties11.max_memory_allocation_size,
                buffer_size => self.properties11.max_memory_allocation_size.min(buffer_size),
            },
            Limit::AllocationCount => limits.max_memory_allocation_count.into(),
            Limit::HeapSize => self.buffer_heaps().iter().map(|&(_, size)| size).sum(),
        }
    }

    fn has(&self, feature: Feature) -> bool {
        use vk::{MemoryPropertyFlags as Memory, SubgroupFeatureFlags as Subgroup};
        let on = |flag| flag == vk::TRUE;
        let subgroups = |operations| self.properties11.subgroup_supported_operations.contains(operations);
        match feature {
            Feature::SubgroupArithmetic => subgroups(Subgroup::ARITHMETIC),
            Feature::SubgroupBallot => subgroups(Subgroup::VOTE | Subgroup::BALLOT),
            Feature::SubgroupShuffle => subgroups(Subgroup::SHUFFLE | Subgroup::SHUFFLE_RELATIVE),
            Feature::SubgroupClustered => subgroups(Subgroup::CLUSTERED),
            // A pipeline that requires no size gets the default one. Its full subgroups must then fit the largest size
            // too.
            Feature::FullSubgroups => {
                let (usual, sizes) = (self.properties11.subgroup_size, self.subgroup_sizes());
                on(self.subgroup_control.subgroup_size_control)
                    && on(self.subgroup_control.compute_full_subgroups)
                    && if self.can_pin_subgroups() { sizes.contains(&usual) } else { usual == *sizes.end() }
            }
            Feature::Storage8 => on(self.features12.storage_buffer8_bit_access),
            Feature::Storage16 => on(self.features11.storage_buffer16_bit_access),
            Feature::Float16 => on(self.features12.shader_float16),
            Feature::Float64 => on(self.features.shader_float64),
            Feature::Int8 => on(self.features12.shader_int8),
            Feature::Int16 => on(self.features.shader_int16),
            Feature::Int64 => on(self.features.shader_int64),
            Feature::BFloat16
            | Feature::BFloat16DotProduct
            | Feature::IntegerDotProduct
            | Feature::CooperativeMatrix
            | Feature::CooperativeMatrixBFloat16
            | Feature::CooperativeMatrix2 => self.matrices.has(feature),
            Feature::MemoryModel => {
                on(self.features12.vulkan_memory_model) && on(self.features12.vulkan_memory_model_device_scope)
            }
            Feature::BufferAddresses => on(self.features12.buffer_device_address),
            Feature::PushDescriptors => self.push_descriptors.max_push_descriptors >= 32,
            // A discrete GPU with a large BAR has mappable memory too, but the host reads it across the bus, uncached.
            Feature::UnifiedMemory => {
                let mapped = Memory::HOST_VISIBLE | Memory::HOST_COHERENT;
                let is_mappable = |&(heap, _): &(u32, u64)| self.memory_flags(heap).any(|flags| flags.contains(mapped));
                matches!(self.kind(), DeviceKind::Integrated | DeviceKind::Software)
                    && self.buffer_heaps().iter().all(is_mappable)
            }
            Feature::KernelStatistics => on(self.executables.pipeline_executable_info),
            Feature::Timestamps => self.queue.timestamp_valid_bits > 0,
            Feature::CalibratedTimestamps => self.readable_clock,
            Feature::MemoryBudget => self.budget,
            Feature::SubgroupQuad => subgroups(Subgroup::QUAD),
            Feature::Float16AtomicAdd
            | Feature::Float32AtomicAdd
            | Feature::Float64AtomicAdd
            | Feature::Float32AtomicMinMax
            | Feature::SharedFloat32AtomicAdd
            | Feature::SharedFloat32AtomicMinMax => self.atomics.has(feature),
        }
    }
}

fn has_readable_clock(instance: &Instance, raw: vk::PhysicalDevice, extensions: &[CString]) -> bool {
    extensions.iter().any(|offered| **offered == *ext::calibrated_timestamps::NAME) && {
        let extension = ext::calibrated_timestamps::Instance::new(&instance.entry, &instance.raw);
        // SAFETY: `raw` came from this instance, and has the extension.
        let domains = unsafe { extension.get_physical_device_calibrateable_time_domains(raw) };
        domains.is_ok_and(|domains| domains.contains(&vk::TimeDomainEXT::DEVICE))
    }
}
