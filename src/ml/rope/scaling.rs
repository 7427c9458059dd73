//! The frequency of each pair, under the schemes that extend a model's context.

#![forbid(unsafe_code)]

use std::f64::consts::TAU;

/// How RoPE's frequencies are lowered to extend a model's context. Each scheme has a constructor, which takes its
/// fields in order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum RopeScaling {
    /// The frequencies are left as they are.
    #[default]
    None,
    /// Every frequency is divided by a factor.
    #[non_exhaustive]
    Linear {
        /// The divisor.
        factor: f64,
    },
    /// Llama 3's scheme: low frequencies are divided by a factor, high frequencies are kept, and those in between are
    /// interpolated.
    #[non_exhaustive]
    Llama3 {
        /// The divisor of the low frequencies.
        factor: f64,
        /// A frequency is low if it completes fewer rotations than this over the original context.
        low_frequency_factor: f64,
        /// A frequency is high if it completes more rotations than this over the original context.
        high_frequency_factor: f64,
        /// The length of the context before it was extended.
        original_context: usize,
    },
    /// YaRN: it interpolates as Llama 3's scheme does, but linearly in the index of the pair. It also multiplies the
    /// rotated elements by `1 + ln(factor) / 10`.
    #[non_exhaustive]
    Yarn {
        /// The divisor of the low frequencies.
        factor: f64,
        /// The weight of the unscaled frequency for the high frequencies. It is usually 1. With 0, they are divided by
        /// `factor` like the low ones.
        extrapolation: f64,
        /// A frequency is high if it completes more rotations than this over the original context. It is usually 32.
        beta_fast: f64,
        /// A frequency is low if it completes fewer rotations than this over the original context. It is usually 1.
        beta_slow: f64,
        /// The length of the context before it was extended.
        original_context: usize,
        /// Whether the ends of the interpolated range are rounded outwards to whole pairs.
        truncate: bool,
    },
}

impl RopeScaling {
    /// Creates a [`Linear`](Self::Linear) scaling.
    pub const fn linear(factor: f64) -> Self {
        Self::Linear { factor }
    }

    /// Creates a [`Llama3`](Self::Llama3) scaling. Llama 3.1 uses `llama3(8.0, 1.0, 4.0, 8192)`.
    pub const fn llama3(
        factor: f64,
        low_frequency_factor: f64,
        high_frequency_factor: f64,
        original_context: usize,
    ) -> Self {
        Self::Llama3 { factor, low_frequency_factor, high_frequency_factor, original_context }
    }

    /// Creates a [`Yarn`](Self::Yarn) scaling. The usual values are `yarn(factor, 1.0, 32.0, 1.0, original_context)`.
    pub const fn yarn(
        factor: f64,
        extrapolation: f64,
        beta_fast: f64,
        beta_slow: f64,
        original_context: usize,
    ) -> Self {
        Self::Yarn { factor, extrapolation, beta_fast, beta_slow, original_context, truncate: true }
    }

    /// Sets the `truncate` field of a [`Yarn`](Self::Yarn) scaling, which is true by default and false in gpt-oss.
    /// Other scalings are returned unchanged.
    #[must_use]
    pub const fn truncate(mut self, rounds: bool) -> Self {
        if let Self::Yarn { truncate, .. } = &mut self {
            *truncate = rounds;
        }
        self
    }

    pub(super) fn is_valid(self) -> bool {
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

    /// The frequency of `pair`, in full rotations per position. Before scaling, it is term `index` of a geometric
    /// series that falls by a factor of `base` over `pairs` terms. `index` equals `pair`, unless the series restarts
    /// within a head.
    pub(super) fn frequency(self, base: f64, pair: f64, index: f64, pairs: f64) -> f64 {
        let plain = base.powf(-index / pairs) / TAU;
        let (factor, kept) = match self {
            Self::None => (1.0, 1.0),
            Self::Linear { factor } => (factor, 0.0),
            Self::Llama3 { factor, low_frequency_factor: low, high_frequency_factor: high, original_context } => {
                (factor, ((plain * original_context as f64 - low) / (high - low)).clamp(0.0, 1.0))
            }
            Self::Yarn { factor, extrapolation, beta_fast, beta_slow, original_context, truncate } => {
                let pair_that_makes = |turns: f64| pairs * (original_context as f64 / (turns * TAU)).log(base);
                let (first, last) = (pair_that_makes(beta_fast), pair_that_makes(beta_slow));
                let (first, last) = if truncate { (first.floor(), last.ceil()) } else { (first, last) };
                let (first, last) = (first.max(0.0), last.min(2.0 * pairs - 1.0));
                (factor, extrapolation * (1.0 - ((pair - first) / (last - first).max(0.001)).clamp(0.0, 1.0)))
            }
        };
        plain * (kept + (1.0 - kept) / factor)
    }

    pub(super) fn magnitude(self) -> f64 {
        if let Self::Yarn { factor, .. } = self { 1.0 + factor.ln() / 10.0 } else { 1.0 }
    }
}

pub(super) fn is_positive(value: f64) -> bool {
    value.is_normal() && value > 0.0
}
