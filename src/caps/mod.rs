//! What a device can do: its limits, its optional features, and its entry in the device table.

#![forbid(unsafe_code)]

mod describe;
mod entry;
mod imitation;
mod matrix;
mod restriction;
mod table;
mod tests;

pub use crate::names::{Feature, Limit};
pub use entry::{DeviceClass, DeviceEntry, Workaround};
pub use imitation::Imitation;
pub use matrix::{MatrixShape, NumberType};
pub use restriction::Restriction;
pub use table::{Facts, Row, TABLE};

use crate::error::{Error, Result};
use std::ops::RangeInclusive;

impl Feature {
    /// Whether the feature is available only if it was enabled when the `VkDevice` was created.
    pub(crate) fn needs_enabling(self) -> bool {
        !matches!(
            self,
            Self::SubgroupArithmetic
                | Self::SubgroupBallot
                | Self::SubgroupShuffle
                | Self::SubgroupClustered
                | Self::SubgroupQuad
                | Self::UnifiedMemory
                | Self::Timestamps
        )
    }

    pub(crate) fn is_float_atomic(self) -> bool {
        (Self::Float16AtomicAdd as usize..=Self::SharedFloat32AtomicMinMax as usize).contains(&(self as usize))
    }

    /// The features without which no kernel can use this one.
    fn prerequisites(self) -> &'static [Self] {
        match self {
            Self::CalibratedTimestamps => &[Self::Timestamps],
            Self::BFloat16DotProduct => &[Self::BFloat16],
            Self::CooperativeMatrix => &[Self::MemoryModel],
            Self::CooperativeMatrixBFloat16 => &[Self::MemoryModel, Self::CooperativeMatrix, Self::BFloat16],
            Self::CooperativeMatrix2 => &[Self::MemoryModel, Self::CooperativeMatrix],
            Self::Float16AtomicAdd => &[Self::Float16, Self::Storage16],
            Self::Float64AtomicAdd => &[Self::Float64],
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
    /// The most workgroups along each dimension of a grid. The first limit is often far above the others.
    pub(crate) workgroup_count: [u32; 3],
    pub(crate) workgroup_size: [u32; 3],
    pub(crate) subgroup_size: u32,
    pub(crate) subgroup_sizes: RangeInclusive<u32>,
    /// The most subgroups in a workgroup whose pipeline requires a subgroup size. `None` if no pipeline may require
    /// one.
    pub(crate) max_pinned_subgroups: Option<u32>,
    pub(crate) compute_units: Option<u32>,
    pub(crate) matrix_shapes: Vec<MatrixShape>,
    entry: DeviceEntry,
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
            max_pinned_subgroups: None,
            compute_units: None,
            matrix_shapes: Vec::new(),
            entry: table::UNKNOWN.entry(&Facts::default()),
        }
    }

    /// Applies a row of the device table to what the driver reported.
    pub(crate) fn adopt(&mut self, row: &Row, facts: &Facts) {
        self.entry = row.entry(facts);
        row.distrusts.iter().for_each(|&feature| self.restrict(Restriction::Without(feature)));
        if let Some(subgroups) = self.max_pinned_subgroups.filter(|_| self.has(Feature::FullSubgroups)) {
            let wanted = row.subgroup_size.filter(|size| self.subgroup_sizes.contains(size));
            self.subgroup_size = wanted.unwrap_or(self.subgroup_size);
            // Cap the workgroup size, so that a pipeline of any allowed size can require this subgroup size.
            let invocations = u64::from(subgroups) * u64::from(self.subgroup_size);
            self.restrict(Restriction::Limit(Limit::WorkgroupInvocations, invocations));
        }
    }

    /// Overrides an imitation's row with the row that a setting names. The imitation's workarounds and dispatch bounds
    /// remain.
    pub(crate) fn prefer(&mut self, row: &Row) {
        row.choose_tiles(&mut self.entry);
    }

    /// The device's entry in the device table: its class, its budgets and its driver's workarounds.
    #[inline]
    pub fn entry(&self) -> &DeviceEntry {
        &self.entry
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

    /// The number of invocations in a subgroup: exact with [`Feature::FullSubgroups`], and otherwise a hint. Where the
    /// driver offers several sizes, the device table chooses: 8 on Intel's GPUs before Xe2, 16 from Xe2 on, and 32 on
    /// AMD's RDNA.
    pub fn subgroup_size(&self) -> u32 {
        self.subgroup_size
    }

    /// The sizes from which the driver may choose for a kernel that does not run in [full
    /// subgroups](Feature::FullSubgroups). They are powers of two.
    pub fn subgroup_sizes(&self) -> RangeInclusive<u32> {
        self.subgroup_sizes.clone()
    }

    /// The most invocations along each dimension of a workgroup. [`Limit::WorkgroupInvocations`] bounds their product.
    pub fn max_workgroup_size(&self) -> [u32; 3] {
        self.workgroup_size.map(|side| self.limit(Limit::WorkgroupInvocations).min(side.into()) as u32)
    }

    /// The largest size in bytes at which a view fits a storage binding, whatever its offset. That is a little under
    /// [`Limit::StorageBufferRange`], because a binding starts at the last aligned offset at or before its view, and
    /// ends on a multiple of 4 bytes.
    pub fn max_view_bytes(&self) -> u64 {
        self.limit(Limit::StorageBufferRange) / 4 * 4 - self.limit(Limit::OffsetAlignment)
    }

    /// The most workgroups along each dimension of a dispatch. lapilli folds a larger grid into the other dimensions.
    pub fn max_workgroup_count(&self) -> [u32; 3] {
        self.workgroup_count
    }

    /// The number of NVIDIA's streaming multiprocessors, AMD's compute units or Arm's shader cores. Other drivers
    /// report no count.
    pub fn compute_units(&self) -> Option<u32> {
        self.compute_units
    }

    /// The cooperative-matrix shapes of subgroup scope, in the driver's order. A shape whose number types need a
    /// feature that is missing or turned off is left out.
    ///
    /// Only an open device lists its shapes. The list is empty for an adapter from
    /// [`Device::adapters`](crate::Device::adapters), because the query crashes some drivers.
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
    pub(crate) fn drop_unusable(&mut self) {
        let is_usable = |&feature: &Feature| self.has(feature) && feature.prerequisites().iter().all(|&f| self.has(f));
        self.features = std::array::from_fn(|i| is_usable(&Feature::ALL[i]));
        self.matrix_shapes.retain(|shape| shape.features().all(|feature| self.features[feature as usize]));
    }
}
