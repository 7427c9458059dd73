//! Every kernel on the data that noise around zero does not stand for: values that are constant, of one sign or offset,
//! whose rounding errors add up, and values near the ends of f32's range.

mod attention;
mod matmul;
mod rows;

use fastrand::Rng;

/// Values from 0 to 1.
#[derive(Clone, Copy, Debug)]
enum Data {
    Constant(f64),
    OneSigned,
    /// Noise that is small beside the mean.
    Offset,
}

const BIASED: [Data; 4] = [Data::Constant(0.7), Data::Constant(0.1), Data::OneSigned, Data::Offset];

impl Data {
    fn values(self, seed: u64, len: usize) -> Vec<f64> {
        let mut rng = Rng::with_seed(seed);
        let value = |_| match self {
            Self::Constant(value) => value,
            Self::OneSigned => rng.f64(),
            Self::Offset => 0.9 + 0.01 * rng.f64(),
        };
        (0..len).map(value).collect()
    }
}
