//! The slopes of ALiBi (attention with linear biases).

#![forbid(unsafe_code)]

/// This limit keeps every slope far from zero. A slope of zero would turn a mask's −∞ into NaN.
pub const MAX_BIAS: f32 = 64.0;

/// The slope of each head. `heads` must not be zero.
pub fn slopes(max_bias: f32, heads: usize) -> Vec<f32> {
    let series = 1 << heads.ilog2();
    let steps = |head: usize| if head < series { head as f64 + 1.0 } else { (head - series) as f64 + 0.5 };
    (0..heads).map(|head| (-f64::from(max_bias) * steps(head) / series as f64).exp2() as f32).collect()
}
