//! The quantized formats, against ggml's own decoders and encoders. `make_samples.py` wrote the samples.

use crate::array::{Array, Form, PLAIN};
use crate::{blocks::*, harness::*};
use lapilli::Stream;
use lapilli::ml::DType::{self, F16, Iq4Nl, Q4_0, Q4_1, Q4K, Q5_0, Q5_1, Q8_0};
use lapilli::ml::{self, Tensor, TensorMut};
use std::iter::zip;

const DECODED_BLOCKS: usize = 1024;
const ENCODABLE: [DType; 6] = [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Iq4Nl];

fn sample(dtype: DType, field: &str) -> String {
    let samples: serde_json::Value = serde_json::from_str(include_str!("samples.json")).unwrap();
    samples[name(dtype)][field].as_str().unwrap().to_owned()
}

fn random_bytes(len: usize) -> Vec<u8> {
    let next =
        |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407));
    std::iter::successors(Some(1), next).skip(1).take(len).map(|state| (state >> 56) as u8).collect()
}

fn digest(weights: &[f32]) -> String {
    let word = |&weight: &f32| if weight.is_finite() { weight + 0.0 } else { f32::INFINITY }.to_bits();
    let step = |hash: u64, word: u32| (hash ^ u64::from(word)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}", weights.iter().map(word).fold(0xcbf2_9ce4_8422_2325, step))
}

#[test]
fn the_hosts_decoder_gives_exactly_the_weights_of_ggml() {
    for dtype in QUANTIZED {
        let weights = dequantize(dtype, &random_bytes(DECODED_BLOCKS * dtype.block_bytes()));
        assert_eq!(digest(&weights), sample(dtype, "digest"), "{dtype:?}");
    }
}

#[test]
fn the_shaders_decoders_give_exactly_the_same_weights() {
    on_the_device(|stream| {
        in_parallel(stream, QUANTIZED, |dtype| {
            let bytes = random_bytes(DECODED_BLOCKS * dtype.block_bytes());
            let (blocks, expected) = (stream.upload(&bytes).unwrap(), dequantize(dtype, &bytes));
            let mut out = stream.zeros::<f32>(expected.len()).unwrap();
            ml::copy(stream, Tensor::from_bytes(&blocks, dtype, &[expected.len()]).unwrap(), &mut out).unwrap();
            for (index, (actual, expected)) in zip(stream.to_vec(&out).unwrap(), expected).enumerate() {
                // A driver may flush the subnormal scales of MXFP4.
                let is_same = (actual - expected).abs() < 1e-36 || !actual.is_finite() && !expected.is_finite();
                assert!(is_same, "{dtype:?}: weight {index} is {actual}, and should be {expected}");
            }
        });
    });
}

/// Encodes rows of 96 into a table that starts `offset` blocks into its buffer, and decodes them on the host.
fn round_trip(stream: &Stream, dtype: DType, x: &Array, offset: usize) -> Vec<f32> {
    let bytes = x.values.len() / 32 * dtype.block_bytes();
    let mut table = Guarded::<u8>::dirty(stream, bytes, 8 + offset * dtype.block_bytes());
    ml::copy(stream, x.tensor(), TensorMut::from_bytes(table.view_mut(), dtype, &x.shape).unwrap()).unwrap();
    dequantize(dtype, &table.read())
}

#[test]
fn the_encoders_choose_the_scales_and_codes_of_ggml() {
    on_the_device(|stream| {
        in_parallel(stream, ENCODABLE, |dtype| {
            let hex = sample(dtype, "encoded");
            let bytes: Vec<_> =
                (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
            let expected = dequantize(dtype, &bytes);
            let integers: Vec<i16> = bytemuck::pod_collect_to_vec(&random_bytes(2 * expected.len()));
            let values: Vec<_> = integers.into_iter().map(|integer| f32::from(integer) / 8192.0).collect();
            for offset in [0, 1] {
                let actual = round_trip(stream, dtype, &Array::new(stream, PLAIN, &[4, 96], &values), offset);
                // A GPU's division may differ in its last bits, which can move a value that lies between two codes.
                let moved = zip(&actual, &expected).filter(|(actual, expected)| actual != expected);
                let worse = zip(zip(&actual, &expected), &values).filter(|((actual, expected), value)| {
                    (**actual - **value).abs() > (**expected - **value).abs() + 1e-3
                });
                assert!(moved.count() <= 2 && worse.count() == 0, "{dtype:?}: {actual:?}");
            }
        });
    });
}

#[test]
fn q8_0_rounds_a_tie_to_the_even_code() {
    on_the_device(|stream| {
        let values = [127.0, 0.5, 1.5, -2.5].repeat(24);
        let actual = round_trip(stream, Q8_0, &Array::new(stream, PLAIN, &[1, 96], &values), 0);
        assert_eq!(actual, [127.0, 0.0, 2.0, -2.0].repeat(24));

        // Half of a peak is nearly a tie, so the last bit of `127 / peak` decides its code.
        let peaks = (1..=255u8).map(f32::from);
        let values: Vec<_> = peaks.clone().flat_map(|peak| [peak, peak / 2.0].repeat(16)).collect();
        let actual = round_trip(stream, Q8_0, &Array::new(stream, PLAIN, &[85, 96], &values), 0);
        for (peak, block) in zip(peaks, actual.chunks(32)) {
            let code = (peak / 2.0 * (127.0 / peak)).round_ties_even();
            assert_eq!((127.0 * block[1] / block[0]).round(), code, "a peak of {peak}");
        }
    });
}

#[test]
fn the_encoders_take_constant_zero_tiny_and_invalid_blocks() {
    on_the_device(|stream| {
        in_parallel(stream, ENCODABLE, |dtype| {
            let mut values = [0.75, 0.0, -3000.0, 1e-30, 1e-3, 1.0].map(|value| [value; 32]).concat();
            values[5 * 32 + 7] = f64::NAN;
            let actual = round_trip(stream, dtype, &Array::new(stream, PLAIN, &[2, 96], &values), 0);
            assert_close(&actual[..5 * 32], &values[..5 * 32], 1e-3, 4e-6, dtype);
            assert!(actual[5 * 32 + 7].is_nan(), "{dtype:?}");
        });
    });
}

#[test]
fn a_quantized_cache_takes_rows_by_index_and_keeps_the_others() {
    let test = |stream: &Stream| {
        let (rows, width) = (700, 96);
        let x = Array::random(stream, &mut fastrand::Rng::with_seed(1), (F16, Form::Shifted), &[4, width], 1.0);
        let (indices, row_bytes) = (stream.upload(&[699u32, 0, 700, 301]).unwrap(), width / 32 * Q8_0.block_bytes());
        let mut cache = Guarded::<u8>::dirty(stream, rows * row_bytes, 8);
        let table = TensorMut::from_bytes(cache.view_mut(), Q8_0, &[rows, width]).unwrap();
        ml::scatter(stream, x.tensor(), &indices, table).unwrap();
        for (row, bytes) in cache.read().chunks(row_bytes).enumerate() {
            match [699, 0, 700, 301].iter().position(|&index| index == row) {
                Some(source) => {
                    assert_close(&dequantize(Q8_0, bytes), &x.values[source * width..][..width], 0.0, 5e-3, row)
                }
                None => assert_eq!(bytes, poison::<u8>(row_bytes), "row {row}"),
            }
        }
    };
    on_the_device(test);
    on_a_cramped_device(test);
}

#[test]
fn a_format_with_no_encoder_is_refused() {
    on_the_device(|stream| {
        let (x, mut blocks) = (stream.zeros::<f32>(256).unwrap(), stream.zeros::<u8>(144).unwrap());
        let out = TensorMut::from_bytes(&mut blocks, Q4K, &[256]).unwrap();
        assert_invalid(ml::copy(stream, &x, out), "cannot be encoded");
    });
}
