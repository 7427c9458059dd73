//! What the device table says about one device.

use crate::names::named_enum;
use std::time::Duration;

named_enum! {
    /// A family of GPUs that the same tile sizes suit. See [`DeviceEntry::class`].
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
    /// A fault or a limit of a driver that Vulkan does not report. See [`DeviceEntry::needs`].
    Workaround {
        /// A specialization constant that sizes an array must keep its default. Metal cannot size an array at that stage,
        /// and MoltenVK before 1.3 silently uses the default.
        FixedArraySizes = "fixed_array_sizes",
        /// A workgroup must not read what another wrote in the same dispatch. MoltenVK reports the Vulkan memory model,
        /// but Metal before 3.2 has no fence that reaches other workgroups.
        NoWorkgroupHandover = "no_workgroup_handover",
        /// An invocation must stay under 65,535 loop iterations in all, after which lavapipe silently ends its loops.
        ShortLoops = "short_loops",
        /// Every subgroup of a workgroup must execute the same subgroup barriers, because lavapipe (Mesa 26.2) treats them
        /// as workgroup barriers.
        UniformSubgroupBarriers = "uniform_subgroup_barriers",
        /// Loops should stay rolled and tiles small. A CPU's driver takes seconds to compile unrolled code, does so at the
        /// first dispatch, and runs it no faster.
        CompactCode = "compact_code",
        /// Nothing may be submitted while a pipeline is created, or NVIDIA's driver (580) can lose the device. lapilli
        /// sees to this for every kernel.
        ExclusiveCompilation = "exclusive_compilation",
        /// A kernel with no subgroup operation should require no subgroup size. Intel's compilers then choose the widest
        /// SIMD at which its registers fit. lapilli sees to this for every kernel.
        FreeSubgroupSize = "free_subgroup_size",
        /// The driver may report another subgroup size than it runs. lapilli checks that with a small kernel when it first
        /// opens the device, and turns [`Feature::FullSubgroups`](crate::Feature::FullSubgroups) off if so.
        CheckSubgroups = "check_subgroups",
        /// Integer dot products are emulated, and are slower than converting the integers to floats.
        SlowDotProducts = "slow_dot_products",
        /// An event that is set does not prove that the commands before it ran, because MoltenVK signals events and
        /// semaphores by the same means. lapilli's check for [dropped work](crate::Error::WorkDropped) writes to memory instead.
        MemoryCanary = "memory_canary",
    }
}

/// A device's entry in lapilli's device table: what kernels need to know about it, and Vulkan does not report.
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
    /// The name by which the setting `device_entry` selects it.
    pub name: &'static str,
    /// Where its figures and workarounds come from.
    pub source: &'static str,
    /// The family by which kernels choose their tile sizes.
    pub class: DeviceClass,
    /// [`Caps::compute_units`](crate::Caps::compute_units), or a typical count where the driver reports none.
    pub compute_units: u32,
    /// The 32-bit registers that an invocation can use with no spill, while each SIMD still holds two subgroups.
    pub registers: u32,
    /// The bytes of shared memory that a workgroup can use and still leave room for a second one.
    /// [`Limit::SharedMemorySize`](crate::Limit::SharedMemorySize) may be lower.
    pub shared_memory: u64,
    /// Whether buffers take every heap that the GPU can reach, as they do on an integrated GPU.
    pub uses_every_heap: bool,
    /// How long a blocking wait polls before it sleeps.
    pub polling: Duration,
    /// Whether the real driver's `packHalf2x16` is known to round to nearest even.
    pub(crate) pack_rounds: bool,
    /// Without cooperative matrices, and with them.
    pub(super) dispatch_flops: [u64; 2],
    pub(super) workarounds: [bool; Workaround::ALL.len()],
}

impl DeviceEntry {
    /// Whether the driver needs a workaround.
    #[inline]
    pub fn needs(&self, workaround: Workaround) -> bool {
        self.workarounds[workaround as usize]
    }

    /// The floating-point operations that one dispatch may do, on cooperative matrices or without them. That is a fraction
    /// of a second's work, and so far from the 2 s after which Windows resets a GPU. The built-in kernels split larger jobs.
    #[inline]
    pub fn max_dispatch_flops(&self, on_matrices: bool) -> u64 {
        self.dispatch_flops[usize::from(on_matrices)]
    }
}
