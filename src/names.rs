//! The enums of limits and optional features. They are outside `caps` because `error`, a lower module, uses them too.

#![forbid(unsafe_code)]

/// Declares an enum whose variants have names, for messages and for `LAPILLI_LIMITS`.
macro_rules! named_enum {
    ($(#[$meta:meta])* $enum:ident { $($(#[$doc:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $enum {
            $($(#[$doc])* #[doc = concat!("\n\nNamed `", $name, "`.")] $variant,)*
        }

        impl $enum {
            /// Every variant. Later releases may add more.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            pub(crate) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl std::fmt::Display for $enum {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
pub(crate) use named_enum;

named_enum! {
    /// A numeric limit of a device. See [`Caps::limit`](crate::Caps::limit).
    Limit {
        /// The most bytes that one storage binding can cover.
        StorageBufferRange = "max_storage_buffer_range",
        /// The most bytes that one uniform binding can cover.
        UniformBufferRange = "max_uniform_buffer_range",
        /// The alignment in bytes of a binding's offset. It is a power of two from 16 to 256.
        OffsetAlignment = "min_offset_alignment",
        /// The most workgroups that the device accepts along every dimension of a grid.
        WorkgroupCount = "max_workgroup_count",
        /// The most invocations in a workgroup.
        WorkgroupInvocations = "max_workgroup_invocations",
        /// The most bytes of shared memory in a workgroup.
        SharedMemorySize = "max_shared_memory_size",
        /// The most bytes in a push-constant block.
        PushConstantsSize = "max_push_constants_size",
        /// The most storage bindings of one kernel.
        StorageBufferCount = "max_storage_buffers",
        /// The most uniform bindings of one kernel.
        UniformBufferCount = "max_uniform_buffers",
        /// The most bytes in one buffer.
        AllocationSize = "max_memory_allocation_size",
        /// The most allocations from the driver. Many buffers share one allocation.
        AllocationCount = "max_memory_allocation_count",
        /// The total bytes of device memory. On an integrated GPU, this counts every heap that the GPU can access.
        HeapSize = "heap_size",
    }
}

named_enum! {
    /// An optional feature of a device. See [`Caps::has`](crate::Caps::has).
    Feature {
        /// Sums, products, minima and maxima across a subgroup.
        SubgroupArithmetic = "subgroup_arithmetic",
        /// Subgroup votes and ballots.
        SubgroupBallot = "subgroup_ballot",
        /// Subgroup shuffles, including relative ones.
        SubgroupShuffle = "subgroup_shuffle",
        /// Clustered reductions, over part of a subgroup.
        SubgroupClustered = "subgroup_clustered",
        /// A kernel whose workgroup width is a multiple of [`Caps::subgroup_size`](crate::Caps::subgroup_size) runs in
        /// full subgroups of that size.
        FullSubgroups = "full_subgroups",
        /// 8-bit types in storage buffers.
        Storage8 = "storage_8bit",
        /// 16-bit types in storage buffers.
        Storage16 = "storage_16bit",
        /// Arithmetic on `float16_t`.
        Float16 = "float16",
        /// Arithmetic on `double`.
        Float64 = "float64",
        /// Arithmetic on 8-bit integers.
        Int8 = "int8",
        /// Arithmetic on 16-bit integers.
        Int16 = "int16",
        /// Arithmetic on 64-bit integers.
        Int64 = "int64",
        /// Storage and conversion of `bfloat16_t`.
        BFloat16 = "bfloat16",
        /// Dot products of `bfloat16_t` vectors.
        BFloat16DotProduct = "bfloat16_dot_product",
        /// Dot products of integer vectors, and of four bytes packed in a word. A driver may emulate them.
        IntegerDotProduct = "integer_dot_product",
        /// Matrix multiplication by a subgroup (`GL_KHR_cooperative_matrix`), in the [listed
        /// shapes](crate::Caps::matrix_shapes).
        CooperativeMatrix = "cooperative_matrix",
        /// Cooperative matrices of `bfloat16_t`.
        CooperativeMatrixBFloat16 = "cooperative_matrix_bfloat16",
        /// All of `GL_NV_cooperative_matrix2`: workgroup scope, flexible sizes, tensor addressing and the rest.
        CooperativeMatrix2 = "cooperative_matrix2",
        /// The Vulkan memory model, with device scope.
        MemoryModel = "memory_model",
        /// Kernels can dereference the pointers (`GL_EXT_buffer_reference`) that [`raw::address`](crate::raw::address)
        /// returns.
        BufferAddresses = "buffer_addresses",
        /// Push descriptors, which bind buffers without descriptor pools.
        PushDescriptors = "push_descriptors",
        /// The host can access device memory directly, so transfers can skip the staging rings.
        UnifiedMemory = "unified_memory",
        /// The driver reports a kernel's registers and spills, through
        /// [`Kernel::statistics`](crate::Kernel::statistics).
        KernelStatistics = "kernel_statistics",
        /// GPU timestamps, which profiling needs.
        Timestamps = "timestamps",
        /// The host can read the GPU's clock, which aligns GPU work more accurately on a profile's timeline.
        CalibratedTimestamps = "calibrated_timestamps",
        /// The driver reports how much memory is free, taking other programs into account.
        MemoryBudget = "memory_budget",
        /// Broadcasts and swaps within groups of four invocations (`GL_KHR_shader_subgroup_quad`).
        SubgroupQuad = "subgroup_quad",
        /// `atomicAdd` on `float16_t` in storage buffers.
        Float16AtomicAdd = "float16_atomic_add",
        /// `atomicAdd` on `float` in storage buffers.
        Float32AtomicAdd = "float32_atomic_add",
        /// `atomicAdd` on `double` in storage buffers.
        Float64AtomicAdd = "float64_atomic_add",
        /// `atomicMin` and `atomicMax` on `float` in storage buffers.
        Float32AtomicMinMax = "float32_atomic_min_max",
        /// `atomicAdd` on `float` in shared memory.
        SharedFloat32AtomicAdd = "shared_float32_atomic_add",
        /// `atomicMin` and `atomicMax` on `float` in shared memory.
        SharedFloat32AtomicMinMax = "shared_float32_atomic_min_max",
    }
}
