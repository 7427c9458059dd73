use super::bits::*;
use crate::array::{Form::*, Kind};
use crate::harness::*;
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::{self, Combine, DType, DType::*, OwnedTensor, Tensor, TensorMut};

const INDEX_TYPES: [DType; 3] = [I64, I32, U32];

/// Indices from both ends, of which one in eight is out of range.
fn some_indices(stream: &Stream, rng: &mut Rng, kind: Kind, shape: &[usize], len: usize) -> Bits {
    let len = len as i64;
    let strays = [len, -len - 1, i32::MIN.into(), i32::MAX.into(), 1 << 32, -1 << 32, i64::MIN];
    let mut index = || match rng.usize(..8) {
        0 => strays[rng.usize(..if kind.0 == I64 { strays.len() } else { 4 })],
        _ => rng.i64(if kind.0 == U32 { 0 } else { -len }..len.max(1)),
    };
    Bits::new(stream, kind, shape, || from_integer(kind.0, index()))
}

/// The shapes of a call. The indices name whole slices unless the dense shape is given.
#[derive(Clone, Copy, Debug)]
struct Case {
    table: &'static [usize],
    axis: usize,
    indices: &'static [usize],
    dense: Option<&'static [usize]>,
}

const fn slices(table: &'static [usize], axis: usize, indices: &'static [usize]) -> Case {
    Case { table, axis, indices, dense: None }
}

const fn elements(table: &'static [usize], axis: usize, indices: &'static [usize], dense: &'static [usize]) -> Case {
    Case { table, axis, indices, dense: Some(dense) }
}

impl Case {
    fn dense_shape(self) -> Vec<usize> {
        let of_slices = || [&self.table[..self.axis], self.indices, &self.table[self.axis + 1..]].concat();
        self.dense.map_or_else(of_slices, <[_]>::to_vec)
    }

    /// For each dense element, its place in the table if its index is in range.
    fn places(self, indices: &Bits) -> Vec<Option<usize>> {
        let (dtype, len, axis) = (indices.tensor().dtype(), self.table[self.axis] as i64, self.axis);
        let end = axis + if self.dense.is_some() { 1 } else { self.indices.len() };
        let in_table = |at: Vec<usize>| {
            let index = to_integer(dtype, indices.at(if self.dense.is_some() { &at } else { &at[axis..end] }));
            let position = (-len..len).contains(&index).then(|| index.rem_euclid(len) as usize)?;
            Some(place(self.table, &[&at[..axis], &[position], &at[end..]].concat()))
        };
        coordinates(&self.dense_shape()).map(in_table).collect()
    }

    fn check_gather(self, stream: &Stream, kind: Kind, index_type: DType) {
        let mut rng = Rng::with_seed(1);
        let table = Bits::random(stream, &mut rng, kind, self.table);
        let indices = some_indices(stream, &mut rng, (index_type, kind.1), self.indices, self.table[self.axis]);
        let mut out = Bits::dirty(stream, kind, &self.dense_shape());
        let gather = if self.dense.is_some() { ml::gather_elements } else { ml::gather_slices };
        gather(stream, table.tensor(), indices.tensor(), out.tensor_mut(), self.axis).unwrap();
        let missing = if kind.0 == Bool { 1 } else { u64::MAX >> (64 - 8 * kind.0.block_bytes()) };
        out.assert_equals(
            self.places(&indices).into_iter().map(|at| at.map_or(missing, |at| table.elements[at])),
            self,
        );
    }

    /// Floats are small whole numbers, so that the order of the arithmetic does not matter.
    fn check_scatter(self, stream: &Stream, kind: Kind, index_type: DType, combine: Combine) {
        let (mut rng, dtype) = (Rng::with_seed(2), kind.0);
        let indices = some_indices(stream, &mut rng, (index_type, kind.1), self.indices, self.table[self.axis]);
        let places = self.places(&indices);
        let mut value = || match combine {
            Combine::Mul if dtype.is_float() => from_integer(dtype, [-1, 1][rng.usize(..2)]),
            Combine::Mul if dtype != Bool => random_bits(&mut rng, dtype) | 1,
            _ if dtype.is_float() => from_integer(dtype, rng.i64(1..100) * [-1, 1][rng.usize(..2)]),
            _ => random_bits(&mut rng, dtype),
        };
        let mut table = Bits::new(stream, kind, self.table, &mut value);
        // Values that replace one element must be equal.
        let (replacements, mut targets) = (Vec::from_iter(table.elements.iter().map(|_| value())), places.iter());
        let x = Bits::new(stream, kind, &self.dense_shape(), || match targets.next() {
            Some(&Some(at)) if combine == Combine::Replace => replacements[at],
            _ => value(),
        });
        let scatter = if self.dense.is_some() { ml::scatter_elements } else { ml::scatter_slices };
        scatter(stream, x.tensor(), indices.tensor(), table.tensor_mut(), self.axis, combine).unwrap();

        let number =
            |&bits: &u64| if dtype.is_float() { to_float(dtype, bits) as i64 } else { to_integer(dtype, bits) };
        let mut expected: Vec<_> = table.elements.iter().map(number).collect();
        for (at, value) in places.iter().zip(x.elements.iter().map(number)) {
            let Some(at) = *at else { continue };
            expected[at] = match combine {
                Combine::Add => expected[at].wrapping_add(value),
                Combine::Mul => expected[at].wrapping_mul(value),
                Combine::Min => expected[at].min(value),
                Combine::Max => expected[at].max(value),
                _ => value,
            };
        }
        table.assert_equals(expected.into_iter().map(|value| from_integer(dtype, value)), (self, combine));
    }
}

const CASES: [Case; 9] = [
    slices(&[9, 24], 0, &[5, 15]),
    elements(&[3, 50, 5], 1, &[3, 1100, 5], &[3, 1100, 5]),
    slices(&[3, 7, 5], 1, &[70]),
    slices(&[3, 41], 1, &[2, 66]),
    elements(&[5, 9], 0, &[37, 1], &[37, 6]),
    slices(&[2, 3, 2, 4, 2, 2, 3], 3, &[2, 3]),
    elements(&[2, 3, 2, 2, 3, 2, 2, 3], 7, &[2, 2, 2, 1, 3, 2, 2, 5], &[2, 2, 2, 2, 3, 2, 2, 5]),
    slices(&[4, 3], 0, &[]),
    slices(&[4, 3], 1, &[0]),
];

/// A sample pairs each case with one kind, and otherwise it meets a fifth of them.
fn for_each_case(stream: &Stream, test: impl Fn(Case, Kind, usize) + Sync) {
    let cases = some_kinds(stream, CASES.len()).enumerate();
    in_parallel(stream, cases, |(number, kind)| {
        let case = CASES[(number + number / CASES.len()) % CASES.len()];
        test(case, kind, number)
    });
}

#[test]
fn gathers_keep_every_bit_and_mark_an_index_that_is_out_of_range() {
    on_the_device(|stream| {
        for_each_case(stream, |case, kind, number| case.check_gather(stream, kind, INDEX_TYPES[number % 3]));
        elements(&[1, 9], 1, &[4, 3], &[4, 3]).check_gather(stream, (F16, Packed), I32);
        slices(&[0, 3], 0, &[5]).check_gather(stream, (I8, Packed), I32);
    });
}

#[test]
fn scatters_replace_the_named_elements_alone() {
    on_the_device(|stream| {
        for_each_case(stream, |case, kind, number| {
            case.check_scatter(stream, kind, INDEX_TYPES[number % 3], Combine::Replace)
        });
        slices(&[0, 3], 0, &[5]).check_scatter(stream, (I8, Packed), I32, Combine::Add);
    });
}

#[test]
fn scatters_combine_all_the_values_of_an_element() {
    on_the_device(|stream| {
        let combines = [Combine::Add, Combine::Mul, Combine::Max, Combine::Min];
        for_each_case(stream, |case, kind, number| {
            for &combine in sampled(stream, combines.iter().cycle().skip(number).take(4), 4) {
                case.check_scatter(stream, kind, INDEX_TYPES[number % 2], combine);
            }
        });
    });
}

#[test]
fn a_scatter_add_of_equal_indices_is_accurate_and_repeats_its_bits() {
    on_the_device(|stream| {
        // Far more rows than lavapipe would let one invocation add.
        let (rows, width) = (100_003, 4);
        let values: Vec<f32> =
            random::<f32>(&mut Rng::with_seed(3), rows * width, 1.0).iter().map(|x| x + 1.0).collect();
        let (x, tokens) = (OwnedTensor::upload(stream, &values, &[rows, width]).unwrap(), vec![-2i64; rows]);
        let tokens = stream.upload(&tokens).unwrap();
        let [first, second] = [(); 2].map(|()| {
            let mut table = OwnedTensor::zeros(stream, F32, &[3, width]).unwrap();
            ml::scatter_slices(stream, &x, &tokens, &mut table, 0, Combine::Add).unwrap();
            table.to_vec::<f32>(stream).unwrap()
        });
        assert_eq!(first, second);
        let mut expected = vec![0.0; 3 * width];
        values.iter().enumerate().for_each(|(at, &value)| expected[width + at % width] += f64::from(value));
        assert_close(&first, &expected, 1e-6, 0.0, "sums");
    });
}

#[test]
fn combined_floats_keep_nan_and_are_rounded_once() {
    on_the_device(|stream| {
        let bins = stream.upload(&[0, 0, 1, 0, 1]).unwrap();
        let combined = |x: [f32; 5], combine| {
            let (x, mut table) = (stream.upload(&x).unwrap(), stream.upload(&[ml::f16::from_f32(2048.0); 2]).unwrap());
            ml::scatter_elements(stream, &x, &bins, &mut table, 0, combine).unwrap();
            Vec::from_iter(stream.to_vec(&table).unwrap().into_iter().map(f32::from))
        };
        assert_eq!(combined([0.75, 0.75, f32::INFINITY, 0.75, 1.0], Combine::Add), [2050.0, f32::INFINITY]);
        let largest = combined([1.0, f32::NAN, 4096.0, 2.0, -1.0], Combine::Max);
        assert!(largest[0].is_nan() && largest[1] == 4096.0, "{largest:?}");
    });
}

#[test]
fn tables_and_indices_larger_than_a_binding_are_split() {
    on_a_cramped_device(|stream| {
        for case in [slices(&[700, 12], 0, &[500]), elements(&[2, 5000], 1, &[2, 4500], &[2, 4500])] {
            case.check_gather(stream, (F32, Packed), I64);
            case.check_scatter(stream, (F32, Packed), I64, Combine::Replace);
            case.check_scatter(stream, (F32, Packed), I64, Combine::Add);
        }
    });
}

#[test]
fn rows_of_i64_are_moved_by_i64_indices_of_which_no_negative_one_is_in_range() {
    on_the_device(|stream| {
        let mut table = OwnedTensor::upload(stream, &[1i64 << 40, -2, 3, 4], &[2, 2]).unwrap();
        let indices = stream.upload(&[0i64, -1, 1 << 32]).unwrap();
        let mut rows = OwnedTensor::zeros(stream, I64, &[3, 2]).unwrap();
        ml::gather(stream, &table, &indices, &mut rows).unwrap();
        assert_eq!(rows.to_vec::<i64>(stream).unwrap(), [1 << 40, -2, -1, -1, -1, -1]);
        let indices = stream.upload(&[1i64, -2, 1 << 32]).unwrap();
        ml::scatter(stream, &rows, &indices, &mut table).unwrap();
        assert_eq!(table.to_vec::<i64>(stream).unwrap(), [1 << 40, -2, 1 << 40, -2]);
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (mut buffer, mut words) = (stream.zeros::<f32>(32).unwrap(), stream.zeros::<i32>(8).unwrap());
        let (all, indices) = (TensorMut::new(&mut buffer, &[8, 4]).unwrap(), stream.zeros::<u32>(2).unwrap());
        let (rows, column) = (|range| all.slice(0, range).unwrap(), Tensor::new(&indices, &[2, 1]).unwrap());
        assert_invalid(ml::gather_slices(stream, rows(0..4), &indices, rows(4..6), 2), "no axis 2");
        assert_invalid(ml::gather_slices(stream, rows(0..4), &indices, rows(4..6), 1), "must have [4, 2]");
        assert_invalid(ml::gather_slices(stream, rows(0..4), rows(7..8), rows(4..6), 0), "`indices` is F32");
        assert_invalid(ml::gather_slices(stream, rows(0..4), &indices, &mut words, 0), "`out` is I32");
        assert_invalid(ml::gather_elements(stream, rows(0..4), column, rows(3..5), 0), "`table` overlaps");
        assert_invalid(ml::gather_elements(stream, rows(0..4), &indices, rows(4..6), 0), "`indices` has the shape [2]");
        assert_invalid(ml::scatter_elements(stream, rows(4..6), column, rows(0..1), 1, Combine::Add), "does not cover");
    });
}
