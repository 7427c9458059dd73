//! Attention.

use crate::data::{measure, random};
use crate::kernel::{Bench, Outcome, report_time};
use crate::reference;
use lapilli::ml::{self, Attention, f16};
use lapilli::{Buffer, Stream};

pub fn run(bench: &Bench) -> Outcome {
    [128, 4096].into_iter().try_for_each(|length| decode(bench, length))
}

/// The heads of SmolLM2-135M.
fn decode(bench: &Bench, length: usize) -> Outcome {
    let (heads, kv_heads, size) = (9, 3, 64);
    let case = format!("attention_decode_{heads}x{length}x{size}");
    if !bench.wants(&case) {
        return Ok(());
    }
    let (query, on_query) = random(bench, 1, heads * size, f32::from)?;
    let (keys, on_keys) = random(bench, 2, length * kv_heads * size, f16::from_f32)?;
    let (values, on_values) = random(bench, 3, keys.len(), f16::from_f32)?;
    let on_length = bench.stream.upload(&[length as u32])?;
    let mut attention = Attention::builder(heads, size).kv_heads(kv_heads).scale(0.125).build(&bench.stream)?;

    let expected = reference::attention(&query, (&keys, &values), kv_heads * size, size, 0.125);
    let work = |stream: &Stream, out: &mut Buffer<f32>| {
        ml::attention(stream, &on_query, &on_keys, &on_values, &on_length, out, &mut attention)
    };
    report_time(&case, measure(bench, &case, query.len(), work, expected.into_iter(), 1e-5)?);
    Ok(())
}
