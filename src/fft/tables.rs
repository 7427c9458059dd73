//! The constants that kernels read. Each is computed in `f64` and rounded once: a device's `sin` is far less exact.

#![forbid(unsafe_code)]

use super::sample::Precision;
use super::shaders::ODD_ROOTS;
use super::tile::odd_part;
use num_complex::Complex64;
use std::f64::consts::FRAC_PI_4;

/// What a table holds. `w(n)` is `exp(-2πi/n)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// For each stage, `w(span·radix)^(leg·phase)` at `leg·span + phase`; legs count from 1, so stages do not collide.
    /// Then, for each stage, the first powers of `w` of its odd factor.
    StageRoots { radices: Vec<u32> },
    /// Rows of `w(span·points)^(point·phase)`: for the points at which the first butterfly has its legs, and then for
    /// those at which each butterfly starts.
    PassRoots { span: usize, points: usize, first_radix: usize },
    /// Every power of `w(len)`.
    Powers { len: usize },
    /// `exp(-πi·j²/len)`.
    Chirp { len: usize },
    /// The chirp's conjugate, wrapped around a longer circle. The device turns this into its spectrum.
    ChirpSpectrum { len: usize, padded: usize },
}

impl Table {
    /// The bytes to upload.
    pub fn contents(&self, precision: Precision) -> Vec<u8> {
        let values = self.values();
        let parts: &[f64] = bytemuck::cast_slice(&values);
        match precision {
            Precision::Single => parts.iter().flat_map(|&part| (part as f32).to_ne_bytes()).collect(),
            Precision::Double => bytemuck::cast_slice(parts).to_vec(),
        }
    }

    fn values(&self) -> Vec<Complex64> {
        match *self {
            Self::StageRoots { ref radices } => {
                let mut values = vec![Complex64::ONE];
                for &radix in radices {
                    values.extend(rows(1..radix as usize, values.len(), radix as usize));
                }
                let odd = radices.iter().map(|&radix| odd_part(radix).into());
                values.extend(odd.flat_map(|odd| (0..u64::from(ODD_ROOTS)).map(move |power| root(power, odd))));
                values
            }
            Self::PassRoots { span, points, first_radix } => {
                let butterflies = points / first_radix;
                rows((0..points).step_by(butterflies).chain(0..butterflies), span, points).collect()
            }
            Self::Powers { len } => (0..len as u64).map(|power| root(power, len as u64)).collect(),
            Self::Chirp { len } => (0..len as u64).map(|j| root(j * j, 2 * len as u64)).collect(),
            Self::ChirpSpectrum { len, padded } => {
                let mut values = vec![Complex64::ZERO; padded];
                for (j, chirp) in (Self::Chirp { len }).values().into_iter().enumerate() {
                    (values[j], values[(padded - j) % padded]) = (chirp.conj(), chirp.conj());
                }
                values
            }
        }
    }
}

/// For each point, `w(span·points)^(point·phase)` at every phase below `span`.
fn rows(chosen: impl Iterator<Item = usize>, span: usize, points: usize) -> impl Iterator<Item = Complex64> {
    chosen.flat_map(move |point| (0..span).map(move |phase| root((point * phase) as u64, (span * points) as u64)))
}

/// `w(order)^power`. The angle is folded into the first octant in integers, so it loses no bits, and the roots on the
/// axes are exact.
fn root(power: u64, order: u64) -> Complex64 {
    let eighths = 8 * (power % order);
    let (octant, rest) = (eighths / order, eighths % order);
    let from_axis = if octant % 2 == 0 { rest } else { order - rest };
    let (near, far) = (FRAC_PI_4 * (from_axis as f64 / order as f64)).sin_cos();
    let (cos, sin) = if matches!(octant, 1 | 2 | 5 | 6) { (near, far) } else { (far, near) };
    Complex64::new(if matches!(octant, 2..=5) { -cos } else { cos }, if octant < 4 { -sin } else { sin })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roots_are_exact_on_the_axes_and_right_in_every_octant() {
        let quarters = [(1.0, 0.0), (0.0, -1.0), (-1.0, 0.0), (0.0, 1.0)].map(|(re, im)| Complex64::new(re, im));
        assert_eq!([0, 1, 2, 3].map(|quarter| root(quarter << 40, 4 << 40)), quarters);
        for power in 0..200 {
            let (sin, cos) = (-std::f64::consts::TAU * power as f64 / 97.0).sin_cos();
            assert!((root(power, 97) - Complex64::new(cos, sin)).norm_sqr() < 1e-28, "{power}");
        }
    }
}
