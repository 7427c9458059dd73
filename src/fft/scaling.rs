//! What a transform is multiplied by.

use super::recipe::Job;

/// Which direction divides by `n`, the points in a signal. This is numpy's `norm`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scaling {
    /// The inverse transform divides by `n`.
    #[default]
    Backward,
    /// Each divides by `√n`, and so keeps a signal's energy.
    Ortho,
    /// The forward transform divides by `n`.
    Forward,
    /// Neither divides, as in FFTW, cuFFT and rustfft.
    None,
}

impl Scaling {
    pub(super) fn factor(self, job: Job, points: usize) -> f64 {
        match (job, self) {
            (Job::Convolve, _) | (Job::Forward, Self::Forward) | (Job::Inverse, Self::Backward) => 1.0 / points as f64,
            (_, Self::Ortho) => (1.0 / points as f64).sqrt(),
            _ => 1.0,
        }
    }
}
