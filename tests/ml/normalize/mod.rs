mod channels;
mod l2;
mod softmax;

use crate::array::{Form::*, *};
use crate::{harness::*, reference};
use fastrand::Rng;
use lapilli::ml::{self, DType::*, Norm, OwnedTensor, Softmax, TensorMut};
use lapilli::{Limit, Stream};

const EPSILON: f32 = 1e-5;
const MASKED: f32 = f32::NEG_INFINITY;

/// `exp` loses a bit for each doubling of its argument, and a lane's sum grows with the row.
const TOLERANCE: f64 = 2e-5;

fn rows<'a>(values: &'a [f64], shape: &[usize]) -> impl Iterator<Item = &'a [f64]> + use<'a> {
    values.chunks(shape[shape.len() - 1].max(1))
}

fn check_softmax(stream: &Stream, x: &Array, scale: f32, mask: Option<&Array>, kind: Kind) {
    let (mut out, options) = (Array::dirty(stream, kind, &x.shape), Softmax::new().scale(scale));
    ml::softmax(stream, x.tensor(), out.tensor_mut(), mask.map_or(options, |mask| options.mask(mask.tensor())))
        .unwrap();
    let added = mask.map_or(vec![0.0; x.values.len()], |mask| mask.broadcast(&x.shape));
    let scores: Vec<_> = x.values.iter().zip(added).map(|(x, added)| x * f64::from(scale) + added).collect();
    let expected: Vec<_> = rows(&scores, &x.shape).flat_map(reference::softmax).collect();
    out.assert_close(&expected, TOLERANCE, 1e-30, "softmax");
}

/// Softmax, and RMS norm with a weight.
fn check(stream: &Stream, shape: &[usize], kind: Kind) {
    let mut rng = Rng::with_seed(1);
    let x = Array::random(stream, &mut rng, kind, shape, 8.0);
    check_softmax(stream, &x, 1.0, None, kind);

    let weight = Array::random(stream, &mut rng, kind, &shape[shape.len() - 1..], 2.0);
    let mut out = Array::dirty(stream, kind, shape);
    ml::rms_norm(stream, x.tensor(), out.tensor_mut(), Norm::new(EPSILON).weight(weight.tensor())).unwrap();
    let expected = rows(&x.values, shape).flat_map(|row| reference::rms_norm(row, &weight.values, EPSILON));
    out.assert_close(&Vec::from_iter(expected), TOLERANCE, 0.0, "rms_norm");
}

fn centered(row: &[f64]) -> Vec<f64> {
    let mean = row.iter().sum::<f64>() / row.len() as f64;
    row.iter().map(|x| x - mean).collect()
}

/// Layer norm with every option. The sum replaces the residual, and the output replaces `x`.
fn check_fused(stream: &Stream, shape: &[usize], kinds: [Kind; 4]) {
    let (mut rng, row) = (Rng::with_seed(2), &shape[shape.len() - 1..]);
    let [mut x, mut residual] = [0, 1].map(|index| Array::random(stream, &mut rng, kinds[index], shape, 4.0));
    let [weight, bias] = [2, 3].map(|index| Array::random(stream, &mut rng, kinds[index], row, 2.0));
    let (out, sum) = (x.tensor_mut(), residual.tensor_mut());
    let options = Norm::new(EPSILON).weight(weight.tensor()).bias(bias.tensor()).residual(sum).sum(sum);
    ml::layer_norm(stream, out, out, options).unwrap();

    let sums: Vec<_> = x.values.iter().zip(&residual.values).map(|(x, residual)| x + residual).collect();
    residual.assert_equals(&sums, "the sum");
    let scaled = rows(&sums, shape).flat_map(|row| reference::rms_norm(&centered(row), &weight.values, EPSILON));
    let expected: Vec<_> = scaled.zip(bias.values.iter().cycle()).map(|(scaled, bias)| scaled + bias).collect();
    x.assert_close(&expected, 0.0, TOLERANCE, kinds);
}

#[test]
fn the_references_give_known_values() {
    assert_close(&[0.25f32, 0.75], &reference::softmax(&[0.0, 3f64.ln()]), 1e-12, 0.0, "softmax");
    assert_close(&[-1.386_294_4f32, -0.287_682_1], &reference::log_softmax(&[0.0, 3f64.ln()]), 1e-6, 0.0, "log");
    assert_close(&[0.6f32, -0.8], &reference::l2_norm(&[3.0, -4.0], 0.0), 1e-7, 0.0, "l2_norm");
    assert_close(&[-0.6f32, 0.6], &reference::standardized(&[1.0, 7.0], 16.0), 1e-7, 0.0, "standardized");
    assert_close(&[0.2f32, -2.8], &reference::rms_norm(&[1.0, 7.0], &[1.0, -2.0], 0.0), 1e-7, 0.0, "rms_norm");
}

#[test]
fn rows_of_any_width_match_the_reference() {
    on_a_full_and_a_weak_device(|stream| {
        for shape in [[0, 5], [5, 0], [70, 31], [9, 200], [3, 4096], [1, 1_000_001]] {
            check(stream, &shape, PLAIN);
        }
    });
}

#[test]
fn rows_of_any_type_and_layout_match_the_reference() {
    on_the_device(|stream| {
        for kind in [(F16, Padded), (Bf16, Shifted), (F32, Transposed)] {
            check(stream, &[2, 3, 5, 72], kind);
        }
    });
}

#[test]
fn a_layer_norm_adds_its_residual_and_bias_in_place() {
    on_the_device(|stream| {
        check_fused(stream, &[2, 3, 5, 768], [PLAIN, (F32, Padded), (F16, Packed), (Bf16, Packed)]);
        check_fused(stream, &[7, 77], [(F16, Shifted), (Bf16, Transposed), (F32, Sparse), (F16, Sparse)]);
        check_fused(stream, &[2, 40_001], [PLAIN; 4]);
    });
}

#[test]
fn aligned_rows_of_halves_match_the_reference_at_any_width_and_count() {
    const HALF: Kind = (F16, Packed);
    on_a_full_and_a_weak_device(|stream| {
        for shape in [[11_001, 96], [5, 760], [1, 40_008]] {
            check_fused(stream, &shape, [HALF; 4]);
        }
    });
    on_the_device(|stream| {
        check_fused(stream, &[3, 5, 200], [(Bf16, Packed), PLAIN, (F32, Sparse), HALF]);
        check(stream, &[3, 40], HALF);
    });
}

#[test]
fn independent_calls_that_leave_out_an_output_need_no_barrier() {
    on_the_device(|stream| {
        let x = stream.upload(&[2.0f32; 4]).unwrap();
        let mut outputs = [(); 2].map(|()| (stream.zeros::<f32>(4).unwrap(), stream.zeros::<u32>(1).unwrap()));
        let graph = stream.record(|recording| {
            outputs.iter_mut().try_for_each(|(normed, index)| {
                ml::rms_norm(recording, &x, normed, Norm::new(0.0))?;
                ml::reduce(recording, &x, index, ml::Reduction::ArgMax, 0)
            })
        });
        let graph = graph.unwrap();
        stream.replay(&graph).unwrap();
        assert_eq!(graph.barrier_count(), 0);
        assert_close(&stream.to_vec(&outputs[1].0).unwrap(), &[1.0; 4], TOLERANCE, 0.0, "rms_norm");
    });
}

#[test]
fn a_large_mean_does_not_cancel_the_variance() {
    let values: Vec<_> = (0..101).map(|index| 10_000.0 + f64::from(index % 2)).collect();
    on_the_device(|stream| {
        let (x, mut out) = (Array::new(stream, PLAIN, &[101], &values), Array::dirty(stream, PLAIN, &[101]));
        ml::layer_norm(stream, x.tensor(), out.tensor_mut(), Norm::new(EPSILON)).unwrap();
        out.assert_close(&reference::rms_norm(&centered(&values), &[1.0; 101], EPSILON), 0.0, 5e-3, "layer_norm");
    });
}

#[test]
fn a_mask_is_broadcast_and_a_row_that_it_hides_gives_zeros() {
    on_the_device(|stream| {
        for (width, kind) in [(64, (F16, Padded)), (37, (F32, Shifted)), (20_001, (F16, Packed))] {
            let mut rng = Rng::with_seed(3);
            let x = Array::random(stream, &mut rng, PLAIN, &[2, 2, 3, width], 30.0);
            let entry = |index| if index < width || rng.bool() { MASKED } else { rng.f32() };
            let mask = Array::new(stream, kind, &[2, 1, 3, width], &Vec::from_iter((0..6 * width).map(entry)));
            check_softmax(stream, &x, 0.3, Some(&mask), PLAIN);
        }
    });
}

#[test]
fn softmax_survives_huge_scores_and_keeps_nan_to_its_own_row() {
    let scores = [
        [MASKED; 3],
        [MASKED, 2.0, MASKED],
        [1.0, f32::NAN, 1.0],
        [1e4, 1e4, -1e4],
        [-3e38, -3e38, MASKED],
        [f32::MIN, f32::MAX, 0.0],
    ];
    on_a_full_and_a_weak_device(|stream| {
        for scale in [1.0, 0.3] {
            check_softmax(stream, &Array::new(stream, PLAIN, &[6, 3], scores.as_flattened()), scale, None, PLAIN);
        }
    });
}

#[test]
fn rows_are_split_between_bindings_and_a_row_that_cannot_bind_is_an_error() {
    on_a_cramped_device(|stream| {
        check(stream, &[3, 41, 200], (F32, Padded));
        check_fused(stream, &[500, 31], [(F16, Shifted); 4]);
        let mut x = stream.zeros::<f32>(CRAMPED_RANGE / 4 + 1).unwrap();
        let x = x.view_mut();
        assert_past_limit(ml::softmax(stream, x, x, Softmax::new()));
        let fits = x.slice(0..CRAMPED_RANGE / 4).unwrap();
        ml::softmax(stream, fits, fits, Softmax::new()).unwrap();
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let mut buffer = stream.zeros::<f32>(32).unwrap();
        let all = TensorMut::from(&mut buffer);
        let part = |range| all.slice(0, range).unwrap();
        let (x, out, softmax, norm) = (part(0..8), part(8..16), Softmax::new(), Norm::new(EPSILON));
        assert_invalid(ml::softmax(stream, x, out, softmax.mask(part(16..19))), "`mask` has the shape [3]");
        assert_invalid(ml::softmax(stream, x, out, softmax.scale(f32::NAN)), "scale");
        assert_invalid(ml::softmax(stream, x, part(4..12), softmax), "`x` overlaps");
        assert_invalid(ml::rms_norm(stream, x, out, norm.weight(out)), "`weight` overlaps");
        assert_invalid(ml::rms_norm(stream, x, out, norm.bias(part(16..19))), "`bias` has the shape [3]");
        assert_invalid(ml::rms_norm(stream, x, out, norm.sum(out)), "`sum` overlaps");
        assert_invalid(ml::rms_norm(stream, x, out, norm.sum(part(16..17))), "`sum` has the shape [1]");
        assert_invalid(ml::layer_norm(stream, x, out, norm.residual(part(17..25)).sum(part(16..24))), "`residual`");
        assert_invalid(ml::layer_norm(stream, x, out, Norm::new(f32::NAN)), "`epsilon`");
    });
}

#[test]
fn the_longest_row_that_lavapipe_accepts_is_written_to_its_end() {
    /// A workgroup of 128 invocations has tiles of 2,048 floats.
    static NARROW: Shared = Shared::new(|builder| builder.limit(Limit::WorkgroupInvocations, 128));
    NARROW.run(|stream| {
        let normalized_end = |tiles: usize| {
            let len = tiles * 2048 - 2;
            let x = OwnedTensor::upload(stream, &[1.0f32, 3.0].repeat(len / 2), &[len])?;
            let mut out = OwnedTensor::zeros(stream, F32, &[len])?;
            ml::layer_norm(stream, &x, &mut out, Norm::new(0.0))?;
            out.to_vec::<f32>(stream).map(|values| values[len - 1])
        };
        let end = normalized_end(16_384).or_else(|_| normalized_end(16_000)).unwrap();
        assert!((end - 1.0).abs() < 1e-5, "{end}");
    });
}
