//! What a device can do: its limits and its optional features.

#![forbid(unsafe_code)]

use crate::error::{Error, Result};
use crate::imitation::Imitation;
use crate::matrix::MatrixShape;
use std::fmt;
use std::ops::RangeInclusive;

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

        impl fmt::Display for $enum {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}
pub(crate) use named_enum;

named_enum! {
    /// A number that bounds what a device accepts. See [`Caps::limit`].
    Limit {
        /// The bytes that one storage binding can cover.
        StorageBufferRange = "max_storage_buffer_range",
        /// The bytes that one uniform binding can cover.
        UniformBufferRange = "max_uniform_buffer_range",
        /// A binding starts at a multiple of this many bytes: a power of two from 16 to 256.
        OffsetAlignment = "min_offset_alignment",
        /// The workgroups that every dimension of a grid can hold without folding.
        WorkgroupCount = "max_workgroup_count",
        /// The invocations in a workgroup.
        WorkgroupInvocations = "max_workgroup_invocations",
        /// The bytes of shared memory in a workgroup.
        SharedMemorySize = "max_shared_memory_size",
        /// The bytes in a push-constant block.
        PushConstantsSize = "max_push_constants_size",
        /// The storage bindings of one kernel.
        StorageBufferCount = "max_storage_buffers",
        /// The uniform bindings of one kernel.
        UniformBufferCount = "max_uniform_buffers",
        /// The bytes in one buffer.
        AllocationSize = "max_memory_allocation_size",
        /// The allocations made from the driver. Many buffers share one.
        AllocationCount = "max_memory_allocation_count",
        /// The bytes of device memory.
        HeapSize = "heap_size",
    }
}

named_enum! {
    /// Something that only some devices offer. See [`Caps::has`].
    Feature {
        /// Sums, products, minima and maxima across a subgroup.
        SubgroupArithmetic = "subgroup_arithmetic",
        /// Subgroup votes and ballots.
        SubgroupBallot = "subgroup_ballot",
        /// Subgroup shuffles, the relative ones included.
        SubgroupShuffle = "subgroup_shuffle",
        /// Reductions over part of a subgroup.
        SubgroupClustered = "subgroup_clustered",
        /// A kernel whose workgroup width is a multiple of [`Caps::subgroup_size`] runs in full subgroups of that size.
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
        /// `bfloat16_t`, to be stored and converted.
        BFloat16 = "bfloat16",
        /// Dot products of `bfloat16_t` vectors.
        BFloat16DotProduct = "bfloat16_dot_product",
        /// Dot products of integer vectors, and of four bytes packed in a word. A driver may emulate them.
        IntegerDotProduct = "integer_dot_product",
        /// Matrix products by a subgroup (`GL_KHR_cooperative_matrix`), in the [shapes](Caps::matrix_shapes) listed.
        CooperativeMatrix = "cooperative_matrix",
        /// Cooperative matrices of `bfloat16_t`.
        CooperativeMatrixBFloat16 = "cooperative_matrix_bfloat16",
        /// All of `GL_NV_cooperative_matrix2`: workgroup scope, flexible sizes, tensor addressing and the rest.
        CooperativeMatrix2 = "cooperative_matrix2",
        /// The Vulkan memory model, with device scope.
        MemoryModel = "memory_model",
        /// Kernels can follow pointers (`GL_EXT_buffer_reference`), which come from [`raw::address`](crate::raw::address).
        BufferAddresses = "buffer_addresses",
        /// Buffers are bound without descriptor pools.
        PushDescriptors = "push_descriptors",
        /// The host reaches device memory directly, so that transfers can skip the staging rings.
        UnifiedMemory = "unified_memory",
        /// The driver reports a kernel's registers and spills, through [`Kernel::statistics`](crate::Kernel::statistics).
        KernelStatistics = "kernel_statistics",
        /// GPU timestamps, which profiling needs.
        Timestamps = "timestamps",
        /// The host can read the GPU's clock, which places its work more exactly on a profile's timeline.
        CalibratedTimestamps = "calibrated_timestamps",
        /// The driver reports free memory, net of what other programs use.
        MemoryBudget = "memory_budget",
    }
}

impl Limit {
    /// The lowest value at which the runtime itself still works.
    fn floor(self) -> u64 {
        match self {
            Self::StorageBufferRange | Self::UniformBufferRange | Self::SharedMemorySize => 1024,
            Self::WorkgroupInvocations | Self::PushConstantsSize => 64,
            Self::AllocationSize | Self::HeapSize => 64 << 10,
            // The placeholder, two sizes of each ring, and a chunk of each kind of memory take seven.
            Self::AllocationCount => 8,
            Self::StorageBufferCount => 4,
            Self::OffsetAlignment | Self::WorkgroupCount | Self::UniformBufferCount => 1,
        }
    }
}

impl Feature {
    /// Whether a device has it only if it was asked for when the device was made.
    pub(crate) fn needs_enabling(self) -> bool {
        !matches!(
            self,
            Self::SubgroupArithmetic
                | Self::SubgroupBallot
                | Self::SubgroupShuffle
                | Self::SubgroupClustered
                | Self::UnifiedMemory
                | Self::Timestamps
        )
    }

    /// The features without which no kernel can use this one.
    fn foundations(self) -> &'static [Self] {
        match self {
            Self::CalibratedTimestamps => &[Self::Timestamps],
            Self::BFloat16DotProduct => &[Self::BFloat16],
            Self::CooperativeMatrix => &[Self::MemoryModel],
            Self::CooperativeMatrixBFloat16 => &[Self::MemoryModel, Self::CooperativeMatrix, Self::BFloat16],
            Self::CooperativeMatrix2 => &[Self::MemoryModel, Self::CooperativeMatrix],
            _ => &[],
        }
    }
}

/// A device's limits and optional features.
///
/// ```
/// use lapilli::{Device, Feature, Limit};
///
/// let device = Device::builder().allow_software(true).without(Feature::Float64).build()?;
/// assert!(device.caps().limit(Limit::WorkgroupCount) > 0);
/// assert!(device.caps().require(Feature::Float64, "my kernel").is_err());
/// # Ok::<(), lapilli::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caps {
    limits: [u64; Limit::ALL.len()],
    features: [bool; Feature::ALL.len()],
    /// The workgroups that each dimension of a grid can hold. The first is often far above the others.
    pub(crate) workgroup_count: [u32; 3],
    pub(crate) workgroup_size: [u32; 3],
    pub(crate) subgroup_size: u32,
    pub(crate) subgroup_sizes: RangeInclusive<u32>,
    pub(crate) compute_units: Option<u32>,
    pub(crate) matrix_shapes: Vec<MatrixShape>,
}

impl Caps {
    pub(crate) fn new(
        limit: impl Fn(Limit) -> u64,
        has: impl Fn(Feature) -> bool,
        workgroup_count: [u32; 3],
        workgroup_size: [u32; 3],
        subgroup_size: u32,
    ) -> Self {
        let limits = std::array::from_fn(|i| limit(Limit::ALL[i]));
        let features = std::array::from_fn(|i| has(Feature::ALL[i]));
        Self {
            limits,
            features,
            workgroup_count,
            workgroup_size,
            subgroup_size,
            subgroup_sizes: subgroup_size..=subgroup_size,
            compute_units: None,
            matrix_shapes: Vec::new(),
        }
    }

    /// The value of a limit.
    #[inline]
    pub fn limit(&self, limit: Limit) -> u64 {
        self.limits[limit as usize]
    }

    /// Whether the device has a feature.
    #[inline]
    pub fn has(&self, feature: Feature) -> bool {
        self.features[feature as usize]
    }

    /// The invocations in a subgroup: exact with [`Feature::FullSubgroups`], and otherwise a hint.
    pub fn subgroup_size(&self) -> u32 {
        self.subgroup_size
    }

    /// The sizes from which the driver may choose for a kernel that does not run in [full subgroups](Feature::FullSubgroups).
    /// They are powers of two.
    pub fn subgroup_sizes(&self) -> RangeInclusive<u32> {
        self.subgroup_sizes.clone()
    }

    /// The invocations that each dimension of a workgroup can hold. [`Limit::WorkgroupInvocations`] bounds their product.
    pub fn max_workgroup_size(&self) -> [u32; 3] {
        self.workgroup_size.map(|side| self.limit(Limit::WorkgroupInvocations).min(side.into()) as u32)
    }

    /// The bytes that a view can have and be sure to fit a storage binding, wherever it starts. That is a little under
    /// [`Limit::StorageBufferRange`], as a binding starts at the aligned offset below its view and ends on a whole word.
    pub fn max_view_bytes(&self) -> u64 {
        self.limit(Limit::StorageBufferRange) / 4 * 4 - self.limit(Limit::OffsetAlignment)
    }

    /// The workgroups that each dimension of a grid can hold without folding.
    pub fn max_workgroup_count(&self) -> [u32; 3] {
        self.workgroup_count
    }

    /// NVIDIA's streaming multiprocessors, AMD's compute units or Arm's shader cores. Other drivers do not tell.
    pub fn compute_units(&self) -> Option<u32> {
        self.compute_units
    }

    /// The cooperative matrix products of a subgroup, in the driver's order. One whose number types need
    /// a feature that is missing or turned off is left out.
    pub fn matrix_shapes(&self) -> &[MatrixShape] {
        &self.matrix_shapes
    }

    /// Fails with [`Error::Limit`], naming `operation`, if `asked` is above a limit.
    #[inline]
    pub fn check(&self, limit: Limit, asked: u64, operation: &str) -> Result<()> {
        let allowed = self.limit(limit);
        if asked <= allowed {
            Ok(())
        } else {
            Err(Error::Limit { operation: operation.to_owned(), limit, asked, allowed })
        }
    }

    /// Fails with [`Error::Unsupported`], naming `operation`, if the device lacks a feature.
    pub fn require(&self, feature: Feature, operation: &str) -> Result<()> {
        if self.has(feature) { Ok(()) } else { Err(Error::Unsupported { operation: operation.to_owned(), feature }) }
    }

    /// Removes the features and shapes that need a missing feature.
    pub(crate) fn drop_unfounded(&mut self) {
        let founded = |&feature: &Feature| self.has(feature) && feature.foundations().iter().all(|&f| self.has(f));
        self.features = std::array::from_fn(|i| founded(&Feature::ALL[i]));
        self.matrix_shapes.retain(|shape| shape.features().all(|feature| self.features[feature as usize]));
    }

    /// Makes the device weaker, never stronger.
    pub(crate) fn restrict(&mut self, restriction: Restriction) {
        match restriction {
            Restriction::Without(feature) => {
                self.features[feature as usize] = false;
                self.drop_unfounded();
            }
            Restriction::Imitate(imitation) => {
                let figures = imitation.figures();
                figures.limits.iter().for_each(|&(limit, value)| self.restrict(Restriction::Limit(limit, value)));
                let missing = Feature::ALL.iter().filter(|&&feature| !(figures.has)(feature));
                missing.for_each(|&feature| self.restrict(Restriction::Without(feature)));
                self.workgroup_size = std::array::from_fn(|i| self.workgroup_size[i].min(figures.workgroup_size[i]));
            }
            Restriction::Limit(limit, value) => {
                let own = &mut self.limits[limit as usize];
                *own = if limit == Limit::OffsetAlignment { value.max(*own) } else { value.min(*own) };
                if limit == Limit::WorkgroupCount {
                    self.workgroup_count = self.workgroup_count.map(|count| value.min(count.into()) as u32);
                }
            }
        }
    }
}

/// One way in which a device is made to look weaker than it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Restriction {
    Limit(Limit, u64),
    Without(Feature),
    Imitate(Imitation),
}

impl Restriction {
    pub fn checked(self) -> Result<Self, String> {
        match self {
            Self::Limit(limit @ Limit::OffsetAlignment, value) if !value.is_power_of_two() || value > 256 => {
                Err(format!("{limit} must be a power of two up to 256, not {value}"))
            }
            Self::Limit(limit, value) if value < limit.floor() => {
                Err(format!("{limit} must be at least {}, not {value}", limit.floor()))
            }
            _ => Ok(self),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_rests_on_a_feature_goes_with_it() {
        use crate::NumberType::{Bf16, F16, F32};
        let shape = |a| MatrixShape { m: 16, n: 16, k: 16, a, b: a, c: F32, result: F32, saturating: false };
        let mut caps = Caps::new(|_| 64, |_| true, [64; 3], [64; 3], 32);
        caps.matrix_shapes = vec![shape(F16), shape(Bf16)];
        caps.restrict(Restriction::Without(Feature::BFloat16));
        assert_eq!(caps.matrix_shapes(), [shape(F16)]);
        assert!(!caps.has(Feature::BFloat16DotProduct) && caps.has(Feature::CooperativeMatrix2));
        caps.restrict(Restriction::Without(Feature::MemoryModel));
        assert!(caps.matrix_shapes().is_empty() && !caps.has(Feature::CooperativeMatrix2));
    }

    #[test]
    fn a_restriction_never_strengthens_a_device() {
        let mut caps = Caps::new(|_| 64, |_| true, [1000, 64, 64], [64; 3], 32);
        caps.restrict(Restriction::Limit(Limit::SharedMemorySize, 4096));
        caps.restrict(Restriction::Limit(Limit::OffsetAlignment, 16));
        caps.restrict(Restriction::Limit(Limit::WorkgroupCount, 100));
        assert!(Limit::ALL.iter().all(|&limit| caps.limit(limit) == 64));
        assert_eq!(caps.workgroup_count, [100, 64, 64]);
    }
}
