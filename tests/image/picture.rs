//! Images on the host.

use fastrand::Rng;
use lapilli::image::Channels;

/// The channels that an image lacks are as the kernels load them.
pub type Pixel = [f64; 4];

#[derive(Clone, Debug, PartialEq)]
pub struct Picture {
    pub size: [u32; 2],
    pub channels: Channels,
    pub values: Vec<f32>,
}

impl Picture {
    /// Values from 0 to 1.
    pub fn random(seed: u64, size: [u32; 2], channels: Channels) -> Self {
        let (mut rng, len) = (Rng::with_seed(seed), size[0] as usize * size[1] as usize * channels.count());
        Self { size, channels, values: (0..len).map(|_| rng.f32()).collect() }
    }

    pub fn from_fn(size: [u32; 2], channels: Channels, pixel: impl Fn(i64, i64) -> Pixel) -> Self {
        let values = places(size).flat_map(|(x, y)| pixel(x, y).into_iter().take(channels.count()));
        Self { size, channels, values: values.map(|value| value as f32).collect() }
    }

    /// Edges repeat.
    pub fn at(&self, x: i64, y: i64) -> Pixel {
        let ([width, height], count) = (self.size.map(i64::from), self.channels.count());
        let index = (y.clamp(0, height - 1) * width + x.clamp(0, width - 1)) as usize;
        match self.values[index * count..][..count] {
            [gray] => [gray, gray, gray, 1.0],
            [first, second] => [first, second, 0.0, 1.0],
            [red, green, blue] => [red, green, blue, 1.0],
            [red, green, blue, alpha] => [red, green, blue, alpha],
            _ => unreachable!(),
        }
        .map(f64::from)
    }
}

/// Row after row.
pub fn places([width, height]: [u32; 2]) -> impl Iterator<Item = (i64, i64)> {
    (0..height.into()).flat_map(move |y| (0..width.into()).map(move |x| (x, y)))
}

/// Whether a value is within a tolerance, which is relative above 1. What is not finite must match.
pub fn is_close(actual: f64, expected: f64, tolerance: f64) -> bool {
    match expected.is_finite() {
        true => (actual - expected).abs() <= tolerance * expected.abs().max(1.0),
        false => actual == expected || actual.is_nan() && expected.is_nan(),
    }
}
