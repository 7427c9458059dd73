//! Attention by its definition, in f64. The benchmark checks its output with this too.

/// One row of the output, from the scaled product, the bias and the values of each key that it may see.
pub fn row<V: IntoIterator<Item = f64>>(
    keys: impl IntoIterator<Item = (f64, f64, V)>,
    soft_cap: Option<f64>,
    value_size: usize,
) -> Vec<f64> {
    let score = |product: f64| soft_cap.map_or(product, |cap| cap * (product / cap).tanh());
    let scored = keys.into_iter().map(|(product, bias, values)| (score(product) + bias, values));
    let seen: Vec<_> = scored.filter(|&(score, _)| score != f64::NEG_INFINITY).collect();
    let top = seen.iter().fold(f64::NEG_INFINITY, |top, &(score, _)| top.max(score));
    let total: f64 = seen.iter().map(|(score, _)| (score - top).exp()).sum();
    let mut out = vec![0.0; value_size];
    for (score, values) in seen {
        let weight = (score - top).exp() / total;
        out.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value);
    }
    out
}
