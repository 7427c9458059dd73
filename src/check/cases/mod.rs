//! The cases. Each makes its inputs, calls a kernel, and gives the formula for one element of the result.
//!
//! Most inputs lie within ±1, and the tolerances follow from the documented error bounds for such inputs.

mod attention;
mod images;
mod indexing;
mod matmul;
mod recurrent;
mod rows;

use super::rig::{Finding, Rig};
use crate::Result;
use crate::ml::DType::{Bf16, F16, F32, Iq4Nl, Q4_0, Q4K, Q6K, Q8_0};

type Case = (&'static str, fn(&Rig) -> Result<Finding>);

/// The cases that check results. Their sizes are mostly not multiples of a tile's size.
pub const RESULTS: &[Case] = &[
    ("buffer copy", indexing::copy),
    ("transpose", indexing::transpose),
    ("rounding to f16", rows::rounding),
    ("element-wise gelu", rows::gelu),
    ("fused program", rows::program),
    ("sum of 4,097 ones", rows::sum_of_ones),
    ("argmax", rows::argmax),
    ("cumsum", rows::cumsum),
    ("softmax with a mask", rows::softmax),
    ("rms_norm", |rig| rows::rms_norm(rig, [5, 1001])),
    ("group_norm", rows::group_norm),
    ("gather from q4_k", indexing::gather),
    ("scatter-add", indexing::scatter_add),
    ("pad", indexing::pad),
    ("argsort", indexing::argsort),
    ("sample", indexing::sample),
    ("gemv f16", |rig| matmul::linear(rig, F16, [1, 301, 1032])),
    ("gemv q8_0", |rig| matmul::linear(rig, Q8_0, [1, 301, 1056])),
    ("gemv q4_0, 3 rows", |rig| matmul::linear(rig, Q4_0, [3, 77, 4128])),
    ("gemv q6_k", |rig| matmul::linear(rig, Q6K, [1, 77, 1280])),
    ("gemv iq4_nl", |rig| matmul::linear(rig, Iq4Nl, [1, 77, 1056])),
    ("gemv q4_k, normed and gated", matmul::gated),
    ("gemm f32", |rig| matmul::linear(rig, F32, [131, 77, 203])),
    ("gemm f16", |rig| matmul::linear(rig, F16, [131, 141, 264])),
    ("gemm bf16", |rig| matmul::linear(rig, Bf16, [37, 141, 264])),
    ("gemm f16, split-K", |rig| matmul::linear(rig, F16, [20, 24, 9000])),
    ("gemm q8_0, 20 rows", |rig| matmul::linear(rig, Q8_0, [20, 141, 1056])),
    ("gemm q4_k", |rig| matmul::linear(rig, Q4K, [70, 141, 512])),
    ("expert routing", matmul::route),
    ("expert gemm", matmul::experts),
    ("rope", attention::rope),
    ("attention decode f16", |rig| attention::causal(rig, F16, [4, 1, 1501, 64])),
    ("attention decode q8_0", |rig| attention::causal(rig, Q8_0, [4, 2, 301, 128])),
    ("attention prefill f16", |rig| attention::causal(rig, F16, [2, 75, 141, 64])),
    ("conv 3x3", |rig| images::conv(rig, [16, 24, 13], 1)),
    ("conv depthwise", |rig| images::conv(rig, [8, 8, 13], 8)),
    ("conv transposed", images::transposed_conv),
    ("max pooling", images::pool),
    ("bilinear resize", images::resize),
    ("grid_sample", images::grid_sample),
    ("short_conv", recurrent::short_conv),
    ("selective_scan", recurrent::selective_scan),
    ("gated_delta_net", recurrent::delta_net),
    ("gru", recurrent::gru),
    ("fft of 1,024", |rig| images::fft(rig, 1024, 2)),
    ("fft of 360", |rig| images::fft(rig, 360, 3)),
    ("fft of 509", |rig| images::fft(rig, 509, 1)),
    ("image box blur", |rig| images::box_blur(rig, 45)),
    ("image median", images::median),
    ("image resize", images::halve),
    ("image warp", images::shift),
    ("image rotation", images::rotate),
    ("image luminance", images::log_luminance),
];

/// The timed cases. They have the sizes of real models, which select different tilings from the cases above.
pub const SPEEDS: &[Case] = &[
    ("speed of rms_norm", |rig| rows::rms_norm(rig, [rig.size([256, 2048, 8192]), 4096])),
    ("speed of gemv f16", |rig| matmul::linear(rig, F16, [1, rig.size([256, 8192, 32_768]), 4096])),
    ("speed of gemv q8_0", |rig| matmul::linear(rig, Q8_0, [1, rig.size([256, 16_384, 65_536]), 4096])),
    ("speed of gemv q4_k", |rig| matmul::linear(rig, Q4K, [1, rig.size([256, 32_768, 131_072]), 4096])),
    ("speed of gemm f32", |rig| matmul::linear(rig, F32, rig.size(GEMM))),
    ("speed of gemm f16", |rig| matmul::linear(rig, F16, rig.size(GEMM))),
    ("speed of gemm q4_k", |rig| matmul::linear(rig, Q4K, rig.size(GEMM))),
    ("speed of attention decode", |rig| attention::causal(rig, F16, rig.size(DECODE))),
    ("speed of attention prefill", |rig| attention::causal(rig, F16, rig.size(PREFILL))),
    ("speed of conv 3x3", |rig| images::conv(rig, rig.size([[16, 24, 32], [128, 128, 56], [256, 256, 160]]), 1)),
    ("speed of fft of 1,024", |rig| images::fft(rig, 1024, rig.size([16, 4096, 16_384]))),
    ("speed of image box blur", |rig| images::box_blur(rig, rig.size([256, 2048, 6000]))),
];

/// M, N and K.
const GEMM: [[usize; 3]; 3] = [[128, 128, 512], [512, 2048, 2048], [4096, 4096, 4096]];
/// The numbers of heads, query rows and keys, and the head size.
const DECODE: [[usize; 4]; 3] = [[4, 1, 1024, 64], [32, 1, 8192, 128], [64, 1, 16_384, 128]];
const PREFILL: [[usize; 4]; 3] = [[2, 128, 128, 64], [16, 512, 1024, 64], [32, 4096, 4096, 128]];

/// `Σ term(i)` for `i` below `len`.
fn sum(len: usize, term: impl Fn(usize) -> f64) -> f64 {
    (0..len).map(term).sum()
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// The indices below `len`, in descending order of `value`. A tie goes to the lower index.
fn ranking(len: usize, value: impl Fn(usize) -> f64) -> Vec<usize> {
    let mut order: Vec<_> = (0..len).collect();
    order.sort_by(|&a, &b| value(b).total_cmp(&value(a)));
    order
}
