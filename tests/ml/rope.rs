use crate::array::{Form::*, *};
use crate::{harness::*, reference::widen};
use fastrand::Rng;
use lapilli::{
    Stream,
    ml::{self, DType::*, Rope, RopePairing, RopeScaling},
};
use std::f64::consts::TAU;

const POSITIONS: [u32; 6] = [0, 1, -777i32 as u32, 100_000, 16_777_217, i32::MAX as u32];
const BASE: f64 = 500_000.0;
const LLAMA3: RopeScaling = RopeScaling::llama3(8.0, 1.0, 4.0, 8192);

const YARN: RopeScaling = RopeScaling::yarn(4.0, 0.75, 32.0, 1.0, 4096);

#[derive(Clone, Copy, Debug)]
struct Case {
    heads: usize,
    head_size: usize,
    rotated: usize,
    pairing: RopePairing,
    scaling: RopeScaling,
    /// Whether there is a factor for each pair, and an attention factor.
    has_factors: bool,
}

impl Case {
    fn whole(heads: usize, head_size: usize, pairing: RopePairing, scaling: RopeScaling) -> Self {
        Self { heads, head_size, rotated: head_size, pairing, scaling, has_factors: false }
    }

    fn factor(self, pair: usize) -> f32 {
        if self.has_factors { 0.9 + pair as f32 / 7.0 } else { 1.0 }
    }

    fn build(self, stream: &Stream) -> Rope {
        let factors: Vec<_> = (0..self.rotated / 2).map(|pair| self.factor(pair)).collect();
        let factors = stream.upload(&factors).unwrap();
        let plain = Rope::builder(self.head_size).rotated(self.rotated).base(BASE).pairing(self.pairing);
        let builder = if self.has_factors { plain.factors(&factors).attention_factor(1.25) } else { plain };
        builder.scaling(self.scaling).build(stream).unwrap()
    }

    /// Radians for each position.
    fn frequency(self, pair: usize) -> f64 {
        let size = self.rotated as f64;
        let plain = 1.0 / BASE.powf(2.0 * pair as f64 / size);
        let scaled = match (self.scaling, TAU / plain) {
            (RopeScaling::Linear { factor, .. }, _) => plain / factor,
            (LLAMA3, wavelength) if wavelength > 8192.0 => plain / 8.0,
            (LLAMA3, wavelength) if wavelength > 8192.0 / 4.0 => {
                let blend = (8192.0 / wavelength - 1.0) / 3.0;
                blend * plain + (1.0 - blend) * plain / 8.0
            }
            (YARN, _) => {
                let [fast, slow] = [32.0, 1.0].map(|turns| size * (4096.0 / (turns * TAU)).ln() / (2.0 * BASE.ln()));
                let ramp = ((pair as f64 - fast.floor()) / (slow.ceil() - fast.floor())).clamp(0.0, 1.0);
                plain / 4.0 + (plain - plain / 4.0) * 0.75 * (1.0 - ramp)
            }
            _ => plain,
        };
        scaled / f64::from(self.factor(pair))
    }

    fn reference<T: Copy + Into<f64>>(self, x: &[T], positions: &[u32]) -> Vec<f64> {
        let (mut out, half) = (widen(x), self.rotated / 2);
        let stretch = if self.scaling == YARN { 1.138_629_436 } else { 1.0 };
        let magnitude = if self.has_factors { 1.25 * stretch } else { stretch };
        for (index, head) in out.chunks_mut(self.head_size).enumerate() {
            for pair in 0..half {
                let (i, j) =
                    if self.pairing == RopePairing::Halves { (pair, pair + half) } else { (2 * pair, 2 * pair + 1) };
                let position = positions[index / self.heads % positions.len()];
                let (sine, cosine) = (f64::from(position as i32) * self.frequency(pair)).sin_cos();
                let (x, y) = (head[i] * magnitude, head[j] * magnitude);
                (head[i], head[j]) = (x * cosine - y * sine, x * sine + y * cosine);
            }
        }
        out
    }

    /// Turns two batches into another tensor, and in place. They share their positions unless `kind` is plain.
    fn check(self, stream: &Stream, positions: &[u32], kind: Kind) {
        let (tokens, at_shape) = match kind {
            PLAIN => (positions.len() / 2, vec![2, positions.len() / 2]),
            _ => (positions.len(), vec![positions.len()]),
        };
        let (shape, rope) = ([2, tokens, self.heads, self.head_size], self.build(stream));
        let at = Array::new(stream, (U32, kind.1), &at_shape, positions);
        let mut x = Array::random(stream, &mut Rng::with_seed(1), kind, &shape, 1.0);
        let (mut out, expected) = (Array::dirty(stream, PLAIN, &shape), self.reference(&x.values, positions));
        let in_place = x.tensor_mut();
        ml::rope(stream, in_place, at.tensor(), out.tensor_mut(), &rope).unwrap();
        ml::rope(stream, in_place, at.tensor(), in_place, &rope).unwrap();
        out.assert_close(&expected, 0.0, 4e-6, self);
        x.assert_close(&expected, 0.0, 4e-6, self);
    }
}

#[test]
fn both_pairings_and_every_scaling_are_exact_at_any_position() {
    on_the_device(|stream| {
        for pairing in [RopePairing::Halves, RopePairing::Adjacent] {
            for scaling in [RopeScaling::None, RopeScaling::linear(2.5), LLAMA3, YARN] {
                for (heads, head_size) in [(9, 64), (3, 6), (1, 2), (2, 256)] {
                    let case = Case::whole(heads, head_size, pairing, scaling);
                    case.check(stream, &POSITIONS, PLAIN);
                    case.check(stream, &[], PLAIN);
                }
            }
        }
    });
}

#[test]
fn part_of_a_head_turns_with_factors_in_any_type_and_layout() {
    on_the_device(|stream| {
        for pairing in [RopePairing::Halves, RopePairing::Adjacent] {
            for kind in [PLAIN, (F16, Padded), (Bf16, Transposed)] {
                for (head_size, rotated) in [(84, 32), (80, 20), (15, 10)] {
                    let case = Case { rotated, has_factors: true, ..Case::whole(3, head_size, pairing, YARN) };
                    case.check(stream, &POSITIONS, kind);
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
fn rows_are_split_between_bindings() {
    on_a_cramped_device(|stream| {
        let case = Case::whole(3, 64, RopePairing::Halves, RopeScaling::None);
        case.check(stream, &Vec::from_iter(0..100), PLAIN);
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        for head_size in [0, 7, usize::MAX - 1] {
            assert_invalid(Rope::builder(head_size).build(stream), "head size");
        }
        assert_invalid(Rope::builder(8).base(f64::NAN).build(stream), "base");
        assert_invalid(Rope::builder(8).rotated(10).build(stream), "10 elements turn");
        assert_invalid(Rope::builder(4).factors(&stream.zeros::<f32>(1).unwrap()).build(stream), "2 factors");
        assert_invalid(Rope::builder(4).factors(&stream.zeros::<u32>(2).unwrap()).build(stream), "2 factors");
        assert_invalid(Rope::builder(8).attention_factor(f64::INFINITY).build(stream), "attention factor");
        assert_invalid(Rope::builder(8).scaling(RopeScaling::linear(0.0)).build(stream), "Linear");

        let (rope, positions) = (Rope::builder(8).build(stream).unwrap(), stream.zeros::<u32>(2).unwrap());
        let (x, mut out) = (stream.zeros::<f32>(24).unwrap(), stream.zeros::<f32>(24).unwrap());
        assert_invalid(ml::rope(stream, &x, &positions, &mut out, &rope), "the head size is 8");
        assert_invalid(
            ml::rope(stream, x.slice(..8).unwrap(), &positions, out.slice_mut(..8).unwrap(), &rope),
            "`positions`",
        );
    });
}
