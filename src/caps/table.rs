//! The device table: everything that depends on a device's vendor, driver or architecture. No other code tests for
//! those, though a kernel may choose its tiles by the entry's class.
//!
//! The sources are `ggml-vulkan.cpp` of ggml 0.21, `gpu.cpp` of ncnn (July 2026), MoltenVK 1.4.3, and the device
//! reports in Khronos's Vulkan-Profiles. `docs/platforms.md` says which rows have run on hardware.

use super::Workaround::{
    CheckSubgroups, CompactCode, ExclusiveCompilation, FixedArraySizes, FreeSubgroupSize, MemoryCanary,
    NoWorkgroupHandover, ShortLoops, SlowDotProducts, UniformSubgroupBarriers,
};
use super::{DeviceClass, DeviceEntry, Feature, Workaround};
use ash::vk::DriverId;
use std::time::Duration;

const AMD: u32 = 0x1002;
const APPLE: u32 = 0x106b;
const INTEL: u32 = 0x8086;
const QUALCOMM: u32 = 0x5143;

/// Mesa's drivers for Apple's GPUs, under Linux and on Metal. ash 0.38 predates their names.
const HONEYKRISP: DriverId = DriverId::from_raw(26);
const KOSMICKRISP: DriverId = DriverId::from_raw(28);

/// lavapipe reports a subgroup as wide as `LP_NATIVE_VECTOR_WIDTH` asks, but runs at most this many lanes.
const LAVAPIPE_LANES: u32 = 16;

/// The compute units assumed when bounding a dispatch on an integrated GPU that reports no count, such as Intel's.
const INTEGRATED_UNITS: u32 = 8;

/// Waking a sleeping thread takes 22 µs on an H100's host, and 170 µs in a sandbox, which is a sixth of the time that a
/// small model takes to decode a token.
const POLLING: Duration = Duration::from_millis(5);
/// An integrated GPU shares its power budget with the CPU, so a spinning core slows the GPU. This time is still enough
/// for a small transfer.
const INTEGRATED_POLLING: Duration = Duration::from_micros(100);

/// The properties that a driver reports, and that tell architectures apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    pub vendor_id: u32,
    pub driver: DriverId,
    pub is_software: bool,
    pub is_integrated: bool,
    /// Whether the driver has `VK_KHR_portability_subset`.
    pub is_portability: bool,
    pub min_subgroup_size: u32,
    /// Whether dot products of packed signed bytes are native.
    pub has_dot_product: bool,
    /// Whether dot products of signed with unsigned packed bytes are native. Radeons have them from RDNA 3 on.
    pub has_mixed_dot_product: bool,
    pub compute_units: Option<u32>,
}

/// One row of the table. [`DeviceEntry`] documents the fields that the two types have in common.
#[derive(Debug)]
pub struct Row {
    pub name: &'static str,
    source: &'static str,
    matches: fn(&Facts) -> bool,
    class: DeviceClass,
    /// The subgroup size that pipelines require in place of the driver's default, where the driver allows that.
    pub subgroup_size: Option<u32>,
    registers: u32,
    shared_memory: u64,
    /// The count that is assumed if the driver reports none.
    compute_units: u32,
    /// The most floating-point operations in one dispatch for each compute unit: without cooperative matrices, and with
    /// them. An integrated GPU gets half, because its clock and bandwidth are lower.
    unit_flops: [u64; 2],
    /// Whether `packHalf2x16` rounds to nearest even. Vulkan does not say how it rounds, and RADV truncates.
    pack_rounds: bool,
    /// Features that the driver may list, but that are emulated, slow or broken.
    pub distrusts: &'static [Feature],
    workarounds: &'static [Workaround],
}

impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// A device gets the first row that matches.
pub const TABLE: &[Row] = &[
    Row {
        name: "lavapipe",
        source: "tests on Mesa 22.3 and 26.2",
        matches: |facts| facts.driver == DriverId::MESA_LLVMPIPE,
        workarounds: &[CompactCode, ShortLoops, UniformSubgroupBarriers],
        ..SOFTWARE
    },
    SOFTWARE,
    Row {
        name: "nvidia",
        source: "tests and benchmarks on an H100 and an H200, with driver 580",
        matches: |facts| facts.driver == DriverId::NVIDIA_PROPRIETARY,
        class: DeviceClass::Nvidia,
        pack_rounds: true,
        workarounds: &[ExclusiveCompilation],
        ..NVK
    },
    NVK,
    APPLE_MOLTENVK,
    // MoltenVK guesses the subgroup size of these GPUs from their vendor, and on Intel's it varies by kernel.
    Row {
        name: "moltenvk",
        source: "MoltenVK's MVKDevice.mm; ggml-vulkan avoids subgroup sums and shuffles on a Mac's Radeon",
        matches: |facts| facts.driver == DriverId::MOLTENVK,
        distrusts: &[Feature::FullSubgroups],
        workarounds: &[FixedArraySizes, NoWorkgroupHandover, MemoryCanary],
        ..UNKNOWN
    },
    APPLE_MESA,
    AMD_GCN,
    Row {
        name: "amd_rdna1",
        source: "ggml-vulkan and ncnn turn off the matrices that AMD's driver emulates before RDNA 3",
        matches: |facts| facts.vendor_id == AMD && !facts.has_mixed_dot_product,
        class: DeviceClass::AmdRdna1,
        distrusts: &[Feature::CooperativeMatrix],
        ..AMD_RDNA3
    },
    Row {
        name: "amd_rdna3_apu",
        source: "AMDVLK's issue 422: AMD's driver 26.3.1 crashes when it is asked for a Radeon 860M's matrix shapes",
        matches: |facts| facts.driver == DriverId::AMD_PROPRIETARY && facts.is_integrated,
        distrusts: &[Feature::CooperativeMatrix],
        ..AMD_RDNA3
    },
    AMD_RDNA3,
    // A thread has 128 registers of 64 bytes.
    Row {
        name: "intel_xe2",
        source: "ggml-vulkan knows Xe2 by its least subgroup size, and uses its cooperative matrices",
        matches: |facts| facts.vendor_id == INTEL && facts.min_subgroup_size >= 16,
        class: DeviceClass::IntelXe2,
        subgroup_size: Some(16),
        distrusts: &[],
        ..INTEL_XE
    },
    INTEL_XE,
    Row {
        name: "adreno",
        source: "ncnn turns off cooperative matrices on Adreno, and full subgroups on Turnip, whose compiler they crash",
        matches: |facts| facts.vendor_id == QUALCOMM,
        class: DeviceClass::Adreno,
        distrusts: &[Feature::CooperativeMatrix, Feature::FullSubgroups],
        workarounds: &[],
        ..UNKNOWN
    },
    UNKNOWN,
];

pub const UNKNOWN: Row = Row {
    name: "unknown",
    source: "cautious guesses",
    matches: |_| true,
    class: DeviceClass::Unknown,
    subgroup_size: None,
    registers: 128,
    shared_memory: 32 << 10,
    compute_units: 32,
    unit_flops: [1 << 31, 1 << 34],
    pack_rounds: false,
    distrusts: &[],
    workarounds: &[CheckSubgroups],
};

const SOFTWARE: Row = Row {
    name: "software",
    source: "tests on SwiftShader",
    matches: |facts| facts.is_software,
    class: DeviceClass::Software,
    compute_units: 2,
    unit_flops: [1 << 33; 2],
    workarounds: &[CompactCode],
    ..NVK
};

/// NVK does not use the compiler of NVIDIA's driver, so its matrix fragments may be laid out differently.
const NVK: Row = Row {
    name: "nvk",
    source: "the hardware's figures, as under NVIDIA's driver",
    matches: |facts| facts.driver == DriverId::MESA_NVK,
    registers: 256,
    shared_memory: 48 << 10,
    workarounds: &[],
    ..UNKNOWN
};

const APPLE_MESA: Row = Row {
    name: "apple",
    source: "the reports of an M1 and an M5; ggml-vulkan treats Honeykrisp as an Apple GPU",
    matches: |facts| [HONEYKRISP, KOSMICKRISP].contains(&facts.driver),
    class: DeviceClass::Apple,
    // Even Apple's weakest GPU is several times as fast as other integrated GPUs.
    unit_flops: [1 << 33, 1 << 34],
    workarounds: &[],
    ..UNKNOWN
};

/// Metal does not report the subgroup size, so MoltenVK assumes 32, and does not let a pipeline require a size.
pub const APPLE_MOLTENVK: Row = Row {
    name: "apple_moltenvk",
    source: "MoltenVK's MVKDevice.mm and release notes; the reports of an M1, an M3 Max and an M5",
    matches: |facts| facts.driver == DriverId::MOLTENVK && facts.vendor_id == APPLE,
    workarounds: &[FixedArraySizes, NoWorkgroupHandover, MemoryCanary, CheckSubgroups, SlowDotProducts],
    ..APPLE_MESA
};

/// Two waves share the 256 registers of a SIMD's lane, and two workgroups share a compute unit's 64 KiB of LDS.
pub const AMD_GCN: Row = Row {
    name: "amd_gcn",
    source: "ggml-vulkan knows GCN by its subgroup sizes, and turns off the matrices that AMD's driver emulates",
    matches: |facts| facts.vendor_id == AMD && facts.min_subgroup_size == 64,
    class: DeviceClass::AmdGcn,
    distrusts: &[Feature::CooperativeMatrix],
    workarounds: &[],
    ..UNKNOWN
};

const AMD_RDNA3: Row = Row {
    name: "amd_rdna3",
    source: "ggml-vulkan knows RDNA 3 by its mixed dot products, and uses its cooperative matrices",
    matches: |facts| facts.vendor_id == AMD,
    class: DeviceClass::AmdRdna3,
    subgroup_size: Some(32),
    registers: 256,
    workarounds: &[],
    ..UNKNOWN
};

/// A thread has 128 registers of 32 bytes: 128 words for each lane at SIMD8, and only 32 at the driver's default of
/// SIMD32.
pub const INTEL_XE: Row = Row {
    name: "intel",
    source: "ANV spills in the smallest GEMM tile at SIMD16; ggml-vulkan finds an Arc A770 slower with cooperative matrices",
    matches: |facts| facts.vendor_id == INTEL,
    class: DeviceClass::Intel,
    subgroup_size: Some(8),
    distrusts: &[Feature::CooperativeMatrix],
    workarounds: &[FreeSubgroupSize],
    ..UNKNOWN
};

impl Row {
    pub fn matching(facts: &Facts) -> &'static Self {
        TABLE.iter().find(|row| (row.matches)(facts)).unwrap_or(&UNKNOWN)
    }

    /// Builds a device's entry from this row. It has the workarounds of both this row and the row that the device
    /// matches.
    pub fn entry(&self, facts: &Facts) -> DeviceEntry {
        let own = Self::matching(facts);
        let needs = |workaround| {
            let follows_from_facts = match workaround {
                CheckSubgroups => facts.driver == DriverId::MESA_LLVMPIPE && facts.min_subgroup_size > LAVAPIPE_LANES,
                // A CPU is no faster on floats, and the tests must cover the integer kernels.
                SlowDotProducts => !facts.has_dot_product && !facts.is_software,
                // A driver that is not fully conformant may lack events.
                MemoryCanary => facts.is_portability,
                _ => false,
            };
            follows_from_facts || [self, own].iter().any(|row| row.workarounds.contains(&workaround))
        };
        DeviceEntry {
            name: self.name,
            source: self.source,
            class: self.class,
            compute_units: facts.compute_units.unwrap_or(own.compute_units),
            registers: self.registers,
            shared_memory: self.shared_memory,
            uses_every_heap: facts.is_integrated,
            polling: match facts {
                // Polling would take a core from the driver.
                Facts { is_software: true, .. } => Duration::ZERO,
                Facts { is_integrated: true, .. } => INTEGRATED_POLLING,
                _ => POLLING,
            },
            pack_rounds: own.pack_rounds,
            dispatch_flops: own.dispatch_flops(facts.compute_units, facts.is_integrated),
            workarounds: std::array::from_fn(|i| needs(Workaround::ALL[i])),
        }
    }

    /// Turns the entry `real` into this row's entry. Values that depend on the real device's speed stay the same or get
    /// stricter.
    pub(super) fn imitate(&self, real: &mut DeviceEntry, is_integrated: bool) {
        let dispatch_flops = self.dispatch_flops(None, is_integrated);
        real.dispatch_flops = [0, 1].map(|i| dispatch_flops[i].min(real.dispatch_flops[i]));
        real.uses_every_heap = is_integrated;
        self.workarounds.iter().for_each(|&workaround| real.workarounds[workaround as usize] = true);
        self.choose_tiles(real);
    }

    /// Gives an entry this row's name, class and budgets.
    pub(super) fn choose_tiles(&self, entry: &mut DeviceEntry) {
        let Self { name, source, class, registers, shared_memory, .. } = *self;
        *entry = DeviceEntry { name, source, class, registers, shared_memory, ..*entry };
    }

    fn dispatch_flops(&self, compute_units: Option<u32>, is_integrated: bool) -> [u64; 2] {
        let units = compute_units.unwrap_or(if is_integrated { INTEGRATED_UNITS } else { self.compute_units });
        self.unit_flops.map(|flops| (flops >> u32::from(is_integrated)) * u64::from(units))
    }
}
