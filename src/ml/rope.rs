//! Rotary position embedding.

use super::{
    DType, Tensor, TensorMut,
    call::{Call, groups},
    layout::MAX_RANK,
    shaders::rope::{Buffers, Constants, Kernel, Push},
    split::{Axes, ROWS, WHOLE},
    strided::{QUAD, access, element_access, moved, row_count, row_len, shape, strides},
    team::PORTABLE_WORKGROUP,
};
use crate::{Buffer, Result, Stream, View};
use std::f64::consts::TAU;

/// Far above the heads of any model. It keeps a mistaken size from becoming a huge table.
const MAX_HEAD_SIZE: usize = 1 << 16;

/// Which two elements of a head turn together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pairing {
    /// `i` and `i + rotated / 2`, as in GPT-NeoX and the Llama of transformers.
    #[default]
    Halves,
    /// `2i` and `2i + 1`, as in GPT-J and the Llama of GGUF files.
    Adjacent,
}

/// How frequencies are lowered to stretch a model's context.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Scaling {
    /// The frequencies are left as they are.
    #[default]
    None,
    /// Every frequency is divided by a factor.
    Linear {
        /// The divisor.
        factor: f64,
    },
    /// Llama 3's scheme: low frequencies are divided by a factor, high ones are kept, and those between are blended.
    Llama3 {
        /// The divisor of the low frequencies.
        factor: f64,
        /// A frequency is low if it makes fewer turns than this in the original context.
        low_frequency_factor: f64,
        /// A frequency is high if it makes more turns than this in the original context.
        high_frequency_factor: f64,
        /// The length of the context before it was stretched.
        original_context: usize,
    },
    /// YaRN: a blend like Llama 3's, but linear in the index of the pair. It also multiplies the elements that turn by
    /// `1 + ln(factor) / 10`.
    Yarn {
        /// The divisor of the low frequencies.
        factor: f64,
        /// How far the high frequencies are kept: 1 as a rule, and 0 divides them like the low ones.
        extrapolation: f64,
        /// A frequency is high if it makes more turns than this in the original context: 32 as a rule.
        beta_fast: f64,
        /// A frequency is low if it makes fewer turns than this in the original context: 1 as a rule.
        beta_slow: f64,
        /// The length of the context before it was stretched.
        original_context: usize,
    },
}

impl Scaling {
    fn is_valid(self) -> bool {
        match self {
            Self::None => true,
            Self::Linear { factor } => is_positive(factor),
            Self::Llama3 { factor, low_frequency_factor: low, high_frequency_factor: high, original_context } => {
                [factor, low, high - low].into_iter().all(is_positive) && original_context > 0
            }
            Self::Yarn { factor, extrapolation, beta_fast, beta_slow, .. } => {
                [factor, beta_fast, beta_slow].into_iter().all(is_positive) && (0.0..=1.0).contains(&extrapolation)
            }
        }
    }

    /// The turns for each position that `pair` makes, of `pairs` whose frequencies fall by powers of `base`.
    fn frequency(self, base: f64, pair: f64, pairs: f64) -> f64 {
        let plain = base.powf(-pair / pairs) / TAU;
        let (factor, kept) = match self {
            Self::None => (1.0, 1.0),
            Self::Linear { factor } => (factor, 0.0),
            Self::Llama3 { factor, low_frequency_factor: low, high_frequency_factor: high, original_context } => {
                (factor, ((plain * original_context as f64 - low) / (high - low)).clamp(0.0, 1.0))
            }
            Self::Yarn { factor, extrapolation, beta_fast, beta_slow, original_context } => {
                let pair_that_makes = |turns: f64| pairs * (original_context as f64 / (turns * TAU)).log(base);
                let first = pair_that_makes(beta_fast).floor().max(0.0);
                let last = pair_that_makes(beta_slow).ceil().min(2.0 * pairs - 1.0);
                (factor, extrapolation * (1.0 - ((pair - first) / (last - first).max(0.001)).clamp(0.0, 1.0)))
            }
        };
        plain * (kept + (1.0 - kept) / factor)
    }

    fn magnitude(self) -> f64 {
        if let Self::Yarn { factor, .. } = self { 1.0 + factor.ln() / 10.0 } else { 1.0 }
    }
}

fn is_positive(value: f64) -> bool {
    value.is_normal() && value > 0.0
}

/// The settings of a [`Rope`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RopeBuilder<'a> {
    head_size: usize,
    rotated: usize,
    base: f64,
    pairing: Pairing,
    scaling: Scaling,
    factors: Option<Tensor<'a>>,
    attention_factor: f64,
}

impl<'a> RopeBuilder<'a> {
    /// Only this many elements at the start of each head turn, and the rest are left as they are. The default is all.
    pub fn rotated(self, rotated: usize) -> Self {
        Self { rotated, ..self }
    }

    /// Pair `i` turns by `base^(−2i / rotated)` radians for each position. Models call it `rope_theta`. The default
    /// is 10,000.
    pub fn base(self, base: f64) -> Self {
        Self { base, ..self }
    }

    /// The default is [`Pairing::Halves`].
    pub fn pairing(self, pairing: Pairing) -> Self {
        Self { pairing, ..self }
    }

    /// The default is [`Scaling::None`].
    pub fn scaling(self, scaling: Scaling) -> Self {
        Self { scaling, ..self }
    }

    /// A further divisor for the frequency of each pair, as in LongRoPE and the `rope_freqs` of GGUF files:
    /// contiguous `F32`, positive and finite. They are weights of a model, and so are read on the device, by `build`.
    pub fn factors(self, factors: impl Into<Tensor<'a>>) -> Self {
        Self { factors: Some(factors.into()), ..self }
    }

    /// The elements that turn are multiplied by this. The default is 1.
    pub fn attention_factor(self, attention_factor: f64) -> Self {
        Self { attention_factor, ..self }
    }

    /// Computes the frequencies and uploads them.
    pub fn build(self, stream: &Stream) -> Result<Rope> {
        let Self { head_size, rotated, base, pairing, scaling, factors, attention_factor } = self;
        let (call, pairs) = (Call::new(stream, "ml::Rope"), rotated / 2);
        call.ensure(
            (2..=MAX_HEAD_SIZE).contains(&head_size),
            format_args!("the head size is {head_size}, and must be from 2 to {MAX_HEAD_SIZE}"),
        )?;
        call.ensure(
            rotated.is_multiple_of(2) && (2..=head_size).contains(&rotated),
            format_args!("{rotated} elements turn, which must be even and from 2 to the head size, {head_size}"),
        )?;
        call.ensure(is_positive(base), format_args!("the base is {base}, and must be positive and finite"))?;
        call.ensure(scaling.is_valid(), format_args!("{scaling:?} must be positive and finite, with low below high"))?;
        call.ensure(
            factors.is_none_or(|all| all.len() == pairs && all.dtype() == DType::F32 && all.is_contiguous()),
            format_args!("there must be {pairs} factors, contiguous and of F32"),
        )?;
        let magnitude = (attention_factor * scaling.magnitude()) as f32;
        call.ensure(magnitude.is_finite(), format_args!("the attention factor {attention_factor} must be finite"))?;

        let frequency = |pair: usize| {
            let turns = scaling.frequency(base, pair as f64, pairs as f64);
            // Whole turns are dropped, which is right only if nothing divides them later.
            let is_valid = if factors.is_some() { turns < 1.0 } else { turns.is_finite() };
            call.ensure(is_valid, format_args!("the settings give pair {pair} a frequency of {turns}"))?;
            let fixed = (turns.fract() * 2f64.powi(64)) as u64;
            Ok([fixed as u32, (fixed >> 32) as u32])
        };
        let mut frequencies = stream.upload(&(0..pairs).map(frequency).collect::<Result<Vec<_>>>()?)?;
        if let Some(factors) = factors {
            divide(call, &mut frequencies, factors)?;
        }
        Ok(Rope { frequencies, head_size, pairing, magnitude })
    }
}

/// There is one `f32` factor for each frequency.
fn divide(call: Call, frequencies: &mut Buffer<[u32; 2]>, factors: Tensor) -> Result<()> {
    use super::shaders::rope_factors::{Buffers, Constants, Kernel, Push};
    let kernel = Kernel::new(call.device(), Constants { workgroup_size_x: PORTABLE_WORKGROUP })?;
    let (pairs, buffers) =
        (factors.len(), Buffers { factors: factors.bytes().cast()?, frequencies: frequencies.view_mut() });
    // SAFETY: the kernel touches `pairs` elements of each view, and both have that many.
    unsafe {
        kernel.launch(call.stream, buffers, Push { pairs: pairs as u32 }).dispatch(groups(pairs, PORTABLE_WORKGROUP))
    }
}

/// The frequencies of a rotary embedding, on the device. One serves every layer of a model.
///
/// They are kept as 64-bit fractions of a turn, so that an angle is as exact at position 2³¹ − 1 as at position 1.
#[derive(Debug)]
pub struct Rope {
    frequencies: Buffer<[u32; 2]>,
    head_size: usize,
    pairing: Pairing,
    magnitude: f32,
}

impl Rope {
    /// Starts the settings for heads of `head_size` elements.
    pub fn builder<'a>(head_size: usize) -> RopeBuilder<'a> {
        RopeBuilder {
            head_size,
            rotated: head_size,
            base: 10_000.0,
            pairing: Pairing::default(),
            scaling: Scaling::default(),
            factors: None,
            attention_factor: 1.0,
        }
    }

    pub(super) fn frequencies(&self) -> View<'_, [u32; 2]> {
        self.frequencies.view()
    }

    pub(super) fn head_size(&self) -> usize {
        self.head_size
    }

    /// The elements at the start of a head that turn.
    pub(super) fn rotated(&self) -> usize {
        2 * self.frequencies.len()
    }

    /// What the elements that turn are multiplied by.
    pub(super) fn magnitude(&self) -> f32 {
        self.magnitude
    }

    pub(super) fn is_adjacent(&self) -> bool {
        self.pairing == Pairing::Adjacent
    }
}

/// Turns every head of `x` to its token's position. `out` may be `x`.
///
/// `x` and `out` are `[batches, tokens, heads, head_size]`, or have fewer leading axes. `positions` is broadcast to
/// `[batches, tokens]`. They are `U32`, read as `i32`: a negative one turns back, as when a cache is shifted.
pub fn rope<'a>(
    stream: &Stream,
    x: impl Into<Tensor<'a>>,
    positions: impl Into<Tensor<'a>>,
    out: impl Into<TensorMut<'a>>,
    rope: &Rope,
) -> Result<()> {
    const POSITIONS: Axes = [None, None, Some(0), Some(1)];
    /// The elements that an invocation takes.
    const ITEM: usize = 2 * QUAD;

    let (call, positions, out) = (Call::new(stream, "ml::rope"), positions.into(), out.into());
    call.ensure_float("out", out.tensor())?;
    let x = call.float_like_output("x", x.into(), &out)?;
    let (width, size, rotated) = (row_len(&x), rope.head_size(), rope.rotated());
    call.ensure(width == size, format_args!("the last axis has {width} elements, and the head size is {size}"))?;
    call.ensure_dtype("positions", &positions, DType::U32)?;
    call.ensure_disjoint("positions", &positions, &out)?;
    let positions = call.broadcast("positions", positions, &x.layout.dims[(MAX_RANK - x.shape().len()).min(2)..2])?;

    // The second half of a head, and the part that does not turn, must start on a quad too.
    let access = if rotated.is_multiple_of(ITEM) { access } else { element_access };
    let frequencies = Tensor::from(rope.frequencies().cast::<u32>()?);
    for piece in call.split_rows(&x, [(x, ROWS), (out.into(), ROWS), (positions, POSITIONS), (frequencies, WHOLE)])? {
        let (x, positions, out) = (piece.of(x, ROWS)?, piece.of(positions, POSITIONS)?, piece.of_mut(out, ROWS)?);
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            adjacent: rope.is_adjacent(),
            x_access: access(&x),
            out_access: access(out.tensor()),
            ..Constants::DEFAULT
        };
        let kernel = Kernel::new(call.device(), constants)?;
        let buffers =
            Buffers { x: x.bytes(), positions: positions.bytes(), frequencies: rope.frequencies(), out: out.bytes() };
        let [_, _, batch_stride, token_stride] = strides(&positions);
        let push = Push {
            shape: shape(&x),
            x_strides: strides(&x),
            out_strides: strides(out.tensor()),
            position_strides: [batch_stride, token_stride],
            rotated: rotated as u32,
            magnitude: rope.magnitude(),
        };
        let items = row_count(&x) * (rotated.div_ceil(ITEM) + (size - rotated).div_ceil(ITEM));
        let launch = kernel.launch(stream, buffers, push).work(moved([&x, out.tensor()]), 0);
        // SAFETY: the kernel touches the elements of two tensors of this shape, one position for each token, and the
        // frequencies of one head. A position is never used as an index.
        unsafe { launch.dispatch(groups(items, PORTABLE_WORKGROUP))? };
    }
    Ok(())
}
