//! Matmuls whose weights are chosen for each token, and the router that chooses them.

use super::operand::{Form, Operand, coarse, dense};
use crate::array::{self, Array, PLAIN};
use crate::{blocks::random_weights, harness::*, reference};
use fastrand::Rng;
use lapilli::ml::DType::{Bf16, F16, F32, Iq2Xs, Mxfp4, Q4K, Q8_0, U32};
use lapilli::ml::{self, Activation, DType, Input, Linear, Matmul, MatmulPlan, Routing, Tensor, TensorMut};
use lapilli::{Result, Stream};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// All of a token's experts take the same row.
    Up,
    Gated,
    /// Each choice has a row of its own, and the results are summed into a residual.
    Down,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    kind: Kind,
    weights: Form,
    experts: usize,
    tokens: usize,
    chosen: usize,
    /// N and K.
    sides: [usize; 2],
    /// Of the weights of the sum.
    shares: Form,
    plan: Option<MatmulPlan>,
    tune: bool,
}

fn case(kind: Kind, dtype: DType, tokens: usize) -> Case {
    let (weights, shares) = (dense(dtype), dense(Bf16).transposed());
    Case { kind, weights, experts: 9, tokens, chosen: 3, sides: [38, 256], shares, plan: None, tune: false }
}

impl Case {
    /// Expert 0 is chosen by every token and expert 1 by none. The second token's last index is out of range, and
    /// some choices are skipped.
    fn lopsided(self, rng: &mut Rng) -> Vec<u32> {
        let index = |choice: usize| match choice % self.chosen {
            _ if choice == 2 * self.chosen - 1 => [self.experts as u32, u32::MAX - 1][self.tokens % 2],
            _ if choice % 7 == 1 => u32::MAX,
            0 => 0,
            _ => rng.u32(2..self.experts as u32),
        };
        (0..self.tokens * self.chosen).map(index).collect()
    }

    /// Records a graph, and checks it with two routings. Returns whether the plan suits.
    fn check(self, stream: &Stream) -> bool {
        let (Self { kind, experts, tokens, chosen, sides: [n, k], .. }, rng) = (self, &mut Rng::with_seed(1));
        let mut operand = |form, shape| Operand::new(stream, rng, form, shape, coarse);
        let x = operand(dense(F32), [1, tokens, if kind == Kind::Down { chosen } else { 1 }, k]);
        let [up, gate] = [(); 2].map(|()| operand(self.weights, [1, experts, n, k]));
        let [bias, gate_bias] = [F32, F16].map(|dtype| operand(dense(dtype), [1, 1, experts, n]));
        let (shares, residual) = (operand(self.shares, [1, 1, tokens, chosen]), operand(dense(F32), [1, 1, tokens, n]));
        let mut out =
            Array::dirty(stream, PLAIN, &if kind == Kind::Down { [1, tokens, n] } else { [tokens, chosen, n] });

        // The indices are every other word, as the low halves of 64-bit ones would be.
        let mut words = stream.zeros::<u32>(2 * tokens * chosen).unwrap();
        let words = words.view_mut();
        let indices = Tensor::strided(words.view().cast().unwrap(), U32, &[tokens, chosen], &[2 * chosen, 2]).unwrap();
        let options = Matmul::linear().experts(indices).bias(bias.tensor()).plan(self.plan).tune(self.tune);
        let recorded = stream.record(|stream| match kind {
            Kind::Up => ml::matmul(stream, x.tensor().reshape(&[tokens, k])?, up.tensor(), out.tensor_mut(), options),
            Kind::Gated => {
                let input = Input::new(x.tensor()).experts(indices).plan(self.plan);
                let [gate, up] = [(&gate, &gate_bias), (&up, &bias)]
                    .map(|(weight, bias)| Linear::new(weight.tensor()).bias(bias.tensor()));
                ml::project_gated(stream, input, gate, up, out.tensor_mut(), Activation::Silu)
            }
            Kind::Down => {
                let options = options.expert_weights(shares.tensor()).residual(residual.tensor());
                ml::matmul(stream, x.tensor(), up.tensor(), out.tensor_mut(), options)
            }
        });
        if is_unsuitable(&recorded.as_ref().map(drop).map_err(Clone::clone)) {
            return false;
        }
        let graph = recorded.unwrap_or_else(|error| panic!("{self:?}: {error}"));

        let even = (0..tokens * chosen).map(|choice| (choice % experts) as u32).collect();
        for routing in [self.lopsided(rng), even] {
            stream.write(&routing.iter().flat_map(|&index| [index, 77]).collect::<Vec<_>>(), words).unwrap();
            stream.replay(&graph).unwrap();
            let linear = |weight: &Operand, bias: &Operand, choice: usize, column: usize| {
                let (expert, row) = (routing[choice] as usize, choice % chosen % x.shape[2]);
                let term = |at| x.at([0, choice / chosen, row, at]) * weight.at([0, expert, column, at]);
                if expert < experts {
                    (0..k).map(term).sum::<f64>() + bias.at([0, 0, expert, column])
                } else if routing[choice] == u32::MAX {
                    0.0
                } else {
                    f64::NAN
                }
            };
            let result = |(row, column): (usize, usize)| match kind {
                Kind::Up => linear(&up, &bias, row, column),
                Kind::Gated => {
                    reference::silu(linear(&gate, &gate_bias, row, column)) * linear(&up, &bias, row, column)
                }
                Kind::Down => {
                    let share =
                        |choice| shares.at([0, 0, row, choice]) * linear(&up, &bias, row * chosen + choice, column);
                    (0..chosen).map(share).sum::<f64>() + residual.at([0, 0, row, column])
                }
            };
            let expected: Vec<_> = (0..out.shape[0] * out.shape[1] * n).map(|at| result((at / n, at % n))).collect();
            let error = if tokens > 8 { 1e-3 } else { 2e-5 } * (k as f64).sqrt();
            // Gating multiplies two results, which scales the error of each by the size of the other.
            out.assert_close(&expected, 2e-6, error * if kind == Kind::Gated { 20.0 } else { 2.0 }, self);
        }
        true
    }
}

const KINDS: [Kind; 3] = [Kind::Up, Kind::Gated, Kind::Down];

#[test]
fn a_few_tokens_meet_their_experts() {
    on_the_device(|stream| {
        let cases = KINDS.into_iter().flat_map(|kind| [case(kind, Q4K, 1), case(kind, F16, 4), case(kind, Mxfp4, 7)]);
        in_parallel(stream, sampled(stream, cases, 2), |case| assert!(case.check(stream)));
    });
}

#[test]
fn the_gemv_sums_the_experts_of_a_token_itself() {
    on_a_full_and_a_weak_device(|stream| {
        let down = |dtype, tokens, chosen, sides| Case {
            shares: dense(F32),
            chosen,
            sides,
            ..case(Kind::Down, dtype, tokens)
        };
        let four_rows = plans(stream, &["gemv_512_lanes64_rows4"]).first().copied();
        let mut cases = vec![down(Q4K, 1, 8, [38, 256]), Case { plan: four_rows, ..down(Mxfp4, 3, 3, [101, 416]) }];
        if !is_software(stream) {
            cases.extend([down(Q4K, 1, 8, [2048, 768]), down(Mxfp4, 2, 4, [2880, 2880]), down(Q8_0, 2, 1, [5, 64])]);
        }
        in_parallel(stream, cases, |case| assert!(case.check(stream)));
    });
}

#[test]
fn every_kernel_takes_empty_and_overfull_experts() {
    on_the_device(|stream| {
        let kernels = [
            ("quantized_packed", Q4K),
            ("quantized_converted", Iq2Xs),
            ("direct_float", F16),
            ("runs_", Q8_0),
            ("registers", F32),
        ];
        let cases = kernels.into_iter().flat_map(|kernel| KINDS.map(|kind| (kernel, kind)));
        // The first nine are those of `gemm_direct.comp`. Their sample has each kernel and each kind once.
        let cases = sampled(stream, cases.clone().take(9), 4).chain(cases.skip(9));
        in_parallel(stream, cases, |((kernel, dtype), kind)| {
            let schedule = ["whole", "in_place", "merged"][kind as usize];
            let mut plans = plans(stream, &[kernel, schedule]).into_iter().rev();
            let suits =
                plans.any(|plan| Case { plan: Some(plan), sides: [38, 512], ..case(kind, dtype, 150) }.check(stream));
            assert!(suits || !["runs_", "registers"].contains(&kernel), "{kernel}");
        });
    });
}

#[test]
fn experts_may_have_any_layout_and_be_more_than_one_workgroup_groups() {
    on_the_device(|stream| {
        let odd = Case { sides: [5, 33], ..case(Kind::Down, F16, 21) };
        let many = Case {
            experts: 1500,
            sides: [4, 8],
            plan: plans(stream, &["registers", "whole"]).pop(),
            ..case(Kind::Up, F32, 600)
        };
        let tuned = Case { tune: !is_software(stream), ..case(Kind::Up, Q8_0, 40) };
        let cases = [odd, Case { weights: dense(Bf16).transposed(), ..odd }, many, tuned];
        in_parallel(stream, cases, |case| assert!(case.check(stream)));
    });
}

#[test]
fn experts_past_the_binding_range_are_cut() {
    on_a_cramped_device(|stream| {
        let gemm = plans(stream, &["runs_float", "whole"]).pop();
        for (kind, tokens, plan) in [(Kind::Gated, 2, None), (Kind::Up, 41, gemm), (Kind::Down, 41, gemm)] {
            assert!(Case { plan, sides: [70, 256], ..case(kind, Q8_0, tokens) }.check(stream));
        }
    });
}

#[test]
fn experts_that_do_not_fit_together_are_refused() {
    on_the_device(|stream| {
        let (floats, integers) = (stream.zeros::<f32>(64).unwrap(), stream.zeros::<u32>(6).unwrap());
        let mut results = stream.zeros::<f32>(24).unwrap();
        let of =
            |shape: &[usize]| Tensor::new(floats.slice(..shape.iter().product::<usize>()).unwrap(), shape).unwrap();
        let (indices, out) =
            (Tensor::new(&integers, &[2, 3]).unwrap(), TensorMut::new(&mut results, &[2, 3, 4]).unwrap());
        let (x, stack, options) = (of(&[2, 2]), of(&[5, 4, 2]), Matmul::linear().experts(indices));
        ml::matmul(stream, x, stack, out, options).unwrap();

        let refused = |x: Tensor, stack: Tensor, options, cause| {
            assert_invalid(ml::matmul(stream, x, stack, out, options), cause)
        };
        refused(of(&[3, 2]), stack, options, "2 tokens that each choose 3");
        refused(x, of(&[2, 2, 4, 2]), options, "a stack of experts");
        refused(x, of(&[5, 3, 2]), options, "cannot have the shape");
        refused(x, stack, options.bias(of(&[4])), "20 contiguous floats");
        refused(x, stack, Matmul::linear().experts(of(&[2, 3])), "`indices` is F32");
        refused(x, stack, options.expert_weights(of(&[2, 3])), "cannot have the shape");
        refused(x, stack, Matmul::linear().expert_weights(of(&[2, 3])), "needs `experts`");
    });
}

/// The indices and the weights.
fn route(stream: &Stream, logits: &Array, chosen: usize, routing: Routing) -> Result<(Vec<f64>, Array)> {
    let shape = [logits.shape[0], chosen];
    let mut indices = Array::dirty(stream, (U32, array::Form::Transposed), &shape);
    let mut weights = Array::dirty(stream, PLAIN, &shape);
    ml::route(stream, logits.tensor(), indices.tensor_mut(), weights.tensor_mut(), routing)?;
    Ok((indices.read(), weights))
}

#[test]
fn the_router_picks_the_best_experts_and_weighs_them() {
    on_a_full_and_a_weak_device(|stream| {
        let rng = &mut Rng::with_seed(1);
        for (experts, chosen, sigmoid, has_bias, normalize) in [
            (128, 8, false, false, true),
            (60, 4, false, false, false),
            (385, 6, true, true, true),
            (1024, 200, false, true, false),
            (3, 3, true, false, false),
        ] {
            // bf16 has many ties.
            let dtype = if has_bias { F32 } else { Bf16 };
            let logits = Array::random(stream, rng, (dtype, array::Form::Shifted), &[5, experts], 4.0);
            let bias = Array::random(stream, rng, PLAIN, &[experts], if has_bias { 0.3 } else { 0.0 });
            let routing = if sigmoid { Routing::sigmoid() } else { Routing::softmax() }.normalize(normalize).scale(2.5);
            let routing = if has_bias { routing.selection_bias(bias.tensor()) } else { routing };
            let (indices, weights) = route(stream, &logits, chosen, routing).unwrap();

            let (mut best, mut expected) = (Vec::new(), Vec::new());
            for row in logits.values.chunks(experts) {
                let sum: f64 = row.iter().map(|logit| logit.exp()).sum();
                let score =
                    |expert: usize| if sigmoid { 1.0 / (1.0 + (-row[expert]).exp()) } else { row[expert].exp() / sum };
                let mut order: Vec<_> = (0..experts).collect();
                order.sort_by(|&a, &b| (score(b) + bias.values[b]).total_cmp(&(score(a) + bias.values[a])));
                let total = if normalize { order[..chosen].iter().copied().map(score).sum() } else { 1.0 };
                best.extend(order[..chosen].iter().map(|&expert| expert as f64));
                expected.extend(order[..chosen].iter().map(|&expert| 2.5 * score(expert) / total));
            }
            assert_eq!(indices, best, "{routing:?}");
            weights.assert_close(&expected, 1e-5, 0.0, routing);
        }
    });
}

#[test]
fn the_router_takes_equal_huge_and_invalid_logits() {
    on_the_device(|stream| {
        let (nan, low) = (f64::NAN, f64::NEG_INFINITY);
        let rows = [[0.0, -0.0, 0.0, 0.0], [-1e30, -200.0, low, -200.0], [1e30, 3.0, 1e30, 0.0], [1.0, 2.0, nan, 0.0]];
        let logits = Array::new(stream, PLAIN, &[4, 4], rows.as_flattened());
        for routing in [Routing::softmax(), Routing::sigmoid()] {
            let (indices, weights) = route(stream, &logits, 2, routing.normalize(true)).unwrap();
            assert_eq!(indices, [0.0, 1.0, 1.0, 3.0, 0.0, 2.0, 2.0, 1.0]);
            weights.assert_close(&[0.5, 0.5, 0.5, 0.5, 0.5, 0.5, nan, nan], 1e-6, 0.0, routing);
        }
        assert_invalid(route(stream, &logits, 5, Routing::softmax()).map(drop), "up to 4");
    });
}

/// llama.cpp uploads only the chosen experts of a layer that it keeps on the host.
#[test]
fn the_bytes_of_experts_that_no_token_chose_do_not_matter() {
    const SHAPE: [usize; 3] = [5, 38, 256];
    on_the_device(|stream| {
        let cases = [Q4K, F16].into_iter().flat_map(|dtype| [(dtype, 4), (dtype, 40)]);
        in_parallel(stream, cases, |(dtype, tokens)| {
            let rng = &mut Rng::with_seed(1);
            let x = Operand::new(stream, rng, dense(F32), [1, 1, tokens, SHAPE[2]], coarse);
            let indices = ml::OwnedTensor::upload(stream, &[1u32, 3].repeat(tokens), &[tokens, 2]).unwrap();
            let multiply = |bytes: &[u8]| {
                let (bytes, mut out) =
                    (stream.upload(bytes).unwrap(), Array::dirty(stream, PLAIN, &[tokens, 2, SHAPE[1]]));
                let (x, weights) = (x.tensor().reshape(&[tokens, SHAPE[2]]), Tensor::from_bytes(&bytes, dtype, &SHAPE));
                ml::matmul(stream, x.unwrap(), weights.unwrap(), out.tensor_mut(), Matmul::linear().experts(&indices))
                    .unwrap();
                out.read().to_vec()
            };
            let (mut bytes, _) = random_weights(rng, dtype, SHAPE.iter().product());
            let (expected, expert_bytes) = (multiply(&bytes), bytes.len() / SHAPE[0]);
            // These bytes make every float and every scale NaN.
            bytes.chunks_mut(expert_bytes).step_by(2).for_each(|expert| expert.fill(0xff));
            assert_eq!(multiply(&bytes), expected, "{dtype:?}, {tokens} tokens");
        });
    });
}
