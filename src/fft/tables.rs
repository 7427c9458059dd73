//! The tables of twiddle factors and chirps. Each entry is computed in `f64` and rounded once, because a device's `sin`
//! is far less accurate.

#![forbid(unsafe_code)]

use super::sample::Precision;
use super::shaders::ODD_ROOTS;
use super::tile::odd_part;
use num_complex::Complex64;
use std::f64::consts::FRAC_PI_4;

/// Describes a table's contents. `w(n)` is `exp(-2πi/n)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// For each stage, `w(span·radix)^(leg·phase)` at index `leg·span + phase`. Legs count from 1, so the stages'
    /// entries do not overlap. These are followed, for each stage, by the first `ODD_ROOTS` powers of `w(odd)`, where
    /// `odd` is the odd factor of its radix.
    StageRoots { radices: Vec<u32> },
    /// The twiddle factors between passes: one row of `w(span·points)^(point·phase)` for each of certain points. These
    /// are the legs of the first butterfly, followed by the first point of each butterfly.
    PassRoots { span: usize, points: usize, first_radix: usize },
    /// Every power of `w(len)`.
    Powers { len: usize },
    /// `exp(-πi·j²/len)`.
    Chirp { len: usize },
    /// The conjugate of the chirp, wrapped around a circle of `padded` points. The device transforms it after the
    /// upload.
    ChirpSpectrum { len: usize, padded: usize },
}

impl Table {
    /// The bytes to upload.
    pub fn contents(&self, precision: Precision) -> Vec<u8> {
        match precision {
            Precision::Single => self.entries::<8>(|z| bytemuck::cast([z.re as f32, z.im as f32])).into_flattened(),
            Precision::Double => self.entries::<16>(bytemuck::cast).into_flattened(),
        }
    }

    /// Each entry is encoded as it is computed, because for a long table a second array would cost as much in page
    /// faults as the sines do.
    fn entries<const BYTES: usize>(&self, encode: impl Fn(Complex64) -> [u8; BYTES]) -> Vec<[u8; BYTES]> {
        match *self {
            Self::StageRoots { ref radices } => {
                let mut values = vec![Complex64::ONE];
                for &radix in radices {
                    values.extend(rows(1..radix as usize, values.len(), radix as usize));
                }
                let odd = radices.iter().map(|&radix| odd_part(radix).into());
                values.extend(odd.flat_map(|odd| (0..u64::from(ODD_ROOTS)).map(move |power| root(power, odd))));
                values.into_iter().map(encode).collect()
            }
            Self::PassRoots { span, points, first_radix } => {
                let butterflies = points / first_radix;
                rows((0..points).step_by(butterflies).chain(0..butterflies), span, points).map(encode).collect()
            }
            Self::Powers { len } => (0..len as u64).map(|power| encode(root(power, len as u64))).collect(),
            Self::Chirp { len } => chirp(len).map(encode).collect(),
            Self::ChirpSpectrum { len, padded } => {
                let mut entries = vec![[0; BYTES]; padded];
                for (j, entry) in chirp(len).map(|z| encode(z.conj())).enumerate() {
                    (entries[j], entries[if j == 0 { 0 } else { padded - j }]) = (entry, entry);
                }
                entries
            }
        }
    }
}

/// `exp(-πi·j²/len)` for each `j` below `len`. The second half mirrors the first, negated if `len` is odd.
fn chirp(len: usize) -> impl Iterator<Item = Complex64> {
    let half: Vec<_> = (0..=len as u64 / 2).map(|j| root(j * j, 2 * len as u64)).collect();
    let sign = if len.is_multiple_of(2) { 1.0 } else { -1.0 };
    (0..len).map(move |j| half.get(j).copied().unwrap_or_else(|| half[len - j] * sign))
}

/// For each chosen point, `w(span·points)^(point·phase)` at every phase below `span`.
fn rows(chosen: impl Iterator<Item = usize>, span: usize, points: usize) -> impl Iterator<Item = Complex64> {
    chosen.flat_map(move |point| (0..span).map(move |phase| root((point * phase) as u64, (span * points) as u64)))
}

/// `w(order)^power`. The angle is reduced to the first octant in integer arithmetic, so it loses no precision, and the
/// roots on the axes are exact.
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
    fn a_chirps_mirrored_half_is_exactly_its_definition() {
        for len in [1, 2, 17, 34, 68, 4099] {
            assert!(chirp(len as usize).eq((0..len).map(|j| root(j * j, 2 * len))), "{len}");
        }
    }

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
