use crate::{harness::*, reference::widen};
use fastrand::Rng;
use lapilli::{
    Stream,
    ml::{self, Pairing, Rope, Scaling, f16},
};
use std::f64::consts::TAU;

const BASE: f64 = 500_000.0;
const LLAMA3: Scaling =
    Scaling::Llama3 { factor: 8.0, low_frequency_factor: 1.0, high_frequency_factor: 4.0, original_context: 8192 };

#[derive(Clone, Copy, Debug)]
struct Case {
    heads: usize,
    head_size: usize,
    pairing: Pairing,
    scaling: Scaling,
}

impl Case {
    fn build(self, stream: &Stream) -> Rope {
        Rope::builder(self.head_size).base(BASE).pairing(self.pairing).scaling(self.scaling).build(stream).unwrap()
    }

    /// Radians for each position.
    fn frequency(self, pair: usize) -> f64 {
        let plain = 1.0 / BASE.powf(2.0 * pair as f64 / self.head_size as f64);
        match (self.scaling, TAU / plain) {
            (Scaling::Linear { factor }, _) => plain / factor,
            (LLAMA3, wavelength) if wavelength > 8192.0 => plain / 8.0,
            (LLAMA3, wavelength) if wavelength > 8192.0 / 4.0 => {
                let blend = (8192.0 / wavelength - 1.0) / 3.0;
                blend * plain + (1.0 - blend) * plain / 8.0
            }
            _ => plain,
        }
    }

    fn reference(self, x: &[f32], positions: &[u32]) -> Vec<f64> {
        let (mut out, half) = (widen(x), self.head_size / 2);
        for (index, head) in out.chunks_mut(self.head_size).enumerate() {
            for pair in 0..half {
                let (i, j) =
                    if self.pairing == Pairing::Halves { (pair, pair + half) } else { (2 * pair, 2 * pair + 1) };
                let (sine, cosine) = (f64::from(positions[index / self.heads]) * self.frequency(pair)).sin_cos();
                (head[i], head[j]) = (head[i] * cosine - head[j] * sine, head[i] * sine + head[j] * cosine);
            }
        }
        out
    }

    /// Checks the rotation into another view, and in place.
    fn check(self, stream: &Stream, positions: &[u32], offset: usize) {
        let values = random(&mut Rng::with_seed(1), positions.len() * self.heads * self.head_size, 1.0);
        let (rope, at) = (self.build(stream), Guarded::new(stream, positions, offset));
        let (mut x, mut out) = (Guarded::new(stream, &values, offset), Guarded::dirty(stream, values.len(), 0));
        let view = x.view_mut();
        ml::rope(stream, view, at.view(), out.view_mut(), &rope).unwrap();
        ml::rope(stream, view, at.view(), view, &rope).unwrap();
        assert_close(&out.read(), &self.reference(&values, positions), 0.0, 4e-6, self);
        assert_eq!(x.read(), out.read());
    }

    /// Rotates rows into a cache in reverse order.
    fn check_scatter<T: Number>(self, stream: &Stream, rows: usize, offset: usize, precision: f64) {
        let width = self.heads * self.head_size;
        let (values, positions) = (random(&mut Rng::with_seed(2), rows * width, 1.0), (0..rows as u32).rev());
        let positions: Vec<_> = positions.collect();
        let (x, at) = (Guarded::new(stream, &values, offset), Guarded::new(stream, &positions, offset));
        let mut cache = Guarded::<T>::dirty(stream, values.len(), offset);
        ml::rope_scatter(stream, x.view(), at.view(), cache.view_mut(), &self.build(stream)).unwrap();
        let expected: Vec<_> = self.reference(&values, &positions).rchunks(width).flatten().copied().collect();
        assert_close(&cache.read(), &expected, precision, 4e-6, self);
    }
}

#[test]
fn both_pairings_and_every_scaling_are_exact_at_any_position() {
    on_the_device(|stream| {
        for pairing in [Pairing::Halves, Pairing::Adjacent] {
            for scaling in [Scaling::None, Scaling::Linear { factor: 2.5 }, LLAMA3] {
                for (heads, head_size, offset) in [(9, 64, 0), (3, 6, 1), (1, 2, 3), (2, 256, 2)] {
                    let case = Case { heads, head_size, pairing, scaling };
                    case.check(stream, &[0, 1, 777, 100_000, 16_777_217, u32::MAX], offset);
                    case.check(stream, &[], offset);
                }
            }
        }
    });
}

#[test]
fn the_first_pair_turns_by_one_radian_a_position() {
    on_the_device(|stream| {
        let (x, positions) = (stream.upload(&[1.0f32, 0.0]).unwrap(), stream.upload(&[1u32]).unwrap());
        let mut out = stream.zeros::<f32>(2).unwrap();
        ml::rope(stream, &x, &positions, &mut out, &Rope::builder(2).build(stream).unwrap()).unwrap();
        assert_close(&stream.to_vec(&out).unwrap(), &[0.540_302_3, 0.841_471], 0.0, 1e-6, "cos 1, sin 1");
    });
}

#[test]
fn rotated_rows_go_straight_into_a_cache() {
    on_the_device(|stream| {
        for pairing in [Pairing::Halves, Pairing::Adjacent] {
            for (head_size, offset) in [(64, 0), (6, 1)] {
                let case = Case { heads: 3, head_size, pairing, scaling: LLAMA3 };
                case.check_scatter::<f32>(stream, 7, offset, 0.0);
                case.check_scatter::<f16>(stream, 7, offset, 1.0 / 2048.0);
            }
        }
    });
}

#[test]
fn rows_are_split_between_bindings() {
    on_a_cramped_device(|stream| {
        let case = Case { heads: 3, head_size: 64, pairing: Pairing::Halves, scaling: Scaling::None };
        case.check(stream, &Vec::from_iter(0..100), 1);
        case.check_scatter::<f16>(stream, 100, 0, 1.0 / 2048.0);
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        for head_size in [0, 7, usize::MAX - 1] {
            assert_invalid(Rope::builder(head_size).build(stream), "head size");
        }
        assert_invalid(Rope::builder(8).base(f64::NAN).build(stream), "base");
        assert_invalid(Rope::builder(8).scaling(Scaling::Linear { factor: 0.0 }).build(stream), "Linear");

        let (rope, positions) = (Rope::builder(8).build(stream).unwrap(), stream.zeros::<u32>(2).unwrap());
        let (x, mut out) = (stream.zeros::<f32>(24).unwrap(), stream.zeros::<f32>(24).unwrap());
        assert_invalid(ml::rope(stream, &x, &positions, &mut out, &rope), "not whole heads of 8");
        assert_invalid(ml::rope_scatter(stream, &x, &positions, &mut out, &rope), "not whole heads of 8");
        assert_invalid(ml::rope(stream, &x, positions.slice(0..0).unwrap(), &mut out, &rope), "not 0 equal rows");
    });
}
