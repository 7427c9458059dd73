//! The kinds of data that kernels are checked on. Rounding errors cancel in noise around zero, and add up in the others.

use fastrand::Rng;

#[derive(Clone, Copy, Debug)]
pub enum Data {
    /// From -1 to 1. The others are from 0 to 1.
    Noise,
    Constant(f64),
    OneSigned,
    /// Noise that is small beside the mean.
    Offset,
}

pub const BIASED: [Data; 4] = [Data::Constant(0.7), Data::Constant(0.1), Data::OneSigned, Data::Offset];

impl Data {
    pub fn value(self, rng: &mut Rng) -> f64 {
        match self {
            Self::Noise => 2.0 * rng.f64() - 1.0,
            Self::Constant(value) => value,
            Self::OneSigned => rng.f64(),
            Self::Offset => 0.9 + 0.01 * rng.f64(),
        }
    }

    pub fn values(self, seed: u64, len: usize) -> Vec<f64> {
        let mut rng = Rng::with_seed(seed);
        (0..len).map(|_| self.value(&mut rng)).collect()
    }
}
