//! Fused projections, and through them the matrix-vector kernels in every format and tiling.

mod heads;
mod update;

use crate::{blocks::*, common, harness::*, reference};
use fastrand::Rng;
use lapilli::ml::{self, Activation, DType, Input, Linear, MatmulPlan, Precision, Projection, Rope, RopePairing};
use lapilli::ml::{Tensor, TensorMut};
use lapilli::{Feature, Stream};
use std::iter::zip;

const EPSILON: f32 = 1e-5;
const MAGNITUDE: f64 = 1.25;

#[derive(Clone, Copy, Debug)]
struct Case {
    dtype: DType,
    tokens: usize,
    rows: usize,
    width: usize,
    /// The blocks before the weights and between their rows, and the elements for the other tensors.
    skew: usize,
    norm: bool,
    bias: bool,
    gate: Option<DType>,
    /// The head size, and the elements of a head that are rotated.
    rope: Option<(usize, usize, RopePairing)>,
    /// The rows of the table.
    scatter: Option<usize>,
    out: DType,
    /// Of the activations, the norm and the biases.
    floats: DType,
    /// Without one, the bound for decoding holds.
    precision: Option<Precision>,
    plan: Option<MatmulPlan>,
}

fn case(dtype: DType, tokens: usize, rows: usize, width: usize) -> Case {
    let (gate, rope, scatter, out, floats, precision, plan) = (None, None, None, DType::F32, DType::F32, None, None);
    Case {
        dtype,
        tokens,
        rows,
        width,
        skew: 0,
        norm: false,
        bias: false,
        gate,
        rope,
        scatter,
        out,
        floats,
        precision,
        plan,
    }
}

/// Rows with poison around and between them.
struct Rows {
    memory: Guarded<u8>,
    dtype: DType,
    shape: [usize; 2],
    stride: usize,
}

impl Rows {
    fn new(stream: &Stream, dtype: DType, shape: [usize; 2], skew: usize, bytes: &[u8]) -> Self {
        let (len, gap) = (shape[1] / dtype.block_len() * dtype.block_bytes(), skew * dtype.block_bytes());
        let spaced = (0..shape[0]).flat_map(|row| [&bytes[row * len..][..len], &poison(gap)].concat());
        // A guarded view of bytes starts 8 past a multiple of 16.
        let memory = Guarded::new(stream, &spaced.collect::<Vec<_>>(), 8 + gap);
        Self { memory, dtype, shape, stride: shape[1] + skew * dtype.block_len() }
    }

    fn random(stream: &Stream, rng: &mut Rng, dtype: DType, shape: [usize; 2], skew: usize) -> (Self, Vec<f32>) {
        let (bytes, values) = random_weights(rng, dtype, shape[0] * shape[1]);
        (Self::new(stream, dtype, shape, skew, &bytes), values)
    }

    fn tensor(&self) -> Tensor<'_> {
        Tensor::strided(self.memory.view(), self.dtype, &self.shape, &[self.stride, 1]).unwrap()
    }

    fn tensor_mut(&mut self) -> TensorMut<'_> {
        TensorMut::strided(self.memory.view_mut(), self.dtype, &self.shape, &[self.stride, 1]).unwrap()
    }

    /// Each row, or `None` for one that is still poison.
    fn read(&self) -> Vec<Option<Vec<f32>>> {
        let (all, size) = (self.memory.read(), self.dtype.block_bytes());
        let row = |index: usize| {
            let (row, gap) = all[index * self.stride * size..][..self.stride * size].split_at(self.shape[1] * size);
            assert_eq!(gap, poison::<u8>(gap.len()), "the gap after row {index} was written");
            (row != poison::<u8>(row.len())).then(|| dequantize(self.dtype, row))
        };
        (0..self.shape[0]).map(row).collect()
    }
}

/// A linear layer on the device and on the host.
struct Layer {
    weight: (Rows, Vec<f32>),
    bias: Option<(Rows, Vec<f32>)>,
}

impl Layer {
    fn random(stream: &Stream, rng: &mut Rng, case: Case, dtype: DType) -> Self {
        let bias = case.bias.then(|| Rows::random(stream, rng, case.floats, [1, case.rows], case.skew));
        Self { weight: Rows::random(stream, rng, dtype, [case.rows, case.width], case.skew), bias }
    }

    fn linear(&self) -> Linear<'_> {
        let linear = Linear::new(self.weight.0.tensor());
        self.bias.as_ref().map_or(linear, |(bias, _)| linear.bias(bias.tensor()))
    }

    fn apply(&self, x: &[f64]) -> Vec<f64> {
        let bias = |row: usize| self.bias.as_ref().map_or(0.0, |(_, bias)| f64::from(bias[row]));
        (0..self.weight.0.shape[0]).map(|row| reference::dot(&self.weight.1[row * x.len()..], x) + bias(row)).collect()
    }
}

fn rotate(row: &mut [f64], position: i32, (size, rotated, pairing): (usize, usize, RopePairing)) {
    for (head, pair) in (0..row.len()).step_by(size).flat_map(|head| (0..rotated / 2).map(move |pair| (head, pair))) {
        let (sin, cos) = (f64::from(position) * 1e4f64.powf(-2.0 * pair as f64 / rotated as f64)).sin_cos();
        let (i, j) =
            if pairing == RopePairing::Adjacent { (2 * pair, 2 * pair + 1) } else { (pair, pair + rotated / 2) };
        let (a, b) = (MAGNITUDE * row[head + i], MAGNITUDE * row[head + j]);
        (row[head + i], row[head + j]) = (a * cos - b * sin, a * sin + b * cos);
    }
}

fn check(stream: &Stream, case: Case) {
    let Case { tokens, rows, width, skew, .. } = case;
    let rng = &mut Rng::with_seed((tokens + rows + width) as u64);
    let x = Rows::random(stream, rng, case.floats, [tokens, width], skew);
    let (on_norm, norm) = Rows::random(stream, rng, case.floats, [1, width], skew);
    let (layer, gate) = (Layer::random(stream, rng, case, case.dtype), case.gate);
    let gate = gate.map(|dtype| Layer::random(stream, rng, case, dtype));
    let out_rows = case.scatter.unwrap_or(tokens);
    let mut out = Rows::new(stream, case.out, [out_rows, rows], skew, &poison(4 * out_rows * rows));

    // Each token's position and index lie side by side. The second token's index is past the table.
    let mut indices: Vec<_> = (0..out_rows as u32).collect();
    if case.scatter.is_some() {
        rng.shuffle(&mut indices);
        indices[1] = out_rows as u32;
    }
    let integers: Vec<_> = indices[..tokens].iter().map(|&index| [rng.u32(..100_000), index]).collect();
    let on_integers = Guarded::new(stream, integers.as_flattened(), 1);
    let column = |at: usize| Tensor::new(on_integers.view(), &[tokens, 2])?.slice(1, at..at + 1)?.reshape(&[tokens]);
    let rope = case.rope.map(|(size, rotated, pairing)| {
        Rope::builder(size).rotated(rotated).pairing(pairing).attention_factor(MAGNITUDE).build(stream).unwrap()
    });

    let input = Input::new(x.0.tensor()).plan(case.plan);
    let input = case.precision.map_or(input, |precision| input.precision(precision));
    let input = if case.norm { input.rms_norm(on_norm.tensor(), EPSILON) } else { input };
    let options = rope.as_ref().map_or(Projection::new(), |rope| Projection::new().rope(rope, column(0).unwrap()));
    let options = case.scatter.map_or(options, |_| options.scatter(column(1).unwrap()));
    let queued = match &gate {
        Some(gate) => {
            ml::project_gated(stream, input, gate.linear(), layer.linear(), out.tensor_mut(), Activation::Silu)
        }
        None => ml::project(stream, input, layer.linear(), out.tensor_mut(), options),
    };
    if is_unsuitable(&queued) {
        return;
    }
    queued.unwrap_or_else(|error| panic!("{case:?}: {error}"));

    // Rounding errors add up like a random walk. Beside quantized weights, `x` may be rounded to 16 bits.
    let is_quantized = case.dtype.is_quantized() || case.gate.is_some_and(DType::is_quantized);
    let is_rounded = matches!((case.precision, tokens), (Some(Precision::Mixed), 9..) | (Some(Precision::Fast), 2..));
    let error = if is_rounded {
        1e-3
    } else if is_quantized {
        2e-5
    } else {
        1e-6
    } * (width as f64).sqrt();
    let relative = [(DType::F16, 5e-4), (DType::Bf16, 4e-3)].iter().find(|(out, _)| *out == case.out);
    let (relative, mut results) = (relative.map_or(2e-6, |(_, half_ulp)| *half_ulp), out.read());
    for (token, [position, index]) in integers.into_iter().enumerate() {
        let Some(actual) = results.get_mut(index as usize).filter(|_| rows > 0) else { continue };
        let x = &x.1[token * width..][..width];
        let x = if case.norm { reference::rms_norm(x, &norm, EPSILON) } else { reference::widen(x) };
        let mut expected = layer.apply(&x);
        // A factor passes on the other's error in proportion to its own size.
        let largest = |values: &[f64]| values.iter().fold(1.0, |largest: f64, value| largest.max(value.abs()));
        let mut gain = 1.0;
        if let Some(gate) = gate.as_ref().map(|gate| gate.apply(&x)) {
            gain = largest(&gate) + largest(&expected);
            zip(&mut expected, gate).for_each(|(up, gate)| *up *= reference::silu(gate));
        } else if let Some(rope) = case.rope {
            gain = 3.0;
            rotate(&mut expected, position as i32, rope);
        }
        let actual = actual.take().unwrap_or_else(|| panic!("{case:?}: token {token} was not written"));
        assert_close(&actual, &expected, relative, gain * error, (case, token));
    }
    assert!(results.iter().all(Option::is_none), "{case:?}: a row of no token was written");
}

/// Runs some work, and returns the number of its commands.
fn dispatches(stream: &Stream, work: impl FnOnce(&Stream) -> lapilli::Result<()>) -> usize {
    let graph = stream.record(work).unwrap();
    stream.replay(&graph).unwrap();
    graph.command_count()
}

/// The first `count` cases of a sample, and otherwise all.
fn sampled_first<T: Copy>(stream: &Stream, cases: &[T], count: usize) -> impl Iterator<Item = T> {
    cases.iter().copied().take(if is_sampling(stream) { count } else { cases.len() })
}

fn check_all(stream: &Stream, cases: impl IntoIterator<Item = Case>) {
    in_parallel(stream, cases, |case| check(stream, case));
}

#[test]
fn every_quantized_format_matches_the_reference() {
    // An odd number of blocks in a row, so that rows start at every place in a packet that they can.
    let odd = |dtype: DType| Case { skew: 2, ..case(dtype, 1, 37, 1280 + dtype.block_len() % 256) };
    on_the_device(|stream| check_all(stream, QUANTIZED.map(odd)));
}

#[test]
fn blocks_that_are_loaded_as_packets_match_the_reference() {
    let cases = QUANTIZED.into_iter().filter(|dtype| dtype.block_len() == 32);
    let wide = |stream: &Stream, dtype| Case { plan: plans(stream, &["_wide"]).pop(), ..case(dtype, 1, 9, 512) };
    on_the_device(|stream| check_all(stream, cases.map(|dtype| wide(stream, dtype))));
}

#[test]
fn quantized_projections_need_no_integer_dot_products() {
    let device = common::device_with(|builder| builder.without(Feature::IntegerDotProduct));
    let long = Case { norm: true, ..case(DType::Q4K, 1, 21, 4352) };
    check_all(&device.stream(), [long, case(DType::Q8_0, 5, 35, 416), case(DType::Iq2S, 7, 9, 1280)]);
}

#[test]
fn batches_of_tokens_match_the_reference() {
    let skewed = Case { skew: 1, bias: true, ..case(DType::Bf16, 2, 131, 77) };
    let long = Case { norm: true, ..case(DType::Q4_0, 11, 19, 4128) };
    on_the_device(|stream| check_all(stream, [case(DType::F16, 7, 45, 576), skewed, long]));
}

#[test]
fn activations_norms_biases_and_outputs_may_be_of_any_float_type() {
    let fused =
        |dtype, floats, skew| Case { norm: true, bias: true, floats, out: floats, skew, ..case(dtype, 2, 37, 512) };
    let gated = Case { gate: Some(DType::Q4K), ..fused(DType::Q4K, DType::F16, 0) };
    let apart = Case { gate: Some(DType::F16), ..fused(DType::Q8_0, DType::Bf16, 1) };
    on_the_device(|stream| {
        check_all(stream, [fused(DType::F16, DType::F16, 0), fused(DType::F32, DType::Bf16, 3), gated, apart])
    });
}

#[test]
fn a_gemm_gives_what_the_gemv_does_with_every_step_around_it() {
    on_the_device(|stream| {
        let kinds = [
            ("direct_quantized", DType::Q4K),
            ("direct_float", DType::F16),
            ("runs_", DType::Q5_1),
            ("shared", DType::F16),
        ];
        let cases = kinds.into_iter().flat_map(|(kernel, dtype)| {
            let prompt = Case { norm: true, bias: true, precision: Some(Precision::Mixed), ..case(dtype, 21, 96, 768) };
            let [first, last] = [plans(stream, &[kernel]).first().copied(), plans(stream, &[kernel, "in_place"]).pop()];
            let cached =
                Case { rope: Some((32, 16, RopePairing::Halves)), scatter: Some(30), out: DType::F16, ..prompt };
            let gated = Case { gate: Some(dtype), rows: 77, ..prompt };
            [Case { plan: first, ..cached }, Case { plan: first, ..gated }, Case { plan: last, ..gated }]
        });
        check_all(stream, cases);
    });
}

#[test]
fn a_few_tokens_meet_every_format_on_cooperative_matrices() {
    on_the_device(|stream| {
        // A device without that kernel takes its own best.
        let plan = plans(stream, &["on_matrices"]).pop();
        let batch = |dtype, tokens, rows, width| Case { plan, ..case(dtype, tokens, rows, width) };
        // Two sweeps, of which the second is ragged.
        let odd = |dtype: DType| Case { skew: 2, ..batch(dtype, 7, 37, 2304 + dtype.block_len() % 256) };
        let fused = Case { norm: true, bias: true, ..batch(DType::Q4K, 5, 96, 768) };
        let cached = Case { rope: Some((32, 16, RopePairing::Halves)), scatter: Some(30), out: DType::F16, ..fused };
        let gated = Case { gate: Some(DType::Q4K), rows: 77, tokens: 11, floats: DType::F16, ..fused };
        let mut cases = vec![cached, gated];
        if plan.is_some() {
            // A workgroup takes many groups of rows, and some take one fewer.
            cases.extend([Case { rows: 9001, ..fused }, Case { rows: 5003, width: 4352, ..gated }]);
            cases.extend([batch(DType::Q8_0, 8, 200, 4096), odd(DType::Q6K), odd(DType::Mxfp4)]);
            cases.extend(cases.clone().into_iter().map(|case| Case { precision: Some(Precision::Fast), ..case }));
            cases.extend(QUANTIZED.map(odd));
        }
        check_all(stream, cases);
    });
}

#[test]
fn a_projection_keeps_the_bound_for_decoding_at_any_number_of_tokens() {
    let gated = Case { gate: Some(DType::Q4K), norm: true, ..case(DType::Q4K, 19, 200, 1024) };
    on_the_device(|stream| check_all(stream, [gated, case(DType::F16, 40, 70, 1000)]));
}

#[test]
fn staged_tokens_may_fill_the_shared_memory() {
    // With lavapipe's 32 KiB, fewer than 256 bytes are left.
    on_the_device(|stream| check(stream, case(DType::Q4_0, 1, 512, 10_944)));
}

#[test]
fn the_projections_of_attention_rotate_their_heads_and_write_a_cache() {
    let attention = |dtype, tokens, rows| Case { norm: true, bias: true, ..case(dtype, tokens, rows, 576) };
    let cached = |case, out| Case { scatter: Some(7), out, ..case };
    let cases = [
        Case { rope: Some((64, 64, RopePairing::Halves)), ..attention(DType::F16, 1, 576) },
        cached(Case { rope: Some((10, 6, RopePairing::Halves)), skew: 1, ..attention(DType::F32, 3, 30) }, DType::F16),
        cached(Case { rope: Some((16, 8, RopePairing::Adjacent)), ..attention(DType::Q8_0, 2, 48) }, DType::F16),
        cached(attention(DType::F16, 1, 33), DType::Bf16),
    ];
    on_the_device(|stream| check_all(stream, cases));
}

#[test]
fn a_gate_of_the_same_format_or_another_multiplies_the_product() {
    let gated = |up, gate, tokens| Case { norm: true, bias: true, gate: Some(gate), ..case(up, tokens, 67, 512) };
    let cases = [(DType::F16, DType::F16, 1), (DType::Q5K, DType::Q5K, 2), (DType::F16, DType::Q5_1, 1)];
    on_the_device(|stream| check_all(stream, cases.map(|(up, gate, tokens)| gated(up, gate, tokens))));
}

#[test]
fn tilings_for_a_gpu_match_the_reference() {
    on_the_device(|stream| {
        // Enough rows that a workgroup loops several times.
        let (rows, step) = if is_software(stream) { (203, 3) } else { (9001, 1) };
        let tilings = |dtype| plans(stream, &["gemv"]).into_iter().step_by(step).map(move |plan| (dtype, plan));
        let tiled = |(dtype, plan)| Case { norm: true, plan: Some(plan), ..case(dtype, 1, rows, 1280) };
        check_all(stream, tilings(DType::F16).chain(tilings(DType::Q4K)).map(tiled));
    });
}

#[test]
fn a_costly_format_whose_last_iteration_is_nearly_empty_matches_the_reference() {
    on_the_device(|stream| {
        // Each compute unit takes 64 rows in an iteration.
        let rows = 64 * stream.device().caps().entry().compute_units as usize + 21;
        let plan = plans(stream, &["gemv_256_lanes32_rows2"]).first().copied();
        check_all(stream, [Case { bias: true, plan, ..case(DType::Iq4Xs, 1, rows, 1280) }]);
    });
}

#[test]
fn the_layers_of_real_models_match_the_reference() {
    on_the_device(|stream| {
        let shrink = if is_software(stream) { 8 } else { 1 };
        let gated = |dtype, rows, width| Case { norm: true, gate: Some(dtype), ..case(dtype, 1, rows / shrink, width) };
        let mut cases = vec![gated(DType::F16, 4096, 576), case(DType::Q6K, 1, 1100 / shrink, 14_336)];
        if shrink == 1 {
            cases.extend([gated(DType::Q4K, 2200, 2048), case(DType::Q8_0, 1, 6400, 2048)]);
            cases.extend([case(DType::Q4K, 8, 4100, 1024), case(DType::F16, 4, 4100, 1024)]);
        }
        check_all(stream, cases);
    });
}

#[test]
fn weights_and_caches_are_split_between_bindings() {
    let rope = Some((6, 6, RopePairing::Halves));
    let cached = Case { bias: true, rope, scatter: Some(300), out: DType::F16, ..case(DType::Q4_0, 3, 150, 512) };
    on_a_cramped_device(|stream| check(stream, cached));
}

#[test]
fn empty_projections_give_the_bias_or_nothing() {
    let empty = |tokens, rows, width| Case { norm: true, bias: true, ..case(DType::Q4K, tokens, rows, width) };
    on_the_device(|stream| check_all(stream, [empty(0, 5, 256), empty(1, 0, 256), empty(1, 5, 0)]));
}

#[test]
fn quantized_projections_keep_any_magnitude_and_show_what_is_not_finite() {
    on_the_device(|stream| {
        let (weight, values) = Rows::random(stream, &mut Rng::with_seed(1), DType::Q8_0, [37, 1312], 2);
        let project = |x: &[f32]| {
            let (x, mut out) = (Guarded::new(stream, x, 2), Guarded::<f32>::dirty(stream, 37, 0));
            ml::project(stream, x.view(), weight.tensor(), out.view_mut(), Projection::new()).unwrap();
            out.read()
        };
        for size in [0.0, 1e-25, 1e30] {
            let x = random::<f32>(&mut Rng::with_seed(2), 1312, size);
            let expected: Vec<_> = values.chunks(1312).map(|row| reference::dot(row, &x)).collect();
            assert_close(&project(&x), &expected, 0.0, 1e-3 * f64::from(size), size);
        }
        for bad in [f32::NAN, f32::INFINITY] {
            let x: Vec<_> = (0..1312).map(|at| if at == 77 { bad } else { 1.0 }).collect();
            assert!(project(&x).iter().all(|sum| !sum.is_finite()), "{bad}");
        }
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (mut floats, integers) = (stream.zeros::<f32>(64).unwrap(), stream.zeros::<u32>(4).unwrap());
        let floats = floats.view_mut();
        let part = |start: usize, shape: &[usize]| {
            TensorMut::new(floats.slice(start..start + shape.iter().product::<usize>()).unwrap(), shape).unwrap()
        };
        let (x, weight, out, plain) = (part(0, &[3]), part(4, &[4, 3]), part(16, &[4]), Projection::new());
        let (one, rope) = (integers.slice(..1).unwrap(), |size| Rope::builder(size).rotated(2).build(stream).unwrap());

        assert_invalid(ml::project(stream, x, weight, part(16, &[5]), plain), "[4, 3]");
        assert_invalid(ml::project(stream, x, weight, part(0, &[4]), plain), "`x` overlaps");
        assert_invalid(ml::project(stream, integers.slice(..3).unwrap(), weight, out, plain), "`x` is U32");
        assert_invalid(ml::project(stream, x, Linear::new(weight).bias(x), out, plain), "`bias`");
        assert_invalid(ml::project(stream, Input::new(x).rms_norm(part(32, &[4]), 0.0), weight, out, plain), "`norm`");
        assert_invalid(ml::project(stream, Input::new(x).rms_norm(x, -1.0), weight, out, plain), "epsilon");
        assert_invalid(ml::project(stream, x, weight, out, plain.scatter(&integers)), "`indices` has 4");
        assert_invalid(ml::project(stream, x, weight, part(16, &[2, 1, 4]), plain.scatter(one)), "must be rows");
        assert_invalid(ml::project(stream, x, weight, out, plain.rope(&rope(2), x)), "`positions`");
        assert_invalid(ml::project(stream, x, weight, out, plain.rope(&rope(3), one)), "must be even");
        assert_invalid(ml::project(stream, x, weight, out, plain.rope(&rope(6), one)), "whole heads");
        assert_invalid(ml::project_gated(stream, x, part(32, &[3, 3]), weight, out, Activation::Silu), "`gate`");
    });
}
