//! GEMV, GEMM and mixtures of experts.

use super::{ranking, sigmoid, sum};
use crate::Result;
use crate::check::rig::{Finding, Output, Rig, Work};
use crate::ml::{self, Activation, DType, Input, Matmul, OwnedTensor, Routing};

/// The largest M to which the tighter error bound for decoding applies.
const DECODING_ROWS: usize = 8;

/// The tolerance for a matmul with `f32` activations. It assumes that the results stay below 2 · √K.
fn tolerance(weights: DType, rows: usize, k: usize) -> f64 {
    let per_root = match weights {
        DType::F32 => 5e-6,
        _ if rows <= DECODING_ROWS => 2.4e-5,
        DType::Bf16 => 2.4e-2,
        _ => 3e-3,
    };
    // The second term allows for the largest f32 tiles, which accumulate without compensation.
    per_root * (k as f64).sqrt() + 1e-7 * k as f64
}

pub fn linear(rig: &Rig, weights: DType, [m, n, k]: [usize; 3]) -> Result<Finding> {
    let (x, w) = (rig.floats(&[m, k])?, rig.random(weights, &[n, k])?);
    let work = if m <= DECODING_ROWS { Work::Bytes(w.bytes.len()) } else { Work::Flops(2 * m * n * k) };
    rig.check(
        Output::near([m, n], tolerance(weights, m, k)).work(work),
        |stream, out| ml::matmul(stream, x.view(), w.view(), out, Matmul::linear()),
        |[row, column]| sum(k, |i| x.at([row, i]) * w.at([column, i])),
    )
}

/// The first half of a decoder's MLP.
pub fn gated(rig: &Rig) -> Result<Finding> {
    let (n, k) = (77, 768);
    let (x, norm) = (rig.floats(&[1, k])?, rig.floats(&[k])?);
    let (gate, up) = (rig.random(DType::Q4K, &[n, k])?, rig.random(DType::Q4K, &[n, k])?);
    let rms = (sum(k, |i| x.flat(i).powi(2)) / k as f64 + 1e-5).sqrt();
    rig.check(
        // The error of each projection is multiplied by the value of the other.
        Output::near([1, n], tolerance(DType::Q4K, 1, k) * 2.0 * (k as f64).sqrt()),
        |stream, out| {
            let input = Input::new(x.view()).rms_norm(norm.view(), 1e-5);
            ml::project_gated(stream, input, gate.view(), up.view(), out, Activation::Silu)
        },
        |[_, column]| {
            let [gate, up] = [&gate, &up].map(|w| sum(k, |i| x.flat(i) / rms * norm.flat(i) * w.at([column, i])));
            gate * sigmoid(gate) * up
        },
    )
}

pub fn route(rig: &Rig) -> Result<Finding> {
    let (tokens, experts, chosen) = (5, 60, 4);
    let logits = rig.floats(&[tokens, experts])?;
    rig.check(
        Output::exact(DType::U32, [tokens, chosen]),
        |stream, out| {
            let mut weights = OwnedTensor::zeros(stream, DType::F32, &[tokens, chosen])?;
            ml::route(stream, logits.view(), out, weights.view_mut(), Routing::softmax())
        },
        |[token, rank]| ranking(experts, |expert| logits.at([token, expert]))[rank] as f64,
    )
}

pub fn experts(rig: &Rig) -> Result<Finding> {
    let (tokens, chosen, experts, n, k) = (37, 2, 5, 45, 256);
    let (x, w) = (rig.floats(&[tokens, k])?, rig.random(DType::Q8_0, &[experts, n, k])?);
    let choices = rig.indices(&[tokens, chosen], |i| (i / 2 * 3 + i % 2) % experts)?;
    rig.check(
        Output::near([tokens, chosen, n], tolerance(DType::Q8_0, tokens, k)),
        |stream, out| ml::matmul(stream, x.view(), w.view(), out, Matmul::linear().experts(choices.view())),
        |[token, choice, column]| {
            sum(k, |i| x.at([token, i]) * w.at([choices.at([token, choice]) as usize, column, i]))
        },
    )
}
