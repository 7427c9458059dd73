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

/// One token of the gated delta rule for one head. `gate` has one element, or one for each of the key's.
pub fn delta_step(state: &mut [f64], [query, key, value, gate]: [&[f64]; 4], beta: f64, scale: f64) -> Vec<f64> {
    let decays: Vec<_> = gate.iter().map(|gate| gate.exp()).collect();
    let advance = |(row, value): (&mut [f64], &f64)| {
        row.iter_mut().zip(decays.iter().cycle()).for_each(|(element, decay)| *element *= decay);
        let error = value - dot(row, key);
        row.iter_mut().zip(key).for_each(|(element, key)| *element += beta * error * key);
        scale * dot(row, query)
    };
    state.chunks_mut(key.len()).zip(value).map(advance).collect()
}

/// One token of the selective scan for one head. `a` has one element, or one for each of `b`'s.
pub fn scan_step(state: &mut [f64], [c, b, x, a]: [&[f64]; 4], dt: f64) -> Vec<f64> {
    let step = if dt > 40.0 { dt } else { dt.exp().ln_1p() };
    let decays: Vec<_> = a.iter().map(|a| (step * a).exp()).collect();
    let advance = |(row, x): (&mut [f64], &f64)| {
        for ((element, decay), b) in row.iter_mut().zip(decays.iter().cycle()).zip(b) {
            *element = *element * decay + step * x * b;
        }
        dot(row, c)
    };
    state.chunks_mut(b.len()).zip(x).map(advance).collect()
}
