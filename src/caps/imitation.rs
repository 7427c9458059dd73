//! Named devices to imitate. `docs/configuration.md` gives the source of each figure.

use super::table::{self, Row};
use crate::names::{Feature, Limit, named_enum};
use ash::vk::MemoryPropertyFlags as Flags;

named_enum! {
    /// A kind of device that the real device can be made to [imitate](crate::DeviceBuilder::imitate).
    Imitation {
        /// The weakest device that lapilli accepts: Vulkan 1.2's minimum limits, with 16 storage bindings, 36-bit
        /// timestamps, and host memory that is either cached or coherent.
        Floor = "floor",
        /// An Apple M1 under MoltenVK.
        MoltenVk = "moltenvk",
        /// A Radeon RX 580 under Windows. The host can map only 256 MiB of its memory.
        SmallBar = "small_bar",
        /// The Radeon Vega in a Ryzen laptop under Windows, with two device heaps of 256 MiB and 8 GiB of shared
        /// memory.
        Apu = "apu",
        /// An Intel Arc A770 under Windows.
        IntelArc = "intel_arc",
    }
}

/// What the imitated device reports.
pub struct Figures {
    /// The imitated device's row of the device table. `None` keeps the real device's row.
    pub row: Option<&'static Row>,
    pub is_integrated: bool,
    /// A limit that is left out is higher than lapilli needs.
    pub limits: &'static [(Limit, u64)],
    pub has: fn(Feature) -> bool,
    pub workgroup_size: [u32; 3],
    pub uniform_alignment: u64,
    pub timestamp_bits: u32,
    /// The bytes in each heap.
    pub heaps: &'static [u64],
    /// The heap and the properties of each memory type.
    pub memory_types: &'static [(u32, Flags)],
    /// Vulkan's `nonCoherentAtomSize`: the unit in which non-coherent memory is flushed and invalidated.
    pub atom: u64,
}

impl Imitation {
    pub(crate) fn figures(self) -> &'static Figures {
        match self {
            Self::Floor => &FLOOR,
            Self::MoltenVk => &MOLTEN_VK,
            Self::SmallBar => &SMALL_BAR,
            Self::Apu => &APU,
            Self::IntelArc => &INTEL_ARC,
        }
    }
}

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

const fn both(a: Flags, b: Flags) -> Flags {
    Flags::from_raw(a.as_raw() | b.as_raw())
}

const LOCAL: Flags = Flags::DEVICE_LOCAL;
const COHERENT: Flags = both(Flags::HOST_VISIBLE, Flags::HOST_COHERENT);
const CACHED: Flags = both(Flags::HOST_VISIBLE, Flags::HOST_CACHED);

const FLOOR: Figures = Figures {
    row: None,
    is_integrated: false,
    limits: &[
        (Limit::StorageBufferRange, 128 * MIB),
        (Limit::UniformBufferRange, 16 * KIB),
        (Limit::OffsetAlignment, 256),
        (Limit::WorkgroupCount, 65_535),
        (Limit::WorkgroupInvocations, 128),
        (Limit::SharedMemorySize, 16 * KIB),
        (Limit::PushConstantsSize, 128),
        (Limit::StorageBufferCount, 16),
        (Limit::UniformBufferCount, 12),
        (Limit::AllocationSize, GIB),
        (Limit::AllocationCount, 4096),
        (Limit::HeapSize, 2 * GIB),
    ],
    has: |feature| feature == Feature::Timestamps,
    workgroup_size: [128, 128, 64],
    uniform_alignment: 256,
    timestamp_bits: 36,
    heaps: &[2 * GIB, 2 * GIB],
    memory_types: &[(0, LOCAL), (1, COHERENT), (1, CACHED)],
    atom: 256,
};

const MOLTEN_VK: Figures = Figures {
    row: Some(&table::APPLE_MOLTENVK),
    is_integrated: true,
    limits: &[
        (Limit::WorkgroupCount, 1 << 30),
        (Limit::WorkgroupInvocations, 1024),
        (Limit::SharedMemorySize, 32 * KIB),
        (Limit::StorageBufferCount, 31),
        (Limit::UniformBufferCount, 31),
        (Limit::AllocationSize, 4 * GIB),
        (Limit::AllocationCount, 1 << 30),
        (Limit::HeapSize, 8 * GIB),
    ],
    has: |feature| {
        use Feature::{BFloat16, CooperativeMatrix, Float64, KernelStatistics};
        !matches!(feature, Float64 | BFloat16 | CooperativeMatrix | KernelStatistics)
            && (!feature.is_float_atomic()
                || matches!(feature, Feature::Float32AtomicAdd | Feature::SharedFloat32AtomicAdd))
    },
    workgroup_size: [1024; 3],
    uniform_alignment: 16,
    timestamp_bits: 64,
    heaps: &[8 * GIB],
    memory_types: &[
        (0, LOCAL),
        (0, both(LOCAL, both(COHERENT, CACHED))),
        (0, both(LOCAL, CACHED)),
        (0, both(LOCAL, Flags::LAZILY_ALLOCATED)),
    ],
    atom: 16,
};

/// The features of both GCN imitations. Under Windows the host cannot map an APU's first heap, so even the APU lacks
/// unified memory.
fn vega_has(feature: Feature) -> bool {
    !matches!(feature, Feature::BFloat16 | Feature::CooperativeMatrix | Feature::UnifiedMemory)
        && !feature.is_float_atomic()
}

const SMALL_BAR: Figures = Figures {
    row: Some(&table::AMD_GCN),
    is_integrated: false,
    limits: &[
        (Limit::WorkgroupCount, 65_535),
        (Limit::WorkgroupInvocations, 1024),
        (Limit::SharedMemorySize, 32 * KIB),
        (Limit::PushConstantsSize, 128),
        (Limit::AllocationSize, 2 * GIB),
        (Limit::AllocationCount, 4096),
        (Limit::HeapSize, 8 * GIB - 256 * MIB),
    ],
    has: |feature| feature != Feature::Float16 && vega_has(feature),
    workgroup_size: [1024; 3],
    uniform_alignment: 16,
    timestamp_bits: 64,
    heaps: &[8 * GIB - 256 * MIB, 8 * GIB, 256 * MIB],
    memory_types: &[(0, LOCAL), (1, COHERENT), (2, both(LOCAL, COHERENT)), (1, both(COHERENT, CACHED))],
    atom: 128,
};

const APU: Figures = Figures {
    is_integrated: true,
    limits: &[
        (Limit::WorkgroupCount, 65_535),
        (Limit::WorkgroupInvocations, 1024),
        (Limit::SharedMemorySize, 32 * KIB),
        (Limit::PushConstantsSize, 128),
        (Limit::AllocationSize, 2 * GIB),
        (Limit::AllocationCount, 4096),
        (Limit::HeapSize, 8 * GIB + 512 * MIB),
    ],
    has: vega_has,
    heaps: &[256 * MIB, 8 * GIB, 256 * MIB],
    ..SMALL_BAR
};

const INTEL_ARC: Figures = Figures {
    row: Some(&table::INTEL_XE),
    is_integrated: false,
    limits: &[
        (Limit::StorageBufferRange, GIB - 4),
        (Limit::UniformBufferRange, 128 * MIB - 4),
        (Limit::OffsetAlignment, 64),
        (Limit::WorkgroupCount, 65_536),
        (Limit::WorkgroupInvocations, 1024),
        (Limit::SharedMemorySize, 48 * KIB),
        (Limit::AllocationSize, 4 * GIB - 64 * KIB),
        (Limit::AllocationCount, 4_338_836),
        (Limit::HeapSize, 16 * GIB),
    ],
    has: |feature| {
        use Feature::{BFloat16, CooperativeMatrix, Float16AtomicAdd, Float64, SharedFloat32AtomicAdd, UnifiedMemory};
        !matches!(
            feature,
            Float64 | BFloat16 | CooperativeMatrix | UnifiedMemory | Float16AtomicAdd | SharedFloat32AtomicAdd
        )
    },
    workgroup_size: [1024, 1024, 64],
    uniform_alignment: 64,
    timestamp_bits: 36,
    heaps: &[16 * GIB, 16 * GIB],
    memory_types: &[(0, LOCAL), (1, COHERENT), (1, both(COHERENT, CACHED)), (0, both(LOCAL, COHERENT))],
    atom: 1,
};
