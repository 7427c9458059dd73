use crate::array::{Form::*, *};
use crate::blocks::{QUANTIZED, dequantize, random_blocks};
use crate::harness::*;
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::{self, DType, DType::*, Tensor, TensorMut};

/// For each batch, every other row of a table in a random order, and some indices past its end.
fn some_indices(stream: &Stream, rng: &mut Rng, form: Form, batches: &[usize], rows: usize) -> Array {
    let mut indices: Vec<_> = (0..rows as u32).step_by(2).chain([rows as u32, 1 << 31, u32::MAX]).collect();
    let shuffled = |_| {
        rng.shuffle(&mut indices);
        indices.clone()
    };
    let all: Vec<_> = (0..batches.iter().product()).flat_map(shuffled).collect();
    Array::new(stream, (U32, form), &[batches, &[indices.len()]].concat(), &all)
}

/// `values` holds a table for each of the batches.
fn check_lookup(stream: &Stream, table: Tensor, values: &[f64], batches: [usize; 2], kind: Kind) {
    let &[.., rows, width] = table.shape() else { panic!("{table:?}") };
    let indices = some_indices(stream, &mut Rng::with_seed(1), kind.1, &batches, rows);
    let (count, len) = (indices.shape[2], indices.values.len() * width);
    let mut out = Array::new(stream, kind, &[batches[0], batches[1], count, width], &vec![9.0; len]);
    ml::gather(stream, table, indices.tensor(), out.tensor_mut()).unwrap();

    let missing = vec![if kind.0 == U32 { u32::MAX.into() } else { f64::NAN }; width];
    let row = |(at, &index): (usize, &f64)| match index as usize {
        index if index < rows => &values[(at / count * rows + index) * width..][..width],
        _ => &missing,
    };
    out.assert_equals(&Vec::from_iter(indices.values.iter().enumerate().flat_map(row).copied()), table);
}

fn check_gather(stream: &Stream, (table, dense): (Kind, Kind), shape: &[usize], batches: [usize; 2]) {
    let table = Array::random(stream, &mut Rng::with_seed(2), table, shape, 1000.0);
    let values = table.broadcast(&[&batches, &shape[shape.len() - 2..]].concat());
    check_lookup(stream, table.tensor(), &values, batches, dense);
}

/// The table is all but the first row of each batch of a larger one.
fn check_quantized(stream: &Stream, dtype: DType, rows: usize, kind: Kind) {
    let width = 3 * dtype.block_len();
    let blocks = random_blocks(&mut Rng::with_seed(3), dtype, 2 * (rows + 1) * width);
    let (all, memory) = (dequantize(dtype, &blocks), stream.upload(&blocks).unwrap());
    let table = Tensor::from_bytes(&memory, dtype, &[2, rows + 1, width]).unwrap().slice(1, 1..rows + 1).unwrap();
    let values = all.chunks((rows + 1) * width).flat_map(|batch| &batch[width..]).map(|&value| f64::from(value));
    check_lookup(stream, table, &Vec::from_iter(values), [1, 2], kind);
}

/// The indices are broadcast along the first axis.
fn check_scatter(stream: &Stream, (table, dense): (Kind, Kind), shape: [usize; 4]) {
    let (mut rng, [outer, inner, rows, width]) = (Rng::with_seed(4), shape);
    let indices = some_indices(stream, &mut rng, dense.1, &[inner], rows);
    let count = indices.shape[1];
    let x = Array::random(stream, &mut rng, dense, &[outer, inner, count, width], 1000.0);
    let mut table = Array::random(stream, &mut rng, table, &shape, 1000.0);
    ml::scatter(stream, x.tensor(), indices.tensor(), table.tensor_mut()).unwrap();

    let mut expected = table.values.clone();
    for (at, (row, &index)) in x.values.chunks(width).zip(indices.values.iter().cycle()).enumerate() {
        if (index as usize) < rows {
            expected[(at / count * rows + index as usize) * width..][..width].copy_from_slice(row);
        }
    }
    table.assert_equals(&expected, dense);
}

/// A table, and the dense rows.
const KINDS: [(Kind, Kind); 5] = [
    (PLAIN, PLAIN),
    ((F16, Padded), (F32, Padded)),
    ((Bf16, Shifted), (F16, Sparse)),
    ((F16, Transposed), (F32, Shifted)),
    ((U32, Sparse), (U32, Transposed)),
];

#[test]
fn gather_converts_the_named_rows_and_gives_nan_for_a_bad_index() {
    on_the_device(|stream| {
        for kinds in KINDS {
            for shape in [[0, 8], [1, 3], [9, 1], [50, 576]] {
                check_gather(stream, kinds, &shape, [1, 1]);
            }
            check_gather(stream, kinds, &[2, 3, 7, 8], [2, 3]);
            check_gather(stream, kinds, &[3, 21, 77], [2, 3]);
        }
    });
}

#[test]
fn gather_decodes_every_quantized_format() {
    on_the_device(|stream| {
        QUANTIZED.into_iter().for_each(|dtype| check_quantized(stream, dtype, 9, PLAIN));
        check_quantized(stream, Q6K, 1, (F16, Shifted));
    });
}

#[test]
fn scatter_writes_the_named_rows_alone_and_drops_a_bad_index() {
    on_the_device(|stream| {
        for kinds in KINDS {
            for shape in [[1, 1, 0, 8], [1, 1, 1, 3], [1, 1, 999, 1], [1, 1, 50, 576], [2, 3, 21, 77]] {
                check_scatter(stream, kinds, shape);
            }
        }
    });
}

#[test]
fn tables_and_rows_larger_than_a_binding_are_split() {
    on_a_cramped_device(|stream| {
        for shape in [[2, 3, 50, 576], [1, 1, 301, 77], [1, 1, 9001, 1]] {
            check_gather(stream, KINDS[1], &shape, [shape[0], shape[1]]);
            check_scatter(stream, KINDS[1], shape);
        }
        check_quantized(stream, Q5_0, 600, PLAIN);
    });
}

#[test]
fn no_indices_is_no_work_and_bad_arguments_are_named() {
    on_the_device(|stream| {
        let (mut buffer, indices) = (stream.zeros::<f32>(32).unwrap(), stream.zeros::<u32>(2).unwrap());
        let (all, none) = (TensorMut::new(&mut buffer, &[8, 4]).unwrap(), indices.slice(0..0).unwrap());
        let rows = |range| all.slice(0, range).unwrap();
        ml::gather(stream, rows(0..4), none, rows(4..4)).unwrap();
        ml::scatter(stream, rows(4..4), none, rows(0..4)).unwrap();
        assert_invalid(ml::gather(stream, rows(0..4), &indices, rows(4..7)), "`indices` has the shape [2]");
        assert_invalid(ml::gather(stream, rows(0..4), &indices, rows(4..6).slice(1, 0..3).unwrap()), "rows or batches");
        assert_invalid(ml::gather(stream, rows(0..4), rows(7..8), rows(4..6)), "`indices` is F32");
        assert_invalid(ml::gather(stream, rows(0..4), &indices, rows(3..5)), "`table` overlaps");
        assert_invalid(ml::scatter(stream, rows(3..5), &indices, rows(0..4)), "`x` overlaps");
    });
}
