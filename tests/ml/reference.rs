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
