//! numpy's transforms in `f64`, by rustfft. The benchmark checks against these too.

use bytemuck::Pod;
use lapilli::fft::{Complex, Sample};
use rustfft::{FftDirection, FftPlanner};

pub type Exact = Complex<f64>;

/// A [`Sample`] whose signals and spectra the host can both make.
pub trait Signal: Number + Sample<Spectral: Number> {}

impl<S: Number + Sample<Spectral: Number>> Signal for S {}

/// A number that the host can make and widen.
pub trait Number: Pod + Send + Sync {
    const IS_COMPLEX: bool;
    /// The relative L2 error that is allowed.
    const TOLERANCE: f64;
    fn narrow(value: Exact) -> Self;
    fn widen(self) -> Exact;
}

macro_rules! numbers {
    ($($real:ty: $tolerance:literal),*) => {$(
        impl Number for $real {
            const IS_COMPLEX: bool = false;
            const TOLERANCE: f64 = $tolerance;
            fn narrow(value: Exact) -> Self {
                value.re as _
            }
            fn widen(self) -> Exact {
                Exact::new(self.into(), 0.0)
            }
        }
        impl Number for Complex<$real> {
            const IS_COMPLEX: bool = true;
            const TOLERANCE: f64 = $tolerance;
            fn narrow(value: Exact) -> Self {
                Self::new(value.re as _, value.im as _)
            }
            fn widen(self) -> Exact {
                Exact::new(self.re.into(), self.im.into())
            }
        }
    )*};
}

numbers!(f32: 1e-6, f64: 3e-15);

/// Each part is from -1 to 1.
pub fn random<S: Number>(seed: usize, len: usize) -> Vec<S> {
    let mut rng = fastrand::Rng::with_seed(seed as u64);
    let mut part = || f64::from(rng.i32(..)) / -f64::from(i32::MIN);
    (0..len).map(|_| S::narrow(Exact::new(part(), part()))).collect()
}

pub fn widen<S: Number>(values: &[S]) -> Vec<Exact> {
    values.iter().map(|value| value.widen()).collect()
}

/// `‖actual - expected‖ / ‖expected‖`, and infinite if either has a NaN.
pub fn relative_error(actual: &[Exact], expected: &[Exact]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let wrong: f64 = actual.iter().zip(expected).map(|(actual, expected)| (actual - expected).norm_sqr()).sum();
    let error = (wrong / expected.iter().map(Exact::norm_sqr).sum::<f64>()).sqrt();
    if error.is_nan() { f64::INFINITY } else { error }
}

/// `fftn` or `rfftn` of each signal.
pub fn forward<S: Number>(signals: &[S], shape: &[usize]) -> Vec<Exact> {
    let (mut values, len) = (widen(signals), shape[shape.len() - 1]);
    transform_axes(&mut values, shape, 1, FftDirection::Forward);
    values.chunks(len).flat_map(|row| &row[..stored::<S>(len)]).copied().collect()
}

/// `ifftn` or `irfftn` of each spectrum.
pub fn inverse<S: Number>(spectra: &[Exact], shape: &[usize]) -> Vec<Exact> {
    let (mut spectra, (&len, outer)) = (spectra.to_vec(), shape.split_last().unwrap());
    transform_axes(&mut spectra, outer, stored::<S>(len), FftDirection::Inverse);
    let whole = |row: &[Exact], k: usize| row.get(k).copied().unwrap_or_else(|| row[len - k].conj());
    let mut values: Vec<_> = spectra.chunks(stored::<S>(len)).flat_map(|row| (0..len).map(|k| whole(row, k))).collect();
    transform_axes(&mut values, &[len], 1, FftDirection::Inverse);
    let points = shape.iter().product::<usize>() as f64;
    values.into_iter().map(|value| Exact::new(value.re, if S::IS_COMPLEX { value.im } else { 0.0 }) / points).collect()
}

/// Each signal, filtered by a spectrum.
pub fn convolve<S: Signal>(signals: &[S], response: &[S::Spectral], shape: &[usize]) -> Vec<Exact> {
    let spectra = forward(signals, shape).into_iter().zip(response.iter().cycle());
    inverse::<S>(&spectra.map(|(point, factor)| point * factor.widen()).collect::<Vec<_>>(), shape)
}

fn stored<S: Number>(len: usize) -> usize {
    if S::IS_COMPLEX { len } else { len / 2 + 1 }
}

/// Transforms along each of `axes`, the last of which has its points `stride` apart.
fn transform_axes(values: &mut [Exact], axes: &[usize], mut stride: usize, direction: FftDirection) {
    for &len in axes.iter().rev() {
        let fft = FftPlanner::new().plan_fft(len, direction);
        let (mut line, mut scratch) = (vec![Exact::ZERO; len], vec![Exact::ZERO; fft.get_inplace_scratch_len()]);
        for slab in values.chunks_mut(len * stride) {
            for column in 0..stride {
                line.iter_mut().zip(slab[column..].iter().step_by(stride)).for_each(|(to, from)| *to = *from);
                fft.process_with_scratch(&mut line, &mut scratch);
                slab[column..].iter_mut().step_by(stride).zip(&line).for_each(|(to, from)| *to = *from);
            }
        }
        stride *= len;
    }
}
