use super::philox::philox;
use crate::array::{Array, Form::*, Kind, PLAIN};
use crate::{harness::*, reference};
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::{self, DType::*, Sampling, Tensor};

const SEED: u64 = 7 << 32 | 11;

/// A temperature, top-k, top-p and min-p.
#[derive(Clone, Copy, Debug)]
struct Filters(f32, usize, f32, f32);

const FILTERS: [Filters; 7] = [
    Filters(0.7, 0, 1.0, 0.0),
    Filters(1.5, 5, 1.0, 0.0),
    Filters(0.7, 0, 0.8, 0.0),
    Filters(1.5, 0, 1.0, 0.3),
    Filters(2.0, 9, 0.7, 0.0),
    Filters(1.0, 300, 0.99, 0.2),
    Filters(1.0, 0, 0.0, 0.0),
];

impl Filters {
    fn sampling(self) -> Sampling {
        Sampling::new(self.0).top_k(self.1).top_p(self.2).min_p(self.3).seed(SEED)
    }

    fn probabilities(self, logits: &[f64]) -> Vec<f64> {
        let Self(temperature, k, top_p, min_p) = self;
        let shares = reference::softmax(&Vec::from_iter(logits.iter().map(|logit| logit / f64::from(temperature))));
        let mut kept = Vec::from_iter(0..logits.len());
        kept.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        kept.truncate(if k == 0 { usize::MAX } else { k });
        let mass = |kept: &[usize]| kept.iter().map(|&token| shares[token]).sum::<f64>();
        let (wanted, mut before, best) = (f64::from(top_p) * mass(&kept), 0.0, kept[0]);
        kept.retain(|&token| {
            let is_needed = token == best || before < wanted;
            before += shares[token];
            is_needed && shares[token] >= f64::from(min_p) * shares[best]
        });
        let (mut probabilities, total) = (vec![0.0; logits.len()], mass(&kept));
        kept.into_iter().for_each(|token| probabilities[token] = shares[token] / total);
        probabilities
    }

    /// The winner of the race of exponential numbers, which is the largest logit after Gumbel noise.
    fn token(self, logits: &[f64], draw: u32, row: usize) -> f64 {
        let words = (0..).flat_map(|block| philox([block, draw, row as u32, 0], SEED));
        let time = |(share, word): (f64, u32)| -(-(f64::from(word) + 0.5) / 2f64.powi(32)).ln_1p() / share;
        let times = self.probabilities(logits).into_iter().zip(words).map(time).enumerate();
        times.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0 as f64
    }
}

fn check_tokens(stream: &Stream, kind: Kind, shape: &[usize], filters: &[Filters]) {
    let logits = Array::random(stream, &mut Rng::with_seed(1), kind, shape, 6.0);
    let (&len, batches) = shape.split_last().unwrap();
    let numbers = Vec::from_iter((0..batches.iter().product::<usize>() as u32).map(|row| 100 + row / 2));
    let draws = Array::new(stream, (U32, kind.1), batches, &numbers);
    for filters in filters {
        let mut out = Array::dirty(stream, (I32, Sparse), batches);
        ml::sample(stream, logits.tensor(), draws.tensor(), out.tensor_mut(), filters.sampling()).unwrap();
        let rows = logits.values.chunks(len).enumerate();
        out.assert_equals(&Vec::from_iter(rows.map(|(row, logits)| filters.token(logits, numbers[row], row))), filters);
    }
}

#[test]
fn each_row_draws_the_token_that_the_host_does() {
    on_a_full_and_a_weak_device(|stream| check_tokens(stream, PLAIN, &[6, 2501], &FILTERS));
    on_the_device(|stream| {
        check_tokens(stream, (F16, Transposed), &[2, 3, 77], &FILTERS);
        check_tokens(stream, PLAIN, &[0, 77], &FILTERS);
        check_tokens(stream, PLAIN, &[2, 1], &FILTERS);
    });
    on_a_cramped_device(|stream| check_tokens(stream, PLAIN, &[21, 501], &FILTERS[2..4]));
}

#[test]
fn tokens_are_drawn_as_often_as_the_filters_say() {
    on_the_device(|stream| {
        let logits = [0.1, 2.0, -1.0, 1.2, f32::NEG_INFINITY, 1.2, 0.4, -3.0, 1.7, 0.9, 0.4, -0.3, 1.0];
        let (rows, on_device) = (if is_sampling(stream) { 1000 } else { 50_000 }, stream.upload(&logits).unwrap());
        let batch = Tensor::from(&on_device).broadcast_to(&[rows, logits.len()]).unwrap();
        let (draw, mut out) = (stream.upload(&[3u32]).unwrap(), stream.zeros::<u32>(rows).unwrap());
        for filters in FILTERS {
            ml::sample(stream, batch, &draw, &mut out, filters.sampling()).unwrap();
            let mut counts = vec![0.0; logits.len()];
            stream.to_vec(&out).unwrap().into_iter().for_each(|token| counts[token as usize] += 1.0);
            for (token, share) in filters.probabilities(&logits.map(f64::from)).into_iter().enumerate() {
                let (seen, expected) = (counts[token], share * rows as f64);
                assert!(
                    (seen - expected).abs() <= 4.0 * expected.sqrt(),
                    "{filters:?}: {token} {seen} times, not {expected}"
                );
            }
        }
    });
}

#[test]
fn a_row_without_probabilities_gives_no_token_and_spoils_no_other() {
    on_the_device(|stream| {
        let (never, none) = (f32::NEG_INFINITY, u32::MAX);
        let rows =
            [[0.0, f32::NAN, 9.0], [never; 3], [1.0, f32::INFINITY, 2.0], [never, never, -3e38], [3e38, -3e38, never]];
        let logits = stream.upload(rows.as_flattened()).unwrap();
        let (draw, mut out) = (stream.zeros::<u32>(1).unwrap(), stream.zeros::<u32>(5).unwrap());
        for filters in
            FILTERS.into_iter().chain([0.0, 1e-40, 1e-30].map(|temperature| Filters(temperature, 2, 0.5, 0.5)))
        {
            ml::sample(stream, Tensor::new(&logits, &[5, 3]).unwrap(), &draw, &mut out, filters.sampling()).unwrap();
            assert_eq!(stream.to_vec(&out).unwrap(), [none, none, 1, 2, 0], "{filters:?}");
        }
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (logits, mut words) = (stream.zeros::<f32>(4).unwrap(), stream.zeros::<u32>(3).unwrap());
        let (logits, words, warm) = (Tensor::new(&logits, &[2, 2]).unwrap(), words.view_mut(), Sampling::new(1.0));
        let (draw, out) = words.split_at(1).unwrap();
        assert_invalid(ml::sample(stream, logits, draw, out, warm.top_p(1.5)), "`top_p` is 1.5");
        assert_invalid(ml::sample(stream, logits, draw, out, warm.min_p(f32::NAN)), "`min_p` is NaN");
        assert_invalid(ml::sample(stream, logits, out, draw, warm), "`out` has 1 elements");
        assert_invalid(ml::sample(stream, logits, out.slice(..1).unwrap(), out, warm), "`draw` overlaps");
    });
}
