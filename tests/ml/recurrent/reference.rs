//! The recurrent layers in f64, on row-major arrays. The benchmarks use these too.

/// Before the activation.
pub fn short_conv(
    x: &[f64],
    filters: &[f64],
    bias: &[f64],
    [sequences, tokens, channels, width]: [usize; 4],
) -> Vec<f64> {
    let element = |at: usize| {
        let (sequence, token, channel) = (at / channels / tokens, at / channels % tokens, at % channels);
        let window = &x[(sequence * channels + channel) * (tokens + width - 1) + token..][..width];
        dot(window, &filters[channel * width..]) + bias.get(channel).unwrap_or(&0.0)
    };
    (0..sequences * tokens * channels).map(element).collect()
}

pub fn silu(x: f64) -> f64 {
    x / (1.0 + (-x).exp())
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
