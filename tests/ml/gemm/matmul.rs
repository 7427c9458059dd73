use super::on_every_path;
use super::operand::{Form, Operand, coarse, dense};
use crate::blocks::QUANTIZED;
use crate::harness::*;
use crate::{common, reference};
use fastrand::Rng;
use lapilli::ml::DType::{Bf16, F16, F32, Q4K, Q5_1, Q8_0};
use lapilli::ml::{self, Activation, DType, Matmul, MatmulPlan, Precision, Tensor, TensorMut};
use lapilli::{Feature, Result, Stream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Copy, Debug)]
enum Residual {
    None,
    /// One matrix for all batches.
    Shared(Form),
    InPlace,
    /// In place, and before the activation.
    Early,
}

/// `b` is `[.., N, K]`, as for a linear layer.
#[derive(Clone, Copy, Debug)]
struct Case {
    /// M, N and K.
    sides: [usize; 3],
    /// The batches of `a`, `b` and the output.
    batches: [[usize; 2]; 3],
    forms: [Form; 3],
    /// Brings a scale and SiLU with it.
    bias: Option<DType>,
    residual: Residual,
    precision: Precision,
    plan: Option<MatmulPlan>,
    tune: bool,
    value: fn(&mut Rng) -> f32,
    slack: f64,
}

fn case(sides: [usize; 3], forms: [Form; 3]) -> Case {
    Case {
        sides,
        batches: [[1; 2]; 3],
        forms,
        bias: None,
        residual: Residual::None,
        precision: Precision::Mixed,
        plan: None,
        tune: false,
        value: coarse,
        slack: 1e-6,
    }
}

impl Case {
    fn check(self, stream: &Stream) {
        assert!(self.check_with(stream, |work| work(stream)).is_some(), "{self:?}: the plan does not suit");
    }

    /// Checks it with each of the plans that suit, and returns their number.
    fn check_plans(self, stream: &Stream, plans: impl IntoIterator<Item = MatmulPlan>) -> usize {
        let suited = AtomicUsize::new(0);
        in_parallel(stream, plans, |plan| {
            let bytes = Self { plan: Some(plan), ..self }.check_with(stream, |work| work(stream));
            suited.fetch_add(usize::from(bytes.is_some()), Relaxed);
        });
        suited.into_inner()
    }

    /// Returns the output's bytes, unless its plan does not suit.
    fn check_with(
        self,
        stream: &Stream,
        run: impl FnOnce(&dyn Fn(&Stream) -> Result<()>) -> Result<()>,
    ) -> Option<Vec<u8>> {
        let (Self { sides: [m, n, k], batches, forms, .. }, mut rng) = (self, Rng::with_seed(1));
        let mut operand = |form, [outer, inner]: [usize; 2], [rows, columns]: [usize; 2], value| {
            Operand::new(stream, &mut rng, form, [outer, inner, rows, columns], value)
        };
        let (a, b) =
            (operand(forms[0], batches[0], [m, k], self.value), operand(forms[1], batches[1], [n, k], self.value));
        let bias = self.bias.map(|dtype| operand(dense(dtype).spaced(1, 0), [1; 2], [1, n], coarse));
        let shared =
            if let Residual::Shared(form) = self.residual { Some(operand(form, [1; 2], [m, n], coarse)) } else { None };
        let is_early = matches!(self.residual, Residual::Early);
        let in_place = is_early || matches!(self.residual, Residual::InPlace);
        let mut out = operand(forms[2], batches[2], [m, n], if in_place { coarse } else { |_| f32::NAN });

        let mut options = Matmul::linear().precision(self.precision).plan(self.plan).tune(self.tune);
        let target = out.tensor_mut();
        if let Some(bias) = &bias {
            options = options.scale(0.25).bias(bias.tensor()).activation(Activation::Silu);
        }
        if let Some(residual) = shared.as_ref().map(Operand::tensor).or(in_place.then(|| target.into())) {
            options = if is_early { options.residual_before_activation(residual) } else { options.residual(residual) };
        }
        let queued = run(&|stream| ml::matmul(stream, a.tensor(), b.tensor(), target, options));
        if is_unsuitable(&queued) {
            return None;
        }
        queued.unwrap_or_else(|error| panic!("{self:?}: {error}"));

        let expected = |index @ [outer, inner, row, column]: [usize; 4]| {
            let at = |operand: &Operand, line, term| {
                operand.at([
                    outer * operand.shape[0] / batches[2][0],
                    inner * operand.shape[1] / batches[2][1],
                    line,
                    term,
                ])
            };
            let sum: f64 = (0..k).map(|term| at(&a, row, term) * at(&b, column, term)).sum();
            let activate = |sum: f64, early: f64| {
                bias.as_ref()
                    .map_or(sum + early, |bias| reference::silu(0.25 * sum + bias.at([0, 0, 0, column]) + early))
            };
            let residual =
                if in_place { out.at(index) } else { shared.as_ref().map_or(0.0, |rest| rest.at([0, 0, row, column])) };
            if is_early { activate(sum, residual) } else { activate(sum, 0.0) + residual }
        };
        out.assert_holds(stream, expected, self.slack, self);
        Some(out.bytes(stream))
    }
}

#[test]
fn either_operand_may_be_transposed_at_sizes_that_fill_no_tile() {
    on_every_path(|stream| {
        let (plain, transposed) = (dense(F16), dense(F16).transposed());
        for (a, b) in [(plain, transposed), (transposed, plain)] {
            // The first is read where it lies, and the second is packed.
            case([72, 40, 88], [a.spaced(8, 8), b, dense(F32)]).check(stream);
            case([67, 44, 83], [a, b.spaced(1, 0), dense(F32)]).check(stream);
        }
    });
}

#[test]
fn a_k_of_whole_steps_is_summed_in_whole_tiles_and_at_edges() {
    on_every_path(|stream| {
        let (plain, transposed) = (dense(F16), dense(F16).transposed());
        // Lines past the last read the poison in the operands' gaps.
        case([40, 24, 64], [transposed.spaced(8, 8), transposed.spaced(8, 8), dense(F32)]).check(stream);
        case([128, 128, 256], [plain; 3]).check(stream);
        if !is_software(stream) {
            let whole = case([128, 256, 512], [dense(Bf16), dense(Bf16), dense(F32)]);
            Case { residual: Residual::InPlace, ..whole }.check(stream);
        }
    });
}

#[test]
fn every_float_type_goes_in_and_out_through_the_fused_epilogue() {
    on_every_path(|stream| {
        let fused = |case, bias, residual| Case { bias: Some(bias), residual, slack: 1e-5, ..case }.check(stream);
        fused(case([70, 72, 48], [dense(F32), dense(F16), dense(F16)]), F32, Residual::InPlace);
        for rows in [1, 40] {
            fused(case([rows, 24, 48], [dense(F16), dense(F16), dense(F16)]), F16, Residual::Early);
        }
        let out = dense(Bf16).spaced(1, 2);
        fused(case([33, 19, 50], [dense(Bf16), dense(Bf16), out]), Bf16, Residual::Shared(dense(F16).transposed()));
        let out = dense(F16).transposed().spaced(3, 0);
        fused(case([13, 9, 7], [dense(F16), dense(F32).transposed(), out]), F16, Residual::Shared(dense(F32)));
    });
}

/// Each tiling with one of the schedules in turn. A software device has few tilings, and takes those that it compiles quickly
/// with every schedule.
fn every_tiling(stream: &Stream) -> Vec<MatmulPlan> {
    let is_quick = |plan: &MatmulPlan| {
        crate::harness::has_software_tiles(stream) && !(is_sampling(stream) && plan.to_string().contains("direct"))
    };
    let gemms = plans(stream, &["/"]).into_iter().enumerate();
    gemms.filter(|(index, plan)| is_quick(plan) || index % 4 == index / 4 % 4).map(|(_, plan)| plan).collect()
}

#[test]
fn every_plan_multiplies_floats() {
    on_the_device(|stream| {
        // A GPU also gets whole tiles of the largest size. Neither has a multiple of its compute units.
        let sides = if is_software(stream) { [70, 72, 584] } else { [136, 264, 1160] };
        let matmul = Case { residual: Residual::InPlace, ..case(sides, [dense(F16); 3]) };
        assert!(matmul.check_plans(stream, every_tiling(stream)) >= 2);
    });
}

#[test]
fn every_plan_multiplies_quantized_weights() {
    on_the_device(|stream| {
        let sides = if is_software(stream) { [37, 70, 1056] } else { [137, 262, 2080] };
        let matmul = case(sides, [dense(F32), dense(Q5_1).spaced(1, 1), dense(F32)]);
        let matmul = Case { slack: 0.04, bias: Some(F16), batches: [[1, 3], [1, 1], [1, 3]], ..matmul };
        let decoding = every_tiling(stream)
            .into_iter()
            .filter(|plan| ["runs", "quantized"].iter().any(|name| plan.to_string().contains(name)));
        assert!(matmul.check_plans(stream, decoding) >= 1);
    });
}

#[test]
fn split_tiles_give_the_same_bits_every_time() {
    on_the_device(|stream| {
        let matmul = case([70, 100, 2048], [dense(F16), dense(F16), dense(F32)]);
        let matmul = Case { value: |rng| rng.f32() - 0.5, slack: 1e-3, ..matmul };
        let schedules = ["in_place", "stream"].map(|schedule| plans(stream, &["registers", schedule]).pop());
        for plan in schedules {
            let bytes = || Case { plan, ..matmul }.check_with(stream, |work| work(stream));
            let first = bytes();
            assert!(first.is_some() && (0..if is_software(stream) { 1 } else { 20 }).all(|_| bytes() == first));
        }
    });
}

#[test]
fn batches_broadcast_whole_and_in_groups() {
    on_the_device(|stream| {
        let (plain, heads_inside) = (dense(F16), dense(F16).ordered([0, 2, 1, 3]));
        for (batches, a) in [
            ([[2, 3], [2, 3], [2, 3]], plain),
            ([[2, 3], [1, 1], [2, 3]], plain),
            ([[1, 1], [2, 3], [2, 3]], plain),
            ([[2, 6], [2, 2], [2, 6]], plain),
            ([[2, 6], [1, 2], [2, 6]], heads_inside),
            ([[4, 1], [2, 3], [4, 3]], heads_inside.spaced(1, 0)),
        ] {
            let residual = Residual::Shared(dense(F32));
            Case { batches, residual, ..case([11, 12, 16], [a, plain, dense(F32)]) }.check(stream);
        }
    });
}

#[test]
fn quantized_weights_multiply_many_rows() {
    on_the_device(|stream| {
        // For each format, the first plan of each kernel that suits.
        let kernels = ["quantized_converted", "quantized_packed", "runs_integer", "runs_float", "shared", "registers"];
        let cases = kernels.into_iter().flat_map(|kernel| QUANTIZED.map(|dtype| (kernel, dtype)));
        in_parallel(stream, sampled(stream, cases, 11), |(kernel, dtype)| {
            let k_len = 768 + dtype.block_len() % 256;
            let matmul = case([20, 36, k_len], [dense(F32), dense(dtype).spaced(1, 1), dense(F32)]);
            // Up to a unit in the last place of f16 for each weight.
            let matmul = Case { slack: 0.03, batches: [[1, 2]; 3], ..matmul };
            let suits =
                plans(stream, &[kernel, "whole"]).into_iter().any(|plan| matmul.check_plans(stream, [plan]) == 1);
            let caps = stream.device().caps();
            let needs = if kernel == "runs_integer" { Feature::IntegerDotProduct } else { Feature::CooperativeMatrix };
            let is_optional = !["runs_float", "registers"].contains(&kernel);
            let sizes_arrays = !caps.entry().needs(lapilli::Workaround::FixedArraySizes);
            let is_possible = caps.has(needs) && caps.has(Feature::FullSubgroups) && sizes_arrays;
            assert!(suits || is_optional && !is_possible, "{kernel}, {dtype:?}");
        });
        for (a, b) in [(F32, Q4K), (Q8_0, F32)] {
            let exact = case([20, 36, 768], [dense(a), dense(b), dense(F32)]);
            Case { precision: Precision::Exact, slack: 5e-5, ..exact }.check(stream);
        }
    });
}

#[test]
fn up_to_eight_rows_keep_the_bound_for_decoding_in_every_format() {
    on_the_device(|stream| {
        in_parallel(stream, sampled(stream, QUANTIZED.into_iter().chain([F16]), 7), |dtype| {
            let k_len = 1280 + dtype.block_len() % 256 * 8;
            let slack = if dtype == F16 { 1e-6 } else { 2e-5 } * (k_len as f64).sqrt();
            let matmul = case([7, 150, k_len], [dense(F32), dense(dtype), dense(F32)]);
            let matmul = Case { value: |rng| 2.0 * rng.f32() - 1.0, slack, ..matmul };
            matmul.check(stream);
            plans(stream, &["highlow", "whole"]).into_iter().any(|plan| matmul.check_plans(stream, [plan]) == 1);
        });
    });
}

#[test]
fn one_row_of_f16_takes_no_scratch_memory_for_a_large_quantized_matrix() {
    on_the_device(|stream| {
        let (n, k) = (128_256 / if is_software(stream) { 8 } else { 1 }, 4096);
        let (x, mut out) = (stream.zeros::<ml::f16>(k).unwrap(), stream.zeros::<f32>(n).unwrap());
        let blocks = stream.zeros::<u8>(n * k / 32 * 18).unwrap();
        let weight = Tensor::from_bytes(&blocks, DType::Q4_0, &[n, k]).unwrap();
        let graph = stream.record(|stream| ml::matmul(stream, &x, weight, &mut out, Matmul::linear())).unwrap();
        assert_eq!(graph.temporary_bytes(), 0);
    });
}

#[test]
fn a_thin_matmul_is_tuned_too() {
    let device = common::device_with(|builder| builder.tuning_budget(std::time::Duration::from_millis(200)));
    let matmul = case([2, 70, 512], [dense(F32), dense(Q4K), dense(F32)]);
    Case { tune: true, slack: 5e-4, ..matmul }.check(&device.stream());
}

#[test]
fn operands_are_rounded_no_further_than_their_precision_allows() {
    on_the_device(|stream| {
        let (value, k_len) = (|rng: &mut Rng| 2.0 * rng.f32() - 1.0, 256);
        for (b, precision, unit) in [
            (F32, Precision::Mixed, 1e-6),
            (F16, Precision::Exact, 1e-6),
            (F16, Precision::Mixed, 1e-3),
            (F32, Precision::F16, 1e-3),
            (F32, Precision::Bf16, 8e-3),
        ] {
            let matmul = case([24, 24, k_len], [dense(F32), dense(b), dense(F32)]);
            Case { precision, value, slack: unit * (k_len as f64).sqrt(), ..matmul }.check(stream);
        }
    });
}

#[test]
fn a_long_thin_matmul_is_split_and_its_sums_pass_the_range_of_f16() {
    on_every_path(|stream| {
        // The sums are near 400,000, and lavapipe would not finish one loop over K.
        let large = |rng: &mut Rng| f32::from(rng.u8(0..=2));
        Case { value: large, ..case([9, 3, 400_001], [dense(F16), dense(F16), dense(F32)]) }.check(stream);

        let fused = Case { bias: Some(F32), residual: Residual::InPlace, ..case([12, 8, 9000], [dense(F16); 3]) };
        let rough = Case { value: |rng| rng.f32() - 0.5, slack: 1e-4, batches: [[1, 2]; 3], ..fused };
        assert_eq!(rough.check_with(stream, |work| work(stream)), rough.check_with(stream, |work| work(stream)));
    });
}

#[test]
fn empty_sides_leave_only_the_epilogue() {
    on_the_device(|stream| {
        for sides in [[0, 5, 4], [12, 0, 4], [12, 5, 0], [1, 1, 1]] {
            let matmul = case(sides, [dense(F32), dense(F16), dense(F32)]);
            Case { bias: Some(F32), residual: Residual::InPlace, tune: sides[2] == 0, ..matmul }.check(stream);
        }
    });
}

#[test]
fn operands_past_the_binding_range_are_cut() {
    on_a_cramped_device(|stream| {
        let (plain, transposed, out) = (dense(F16), dense(F16).transposed(), dense(F32));
        let fused = |case| Case { bias: Some(F32), residual: Residual::InPlace, slack: 1e-5, ..case };
        fused(case([100, 120, 200], [plain, plain, out])).check(stream);
        fused(case([100, 120, 200], [transposed, transposed, out])).check(stream);
        fused(case([10, 5000, 8], [plain, plain, out])).check(stream);
        Case { batches: [[1, 12], [1, 4], [1, 12]], ..fused(case([24, 40, 64], [plain, plain, out])) }.check(stream);
        Case { slack: 0.02, ..fused(case([20, 100, 256], [dense(F32), dense(Q8_0), out])) }.check(stream);

        let (row, mut out) = (stream.zeros::<f32>(10 * 5000).unwrap(), stream.upload(&[7.0f32; 100]).unwrap());
        let (row, target) = (Tensor::new(&row, &[10, 5000]).unwrap(), TensorMut::new(&mut out, &[10, 10]).unwrap());
        assert_past_limit(ml::matmul(stream, row, row, target, Matmul::linear()));
        assert_eq!(stream.to_vec(&out).unwrap(), [7.0; 100]);
    });
}

#[test]
fn a_matmul_is_tuned_while_it_is_recorded() {
    let device = common::device_with(|builder| builder.tuning_budget(std::time::Duration::ZERO));
    let (stream, matmul) = (device.stream(), case([20, 36, 512], [dense(F32), dense(Q8_0), dense(F32)]));
    Case { tune: true, residual: Residual::InPlace, slack: 0.02, ..matmul }
        .check_with(&stream, |work| stream.replay(&stream.record(work)?).map(drop));
}

#[test]
fn a_matmul_that_does_not_fit_together_is_refused() {
    on_the_device(|stream| {
        let (input, mut output) = (stream.zeros::<f32>(64).unwrap(), stream.zeros::<f32>(64).unwrap());
        let (indices, blocks) = (stream.zeros::<u32>(6).unwrap(), stream.zeros::<u8>(34).unwrap());
        let of = |shape: &[usize]| Tensor::new(input.slice(..shape.iter().product::<usize>()).unwrap(), shape).unwrap();
        let all = output.view_mut();
        let out =
            |shape: &[usize]| TensorMut::new(all.slice(..shape.iter().product::<usize>()).unwrap(), shape).unwrap();
        let (a, b, c, plain) = (of(&[2, 3]), of(&[3, 4]), out(&[2, 4]), Matmul::new());
        ml::matmul(stream, a, b, c, plain).unwrap();

        let refused =
            |a: Tensor, b: Tensor, out, options, cause| assert_invalid(ml::matmul(stream, a, b, out, options), cause);
        refused(a, b, c, Matmul::linear(), "the transpose of [3, 4] differ: 3 and 4");
        refused(a, b, out(&[4, 2]), plain, "cannot have the shape [4, 2]");
        refused(of(&[2, 2, 3]), b, out(&[3, 2, 4]), plain, "cannot have the shape");
        refused(a, of(&[3]), c, plain, "must be a matrix");
        refused(Tensor::new(&indices, &[2, 3]).unwrap(), b, c, plain, "`a` is U32");
        refused(a, Tensor::from_bytes(&blocks, Q8_0, &[1, 32]).unwrap(), c, plain, "Matmul::linear");
        refused(out(&[2, 3]).into(), b, c, plain, "`a` overlaps");
        refused(a, b, c, plain.bias(of(&[2])), "4 contiguous floats");
        refused(a, b, c, plain.bias(out(&[4])), "`bias` overlaps");
        refused(a, b, c, plain.residual(of(&[4, 2])), "must broadcast");
        refused(a, b, c, plain.residual(out(&[4])), "not the same tensor");
    });
}
