//! Operations with random arguments never panic, and never raise a validation message.

use crate::common::outcomes::{Outcomes, size};
use crate::harness::*;
use fastrand::Rng;
use lapilli::ml::{self, Attention, Rope, f16};
use lapilli::{Result, Stream, ViewMut};

/// A view of about `len` elements. It is seldom aligned, and now and then overlaps another.
fn view<'a, T: bytemuck::Pod>(rng: &mut Rng, memory: ViewMut<'a, u32>, len: usize) -> ViewMut<'a, T> {
    let memory = memory.cast::<T>().unwrap();
    let len = size(rng, len).min(memory.len());
    let start = if rng.u32(..6) == 0 { 0 } else { rng.usize(..=memory.len() - len) };
    memory.slice(start..start + len).unwrap()
}

fn number(rng: &mut Rng) -> f32 {
    rng.choice([1e-5, 0.5, 1.0, 2.0, 1e4, 0.0, -1.0, f32::MAX, f32::INFINITY, f32::NAN]).unwrap()
}

fn call(rng: &mut Rng, stream: &Stream, memory: ViewMut<u32>) -> (&'static str, Result<()>) {
    // There are few widths, since each takes pipelines of its own.
    let (rows, width, slots) = (rng.usize(..5), rng.choice([6, 5000]).unwrap(), rng.usize(..4));
    let [x, y, out] = [(); 3].map(|()| view::<f32>(rng, memory, rows * width));
    let (row, column) = (view::<f32>(rng, memory, width), view::<f32>(rng, memory, rows));
    let (indices, table) = (view::<u32>(rng, memory, rows), view::<f16>(rng, memory, slots * width));
    let rope = |rng: &mut Rng| Rope::builder(size(rng, 2)).base(number(rng).into()).build(stream);
    match rng.u32(..11) {
        0 => ("add", ml::add(stream, x, y, out)),
        1 => ("scale", ml::scale(stream, x, out, number(rng))),
        2 => ("softmax", ml::softmax(stream, x, out, size(rng, width))),
        3 => ("rms_norm", ml::rms_norm(stream, x, row, out, number(rng))),
        4 => ("argmax", ml::argmax(stream, x, indices)),
        5 => ("matvec_add", ml::matvec_add(stream, x, row, view::<f32>(rng, memory, rows), column)),
        6 => ("gather", ml::gather(stream, table, indices, out)),
        7 => ("scatter", ml::scatter(stream, x, indices, table)),
        8 => ("rope", rope(rng).and_then(|rope| ml::rope(stream, x, indices, out, &rope))),
        9 => ("rope_scatter", rope(rng).and_then(|rope| ml::rope_scatter(stream, x, indices, table, &rope))),
        _ => {
            let builder = Attention::builder(size(rng, 4), size(rng, 6)).kv_heads(size(rng, 2)).scale(number(rng));
            let [query, out] = [(); 2].map(|()| view::<f32>(rng, memory, 24));
            let [keys, values] = [(); 2].map(|()| view::<f16>(rng, memory, slots * 400 * 12));
            let length = view::<u32>(rng, memory, 1);
            let attend = |mut attention| ml::attention(stream, query, keys, values, length, out, &mut attention);
            ("attention", builder.build(stream).and_then(attend))
        }
    }
}

#[test]
fn random_operations_succeed_or_are_refused() {
    on_a_cramped_device(|stream| {
        let (mut rng, mut outcomes) = (Rng::with_seed(1), Outcomes::default());
        // As indices, positions and lengths, about half of these are in range.
        let words: Vec<_> = (0..100_000).map(|_| if rng.bool() { rng.u32(..4) } else { rng.u32(..) }).collect();
        let mut memory = stream.upload(&words).unwrap();
        for step in 0..1500 {
            if step % 20 == 0 {
                stream.write(&mut memory, &words).unwrap();
            }
            let (name, result) = call(&mut rng, stream, memory.view_mut());
            outcomes.note(name, result);
        }
        outcomes.assert_mixed(11);
    });
}
