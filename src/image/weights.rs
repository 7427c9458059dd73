//! The weights of a separable filter along one axis.

#![forbid(unsafe_code)]

use std::{f64::consts::PI, ops::Range};

/// A resampling filter. Each has the same shape and alignment as Pillow's filter of that name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Filter {
    /// Copies the source pixel under the target pixel's center. It is the only filter that does not antialias.
    Nearest,
    /// The mean of the source pixels whose centers the target pixel covers.
    Box,
    /// A triangle filter.
    Bilinear,
    /// The Catmull–Rom cubic.
    #[default]
    Bicubic,
    /// A windowed sinc with three lobes.
    Lanczos3,
}

impl Filter {
    /// The filter's radius, in pixels.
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
            // Rounding would otherwise leave a tiny weight at integer offsets.
            Self::Lanczos3 if x >= 1.0 && x.fract() == 0.0 => 0.0,
            Self::Lanczos3 => sinc(x) * sinc(x / 3.0),
        }
    }
}

/// The source pixels from which one target pixel is computed. They may extend beyond the image, whose edges are
/// replicated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taps {
    pub first: i32,
    /// A range of the axis's `weights`.
    pub weights: Range<usize>,
}

impl Taps {
    pub fn end(&self) -> i32 {
        self.first + self.weights.len() as i32
    }
}

/// The taps of every target pixel along an axis. Their starts and their ends never decrease from one pixel to the next.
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
        // Pillow finds the centers by repeated addition, whose rounding decides the ties between two source pixels.
        let centers = std::iter::successors(Some(scale / 2.0), |center| Some(center + scale));
        let taps = |center: f64| Taps { first: (center as i32).min(from as i32 - 1), weights: 0..1 };
        Self { taps: centers.take(to as usize).map(taps).collect(), weights: vec![1.0] }
    }

    /// The weights for `scale` source pixels per target pixel. Taps beyond the image are dropped.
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

    /// A Gaussian, truncated at four standard deviations as in SciPy.
    pub fn gaussian(len: u32, sigma: f64) -> Self {
        let radius = (4.0 * sigma + 0.5) as i64;
        let kept = radius.min(i64::from(len) - 1).max(0);
        let mut weights = vec![0.0; 2 * kept as usize + 1];
        for offset in -radius..=radius {
            // A tap whose offset exceeds the image's length always reads an edge pixel, so it is merged into the
            // outermost tap.
            let weight = if offset == 0 { 1.0 } else { (-0.5 * (offset as f64 / sigma).powi(2)).exp() };
            weights[(offset.clamp(-kept, kept) + kept) as usize] += weight;
        }
        Self::convolution(len, &weights)
    }

    fn convolution(len: u32, weights: &[f64]) -> Self {
        let taps = |pixel| Taps { first: pixel - weights.len() as i32 / 2, weights: 0..weights.len() };
        Self { taps: (0..len as i32).map(taps).collect(), weights: normalized(weights).collect() }
    }

    /// Appends a target pixel. If its weights equal the previous pixel's, the two share them.
    fn push(&mut self, first: i32, weights: &[f64]) {
        let last = self.taps.last().map(|taps| taps.weights.clone());
        let shared = last.filter(|last| normalized(weights).eq(self.weights[last.clone()].iter().copied()));
        let weights = shared.unwrap_or_else(|| {
            self.weights.extend(normalized(weights));
            self.weights.len() - weights.len()..self.weights.len()
        });
        self.taps.push(Taps { first, weights });
    }

    /// The most source pixels that any `count` consecutive target pixels read.
    pub fn widest(&self, count: usize) -> u32 {
        let groups = self.taps.windows(count.min(self.taps.len()).max(1));
        groups.map(|group| (group[group.len() - 1].end() - group[0].first) as u32).max().unwrap_or(0)
    }
}

fn normalized(weights: &[f64]) -> impl Iterator<Item = f32> {
    let sum: f64 = weights.iter().sum();
    weights.iter().map(move |weight| if sum == 0.0 { 0.0 } else { (weight / sum) as f32 })
}
