//! Grids of workgroups. A grid that exceeds a device's limits is *folded*: reshaped into one that fits, from which the
//! shader recovers its original coordinates.

#![forbid(unsafe_code)]

/// The number of workgroups along each of three dimensions. It converts from a `u32`, a `[u32; 2]` or a `[u32; 3]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid(pub(crate) [u32; 3]);

impl From<u32> for Grid {
    fn from(x: u32) -> Self {
        Self([x, 1, 1])
    }
}

impl From<[u32; 2]> for Grid {
    fn from([x, y]: [u32; 2]) -> Self {
        Self([x, y, 1])
    }
}

impl From<[u32; 3]> for Grid {
    fn from(sides: [u32; 3]) -> Self {
        Self(sides)
    }
}

impl Grid {
    /// The first dimension that exceeds its limit, with that limit.
    #[inline]
    pub(crate) fn excess(self, limits: [u32; 3]) -> Option<(u32, u32)> {
        self.0.into_iter().zip(limits).find(|(side, limit)| side > limit)
    }

    /// A grid within the limits that has at least as many workgroups, and few extra ones. The shader numbers workgroups
    /// with 32 bits, so a larger total gives `None`. No dimension of `self` may be zero.
    pub(crate) fn fold(self, limits: [u32; 3]) -> Option<[u32; 3]> {
        let total = self.0.into_iter().try_fold(1u32, u32::checked_mul)?;
        let rows = total.div_ceil(limits[0]);
        let z = rows.div_ceil(limits[1]);
        let y = rows.div_ceil(z);
        let x = total.div_ceil(y.checked_mul(z)?);
        (z <= limits[2] && x.checked_mul(y * z).is_some()).then_some([x, y, z])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folded_grid_fits_covers_and_wastes_less_than_a_column() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let limits = [(); 3].map(|()| [random.u32(1..40), 65535, i32::MAX as u32][random.usize(..3)]);
            let grid = Grid([random.u32(1..100_000), random.u32(1..200), random.u32(1..100)]);
            let total = grid.0.iter().product::<u32>();
            let room = limits.iter().map(|&limit| u128::from(limit)).product::<u128>();
            let Some([x, y, z]) = grid.fold(limits) else {
                assert!(u128::from(total) > room, "{grid:?} within {limits:?}");
                continue;
            };
            assert_eq!(Grid([x, y, z]).excess(limits), None);
            assert!((total..total + y * z).contains(&(x * y * z)));
        }
    }

    #[test]
    fn a_total_past_32_bits_is_refused() {
        assert_eq!(Grid([1 << 16, 1 << 16, 1]).fold([65535; 3]), None);
    }
}
