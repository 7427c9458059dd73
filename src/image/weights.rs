//! The weights of separable filters, along one axis.

#![forbid(unsafe_code)]

use std::{f64::consts::PI, ops::Range};

/// How a resized pixel is made of those around it. Each has Pillow's shape and alignment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Filter {
    /// The pixel under its center, unchanged. This alone is not antialiased.
    Nearest,
    /// The mean of the pixels whose centers it covers.
    Box,
    /// A triangle.
    Bilinear,
    /// The Catmull–Rom cubic.
    #[default]
    Bicubic,
    /// A sinc with three lobes.
    Lanczos3,
}

impl Filter {
    /// Where it ends, to either side.
    pub(super) fn support(self) -> f64 {
        match self {
            Self::Nearest | Self::Box => 0.5,
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos3 => 3.0,
        }
    }

    fn weight(self, offset: f64) -> f64 {
        let x = offset.abs();
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
        match self {
            Self::Nearest | Self::Box => f64::from(offset > -0.5 && offset <= 0.5),
            _ if x >= self.support() => 0.0,
            Self::Bilinear => 1.0 - x,
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
            // Rounding would leave a little weight at the other pixels' centers.
            Self::Lanczos3 if x >= 1.0 && x.fract() == 0.0 => 0.0,
            Self::Lanczos3 => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// The pixels that one is made of. They may lie past the ends, which repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taps {
    pub first: i32,
    /// In the axis's weights.
    pub weights: Range<usize>,
}

impl Taps {
    pub fn end(&self) -> i32 {
        self.first + self.weights.len() as i32
    }
}

/// Neither the start nor the end of a pixel's taps comes before that of the pixel before it.
#[derive(Clone, Debug, Default)]
pub struct Axis {
    pub taps: Vec<Taps>,
    pub weights: Vec<f32>,
}

impl Axis {
    pub fn identity(len: u32) -> Self {
        Self::convolution(len, &[1.0])
    }

    pub fn resize(from: u32, to: u32, filter: Filter) -> Self {
        let scale = f64::from(from) / f64::from(to);
        if filter != Filter::Nearest {
            return Self::scaled(from, to, scale, filter);
        }
        // Pillow steps from center to center, and its rounding settles those that fall between two pixels.
        let centers = std::iter::successors(Some(scale / 2.0), |center| Some(center + scale));
        let taps = |center: f64| Taps { first: (center as i32).min(from as i32 - 1), weights: 0..1 };
        Self { taps: centers.take(to as usize).map(taps).collect(), weights: vec![1.0] }
    }

    /// With `scale` pixels of the source to each of the result. What would lie past the ends is left out.
    pub fn scaled(from: u32, to: u32, scale: f64, filter: Filter) -> Self {
        let (stretch, mut axis, mut weights) = (scale.max(1.0), Self::default(), Vec::new());
        let support = filter.support() * stretch;
        for center in (0..to).map(|pixel| (f64::from(pixel) + 0.5) * scale) {
            let (first, end) = ((center - support + 0.5) as u32, ((center + support + 0.5) as u32).min(from));
            weights.clear();
            weights
                .extend((first..end).map(|pixel| filter.weight((f64::from(pixel) - center + 0.5) * stretch.recip())));
            axis.push(first as i32, &weights);
        }
        axis
    }

    /// Cut off at four deviations, as SciPy's is.
    pub fn gaussian(len: u32, sigma: f64) -> Self {
        let radius = (4.0 * sigma + 0.5) as i64;
        let kept = radius.min(i64::from(len) - 1).max(0);
        let mut weights = vec![0.0; 2 * kept as usize + 1];
        for offset in -radius..=radius {
            // A tap that is further than the image is long always lands on an end, as the last one kept does.
            let weight = if offset == 0 { 1.0 } else { (-0.5 * (offset as f64 / sigma).powi(2)).exp() };
            weights[(offset.clamp(-kept, kept) + kept) as usize] += weight;
        }
        Self::convolution(len, &weights)
    }

    fn convolution(len: u32, weights: &[f64]) -> Self {
        let taps = |pixel| Taps { first: pixel - weights.len() as i32 / 2, weights: 0..weights.len() };
        Self { taps: (0..len as i32).map(taps).collect(), weights: normalized(weights).collect() }
    }

    /// Neighbors with equal weights share them.
    fn push(&mut self, first: i32, weights: &[f64]) {
        let last = self.taps.last().map(|taps| taps.weights.clone());
        let shared = last.filter(|last| normalized(weights).eq(self.weights[last.clone()].iter().copied()));
        let weights = shared.unwrap_or_else(|| {
            self.weights.extend(normalized(weights));
            self.weights.len() - weights.len()..self.weights.len()
        });
        self.taps.push(Taps { first, weights });
    }

    /// The most pixels of the source that `count` neighbors are made of.
    pub fn widest(&self, count: usize) -> u32 {
        let runs = self.taps.windows(count.min(self.taps.len()).max(1));
        runs.map(|run| (run[run.len() - 1].end() - run[0].first) as u32).max().unwrap_or(0)
    }
}

fn normalized(weights: &[f64]) -> impl Iterator<Item = f32> {
    let sum: f64 = weights.iter().sum();
    weights.iter().map(move |weight| if sum == 0.0 { 0.0 } else { (weight / sum) as f32 })
}
