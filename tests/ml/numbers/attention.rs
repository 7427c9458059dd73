//! Attention, on each of its kernels.

use crate::array::{Array, Form, Kind, PLAIN};
use crate::attention::reference;
use crate::common;
use crate::data::{BIASED, Data};
use crate::harness::{is_software, on_a_full_and_a_weak_device, on_the_device};
use crate::reference::dot;
use lapilli::ml::DType::{Bf16, F16, F32, Q8_0};
use lapilli::ml::{self, Attention, AttentionPlan, Tensor, bf16, f16};
use lapilli::{Feature, Imitation, Stream};

const HALVES: Kind = (F16, Form::Packed);
const SIZE: usize = 8;

/// The rows, and the plan that forces a path which the device would not choose by itself.
#[derive(Clone, Copy, Debug)]
struct Path {
    rows: usize,
    plan: Option<AttentionPlan>,
    tolerance: f64,
}

const DECODE: Path = Path { rows: 2, plan: None, tolerance: 1e-5 };

fn paths(stream: &Stream) -> Vec<Path> {
    let forced = |name, tolerance| Path {
        rows: 40,
        plan: AttentionPlan::all().find(|plan| plan.to_string().starts_with(name)),
        tolerance,
    };
    let cooperative = forced(if is_software(stream) { "subgroup(4,32,16)" } else { "subgroup(4,64,64)" }, 5e-4);
    let has_matrices = stream.device().caps().has(Feature::CooperativeMatrix);
    [DECODE, forced("plain", 1e-5)].into_iter().chain(has_matrices.then_some(cooperative)).collect()
}

/// One head, whose mask is one row.
#[track_caller]
fn check(stream: &Stream, path: Path, [query, keys, values]: [&Array; 3], mask: Option<&Array>, scale: f32) {
    let mut out = Array::dirty(stream, PLAIN, &query.shape);
    let options = mask.map_or(Attention::new(), |mask| Attention::new().mask(mask.tensor())).scale(scale);
    let options = path.plan.map_or(options, |plan| options.plan(plan));
    ml::attention(stream, query.tensor(), keys.tensor(), values.tensor(), out.tensor_mut(), options).unwrap();

    let row = |query: &[f64]| {
        let key = |(index, (key, values)): (usize, (&[f64], &[f64]))| {
            (f64::from(scale) * dot(query, key), mask.map_or(0.0, |mask| mask.values[index]), values.to_vec())
        };
        reference::row(keys.values.chunks(SIZE).zip(values.values.chunks(SIZE)).enumerate().map(key), None, SIZE)
    };
    out.assert_close(&Vec::from_iter(query.values.chunks(SIZE).flat_map(row)), 0.0, path.tolerance, (path, scale));
}

/// Rows whose elements are all one value.
fn rows_of(stream: &Stream, kind: Kind, values: impl IntoIterator<Item = f64>) -> Array {
    let values = Vec::from_iter(values.into_iter().flat_map(|value| [value; SIZE]));
    Array::new(stream, kind, &[values.len() / SIZE, SIZE], &values)
}

#[test]
fn a_query_keeps_the_range_of_f32_over_a_cache_of_f16() {
    on_the_device(|stream| {
        let keys = rows_of(stream, HALVES, (0..100).map(|key| f64::from(key % 7 - 3) / 4.0));
        let values = rows_of(stream, HALVES, (0..100).map(|key| f64::from(key % 7) / 8.0));
        for path in paths(stream) {
            for (magnitudes, scale) in
                [([131_072.0, -1e20, 0.5], 1.0), ([131_072.0; 3], 1e-6), ([2f64.powi(-30); 3], 1e8)]
            {
                let query = rows_of(stream, PLAIN, magnitudes.into_iter().cycle().take(path.rows));
                check(stream, path, [&query, &keys, &values], None, scale);
            }
        }
    });
}

#[test]
fn a_quantized_cache_keeps_elements_past_the_range_of_f16() {
    const BLOCK: usize = 32;
    // A Q8_0 block whose elements are all one value.
    let block = |scale: f32, code: i8| [&f16::from_f32(scale).to_le_bytes()[..], &[code as u8; BLOCK]].concat();
    on_the_device(|stream| {
        // Only the last key and the last value are huge, so the kernel meets them late.
        let keys = Vec::from_iter((0..100).map(|key| if key < 99 { (1.0, key % 7) } else { (2048.0, 100) }));
        let values = Vec::from_iter((0..100).map(|key| if key < 99 { (64.0, key) } else { (60_000.0, -127) }));
        let upload = |rows: &[(f32, i8)]| {
            stream.upload(&Vec::from_iter(rows.iter().flat_map(|&(scale, code)| block(scale, code)))).unwrap()
        };
        let buffers = [upload(&keys), upload(&values)];
        let [key_cache, value_cache] = buffers.each_ref().map(|rows| Tensor::from_bytes(rows, Q8_0, &[100, BLOCK]));
        let (key_cache, value_cache) = (key_cache.unwrap(), value_cache.unwrap());
        let decoded = |(scale, code): (f32, i8)| f64::from(scale) * f64::from(code);
        for path in paths(stream) {
            let elements = (0..path.rows).map(|row| [2f64.powi(-22), -(2f64.powi(-22))][row % 2]);
            let query = Vec::from_iter(elements.clone().flat_map(|element| [element; BLOCK]));
            let query = Array::new(stream, PLAIN, &[path.rows, BLOCK], &query);
            let mut out = Array::dirty(stream, PLAIN, &query.shape);
            let options = path.plan.into_iter().fold(Attention::new().scale(1.0), Attention::plan);
            ml::attention(stream, query.tensor(), key_cache, value_cache, out.tensor_mut(), options).unwrap();

            let row = |element: f64| {
                let key = |(&key, &value)| (BLOCK as f64 * element * decoded(key), 0.0, [decoded(value); BLOCK]);
                reference::row(keys.iter().zip(&values).map(key), None, BLOCK)
            };
            out.assert_close(&Vec::from_iter(elements.flat_map(row)), 10.0 * path.tolerance, 0.0, path);
        }
    });
}

#[test]
fn scores_far_past_the_precision_of_f32_give_finite_weights() {
    on_the_device(|stream| {
        let keys = rows_of(stream, HALVES, (0..100).map(|key| 600.0 * f64::from(key)));
        let values = rows_of(stream, HALVES, (0..100).map(|key| f64::from(key) / 128.0));
        for path in paths(stream) {
            let query = rows_of(stream, HALVES, (0..path.rows).map(|row| 60_000.0 - 97.0 * row as f64));
            check(stream, path, [&query, &keys, &values], None, 0.3);
        }
    });
}

#[test]
fn only_minus_infinity_masks_a_key() {
    on_the_device(|stream| {
        let (keys, values) = (rows_of(stream, HALVES, [0.0; 3]), rows_of(stream, HALVES, [1.0, 3.0, 100.0]));
        for path in paths(stream) {
            let query = rows_of(stream, PLAIN, vec![1.0; path.rows]);
            for (dtype, biases) in [
                (F32, [f32::MIN, f32::MIN, f32::NEG_INFINITY]),
                (Bf16, [bf16::MIN.to_f32(), bf16::MIN.to_f32(), f32::NEG_INFINITY]),
                (F32, [-3e38, -3e38, f32::MIN]),
                (F32, [f32::MAX, f32::MAX, 3e38]),
            ] {
                let mask = Array::new(stream, (dtype, Form::Packed), &[3], &biases);
                check(stream, path, [&query, &keys, &values], Some(&mask), 1.0);
            }
        }
    });
}

#[test]
fn masked_padding_at_the_end_of_a_cache_changes_nothing() {
    on_the_device(|stream| {
        // The last visible key is the first of the cache, inside the padding that is looked at, before it, and the last.
        for (len, visible) in [(256, 1), (256, 129), (1024, 770), (1024, 700), (1024, 1024)] {
            let keys = rows_of(stream, HALVES, (0..len).map(|key| f64::from(key % 7) / 4.0));
            let values = rows_of(stream, HALVES, (0..len).map(|key| f64::from(key % 11)));
            let query = rows_of(stream, PLAIN, vec![0.25; DECODE.rows]);
            let biases = Vec::from_iter((0..len).map(|key| if key < visible { 0.5 } else { f32::NEG_INFINITY }));
            let mask = Array::new(stream, HALVES, &[len as usize], &biases);
            check(stream, DECODE, [&query, &keys, &values], Some(&mask), 10.0);
        }
    });
}

#[test]
fn a_long_cache_of_biased_values_keeps_the_bounds() {
    on_the_device(|stream| {
        for (path, data) in paths(stream).into_iter().flat_map(|path| BIASED.map(|data| (path, data))) {
            let len = match path.plan {
                None => 300_000,
                Some(_) if is_software(stream) => 4096,
                Some(_) => 32_768,
            };
            // The first key outweighs each of the rest, whose scores rise slowly.
            let keys =
                rows_of(stream, HALVES, (0..len).map(|key| if key == 0 { 2.0 } else { key as f64 / len as f64 }));
            let values = Array::new(stream, HALVES, &[len, SIZE], &data.values(1, len * SIZE));
            let query = rows_of(stream, HALVES, (0..path.rows).map(|row| [0.0, 0.1, 1.0, 1.3][(row + 1) % 4]));
            check(stream, path, [&query, &keys, &values], None, 1.0);
        }
    });
}

#[test]
fn huge_values_with_no_weight_leave_no_trace() {
    on_a_full_and_a_weak_device(|stream| {
        let keys = rows_of(stream, PLAIN, (0..3000).map(|key| if key < 2000 { -30.0 } else { 0.0 }));
        let values = rows_of(stream, PLAIN, (0..3000).map(|key| if key < 2000 { 1e25 } else { 0.7 }));
        for rows in [2, 20] {
            check(stream, DECODE, [&rows_of(stream, PLAIN, vec![1.0; rows]), &keys, &values], None, 1.0);
        }
    });
}

#[test]
fn under_moltenvk_no_workgroup_merges_what_another_wrote() {
    let device = common::device_with(|builder| builder.imitate(Imitation::MoltenVk));
    let stream = device.stream();
    let cache = Array::new(&stream, HALVES, &[3000, SIZE], &Data::OneSigned.values(1, 3000 * SIZE));
    let (query, mut out) = (rows_of(&stream, PLAIN, [1.0]), Array::dirty(&stream, PLAIN, &[1, SIZE]));
    check(&stream, DECODE, [&query, &cache, &cache], None, 1.0);

    let (cache, out) = (cache.tensor(), out.tensor_mut());
    let kernels = stream.compile(|stream| ml::attention(stream, query.tensor(), cache, cache, out, Attention::new()));
    let kernels = kernels.unwrap();
    // A second dispatch merges.
    assert_eq!(kernels.iter().filter(|kernel| kernel.name().starts_with("attention_decode")).count(), 2, "{kernels:?}");
}
