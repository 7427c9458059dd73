//! The physical devices that can be used, and what tells them apart.

use super::report::{FloatControls, Report};
use super::{Instance, device_fault, matrices, pipeline_cache, text};
use crate::adapter::{self, Adapter};
use crate::cache::stable_hash;
use crate::caps::{Caps, Facts, Feature, Imitation, Limit, Restriction, Row};
use crate::error::{During, Error, INSTALL_DRIVER, Result};
use ash::vk;
use std::ffi::{CStr, CString};

/// The fewest storage bindings that a device must allow in one kernel.
const MIN_STORAGE_BUFFERS: u32 = 16;

pub struct Physical {
    pub raw: vk::PhysicalDevice,
    pub adapter: Adapter,
    /// What the driver reports. The adapter's caps are these, less what the device table and the settings take away.
    pub reported: Caps,
    facts: Facts,
    /// The lower of the device's version and ours.
    pub api_version: u32,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    /// The imitated device, whose memory types replace those in `memory`.
    pub imitated: Option<Imitation>,
    pub family: u32,
    /// The number of queues in `family`.
    pub queue_count: u32,
    /// A transfer-only family, and the number of its queues.
    pub copy_family: Option<(u32, u32)>,
    pub timestamp_bits: u32,
    /// Nanoseconds in one tick.
    pub timestamp_period: f32,
    pub subgroup_extended_types: bool,
    pub uniform_alignment: u64,
    pub float_controls: FloatControls,
    pub(super) reports_faults: bool,
    pub(super) can_drop_bounds_checks: bool,
    pub(super) cache_header: vk::PipelineCacheHeaderVersionOne,
    extensions: Vec<CString>,
    uuid: [u8; vk::UUID_SIZE],
    /// The identifier that Windows gives the GPU.
    luid: Option<[u8; vk::LUID_SIZE]>,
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
                    Some(old) if old.facts.driver == vk::DriverId::MESA_DOZEN => *old = new,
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

    /// Computes the final caps of a device that is about to be opened. `row` replaces the device's own row of the
    /// device table.
    ///
    /// If there are several imitations, the first determines the memory types and the row.
    pub fn configure(&mut self, instance: &Instance, row: Option<&Row>, restrictions: &[Restriction]) {
        let caps = &mut self.adapter.caps;
        *caps = self.reported.clone();
        caps.adopt(row.unwrap_or(Row::matching(&self.facts)), &self.facts);
        for &restriction in restrictions.iter().rev() {
            caps.restrict(restriction);
            if let Restriction::Imitate(imitation) = restriction {
                self.imitated = Some(imitation);
                self.timestamp_bits = self.timestamp_bits.min(imitation.figures().timestamp_bits);
                self.uniform_alignment = self.uniform_alignment.max(imitation.figures().uniform_alignment);
            }
        }
        if let Some(row) = row {
            caps.prefer(row);
        }
        // Some drivers crash in this query, so it is made only for a device that will use the answer.
        if caps.has(Feature::CooperativeMatrix) {
            // SAFETY: the device came from this instance, and only the extension reports the feature.
            caps.matrix_shapes = unsafe { matrices::shapes(instance, self.raw) };
            caps.drop_unusable();
        }
    }

    pub fn offers(&self, extension: &CStr) -> bool {
        self.extensions.iter().any(|offered| **offered == *extension)
    }

    /// A hash of everything about the device that a compiled pipeline or a timing depends on. Two cards of one model
    /// share it.
    pub fn identity(&self) -> u64 {
        let (Adapter { name, driver, caps, .. }, header) = (&self.adapter, &self.cache_header);
        let hardware = (header.vendor_id, header.device_id, name, caps.compute_units);
        // The 32-bit and 64-bit builds of one driver have been known to share a UUID.
        let driver = (self.facts.driver, self.driver_version, driver, header.pipeline_cache_uuid, usize::BITS);
        // Some drivers derive the sizes of memory from what is free at the time.
        let steady = Limit::ALL.iter().filter(|limit| !matches!(limit, Limit::HeapSize | Limit::AllocationSize));
        let limits: Vec<_> = steady.map(|&limit| caps.limit(limit)).collect();
        // These features only decide whether a user's kernel loads, and change no pipeline or timing.
        let matters = |feature: Feature| feature != Feature::SubgroupQuad && !feature.is_float_atomic();
        let features: Vec<_> = Feature::ALL.iter().filter(|&&feature| matters(feature) && caps.has(feature)).collect();
        let identity = stable_hash((hardware, driver, limits, features));
        let row = caps.entry().name;
        if row == Row::matching(&self.facts).name { identity } else { stable_hash((identity, row)) }
    }

    /// Neither the UUID nor the LUID identifies a GPU alone. MoltenVK gives both GPUs of a dual card one UUID, and
    /// linked cards share a LUID. Dozen invents its own UUID for each GPU, and Windows can list a GPU twice under one
    /// driver.
    fn is_same_gpu_as(&self, other: &Self) -> bool {
        let same_uuid = self.uuid == other.uuid && self.uuid != [0; vk::UUID_SIZE];
        let same_luid = self.luid == other.luid && self.luid.is_some();
        if self.facts.driver == other.facts.driver { same_uuid && same_luid } else { same_uuid || same_luid }
    }

    /// Queries a device, and selects the given queue family or else the best one. The error says why the device cannot
    /// be used.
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
        // Prefer a compute-only family, whose work does not queue behind the desktop's rendering.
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

        let report = Report::query(instance, raw, properties, memory, queue, &extensions);
        if report.features12.timeline_semaphore == vk::FALSE {
            return Err(format!("{name} lacks timeline semaphores"));
        }
        let driver = [report.properties12.driver_name_as_c_str(), report.properties12.driver_info_as_c_str()];
        let driver = driver.map(|part| text(part.ok())).join(" ");
        let (reported, facts) = (report.caps(), report.facts());
        let mut caps = reported.clone();
        caps.adopt(Row::matching(&facts), &facts);
        Ok(Self {
            raw,
            adapter: Adapter {
                name,
                kind: report.kind(),
                vendor_id: properties.vendor_id,
                device_id: properties.device_id,
                driver,
                caps,
            },
            reported,
            facts,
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
            float_controls: report.float_controls(),
            reports_faults: device_fault::is_offered(instance, raw, &extensions),
            can_drop_bounds_checks: report.robustness.pipeline_robustness == vk::TRUE,
            cache_header: pipeline_cache::header(&properties),
            driver_version: properties.driver_version,
            uuid: report.properties11.device_uuid,
            luid: (report.properties11.device_luid_valid == vk::TRUE).then_some(report.properties11.device_luid),
            extensions,
        })
    }
}
