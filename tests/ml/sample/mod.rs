mod batches;
mod philox;
mod random;

use crate::{harness::*, reference};
use lapilli::Stream;
use lapilli::ml::{self, Sampling};

/// The indices of the draws from 0 on.
fn draws(stream: &Stream, logits: &[f32], count: usize, sampling: Sampling) -> Vec<u32> {
    let (logits, numbers) = (Guarded::new(stream, logits, 1), stream.upload(&Vec::from_iter(0..count as u32)).unwrap());
    let mut out = Guarded::<u32>::dirty(stream, count, 3);
    for at in 0..count {
        let (draw, index) = (numbers.slice(at..at + 1).unwrap(), out.view_mut().slice(at..at + 1).unwrap());
        ml::sample(stream, logits.view(), draw, index, sampling).unwrap();
    }
    out.read()
}

#[test]
fn indices_are_drawn_as_often_as_the_softmax_says() {
    on_the_device(|stream| {
        // The flat tail tests the rare, large noise: together it is as likely as one of the others.
        let mut logits = vec![-4.0f32; 1001];
        logits[..6].copy_from_slice(&[0.5, f32::NEG_INFINITY, -0.5, 0.9, 0.0, 0.2]);
        let (count, shares) = (1500, reference::softmax(&Vec::from_iter(logits.iter().map(|logit| logit / 0.6))));
        let drawn = draws(stream, &logits, count, Sampling::new(0.6).seed(7));
        for range in (0..6).map(|index| index..index + 1).chain([6..500, 500..1001]) {
            let seen = drawn.iter().filter(|&&index| range.contains(&(index as usize))).count() as f64;
            let expected = count as f64 * shares[range.clone()].iter().sum::<f64>();
            assert!((seen - expected).abs() <= 4.0 * expected.sqrt(), "{range:?}: {seen} times, not about {expected}");
        }
    });
}

#[test]
fn the_seed_and_the_draw_decide_the_index_and_no_temperature_gives_the_largest() {
    on_the_device(|stream| {
        let logits = Vec::from_iter((0..1001).map(|index| -1e-3 * (index as f32 - 600.0).abs()));
        let with = |temperature, seed| draws(stream, &logits, 8, Sampling::new(temperature).seed(seed));
        assert_eq!(with(1.0, 1), with(1.0, 1));
        assert_ne!(with(1.0, 1), with(1.0, 2));
        assert_ne!(with(1.0, 1), with(1.0, 1 + (1 << 32)));
        assert_eq!(with(0.0, 1), [600; 8]);
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (logits, mut words) = (stream.zeros::<f32>(4).unwrap(), stream.zeros::<u32>(2).unwrap());
        let (words, warm) = (words.view_mut(), Sampling::new(1.0));
        let (draw, out) = words.split_at(1).unwrap();
        assert_invalid(ml::sample(stream, &logits, draw, out, Sampling::new(f32::NAN)), "temperature");
        assert_invalid(ml::sample(stream, logits.slice(..0).unwrap(), draw, out, warm), "`logits`");
        assert_invalid(ml::sample(stream, &logits, words, out, warm), "`draw`");
        assert_invalid(ml::sample(stream, &logits, draw, words, warm), "`out`");
    });
}
