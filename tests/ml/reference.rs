//! The operations as their definitions give them, in f64. The benchmarks check their outputs with these too.

pub fn widen<T: Copy + Into<f64>>(values: &[T]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

pub fn silu(x: f64) -> f64 {
    x / (1.0 + (-x).exp())
}

pub fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// By a series of positive terms. Far from zero it is ±1 to the last bit.
pub fn erf(x: f64) -> f64 {
    if x.abs() > 6.4 {
        return x.signum();
    }
    let terms = (1..200).scan(x, |term, n| Some(std::mem::replace(term, *term * 2.0 * x * x / f64::from(2 * n + 1))));
    terms.sum::<f64>() * (-x * x).exp() * std::f64::consts::FRAC_2_SQRT_PI
}

pub fn gelu_erf(x: f64) -> f64 {
    0.5 * x * (1.0 + erf(x / std::f64::consts::SQRT_2))
}

pub fn dot<A: Copy + Into<f64>, B: Copy + Into<f64>>(a: &[A], b: &[B]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| a.into() * b.into()).sum()
}

pub fn softmax<T: Copy + Into<f64>>(row: &[T]) -> Vec<f64> {
    let row = widen(row);
    let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    if top == f64::NEG_INFINITY {
        return vec![0.0; row.len()];
    }
    let sum: f64 = row.iter().map(|x| (x - top).exp()).sum();
    row.iter().map(|x| (x - top).exp() / sum).collect()
}

pub fn rms_norm<T: Copy + Into<f64>>(row: &[T], weight: &[T], epsilon: f32) -> Vec<f64> {
    let root = (dot(row, row) / row.len() as f64 + f64::from(epsilon)).sqrt();
    row.iter().zip(weight).map(|(&x, &weight)| x.into() / root * weight.into()).collect()
}

/// Deviations are taken from the first value, so that those of constant values are exactly zero.
pub fn mean_and_variance<T: Copy + Into<f64>>(values: &[T]) -> (f64, f64) {
    let (values, len) = (widen(values), values.len() as f64);
    let first = values.first().copied().unwrap_or(f64::NAN);
    let mean = first + values.iter().map(|x| x - first).sum::<f64>() / len;
    (mean, values.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / len)
}

pub fn log_sum_exp<T: Copy + Into<f64>>(values: &[T]) -> f64 {
    let values = widen(values);
    let top = values.iter().copied().fold(f64::MIN, f64::max).min(f64::MAX);
    top + values.iter().map(|x| (x - top).exp()).sum::<f64>().ln()
}

pub fn log_softmax<T: Copy + Into<f64>>(row: &[T]) -> Vec<f64> {
    let row = widen(row);
    let top = row.iter().copied().fold(f64::MIN, f64::max);
    let sum: f64 = row.iter().map(|x| (x - top).exp()).sum();
    row.iter().map(|x| x - top - if sum == 0.0 { 0.0 } else { sum.ln() }).collect()
}

pub fn l2_norm<T: Copy + Into<f64>>(row: &[T], epsilon: f32) -> Vec<f64> {
    let norm = dot(row, row).sqrt();
    let divisor = if norm < epsilon.into() { epsilon.into() } else { norm };
    row.iter().map(|&x| if divisor == 0.0 { 0.0 } else { x.into() / divisor }).collect()
}

/// One group of a group norm, before its weight and bias.
pub fn standardized<T: Copy + Into<f64>>(group: &[T], epsilon: f32) -> Vec<f64> {
    let (mean, variance) = mean_and_variance(group);
    group.iter().map(|&x| (x.into() - mean) / (variance + f64::from(epsilon)).sqrt()).collect()
}
