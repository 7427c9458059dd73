//! The number types of signals.

use bytemuck::Pod;
use num_complex::Complex;

/// The element type of a signal: `f32`, `f64`, or a [`Complex`] of either. `f64` needs
/// [`Feature::Float64`](crate::Feature).
pub trait Sample: Pod + sealed::Kind {
    /// The element type of the spectrum, which is the [`Complex`] of the same precision.
    type Spectral: Pod;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    Single,
    Double,
}

impl Precision {
    pub fn real_bytes(self) -> usize {
        match self {
            Self::Single => 4,
            Self::Double => 8,
        }
    }

    pub fn complex_bytes(self) -> usize {
        2 * self.real_bytes()
    }
}

mod sealed {
    pub trait Kind {
        const PRECISION: super::Precision;
        const IS_REAL: bool;
    }
}

macro_rules! samples {
    ($($sample:ty: $real:ty, $precision:ident, $is_real:literal;)*) => {$(
        impl Sample for $sample {
            type Spectral = Complex<$real>;
        }
        impl sealed::Kind for $sample {
            const PRECISION: Precision = Precision::$precision;
            const IS_REAL: bool = $is_real;
        }
    )*};
}

samples! {
    f32: f32, Single, true;
    f64: f64, Double, true;
    Complex<f32>: f32, Single, false;
    Complex<f64>: f64, Double, false;
}
