//! What the device table says about one device.

use crate::names::named_enum;
use std::time::Duration;

named_enum! {
    /// A family of GPUs for which kernels choose the same tile sizes. See [`DeviceEntry::class`].
    DeviceClass {
        /// NVIDIA's GPUs under NVIDIA's driver.
        Nvidia = "nvidia",
        /// AMD's GCN, such as Polaris and Vega, which runs only wave64.
        AmdGcn = "amd_gcn",
        /// AMD's RDNA 1 and 2, which have no matrix instructions.
        AmdRdna1 = "amd_rdna1",
        /// AMD's RDNA 3 and later.
        AmdRdna3 = "amd_rdna3",
        /// Intel's GPUs before Xe2.
        Intel = "intel",
        /// Intel's Xe2 and later.
        IntelXe2 = "intel_xe2",
        /// Apple's GPUs.
        Apple = "apple",
        /// Qualcomm's Adreno.
        Adreno = "adreno",
        /// A driver that runs kernels on the CPU.
        Software = "software",
        /// Any other device.
        Unknown = "unknown",
    }
}

named_enum! {
    /// A driver bug or limit that Vulkan does not report. See [`DeviceEntry::needs`].
    Workaround {
        /// A specialization constant that sizes an array must keep its default. Metal cannot size an array at
        /// specialization time, and MoltenVK before 1.3 silently uses the default.
        FixedArraySizes = "fixed_array_sizes",
        /// A workgroup must not read what another wrote in the same dispatch. MoltenVK reports the Vulkan memory model,
        /// but Metal before 3.2 has no fence that reaches other workgroups.
        NoWorkgroupHandover = "no_workgroup_handover",
        /// An invocation must run fewer than 65,535 loop iterations in total. Beyond that, lavapipe silently ends its
        /// loops.
        ShortLoops = "short_loops",
        /// Every subgroup of a workgroup must execute the same subgroup barriers, because lavapipe (Mesa 26.2) treats
        /// them as workgroup barriers.
        UniformSubgroupBarriers = "uniform_subgroup_barriers",
        /// Loops should stay rolled and tiles small. A software driver takes seconds to compile unrolled code, does so
        /// at the first dispatch, and runs it no faster.
        CompactCode = "compact_code",
        /// Nothing may be submitted while a pipeline is being created, or NVIDIA's driver (580) can lose the device.
        /// lapilli applies this workaround to every kernel.
        ExclusiveCompilation = "exclusive_compilation",
        /// A kernel with no subgroup operation should not require a subgroup size. Intel's compilers then choose the
        /// widest SIMD width at which the kernel's registers fit. lapilli applies this workaround to every kernel.
        FreeSubgroupSize = "free_subgroup_size",
        /// The driver may run a different subgroup size from the one that it reports. lapilli tests for that with a
        /// small kernel when it first opens the device, and turns
        /// [`Feature::FullSubgroups`](crate::Feature::FullSubgroups) off if the sizes differ.
        CheckSubgroups = "check_subgroups",
        /// Integer dot products are emulated, and are slower than converting the integers to floats.
        SlowDotProducts = "slow_dot_products",
        /// A signaled event does not prove that the commands before it ran, because MoltenVK signals events and
        /// semaphores by the same means. lapilli's check for [dropped work](crate::Error::WorkDropped) writes to memory
        /// instead.
        MemoryCanary = "memory_canary",
    }
}

/// A device's entry in lapilli's device table: the facts that kernels need and Vulkan does not report.
///
/// The entry is chosen by vendor, driver and architecture, unless a [setting](crate::DeviceBuilder::device_entry) or an
/// [imitation](crate::DeviceBuilder::imitate) names another. The real driver's workarounds apply in either case.
///
/// ```
/// use lapilli::{Device, DeviceClass, Imitation, Workaround};
///
/// let device = Device::builder().allow_software(true).imitate(Imitation::MoltenVk).build()?;
/// let entry = device.caps().entry();
/// assert_eq!(entry.class, DeviceClass::Apple);
/// assert!(entry.needs(Workaround::FixedArraySizes));
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceEntry {
    /// The name by which the setting `device_entry` selects this entry.
    pub name: &'static str,
    /// Where the entry's figures and workarounds come from.
    pub source: &'static str,
    /// The family by which kernels choose their tile sizes.
    pub class: DeviceClass,
    /// [`Caps::compute_units`](crate::Caps::compute_units), or a typical count where the driver reports none.
    pub compute_units: u32,
    /// The 32-bit registers that an invocation can use without spilling, at an occupancy of two subgroups per SIMD.
    pub registers: u32,
    /// The bytes of shared memory that a workgroup can use and still leave room for a second workgroup on its compute
    /// unit. [`Limit::SharedMemorySize`](crate::Limit::SharedMemorySize) may be lower.
    pub shared_memory: u64,
    /// Whether buffers are allocated from every heap that the GPU can access, as they are on an integrated GPU.
    pub uses_every_heap: bool,
    /// How long a blocking wait polls before it sleeps.
    pub polling: Duration,
    /// Whether the real driver's `packHalf2x16` is known to round to nearest even.
    pub(crate) pack_rounds: bool,
    /// The most floating-point operations in one dispatch: without cooperative matrices, and with them.
    pub(super) dispatch_flops: [u64; 2],
    pub(super) workarounds: [bool; Workaround::ALL.len()],
}

impl DeviceEntry {
    /// Whether the driver needs a workaround.
    #[inline]
    pub fn needs(&self, workaround: Workaround) -> bool {
        self.workarounds[workaround as usize]
    }

    /// The most floating-point operations that one dispatch should do, with or without cooperative matrices. That much
    /// work takes a fraction of a second, well under the 2 s after which Windows resets a GPU. The built-in kernels
    /// split larger jobs into several dispatches.
    #[inline]
    pub fn max_dispatch_flops(&self, on_matrices: bool) -> u64 {
        self.dispatch_flops[usize::from(on_matrices)]
    }
}
