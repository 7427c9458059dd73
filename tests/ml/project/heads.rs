//! The kernel that normalizes heads, rotates them and writes them to a cache.

use super::{MAGNITUDE, dispatches, rotate, sampled_first};
use crate::array::{Array, Form::*, Kind, PLAIN};
use crate::{harness::*, reference};
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::DType::{self, *};
use lapilli::ml::{Projection, Rope, RopePairing, RopePairing::*, RopeSections, Tensor, TensorMut};

#[derive(Clone, Copy, Debug)]
struct Case {
    shape: [usize; 3],
    rotated: usize,
    offset: usize,
    pairing: RopePairing,
    /// With four, the pairs take them in turn.
    coordinates: usize,
    x: Kind,
    norm: Option<(Kind, f32)>,
    /// The type of the indices, and the capacity.
    table: Option<(DType, usize)>,
    /// Without one, the output is `x`.
    out: Option<Kind>,
    /// The heads are multiplied by each of these in turn.
    magnitudes: &'static [f64],
}

fn case(shape: [usize; 3]) -> Case {
    let (norm, magnitudes) = (Some((PLAIN, 1e-6)), &[1.0, 0.002, 0.0, 0.5]);
    Case {
        shape,
        rotated: shape[2],
        offset: 0,
        pairing: Halves,
        coordinates: 1,
        x: PLAIN,
        norm,
        table: None,
        out: None,
        magnitudes,
    }
}

/// A list of integers with poison between them.
struct Spaced(Guarded<u8>, DType, usize);

impl Spaced {
    fn new(stream: &Stream, dtype: DType, values: &[i64]) -> Self {
        let size = dtype.block_bytes();
        let bytes = values.iter().flat_map(|value| [&value.to_le_bytes()[..size], &poison(2 * size)].concat());
        Self(Guarded::new(stream, &Vec::from_iter(bytes), 0), dtype, values.len())
    }

    fn tensor(&self) -> Tensor<'_> {
        Tensor::strided(self.0.view(), self.1, &[self.2], &[3]).unwrap()
    }
}

/// Each token's row of a table. Every third is out of range, in each way that the type allows.
fn random_indices(rng: &mut Rng, (dtype, capacity): (DType, usize), tokens: usize) -> Vec<i64> {
    let mut rows: Vec<_> = (0..capacity.max(tokens) as i64).collect();
    rng.shuffle(&mut rows);
    let index = |token: usize| match token % 9 {
        1 if dtype == I64 => rows[token] + (1 << 32),
        1 | 4 => -1,
        7 => capacity as i64,
        _ => rows[token],
    };
    (0..tokens).map(index).collect()
}

/// Returns the number of dispatches.
fn check(stream: &Stream, case: Case) -> usize {
    let Case { shape: shape @ [tokens, heads, size], rotated, offset, pairing, coordinates, magnitudes, .. } = case;
    let rng = &mut Rng::with_seed((tokens + heads + size) as u64);
    // Every fifth head is constant.
    let value = |at: usize| {
        magnitudes[at / size % magnitudes.len()] * if at / size % 5 == 4 { 0.7 } else { 2.0 * rng.f64() - 1.0 }
    };
    let mut x = Array::new(stream, case.x, &shape, &Vec::from_iter((0..tokens * heads * size).map(value)));
    let norm = case.norm.map(|(kind, epsilon)| (Array::random(stream, rng, kind, &[size], 1.0), epsilon));
    let positions: Vec<_> = (0..coordinates * tokens).map(|_| rng.i64(-1000..100_000)).collect();
    let indices = case.table.map_or((0..tokens as i64).collect(), |table| random_indices(rng, table, tokens));
    let rows = case.table.map_or(tokens, |(_, capacity)| capacity);

    let (mut expected, mut largest) = (vec![f64::NAN; rows * heads * size], 1.0f64);
    for (at, head) in x.values.chunks(size).enumerate() {
        let Some(row) = usize::try_from(indices[at / heads]).ok().filter(|&row| row < rows) else { continue };
        let normed = norm.as_ref().map(|(weight, epsilon)| reference::rms_norm(head, &weight.values, *epsilon));
        let mut head = normed.unwrap_or(head.to_vec());
        largest = head.iter().fold(largest, |largest, value| largest.max(value.abs()));
        let part = head[offset..][..rotated].to_vec();
        for coordinate in 0..coordinates {
            let mut rotated_part = part.clone();
            rotate(&mut rotated_part, positions[coordinate * tokens + at / heads] as i32, (rotated, rotated, pairing));
            let pair = |place: usize| if pairing == Adjacent { place / 2 } else { place % (rotated / 2) };
            for place in (0..rotated).filter(|&place| pair(place) % coordinates == coordinate) {
                head[offset + place] = rotated_part[place];
            }
        }
        expected[(row * heads + at % heads) * size..][..size].copy_from_slice(&head);
    }

    let rope = Rope::builder(size).rotated(rotated).offset(offset).pairing(pairing).attention_factor(MAGNITUDE);
    let rope = if coordinates > 1 { rope.sections(RopeSections::Consecutive([1; 4])) } else { rope };
    let rope = rope.build(stream).unwrap();
    let (positions, indices) =
        (Spaced::new(stream, I32, &positions), case.table.map(|(dtype, _)| Spaced::new(stream, dtype, &indices)));
    let positions = positions.tensor().reshape(&[coordinates, tokens][usize::from(coordinates == 1)..]).unwrap();
    let steps = Projection::new().rope(&rope, positions);
    let steps = indices.as_ref().map_or(steps, |indices| steps.scatter(indices.tensor()));
    let norm = norm.as_ref().map(|(weight, epsilon)| (weight.tensor(), *epsilon));
    let mut out = case.out.map(|kind| Array::dirty(stream, kind, &[rows, heads, size]));
    let source = x.tensor_mut();
    let target = out.as_mut().map_or(source, Array::tensor_mut);
    let dispatches = dispatches(stream, |stream| steps.heads(stream, source.view(), norm, target));
    out.unwrap_or(x).assert_close(&expected, 2e-6, 5e-6 * largest, case);
    dispatches
}

#[test]
fn heads_are_normalized_rotated_and_cached_in_one_dispatch() {
    let cached = |dtype, out, case| Case { table: Some((dtype, 13)), out: Some(out), ..case };
    let cases = [
        case([3, 5, 128]),
        cached(I64, (F16, Packed), Case { pairing: Adjacent, rotated: 64, ..case([11, 2, 256]) }),
        cached(
            I32,
            (Bf16, Shifted),
            Case { rotated: 10, x: (F16, Padded), norm: Some(((Bf16, Shifted), 1e-5)), ..case([9, 3, 23]) },
        ),
        Case { pairing: Adjacent, rotated: 6, x: (Bf16, Shifted), norm: None, ..case([70, 3, 9]) },
        // Several items for each lane.
        Case { rotated: 1040, ..case([2, 3, 2500]) },
        cached(U32, (F32, Padded), Case { x: (Bf16, Packed), norm: None, ..case([9, 1, 2]) }),
        Case { out: Some((F16, Padded)), rotated: 32, ..case([300, 8, 80]) },
        case([1, 2, 1 << 16]),
    ];
    on_the_device(|stream| {
        sampled_first(stream, &cases, 5).for_each(|case| assert_eq!(check(stream, case), 1, "{case:?}"));
    });
}

#[test]
fn a_rope_with_sections_is_fused_and_one_with_an_offset_is_not() {
    let (sections, shifted) =
        (Case { coordinates: 4, ..case([9, 3, 32]) }, Case { offset: 8, rotated: 16, ..case([9, 3, 32]) });
    let cached = |case| Case { table: Some((I64, 13)), out: Some((F16, Packed)), ..case };
    let bare = |case| Case { norm: None, ..case };
    on_the_device(|stream| {
        let counts = [cached(sections), shifted, bare(cached(shifted)), bare(sections)].map(|case| check(stream, case));
        assert_eq!(counts, [1, 2, 2, 1]);
    });
}

#[test]
fn the_norm_of_a_head_keeps_the_range_of_f32() {
    let extreme = Case { norm: Some((PLAIN, 0.0)), magnitudes: &[3e38, 1e-30, 2e19, 1.0], ..case([3, 5, 128]) };
    on_a_full_and_a_weak_device(|stream| assert_eq!(check(stream, extreme), 1));
}

#[test]
fn heads_and_their_table_are_split_between_bindings() {
    on_a_cramped_device(|stream| {
        assert!(check(stream, Case { table: Some((U32, 90)), out: Some(PLAIN), ..case([40, 3, 64]) }) > 1);
        // One token's heads do not bind.
        assert!(check(stream, Case { table: Some((U32, 5)), out: Some(PLAIN), ..case([3, 70, 64]) }) > 1);
    });
}

#[test]
fn no_tokens_no_heads_and_an_empty_table_queue_nothing() {
    let no_rows = Case { table: Some((U32, 0)), out: Some(PLAIN), ..case([2, 2, 8]) };
    on_the_device(|stream| {
        [case([0, 2, 8]), case([2, 0, 8]), no_rows].into_iter().for_each(|case| assert_eq!(check(stream, case), 0));
    });
}

#[test]
fn bad_heads_are_named() {
    on_the_device(|stream| {
        let (mut floats, integers) = (stream.zeros::<f32>(128).unwrap(), stream.zeros::<u32>(2).unwrap());
        let floats = floats.view_mut();
        let part = |start: usize, shape: &[usize]| {
            TensorMut::new(floats.slice(start..start + shape.iter().product::<usize>()).unwrap(), shape).unwrap()
        };
        let (rope, one) = (Rope::builder(4).build(stream).unwrap(), integers.slice(..1).unwrap());
        let (x, out, steps) = (part(0, &[2, 4, 4]), part(32, &[2, 4, 4]), Projection::new().rope(&rope, &integers));
        let (same, x, weight) = (x, x.view(), part(100, &[4]).view());

        assert_invalid(steps.heads(stream, part(0, &[2, 2, 8]).view(), None, out), "[rows, heads, 4]");
        assert_invalid(steps.heads(stream, x.transpose(1, 2).unwrap(), None, out), "no gaps");
        assert_invalid(steps.heads(stream, x, None, part(32, &[3, 4, 4])), "`out` has [3, 4, 4]");
        assert_invalid(steps.heads(stream, x, None, part(4, &[2, 4, 4])), "`x` overlaps");
        assert_invalid(steps.heads(stream, x, Some((x, 0.0)), out), "4 contiguous floats");
        assert_invalid(steps.heads(stream, x, Some((weight, -1.0)), out), "epsilon");
        assert_invalid(steps.rope(&rope, one).heads(stream, x, None, out), "`positions` has the shape [1]");
        assert_invalid(steps.scatter(one).heads(stream, x, None, out), "`indices` has the shape [1]");
        assert_invalid(steps.scatter(weight).heads(stream, x, None, out), "`indices` is F32");
        assert_invalid(steps.scatter(&integers).heads(stream, x, None, same), "`x` overlaps");
    });
}
