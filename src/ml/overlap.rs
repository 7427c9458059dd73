//! Distinguishes tensors that share bytes from tensors whose rows merely interleave.

#![forbid(unsafe_code)]

use super::{DType, layout::Layout};

/// The bytes of a buffer that a tensor covers.
pub struct Footprint {
    start: u64,
    dtype: DType,
    layout: Layout,
}

impl Footprint {
    pub fn new(start: u64, dtype: DType, layout: Layout) -> Self {
        Self { start, dtype, layout }
    }

    /// Whether there is a period such that, modulo that period, the two footprints occupy disjoint ranges. Such a
    /// period proves that they share no byte, and one exists for any two slices of one tensor that are disjoint along
    /// an axis.
    pub fn interleaves_with(&self, other: &Self) -> bool {
        self.strides().chain(other.strides()).filter(|&period| period > 0).any(|period| {
            let gap = (other.start % period + period - self.start % period) % period;
            self.width_within(period) <= gap && other.width_within(period) <= period - gap
        })
    }

    /// The length of each axis in blocks, and its stride in bytes.
    fn axes(&self) -> impl Iterator<Item = (u64, u64)> {
        let (block_len, block_bytes) = (self.dtype.block_len(), self.dtype.block_bytes() as u64);
        self.layout.axes().map(move |(len, step)| match step {
            1 => ((len / block_len) as u64, block_bytes),
            _ => (len as u64, (step / block_len) as u64 * block_bytes),
        })
    }

    fn strides(&self) -> impl Iterator<Item = u64> {
        self.axes().map(|(_, stride)| stride)
    }

    /// The bytes that the footprint spans, ignoring the axes whose strides are multiples of `period`.
    fn width_within(&self, period: u64) -> u64 {
        let reaches = self.axes().filter(|(_, stride)| stride % period != 0).map(|(len, stride)| (len - 1) * stride);
        reaches.sum::<u64>() + self.dtype.block_bytes() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ml::layout::tests::{indices, random_layout};
    use fastrand::Rng;
    use std::collections::BTreeSet;

    fn bytes(footprint: &Footprint) -> BTreeSet<u64> {
        let (len, size) = (footprint.dtype.block_len() as u64, footprint.dtype.block_bytes() as u64);
        let starts = indices(&footprint.layout).into_iter().map(|index| footprint.start + index as u64 / len * size);
        starts.flat_map(|start| start..start + size).collect()
    }

    #[test]
    fn tensors_that_are_said_to_interleave_share_no_byte() {
        let (mut rng, mut proofs) = (Rng::with_seed(1), 0);
        for _ in 0..5000 {
            let [a, b] = [(); 2].map(|()| {
                let dtype = rng.choice([DType::U8, DType::F16, DType::F32]).unwrap();
                Footprint::new(rng.u64(..12) * dtype.block_bytes() as u64, dtype, random_layout(&mut rng))
            });
            if a.interleaves_with(&b) {
                assert!(bytes(&a).is_disjoint(&bytes(&b)), "{:?} and {:?}", a.layout, b.layout);
                proofs += 1;
            }
        }
        assert!(proofs > 100, "{proofs}");
    }

    #[test]
    fn slices_along_an_inner_axis_interleave_exactly_if_their_ranges_are_disjoint() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..200 {
            let (dtype, axis) = (rng.choice([DType::F16, DType::Q8_0]).unwrap(), rng.usize(1..4));
            let unit = if axis == 3 { dtype.block_len() } else { 1 };
            let whole = Layout::contiguous(&[2, 6, 6, 6 * dtype.block_len()]).unwrap();
            let [a, b] = [(); 2].map(|()| {
                let start = rng.usize(..6);
                let (layout, first) = whole.slice(axis, start * unit..rng.usize(start + 1..=6) * unit).unwrap();
                Footprint::new(dtype.bytes(first).unwrap() as u64, dtype, layout)
            });
            assert_eq!(a.interleaves_with(&b), bytes(&a).is_disjoint(&bytes(&b)), "{:?} and {:?}", a.layout, b.layout);
        }
    }
}
