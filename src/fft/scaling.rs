//! The normalization of transforms.

use super::recipe::Job;

/// Which direction divides by `n`, the number of points in a signal. This corresponds to numpy's `norm`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scaling {
    /// The inverse transform divides by `n`.
    #[default]
    Backward,
    /// Both directions divide by `√n`, and so preserve a signal's energy.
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
