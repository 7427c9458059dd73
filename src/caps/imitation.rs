//! Named devices to imitate. `docs/configuration.md` gives the source of each figure.

use crate::names::{Feature, Limit, named_enum};
use ash::vk::MemoryPropertyFlags as Flags;

named_enum! {
    /// A kind of device that another can be made to [imitate](crate::DeviceBuilder::imitate).
    Imitation {
        /// The weakest device that lapilli accepts: the least that Vulkan 1.2 allows, with 16 storage bindings,
        /// 36-bit timestamps, and host memory that is either cached or coherent.
        Floor = "floor",
        /// An Apple M1 under MoltenVK.
        MoltenVk = "moltenvk",
        /// A Radeon RX 580 under Windows, of whose memory the host can map only 256 MiB.
        SmallBar = "small_bar",
    }
}

/// What the imitated device reports.
pub struct Figures {
    /// Those left out are above any that lapilli uses.
    pub limits: &'static [(Limit, u64)],
    pub has: fn(Feature) -> bool,
    pub workgroup_size: [u32; 3],
    pub uniform_alignment: u64,
    pub timestamp_bits: u32,
    /// The bytes in each heap.
    pub heaps: &'static [u64],
    /// The heap and the properties of each memory type.
    pub memory_types: &'static [(u32, Flags)],
    /// The unit in which memory that is not coherent is flushed and invalidated.
    pub atom: u64,
}

impl Imitation {
    pub(crate) fn figures(self) -> &'static Figures {
        match self {
            Self::Floor => &FLOOR,
            Self::MoltenVk => &MOLTEN_VK,
            Self::SmallBar => &SMALL_BAR,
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
    // MoltenVK lets no stage require a subgroup size, which full subgroups rest on.
    has: |feature| {
        use Feature::{BFloat16, CooperativeMatrix, Float64, FullSubgroups, KernelStatistics};
        !matches!(feature, FullSubgroups | Float64 | BFloat16 | CooperativeMatrix | KernelStatistics)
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

const SMALL_BAR: Figures = Figures {
    limits: &[
        (Limit::WorkgroupCount, 65_535),
        (Limit::WorkgroupInvocations, 1024),
        (Limit::SharedMemorySize, 32 * KIB),
        (Limit::PushConstantsSize, 128),
        (Limit::AllocationSize, 2 * GIB),
        (Limit::AllocationCount, 4096),
        (Limit::HeapSize, 8 * GIB - 256 * MIB),
    ],
    has: |feature| {
        !matches!(feature, Feature::Float16 | Feature::BFloat16 | Feature::CooperativeMatrix | Feature::UnifiedMemory)
    },
    workgroup_size: [1024; 3],
    uniform_alignment: 16,
    timestamp_bits: 64,
    heaps: &[8 * GIB - 256 * MIB, 8 * GIB, 256 * MIB],
    memory_types: &[(0, LOCAL), (1, COHERENT), (2, both(LOCAL, COHERENT)), (1, both(COHERENT, CACHED))],
    atom: 128,
};
