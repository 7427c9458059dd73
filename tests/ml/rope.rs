use crate::array::{Form::*, *};
use crate::{
    harness::*,
    reference::{dot, widen},
};
use fastrand::Rng;
use lapilli::{
    Stream,
    ml::{self, DType::*, Input, Projection, Rope, RopePairing, RopeScaling, RopeSections},
};
use std::f64::consts::TAU;

const POSITIONS: [u32; 6] = [0, 1, -777i32 as u32, 100_000, 16_777_217, i32::MAX as u32];
const BASE: f64 = 500_000.0;
const LLAMA3: RopeScaling = RopeScaling::llama3(8.0, 1.0, 4.0, 8192);

const YARN: RopeScaling = RopeScaling::yarn(4.0, 0.75, 32.0, 1.0, 4096);
const SMOOTH_YARN: RopeScaling = YARN.truncate(false);

#[derive(Clone, Copy, Debug)]
struct Case {
    heads: usize,
    head_size: usize,
    rotated: usize,
    offset: usize,
    /// With the coordinate of each pair in one period of their pattern.
    sections: Option<(RopeSections, &'static str)>,
    pairing: RopePairing,
    scaling: RopeScaling,
    /// Whether there is a factor for each pair, and an attention factor.
    has_factors: bool,
}

impl Case {
    fn whole(heads: usize, head_size: usize, pairing: RopePairing, scaling: RopeScaling) -> Self {
        Self { heads, head_size, rotated: head_size, offset: 0, sections: None, pairing, scaling, has_factors: false }
    }

    fn factor(self, pair: usize) -> f32 {
        if self.has_factors { 0.9 + pair as f32 / 7.0 } else { 1.0 }
    }

    fn build(self, stream: &Stream) -> Rope {
        let factors: Vec<_> = (0..self.rotated / 2).map(|pair| self.factor(pair)).collect();
        let factors = stream.upload(&factors).unwrap();
        let plain = Rope::builder(self.head_size).rotated(self.rotated).base(BASE).pairing(self.pairing);
        let plain = self.sections.map_or(plain, |(sections, _)| plain.sections(sections)).offset(self.offset);
        let builder = if self.has_factors { plain.factors(&factors).attention_factor(1.25) } else { plain };
        builder.scaling(self.scaling).build(stream).unwrap()
    }

    fn coordinate(self, pair: usize) -> usize {
        self.sections.map_or(0, |(_, pattern)| usize::from(pattern.as_bytes()[pair % pattern.len()] - b'0'))
    }

    /// The first axis of the positions, if they have one for the coordinates.
    fn coordinates(self) -> &'static [usize] {
        if self.sections.is_some() { &[4] } else { &[] }
    }

    /// Radians for each position.
    fn frequency(self, pair: usize) -> f64 {
        let is_in_section = |&earlier: &usize| self.coordinate(earlier) == self.coordinate(pair);
        let (index, size) = match self.sections {
            Some((RopeSections::Vision(_), _)) => ((0..pair).rev().take_while(is_in_section).count(), self.rotated / 2),
            _ => (pair, self.rotated),
        };
        let size = size as f64;
        let plain = 1.0 / BASE.powf(2.0 * index as f64 / size);
        let scaled = match (self.scaling, TAU / plain) {
            (RopeScaling::Linear { factor, .. }, _) => plain / factor,
            (LLAMA3, wavelength) if wavelength > 8192.0 => plain / 8.0,
            (LLAMA3, wavelength) if wavelength > 8192.0 / 4.0 => {
                let blend = (8192.0 / wavelength - 1.0) / 3.0;
                blend * plain + (1.0 - blend) * plain / 8.0
            }
            (YARN | SMOOTH_YARN, _) => {
                let [fast, slow] = [32.0, 1.0].map(|turns| size * (4096.0 / (turns * TAU)).ln() / (2.0 * BASE.ln()));
                let [fast, slow] = if self.scaling == YARN { [fast.floor(), slow.ceil()] } else { [fast, slow] };
                let ramp = ((pair as f64 - fast) / (slow - fast)).clamp(0.0, 1.0);
                plain / 4.0 + (plain - plain / 4.0) * 0.75 * (1.0 - ramp)
            }
            _ => plain,
        };
        scaled / f64::from(self.factor(pair))
    }

    fn reference<T: Copy + Into<f64>>(self, x: &[T], positions: &[u32]) -> Vec<f64> {
        let (mut out, half) = (widen(x), self.rotated / 2);
        let stretch = if matches!(self.scaling, YARN | SMOOTH_YARN) { 1.138_629_436 } else { 1.0 };
        let magnitude = if self.has_factors { 1.25 * stretch } else { stretch };
        let tokens = positions.len() / self.coordinates().iter().product::<usize>();
        for (index, head) in out.chunks_mut(self.head_size).enumerate() {
            let head = &mut head[self.offset..];
            for pair in 0..half {
                let (i, j) =
                    if self.pairing == RopePairing::Halves { (pair, pair + half) } else { (2 * pair, 2 * pair + 1) };
                let position = positions[self.coordinate(pair) * tokens + index / self.heads % tokens];
                let (sine, cosine) = (f64::from(position as i32) * self.frequency(pair)).sin_cos();
                let (x, y) = (head[i] * magnitude, head[j] * magnitude);
                (head[i], head[j]) = (x * cosine - y * sine, x * sine + y * cosine);
            }
        }
        out
    }

    /// Rotates two batches into another tensor, and in place. They share their positions unless `kind` is plain.
    fn check(self, stream: &Stream, positions: &[u32], kind: Kind) {
        let len = positions.len() / self.coordinates().iter().product::<usize>();
        let (tokens, at_shape) = match kind {
            PLAIN => (len / 2, [self.coordinates(), &[2, len / 2]].concat()),
            _ => (len, [self.coordinates(), &[len]].concat()),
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
            for scaling in [RopeScaling::None, RopeScaling::linear(2.5), LLAMA3, YARN, SMOOTH_YARN] {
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
fn part_of_a_head_is_rotated_with_factors_in_any_type_and_layout() {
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

/// Four rows of positions, no two of which agree on a token.
fn coordinates(tokens: usize) -> Vec<u32> {
    (0..4 * tokens).map(|at| POSITIONS[(at / tokens + at % tokens) % POSITIONS.len()]).collect()
}

#[test]
fn each_pair_is_rotated_by_the_coordinate_of_its_section() {
    use RopeSections::{Consecutive, Interleaved, Vision};
    on_the_device(|stream| {
        for (sections, head_size, rotated) in [
            ((Consecutive([2, 3, 3, 0]), "00111222"), 16, 16),
            ((Consecutive([1, 0, 2, 2]), "02233"), 31, 26),
            // Qwen3.5.
            ((Interleaved([11, 11, 10, 0]), "01201201201201201201201201201201"), 256, 64),
            ((Interleaved([4, 1, 2, 1]), "01203203"), 24, 24),
            ((Vision([5, 5, 0, 0]), "0000011111"), 40, 40),
            ((Vision([1, 2, 3, 2]), "01122233"), 16, 16),
        ] {
            for (pairing, scaling, kind) in
                [(RopePairing::Halves, YARN, PLAIN), (RopePairing::Adjacent, RopeScaling::None, (F16, Transposed))]
            {
                let whole = Case { has_factors: scaling == YARN, ..Case::whole(3, head_size, pairing, scaling) };
                let case = Case { rotated, sections: Some(sections), ..whole };
                case.check(stream, &coordinates(6), kind);
                case.check(stream, &[], kind);
            }
        }
    });
}

#[test]
fn the_rotated_part_may_start_anywhere_in_a_head() {
    on_the_device(|stream| {
        for pairing in [RopePairing::Halves, RopePairing::Adjacent] {
            for (head_size, offset, rotated) in [(192, 128, 64), (40, 12, 16), (40, 2, 16), (23, 9, 10)] {
                for kind in [PLAIN, (F16, Padded)] {
                    Case { offset, rotated, ..Case::whole(3, head_size, pairing, YARN) }
                        .check(stream, &POSITIONS, kind);
                }
            }
        }
    });
}

#[test]
fn a_projection_applies_sections_and_an_offset_that_it_cannot_fuse() {
    const WIDTH: usize = 8;
    on_the_device(|stream| {
        let whole = Case::whole(2, 16, RopePairing::Halves, RopeScaling::None);
        let sectioned = Case { sections: Some((RopeSections::Interleaved([2, 1, 1, 0]), "0120")), ..whole };
        let (rng, outputs) = (&mut Rng::with_seed(1), whole.heads * whole.head_size);
        for (case, tokens) in [(sectioned, 1), (sectioned, 40), (Case { offset: 4, rotated: 8, ..whole }, 1)] {
            let x = Array::random(stream, rng, PLAIN, &[tokens, WIDTH], 1.0);
            let weight = Array::random(stream, rng, PLAIN, &[outputs, WIDTH], 1.0);
            let shape = [case.coordinates(), &[tokens]].concat();
            let positions = &coordinates(tokens + 1)[1..][..shape.iter().product()];
            let at = Array::new(stream, (U32, Packed), &shape, positions);
            let (indices, rope) =
                (stream.upload(&Vec::from_iter((0..tokens as u32).rev())).unwrap(), case.build(stream));
            let sums = x.values.chunks(WIDTH).flat_map(|x| weight.values.chunks(WIDTH).map(|row| dot(x, row)));
            let mut expected = case.reference(&Vec::from_iter(sums), positions);

            let mut projection = Projection::new().rope(&rope, at.tensor());
            for _ in 0..2 {
                let mut out = Array::dirty(stream, PLAIN, &[tokens, outputs]);
                ml::project(stream, Input::new(x.tensor()), weight.tensor(), out.tensor_mut(), projection).unwrap();
                out.assert_close(&expected, 0.0, 2e-5, case);
                // The second round scatters the rows in reverse.
                projection = projection.scatter(&indices);
                expected = expected.rchunks(outputs).flatten().copied().collect();
            }
        }
    });
}

#[test]
fn the_first_pair_is_rotated_by_one_radian_a_position() {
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
        let sections = Some((RopeSections::Consecutive([1; 4]), "0123"));
        Case { sections, ..case }.check(stream, &Vec::from_iter(0..400), PLAIN);
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        for head_size in [0, 7, usize::MAX - 1] {
            assert_invalid(Rope::builder(head_size).build(stream), "head size");
        }
        assert_invalid(Rope::builder(8).base(f64::NAN).build(stream), "base");
        assert_invalid(Rope::builder(8).rotated(10).build(stream), "`rotated` is 10");
        assert_invalid(Rope::builder(4).factors(&stream.zeros::<f32>(1).unwrap()).build(stream), "2 factors");
        assert_invalid(Rope::builder(4).factors(&stream.zeros::<u32>(2).unwrap()).build(stream), "2 factors");
        assert_invalid(Rope::builder(8).attention_factor(f64::INFINITY).build(stream), "attention factor");
        assert_invalid(Rope::builder(8).scaling(RopeScaling::linear(0.0)).build(stream), "Linear");
        for offset in [6, 9, usize::MAX] {
            assert_invalid(Rope::builder(8).rotated(4).offset(offset).build(stream), "the offset");
        }
        let with_sections = |lens| Rope::builder(8).sections(RopeSections::Vision(lens)).build(stream);
        for (lens, cause) in [([0; 4], "their sum"), ([usize::MAX; 4], "their sum"), ([1, 0, 1, 0], "come last")] {
            assert_invalid(with_sections(lens), cause);
        }

        let (rope, positions) = (Rope::builder(8).build(stream).unwrap(), stream.zeros::<u32>(2).unwrap());
        let (x, mut out) = (stream.zeros::<f32>(24).unwrap(), stream.zeros::<f32>(24).unwrap());
        assert_invalid(ml::rope(stream, &x, &positions, &mut out, &rope), "the head size is 8");
        let (sectioned, head) = (with_sections([1; 4]).unwrap(), x.slice(..8).unwrap());
        assert_invalid(ml::rope(stream, head, &positions, out.slice_mut(..8).unwrap(), &sectioned), "of length 4");
        assert_invalid(
            ml::rope(stream, x.slice(..8).unwrap(), &positions, out.slice_mut(..8).unwrap(), &rope),
            "`positions`",
        );
    });
}
