//! Making a device look weaker than it is.

use super::{Caps, Feature, Imitation, Limit};

/// One way in which a device is made to look weaker than it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restriction {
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

impl Limit {
    /// The lowest value at which the runtime itself still works.
    fn floor(self) -> u64 {
        match self {
            Self::StorageBufferRange | Self::UniformBufferRange | Self::SharedMemorySize => 1024,
            Self::WorkgroupInvocations | Self::PushConstantsSize => 64,
            Self::AllocationSize | Self::HeapSize => 64 << 10,
            // The placeholder buffer, two sizes of each staging ring, and a chunk of each kind of memory take seven.
            Self::AllocationCount => 8,
            Self::StorageBufferCount => 4,
            Self::OffsetAlignment | Self::WorkgroupCount | Self::UniformBufferCount => 1,
        }
    }
}

impl Caps {
    /// Makes the device weaker, never stronger.
    pub(crate) fn restrict(&mut self, restriction: Restriction) {
        match restriction {
            Restriction::Without(feature) => {
                self.features[feature as usize] = false;
                self.drop_unusable();
            }
            Restriction::Imitate(imitation) => {
                let figures = imitation.figures();
                figures.limits.iter().for_each(|&(limit, value)| self.restrict(Restriction::Limit(limit, value)));
                let missing = Feature::ALL.iter().filter(|&&feature| !(figures.has)(feature));
                missing.for_each(|&feature| self.restrict(Restriction::Without(feature)));
                if let Some(row) = figures.row {
                    row.imitate(&mut self.entry, figures.is_integrated);
                }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_is_turned_off_with_its_prerequisite() {
        use crate::{
            MatrixShape,
            NumberType::{Bf16, F16, F32},
        };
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
