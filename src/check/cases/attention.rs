//! Attention and RoPE.

use super::sum;
use crate::Result;
use crate::check::data::{Data, uniform};
use crate::check::rig::{Finding, Output, Rig, Work};
use crate::ml::{self, Attention, DType, Rope};
use std::cell::RefCell;

/// The number of query heads that share one KV head.
const GROUP: usize = 2;

pub fn causal(rig: &Rig, cache: DType, [heads, rows, len, size]: [usize; 4]) -> Result<Finding> {
    // The queries reach ±8. With small scores every key would have the same weight, and the result would be near zero
    // whatever the kernel did. These queries are exact in f16, to which cooperative matrices round them.
    let query = Data::from_fn(&rig.stream, DType::F32, &[heads, rows, size], |i| (uniform(9, i) * 64.0).round() / 8.0)?;
    let shape = [heads / GROUP, len, size];
    let (keys, values) = (rig.random(cache, &shape)?, rig.random(cache, &shape)?);
    let work = match rows {
        1 => Work::Bytes(keys.bytes.len() + values.bytes.len()),
        _ => Work::Flops(4 * heads * rows * (len - rows / 2) * size),
    };
    // Caches the attention weights of the most recent head and row, which all the elements of that row share.
    let last = RefCell::new(([usize::MAX; 2], Vec::new()));
    let weights_of = |head: usize, row: usize| -> Vec<f64> {
        let score = |key| sum(size, |i| query.at([head, row, i]) * keys.at([head / GROUP, key, i]));
        (0..=len - rows + row).map(|key| (score(key) / (size as f64).sqrt()).exp()).collect()
    };
    rig.check(
        Output::near([heads, rows, size], 5e-3).work(work),
        |stream, out| {
            ml::attention(stream, query.view(), keys.view(), values.view(), out, Attention::new().causal(true))
        },
        |[head, row, column]| {
            let (owner, weights) = &mut *last.borrow_mut();
            if *owner != [head, row] {
                (*owner, *weights) = ([head, row], weights_of(head, row));
            }
            sum(weights.len(), |key| weights[key] * values.at([head / GROUP, key, column]))
                / weights.iter().sum::<f64>()
        },
    )
}

pub fn rope(rig: &Rig) -> Result<Finding> {
    let (shape @ [tokens, _, size], base) = ([5, 3, 64], 1e4);
    let (x, positions) = (rig.floats(&shape)?, rig.indices(&[tokens], |token| 25_000 * token + 1)?);
    let rope = Rope::builder(size).base(base).build(&rig.stream)?;
    rig.check(
        Output::near(shape, 1e-5),
        |stream, out| ml::rope(stream, x.view(), positions.view(), out, &rope),
        |[token, head, i]| {
            let pair = i % (size / 2);
            let (sin, cos) = (positions.flat(token) * base.powf(-2.0 * pair as f64 / size as f64)).sin_cos();
            let [a, b] = [pair, pair + size / 2].map(|i| x.at([token, head, i]));
            if i == pair { a * cos - b * sin } else { a * sin + b * cos }
        },
    )
}
