//! Sampling of tokens from logits, and tensors of random numbers.
//!
//! Sampling uses the Gumbel-max trick: the token is the argmax of the logits after Gumbel noise is added. A token's
//! noise depends on its index, and not on which other tokens remain, so a filter changes the result only by removing
//! the token that would have won.

mod random;

pub use random::{Random, random};

use super::call::{Call, groups, pieces};
use super::check::ensure;
use super::device::{binding_room, has_short_loops};
use super::indexed::{reshaped, sort_workgroup, words};
use super::lane_group::PORTABLE_WORKGROUP;
use super::shaders::{gumbel, sample_sorted};
use super::split::{Axes, ROWS};
use super::strided::{LAST, VEC4_LEN, access, moved, row_count, row_len, strides};
use super::{DType, OwnedTensor, Reduction, SortOrder, Tensor, TensorMut, reduce, reduce::best_index, top_k};
use crate::{Limit, Result, Stream};

/// The axes of a tensor that has one element for each row.
const PER_ROW: Axes = [None, None, None, Some(LAST - 1)];

/// The most candidates for one invocation on a software device. lavapipe silently ends an invocation's loops after
/// 65,535 iterations in total, and `sample_sorted.comp` loops over its candidates three times.
const MAX_SOFTWARE_SHARE: usize = 1 << 14;

/// The options of [`sample`]. The filters apply after the temperature, in the order top-k, top-p, min-p.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Sampling {
    temperature: f32,
    seed: u64,
    top_k: usize,
    top_p: f32,
    min_p: f32,
}

impl Sampling {
    /// The logits are divided by `temperature`. A temperature of 0 is greedy: it takes the largest logit.
    pub fn new(temperature: f32) -> Self {
        Self { temperature, seed: 0, top_k: 0, top_p: 1.0, min_p: 0.0 }
    }

    /// Sets the seed of the random numbers. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Keeps the `k` largest logits. A tie goes to the lower index. The default, 0, keeps all.
    pub fn top_k(self, k: usize) -> Self {
        Self { top_k: k, ..self }
    }

    /// Keeps the smallest set of the likeliest tokens that holds a share `p` of the probability left by top-k, and
    /// always at least one token. The default, 1, keeps all. Without top-k, this sorts each whole row.
    pub fn top_p(self, p: f32) -> Self {
        Self { top_p: p, ..self }
    }

    /// Keeps the tokens that are at least `p` times as likely as the likeliest. The default, 0, keeps all.
    pub fn min_p(self, p: f32) -> Self {
        Self { min_p: p, ..self }
    }

    pub(super) fn check(self) -> Result<()> {
        let Self { temperature, top_p, min_p, .. } = self;
        ensure(
            temperature.is_finite() && temperature >= 0.0,
            format_args!("the temperature is {temperature}, and must be finite and not negative"),
        )?;
        [("top_p", top_p), ("min_p", min_p)].into_iter().try_for_each(|(name, p)| {
            ensure((0.0..=1.0).contains(&p), format_args!("`{name}` is {p}, and must be from 0 to 1"))
        })
    }

    /// Whether the largest logit always wins. Every filter keeps that logit, so the filters can be skipped. A subnormal
    /// temperature counts as 0, since a device may flush it to zero.
    fn is_greedy(self) -> bool {
        self.temperature < f32::MIN_POSITIVE
    }

    /// How many of the `len` logits of a row must be sorted, or `None` if no filter needs a sort.
    fn candidates(self, len: usize) -> Option<usize> {
        let count = if self.top_k == 0 { len } else { self.top_k.min(len) };
        (!self.is_greedy() && (count < len || self.top_p < 1.0)).then_some(count)
    }

    /// How far below the largest logit another may be and still pass min-p, or `None` if min-p is off.
    fn max_gap(self) -> Option<f32> {
        (!self.is_greedy() && self.min_p > 0.0).then(|| -self.temperature * self.min_p.ln())
    }
}

/// Samples an index from each row with the probabilities `softmax(logits / temperature)`, among the indices that the
/// filters of [`Sampling`] keep. An index whose logit is −∞ is never sampled.
///
/// If a row has a NaN, or all its logits are −∞, the probabilities are undefined, and the row's result is `u32::MAX`.
/// That is outside every vocabulary, so [`gather`](super::gather) turns it into a row of NaN.
///
/// `logits` is `[batches…, vocabulary]` in any float type. `out` has an element for each row. `draw` is a counter, with
/// an element for each row or one for all rows. `out` and `draw` are `U32` or `I32`. The random numbers depend only on
/// the seed, on `draw` and on the row's index. `draw` is read on the device, so a graph that passes the token's
/// position gets new random numbers at each replay. The result can feed [`gather`](super::gather) without a wait on the
/// host.
///
/// The scratch memory is an `f32` for each logit, or, with top-k or top-p, what [`top_k`] and its results need.
///
/// ```
/// use lapilli::{Device, ml::{self, Sampling, Tensor}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let logits = stream.upload(&[f32::NEG_INFINITY, 0.5, 1.5, 2.0, 1.9, 1.8])?;
/// let (position, mut tokens) = (stream.upload(&[7u32])?, stream.zeros::<u32>(2)?);
/// let sampling = Sampling::new(0.8).top_k(2).top_p(0.95).seed(42);
/// ml::sample(&stream, Tensor::new(&logits, &[2, 3])?, &position, &mut tokens, sampling)?;
/// assert!(matches!(stream.to_vec(&tokens)?[..], [1 | 2, 0 | 1]));
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn sample<'a>(
    stream: &Stream,
    logits: impl Into<Tensor<'a>>,
    draw: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    sampling: Sampling,
) -> Result<()> {
    let (logits, draw, out) = (logits.into(), draw.into(), out.into());
    Call::new(stream, "ml::sample").run(|call| {
        sampling.check()?;
        check_operands(call, &logits, &draw, &out)?;
        let (rows, len) = (row_count(&logits), row_len(&logits));
        let out =
            out.reshape(&[rows]).map_err(|_| call.invalid("the elements of `out` are not evenly spaced".into()))?;
        let max_rows = rows_per_dispatch(call, sampling, len)?;

        let (mut packed_logits, mut packed_draws) = (None, None);
        let logits = reshaped(call, logits, &[rows, len], &mut packed_logits)?;
        let draws = reshaped(call, draw, &[draw.len()], &mut packed_draws)?.broadcast_to(&[rows])?;
        let split = call.split([1, 1, rows, 1], [(logits, ROWS), (draws, PER_ROW), (out.view(), PER_ROW)])?;
        let max_rows = split.shortened(|[_, _, rows, _]| rows * len).piece_lens()[LAST - 1].min(max_rows);
        pieces(rows, max_rows.max(1)).try_for_each(|range| {
            let (logits, draws) = (logits.slice(0, range.clone())?, draws.slice(0, range.clone())?);
            let batch = Batch { logits, draws, first_row: range.start as u32, out: out.slice(0, range)?, sampling };
            match sampling.candidates(len) {
                Some(count) => batch.draw_from_sorted(call, count),
                None => batch.draw_from_all(call),
            }
        })
    })
}

fn check_operands(call: Call, logits: &Tensor, draw: &Tensor, out: &TensorMut) -> Result<()> {
    call.ensure_float("logits", logits)?;
    call.ensure_indices("draw", draw)?;
    call.ensure_indices("out", &out.view())?;
    let (rows, shape) = (row_count(logits), logits.shape());
    call.ensure(row_len(logits) > 0, format_args!("`logits` has the shape {shape:?}, and so empty rows"))?;
    let misfit = |name, len| call.invalid(format!("`{name}` has {len} elements, for logits of the shape {shape:?}"));
    if draw.len() != 1 && draw.len() != rows {
        return Err(misfit("draw", draw.len()));
    }
    if out.len() != rows {
        return Err(misfit("out", out.len()));
    }
    // A whole row is read before its token is written, so a single row may overlap the output. Several rows may not,
    // since one row's token may be written before another row is read.
    if rows > 1 {
        call.ensure_disjoint("logits", logits, out)?;
        call.ensure(*draw == out.view() || !draw.overlaps(&out.view()), format_args!("`draw` overlaps the output"))?;
    }
    Ok(())
}

/// The most rows whose scratch memory fits in a binding, or an error if the device cannot handle even one row.
fn rows_per_dispatch(call: Call, sampling: Sampling, len: usize) -> Result<usize> {
    let (caps, candidates) = (call.device().caps(), sampling.candidates(len));
    let bytes = candidates.unwrap_or(len).saturating_mul(size_of::<f32>());
    caps.check(Limit::StorageBufferRange, bytes as u64, call.name)?;
    let (count, most) = (candidates.unwrap_or(0), MAX_SOFTWARE_SHARE * sort_workgroup(call) as usize);
    call.ensure(
        count <= most || !has_short_loops(call.device().caps()),
        format_args!("top-k leaves {count} logits of a row, and a software device allows {most}"),
    )?;
    Ok(binding_room(caps) as usize / bytes)
}

/// Rows of logits that fit in a binding, with a counter and an output for each.
struct Batch<'a> {
    logits: Tensor<'a>,
    draws: Tensor<'a>,
    out: TensorMut<'a>,
    /// The index of the first row among all the rows of the call.
    first_row: u32,
    sampling: Sampling,
}

impl Batch<'_> {
    fn draw_from_all(self, call: Call) -> Result<()> {
        let (Self { logits, draws, first_row, sampling, .. }, stream) = (&self, call.stream);
        let (rows, len) = (row_count(logits), row_len(logits));
        // SAFETY: the reduction writes every element of `peaks`, and the kernel every element of `noisy`, before
        // anything reads them.
        let scratch = |shape: &[usize]| unsafe { OwnedTensor::uninit(stream, DType::F32, shape) };
        let mut peaks = sampling.max_gap().map(|_| scratch(&[rows])).transpose()?;
        peaks.iter_mut().try_for_each(|peaks| reduce(stream, *logits, peaks, Reduction::Max, 1))?;
        let mut noisy = scratch(logits.shape())?;
        let noisy = noisy.view_mut();

        let constants = gumbel::Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            logits_access: access(logits),
            out_access: access(&noisy.view()),
            has_peaks: peaks.is_some(),
            ..gumbel::Constants::DEFAULT
        };
        let kernel = gumbel::Kernel::new(call.device(), constants)?;
        let peaks = peaks.as_ref().map(|peaks| peaks.view().bytes());
        let buffers = gumbel::Buffers { logits: logits.bytes(), draws: draws.bytes(), peaks, out: noisy.bytes() };
        let [.., row_stride, column_stride] = strides(logits);
        let push = gumbel::Push {
            seed: words(sampling.seed),
            strides: [row_stride, column_stride],
            len: len as u32,
            draw_stride: strides(draws)[LAST],
            first_row: *first_row,
            temperature: sampling.temperature,
            max_gap: sampling.max_gap().unwrap_or(f32::INFINITY),
        };
        let launch = kernel.launch(stream, buffers, push).work(moved([*logits, noisy.view()]), 0);
        // SAFETY: for each row, which the grid's y axis selects, the kernel accesses `len` elements of `logits` and
        // `noisy`, and one element of `draws` and `peaks`.
        unsafe { launch.dispatch([groups(len, VEC4_LEN as u32 * PORTABLE_WORKGROUP), rows as u32]) }?;
        best_index(call, noisy.view(), self.out)
    }

    fn draw_from_sorted(self, call: Call, count: usize) -> Result<()> {
        let (Self { logits, draws, out, first_row, sampling }, stream) = (self, call.stream);
        let rows = row_count(&logits);
        // SAFETY: `top_k` writes every element of both tensors.
        let scratch = |dtype| unsafe { OwnedTensor::uninit(stream, dtype, &[rows, count]) };
        let (mut sorted, mut tokens) = (scratch(DType::F32)?, scratch(DType::U32)?);
        top_k(stream, logits, Some(sorted.view_mut()), Some(tokens.view_mut()), 1, SortOrder::Descending)?;

        let constants = sample_sorted::Constants { workgroup_size_x: sort_workgroup(call), ..Default::default() };
        let kernel = sample_sorted::Kernel::new(call.device(), constants)?;
        let (logits, tokens) = (sorted.view().bytes(), tokens.view().bytes());
        let buffers = sample_sorted::Buffers { logits, tokens, draws: draws.bytes(), out: out.bytes() };
        let push = sample_sorted::Push {
            seed: words(sampling.seed),
            len: count as u32,
            draw_stride: strides(&draws)[LAST],
            out_stride: strides(&out.view())[LAST],
            first_row,
            temperature: sampling.temperature,
            top_p: sampling.top_p,
            max_gap: sampling.max_gap().unwrap_or(f32::INFINITY),
        };
        // SAFETY: a workgroup reads its row of `count` logits and tokens and one draw, and writes one element of `out`.
        unsafe { kernel.launch(stream, buffers, push).dispatch(rows as u32) }
    }
}
