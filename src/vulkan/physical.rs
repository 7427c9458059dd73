//! What a physical device reports, and what we make of it.

use super::matrices::MatrixFeatures;
use super::{Instance, device_fault, pipeline_cache, text, units};
use crate::adapter::{self, Adapter, DeviceKind};
use crate::cache::stable_hash;
use crate::caps::{Caps, Feature, Limit, Restriction};
use crate::error::{During, Error, INSTALL_DRIVER, Result};
use crate::imitation::Imitation;
use crate::matrix::MatrixShape;
use ash::{ext, khr, vk};
use std::ffi::{CStr, CString};

/// The storage bindings that a device must allow in one kernel.
const MIN_STORAGE_BUFFERS: u32 = 16;

pub struct Physical {
    pub raw: vk::PhysicalDevice,
    pub adapter: Adapter,
    /// The lower of the device's version and ours.
    pub api_version: u32,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    /// The device whose memory types stand in for those.
    pub imitated: Option<Imitation>,
    pub family: u32,
    /// The queues in that family.
    pub queue_count: u32,
    /// A family that only copies, and the queues in it.
    pub copy_family: Option<(u32, u32)>,
    pub timestamp_bits: u32,
    /// Nanoseconds in one tick.
    pub timestamp_period: f32,
    pub subgroup_extended_types: bool,
    pub uniform_alignment: u64,
    pub(super) reports_faults: bool,
    pub(super) cache_header: vk::PipelineCacheHeaderVersionOne,
    extensions: Vec<CString>,
    uuid: [u8; vk::UUID_SIZE],
    /// Windows's own name for the GPU.
    luid: Option<[u8; vk::LUID_SIZE]>,
    driver_id: vk::DriverId,
    driver_version: u32,
}

impl Physical {
    /// The usable devices, the best first. There is at least one.
    pub fn list(instance: &Instance) -> Result<Vec<Self>> {
        let (mut usable, mut refusals) = (Vec::<Self>::new(), Vec::new());
        for raw in instance.physical_devices()? {
            match Self::probe(instance, raw, None) {
                Ok(new) => match usable.iter_mut().find(|old| old.is_same_gpu_as(&new)) {
                    // Dozen runs on Direct3D, and has fewer features than any vendor's own driver.
                    Some(old) if old.driver_id == vk::DriverId::MESA_DOZEN => *old = new,
                    Some(_) => tracing::debug!(adapter = %new.adapter, "skipped a second driver of one GPU"),
                    None => usable.push(new),
                },
                Err(reason) => {
                    tracing::warn!(reason, "skipped a device");
                    refusals.push(reason);
                }
            }
        }
        if usable.is_empty() {
            return Err(Error::NoDevice { reason: format!("{}; {INSTALL_DRIVER}", refusals.join("; ")) });
        }
        usable.sort_by_key(|physical| adapter::rank(&physical.adapter));
        Ok(usable)
    }

    /// Makes the device weaker, never stronger. Of several imitations, the first gives the memory types.
    pub fn restrict(&mut self, restriction: Restriction) {
        self.adapter.caps.restrict(restriction);
        if let Restriction::Imitate(imitation) = restriction {
            self.imitated.get_or_insert(imitation);
            self.timestamp_bits = self.timestamp_bits.min(imitation.figures().timestamp_bits);
            self.uniform_alignment = self.uniform_alignment.max(imitation.figures().uniform_alignment);
        }
    }

    pub fn offers(&self, extension: &CStr) -> bool {
        self.extensions.iter().any(|offered| **offered == *extension)
    }

    /// A hash of all that a compiled pipeline or a timing depends on. Two cards of one model share it.
    pub fn identity(&self) -> u64 {
        let (Adapter { name, driver, caps, .. }, header) = (&self.adapter, &self.cache_header);
        let hardware = (header.vendor_id, header.device_id, name, caps.compute_units);
        // The 32-bit and 64-bit builds of one driver have been known to share a UUID.
        let driver = (self.driver_id, self.driver_version, driver, header.pipeline_cache_uuid, usize::BITS);
        // Some drivers derive the sizes of memory from what is free at the time.
        let steady = Limit::ALL.iter().filter(|limit| !matches!(limit, Limit::HeapSize | Limit::AllocationSize));
        let limits: Vec<_> = steady.map(|&limit| caps.limit(limit)).collect();
        let features: Vec<_> = Feature::ALL.iter().filter(|&&feature| caps.has(feature)).collect();
        stable_hash((hardware, driver, limits, features))
    }

    /// No one sign is enough. MoltenVK gives the GPUs of a dual card one UUID, and linked cards share a LUID.
    /// Yet Dozen has a UUID of its own for each GPU, and Windows can list a GPU twice under one driver.
    fn is_same_gpu_as(&self, other: &Self) -> bool {
        let same_uuid = self.uuid == other.uuid && self.uuid != [0; vk::UUID_SIZE];
        let same_luid = self.luid == other.luid && self.luid.is_some();
        if self.driver_id == other.driver_id { same_uuid && same_luid } else { same_uuid || same_luid }
    }

    /// Takes the given queue family, or else the best. The error says why the device cannot be used.
    pub fn probe(instance: &Instance, raw: vk::PhysicalDevice, family: Option<u32>) -> Result<Self, String> {
        // SAFETY: `raw` came from this instance.
        let (mut properties, memory, families, extensions) = unsafe {
            (
                instance.raw.get_physical_device_properties(raw),
                instance.raw.get_physical_device_memory_properties(raw),
                instance.raw.get_physical_device_queue_family_properties(raw),
                instance.raw.enumerate_device_extension_properties(raw),
            )
        };
        let name = text(properties.device_name_as_c_str().ok());
        properties.api_version = properties.api_version.min(instance.api_version);
        if properties.api_version < vk::API_VERSION_1_2 {
            return Err(format!("{name} lacks Vulkan 1.2"));
        }
        if properties.limits.max_per_stage_descriptor_storage_buffers < MIN_STORAGE_BUFFERS {
            return Err(format!("{name} binds fewer than {MIN_STORAGE_BUFFERS} buffers to a kernel"));
        }
        let only_copies = |flags: vk::QueueFlags| {
            flags & !(vk::QueueFlags::SPARSE_BINDING | vk::QueueFlags::PROTECTED) == vk::QueueFlags::TRANSFER
        };
        let copy_family = (0..)
            .zip(&families)
            .find_map(|(index, family)| only_copies(family.queue_flags).then_some((index, family.queue_count)));
        // A compute-only family does not queue behind the desktop's drawing.
        let (family, queue) = (0..)
            .zip(families)
            .filter(|&(index, _)| family.is_none_or(|family| family == index))
            .filter(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
            .min_by_key(|(_, family)| family.queue_flags.contains(vk::QueueFlags::GRAPHICS))
            .ok_or_else(|| match family {
                Some(family) => format!("{name} has no compute queue in family {family}"),
                None => format!("{name} has no compute queue"),
            })?;
        let extensions =
            extensions.during("vkEnumerateDeviceExtensionProperties").map_err(|error| format!("{name}: {error}"))?;
        let extensions: Vec<_> =
            extensions.iter().filter_map(|offer| Some(offer.extension_name_as_c_str().ok()?.to_owned())).collect();

        let mut report = Report::query(&instance.raw, raw, properties, memory, queue, &extensions);
        report.readable_clock = has_readable_clock(instance, raw, &extensions);
        if report.features12.timeline_semaphore == vk::FALSE {
            return Err(format!("{name} lacks timeline semaphores"));
        }
        let driver = [report.properties12.driver_name_as_c_str(), report.properties12.driver_info_as_c_str()];
        let driver = driver.map(|part| text(part.ok())).join(" ");
        Ok(Self {
            raw,
            adapter: Adapter {
                name,
                kind: report.kind(),
                driver,
                caps: report.caps(report.matrices.shapes(instance, raw)),
            },
            api_version: properties.api_version,
            memory,
            imitated: None,
            family,
            queue_count: queue.queue_count,
            copy_family,
            timestamp_bits: queue.timestamp_valid_bits,
            timestamp_period: properties.limits.timestamp_period,
            subgroup_extended_types: report.features12.shader_subgroup_extended_types == vk::TRUE,
            uniform_alignment: properties.limits.min_uniform_buffer_offset_alignment,
            reports_faults: device_fault::is_offered(instance, raw, &extensions),
            cache_header: pipeline_cache::header(&properties),
            driver_version: properties.driver_version,
            uuid: report.properties11.device_uuid,
            luid: (report.properties11.device_luid_valid == vk::TRUE).then_some(report.properties11.device_luid),
            driver_id: report.properties12.driver_id,
            extensions,
        })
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

/// A device's answers. A structure that it does not know stays zeroed.
#[derive(Default)]
struct Report<'a> {
    properties: vk::PhysicalDeviceProperties,
    properties11: vk::PhysicalDeviceVulkan11Properties<'a>,
    properties12: vk::PhysicalDeviceVulkan12Properties<'a>,
    subgroup_sizes: vk::PhysicalDeviceSubgroupSizeControlProperties<'a>,
    push_descriptors: vk::PhysicalDevicePushDescriptorPropertiesKHR<'a>,
    maintenance4: vk::PhysicalDeviceMaintenance4Properties<'a>,
    features: vk::PhysicalDeviceFeatures,
    features11: vk::PhysicalDeviceVulkan11Features<'a>,
    features12: vk::PhysicalDeviceVulkan12Features<'a>,
    subgroup_control: vk::PhysicalDeviceSubgroupSizeControlFeatures<'a>,
    memory: vk::PhysicalDeviceMemoryProperties,
    queue: vk::QueueFamilyProperties,
    budget: bool,
    readable_clock: bool,
    matrices: MatrixFeatures,
    compute_units: Option<u32>,
    executables: vk::PhysicalDevicePipelineExecutablePropertiesFeaturesKHR<'a>,
}

impl Report<'_> {
    fn query(
        instance: &ash::Instance,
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
        if offers(khr::pipeline_executable_properties::NAME) {
            features = features.push_next(&mut report.executables);
        }
        if offers(khr::push_descriptor::NAME) {
            properties = properties.push_next(&mut report.push_descriptors);
        }
        // SAFETY: `raw` came from this instance, and the chains hold only structures that it knows.
        unsafe {
            instance.get_physical_device_properties2(raw, &mut properties);
            instance.get_physical_device_features2(raw, &mut features);
        }
        report.features = features.features;
        report.matrices = MatrixFeatures::query(instance, raw, has_1_3, offers);
        report.compute_units = units::count(instance, raw, offers);
        report
    }

    fn kind(&self) -> DeviceKind {
        match self.properties.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => DeviceKind::Discrete,
            vk::PhysicalDeviceType::INTEGRATED_GPU => DeviceKind::Integrated,
            vk::PhysicalDeviceType::VIRTUAL_GPU => DeviceKind::Virtual,
            vk::PhysicalDeviceType::CPU => DeviceKind::Software,
            _ => DeviceKind::Other,
        }
    }

    fn caps(&self, matrix_shapes: Vec<MatrixShape>) -> Caps {
        let limits = &self.properties.limits;
        let (count, size) = (limits.max_compute_work_group_count, limits.max_compute_work_group_size);
        let usual = self.properties11.subgroup_size;
        let mut caps = Caps::new(|limit| self.limit(limit), |feature| self.has(feature), count, size, usual);
        if self.subgroup_sizes.min_subgroup_size > 0 {
            caps.subgroup_sizes = self.subgroup_sizes.min_subgroup_size..=self.subgroup_sizes.max_subgroup_size;
        }
        caps.compute_units = self.compute_units;
        caps.matrix_shapes = matrix_shapes;
        caps.drop_unfounded();
        caps
    }

    /// The index and size of the largest heap on the device.
    fn main_heap(&self) -> (u32, u64) {
        let heaps = (0..).zip(self.memory.memory_heaps_as_slice());
        let local = heaps.filter(|(_, heap)| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        local.map(|(index, heap)| (index, heap.size)).max_by_key(|&(_, size)| size).unwrap_or_default()
    }

    fn limit(&self, limit: Limit) -> u64 {
        let limits = &self.properties.limits;
        match limit {
            Limit::StorageBufferRange => limits.max_storage_buffer_range.into(),
            Limit::UniformBufferRange => limits.max_uniform_buffer_range.into(),
            // At least 16, so that a kernel can read any binding as vectors.
            Limit::OffsetAlignment => limits.min_storage_buffer_offset_alignment.max(16),
            Limit::WorkgroupCount => limits.max_compute_work_group_count.into_iter().fold(u32::MAX, u32::min).into(),
            // Every workgroup that is allowed must be able to have its subgroup size pinned.
            Limit::WorkgroupInvocations if self.has(Feature::FullSubgroups) => {
                let subgroups = self.subgroup_sizes.max_compute_workgroup_subgroups;
                limits
                    .max_compute_work_group_invocations
                    .min(subgroups.saturating_mul(self.properties11.subgroup_size))
                    .into()
            }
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
            Limit::HeapSize => self.main_heap().1,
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
            Feature::FullSubgroups => {
                let sizes = &self.subgroup_sizes;
                on(self.subgroup_control.subgroup_size_control)
                    && on(self.subgroup_control.compute_full_subgroups)
                    && sizes.required_subgroup_size_stages.contains(vk::ShaderStageFlags::COMPUTE)
                    && (sizes.min_subgroup_size..=sizes.max_subgroup_size).contains(&self.properties11.subgroup_size)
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
            // A card with a large BAR has such memory too, but the host reads it across the bus, uncached.
            Feature::UnifiedMemory => {
                let mappable = |kind: &vk::MemoryType| {
                    kind.heap_index == self.main_heap().0
                        && kind.property_flags.contains(Memory::HOST_VISIBLE | Memory::HOST_COHERENT)
                };
                matches!(self.kind(), DeviceKind::Integrated | DeviceKind::Software)
                    && self.memory.memory_types_as_slice().iter().any(mappable)
            }
            Feature::KernelStatistics => on(self.executables.pipeline_executable_info),
            Feature::Timestamps => self.queue.timestamp_valid_bits > 0,
            Feature::CalibratedTimestamps => self.readable_clock,
            Feature::MemoryBudget => self.budget,
        }
    }
}
