//! Chooses the recipe for a shape: the fewest passes that fit the device.

#![forbid(unsafe_code)]

use super::banks::Layout;
use super::recipe::{Format, Job, Pass, Recipe, Step};
use super::shaders::MAX_HELD;
use super::tile::{Access, Tile, Wish};
use super::tuning::{Budget, Tuning};

/// The primes that have a butterfly. A length with a larger factor takes Bluestein's algorithm.
const PRIMES: [usize; 6] = [2, 3, 5, 7, 11, 13];
/// Bluestein's algorithm pads to one of these times a power of two. They are few, so that plans share pipelines.
const PADDED_FACTORS: [usize; 4] = [1, 3, 5, 9];
/// The radix of the first pass that a shortcut does as it loads, as in `signal.glsl`.
const SHORTCUT_RADIX: usize = 4;
/// With fewer, its large tiles leave a GPU idle. On an H100 it loses 8% at 4,096 × 256, and gains 5% at 4,096 × 1,024.
const MIN_SHORTCUT_COLUMNS: usize = 512;

/// The longest axis of [`Algorithm::Direct`]. An invocation loops over all of it.
pub const MAX_DIRECT_LEN: usize = 1 << 14;
/// The terms that a dispatch of the direct DFT sums, and the bytes that any other reads, so that each stays short.
const MAX_DIRECT_TERMS: usize = 1 << 30;
const MAX_CHUNK_BYTES: usize = 1 << 30;

/// How a plan computes. All give the same result but for rounding, and all but the default are there for comparison.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// The sums of the definition, in time `n²`, for axes of up to 16,384 points.
    Direct,
    /// Stockham passes of radix 2 through global memory. Each other prime factor takes a pass of its own.
    Radix2,
    /// The same with radix 4.
    Radix4,
    /// The same with radix 8.
    Radix8,
    /// Radices of up to 32 in registers, joined through shared memory, in as few passes as fit.
    #[default]
    Shared,
}

/// What a [`Step`] is to transform.
struct Axis {
    slabs: usize,
    len: usize,
    columns: usize,
    signal: Format,
    spectrum: Format,
}

/// All that a recipe depends on, besides the shape and the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Chooser {
    pub algorithm: Algorithm,
    pub budget: Budget,
    pub tuning: Tuning,
}

impl Chooser {
    /// `shape` has at least one side, none of them zero, and under 2^32 points.
    pub fn recipe(&self, shape: &[usize], is_real: bool, job: Job) -> Recipe {
        let (signal, spectrum) =
            if is_real { (Format::Real, Format::Half) } else { (Format::Complex, Format::Complex) };

        // From the last axis to the first. Any other of one point needs no work.
        let (mut axes, signal_len) = (Vec::new(), shape.iter().product());
        let (mut slabs, mut columns) = (signal_len, 1);
        for (index, &len) in shape.iter().rev().enumerate() {
            let (signal, spectrum) = if index == 0 { (signal, spectrum) } else { (Format::Complex, Format::Complex) };
            slabs /= len;
            if len > 1 || index == 0 {
                axes.push(Axis { slabs, len, columns, signal, spectrum });
            }
            columns *= spectrum.stored(len);
        }
        let forward = |axis: &Axis| self.transform(axis, Job::Forward);
        let inverse = |axis: &Axis| self.transform(axis, Job::Inverse);

        let steps: Vec<_> = match job {
            // The first step alone reads one buffer and writes another, so only there can strips of columns overlap, and
            // only it can take a shortcut.
            Job::Forward if !is_real => axes.iter().rev().map(forward).collect(),
            Job::Forward => axes.iter().map(forward).collect(),
            Job::Inverse => axes.iter().rev().map(inverse).collect(),
            Job::Convolve => {
                let (inner, outer) = axes.split_at(axes.len() - 1);
                let middle = self.convolution(&outer[0]);
                inner.iter().map(forward).chain(middle).chain(inner.iter().rev().map(inverse)).collect()
            }
        };
        let shortcut = self.shortcut(&steps[0], job);
        Recipe { signal_len, spectrum_len: columns, steps, shortcut }
    }

    /// The inverse transform is the conjugate of the forward transform of the conjugate.
    fn transform(&self, axis: &Axis, job: Job) -> Step {
        let &Axis { len, columns, .. } = axis;
        let (padded, mut passes) = match self.algorithm {
            // Each output needs every input, so a copy comes first, in case the two are one buffer.
            Algorithm::Direct => {
                let copy = self.pass(Tile::butterfly(1, &self.budget));
                (len, vec![copy.clone(), Pass { direct: true, ..copy }])
            }
            _ if small_factors(len).is_some() => (len, self.passes(len, columns)),
            _ => self.bluestein(len, columns),
        };
        let last = passes.len() - 1;
        (passes[0].conjugate_in, passes[last].conjugate_out) = (job == Job::Inverse, job == Job::Inverse);
        self.step(axis, job, padded, passes)
    }

    /// Columns that are too long for one tile, as four tiles that each read all of them. Three of those reads come from
    /// the cache, which is quicker than another trip through memory if each takes a few sectors of a row.
    fn shortcut(&self, usual: &Step, job: Job) -> Option<Step> {
        let &Step { slabs, len, columns, .. } = usual;
        let is_wanted = self.tuning.shortcut && self.algorithm == Algorithm::Shared && columns >= MIN_SHORTCUT_COLUMNS;
        let is_possible = usual.passes.len() > 1 && usual.padded == len && len.is_multiple_of(SHORTCUT_RADIX);
        let tuning = Tuning { min_columns: 2 * self.tuning.min_columns, ..self.tuning };
        // Each point takes four loads, and more points would take long to compile.
        let wish = Wish { tuning: &tuning, most_held: MAX_HELD / 2, ..self.wish(Access::Columns) };
        let pass = self.pass((is_wanted && is_possible).then(|| wish.tile(len / SHORTCUT_RADIX))??);
        let (conjugate_in, conjugate_out) = (job == Job::Inverse, job == Job::Inverse);
        let pass = Pass { span: SHORTCUT_RADIX, shortcut: true, conjugate_in, conjugate_out, ..pass };
        let axis = Axis { slabs, len, columns, signal: Format::Complex, spectrum: Format::Complex };
        Some(self.step(&axis, job, len, vec![pass]))
    }

    /// Both transforms and the product in one pass if they fit, and else the product in the first one's last pass.
    fn convolution(&self, axis: &Axis) -> Vec<Step> {
        if let Some(pass) = self.double_pass(axis.len, axis.columns) {
            let passes = vec![Pass { response: true, conjugate_out: true, ..pass }];
            return vec![self.step(axis, Job::Convolve, axis.len, passes)];
        }
        let mut there = self.transform(axis, Job::Forward);
        let last = there.passes.len() - 1;
        there.passes[last].response = true;
        vec![there, self.transform(axis, Job::Inverse)]
    }

    /// With `c[j] = exp(-πi·j²/len)`, the transform of `x` is `c` times the convolution of `c·x` with the conjugate of
    /// `c`, and that convolution may be padded to any length from `2·len - 1`.
    fn bluestein(&self, len: usize, columns: usize) -> (usize, Vec<Pass>) {
        let mut lengths = PADDED_FACTORS.map(|factor| factor * (2 * len - 1).div_ceil(factor).next_power_of_two());
        lengths.sort_unstable();
        let fused = lengths.into_iter().find_map(|padded| Some((padded, self.double_pass(padded, columns)?)));
        if let Some((padded, pass)) = fused {
            return (padded, vec![Pass { chirp_in: true, chirp_filter: true, chirp_out: true, ..pass }]);
        }
        let (mut there, mut back) = (self.passes(lengths[0], columns), self.passes(lengths[0], columns));
        let last = there.len() - 1;
        there[0].chirp_in = true;
        (there[last].chirp_filter, there[last].conjugate_out) = (true, true);
        back[last].chirp_out = true;
        there.append(&mut back);
        (lengths[0], there)
    }

    /// Two transforms in one pass, if they fit.
    fn double_pass(&self, len: usize, columns: usize) -> Option<Pass> {
        let wish = Wish { twice: true, ..self.wish(if columns == 1 { Access::Rows } else { Access::Columns }) };
        let tile = (self.algorithm == Algorithm::Shared).then(|| wish.tile(len))??;
        Some(Pass { twice: true, ..self.pass(tile) })
    }

    /// One transform of a length that has only small factors.
    fn passes(&self, len: usize, columns: usize) -> Vec<Pass> {
        let (whole, first) =
            if columns == 1 { (Access::Rows, Access::Transpose) } else { (Access::Columns, Access::Columns) };
        let tiles = match self.algorithm {
            Algorithm::Radix2 => self.butterflies(len, 2),
            Algorithm::Radix4 => self.butterflies(len, 4),
            Algorithm::Radix8 => self.butterflies(len, 8),
            _ => (self.split(len, 1, whole))
                .or_else(|| (2..=4).find_map(|passes| self.split(len, passes, first)))
                .unwrap_or_else(|| self.butterflies(len, 16)),
        };
        let mut span = 1;
        let after_the_others = |tile: Tile| {
            let next = span * tile.points() as usize;
            Pass { span: std::mem::replace(&mut span, next), ..self.pass(tile) }
        };
        tiles.into_iter().map(after_the_others).collect()
    }

    /// That many tiles whose points multiply to `len`, as near to equal as fit.
    fn split(&self, len: usize, passes: u32, access: Access) -> Option<Vec<Tile>> {
        let wish = self.wish(access);
        if passes == 1 {
            return Some(vec![wish.tile(len)?]);
        }
        let (most, even) = (wish.most_points() as usize, (len as f64).powf(f64::from(passes).recip()));
        let leaves_little = |points: usize| len / points <= most.saturating_pow(passes - 1);
        let mut divisors: Vec<_> =
            (2..=most.min(len / 2)).filter(|&d| len.is_multiple_of(d) && leaves_little(d)).collect();
        divisors.sort_by_key(|&points| ((points as f64 / even).ln().abs() * 1e6) as u64);
        divisors.into_iter().find_map(|points| {
            Some([vec![wish.tile(points)?], self.split(len / points, passes - 1, Access::Columns)?].concat())
        })
    }

    /// A tile for each butterfly: of `radix`, of the power of two that is left, and of each odd prime.
    fn butterflies(&self, len: usize, radix: u32) -> Vec<Tile> {
        let (twos, bits) = (len.trailing_zeros(), radix.ilog2());
        let even = (0..twos).step_by(bits as usize).map(|done| 1 << bits.min(twos - done));
        let odd = small_factors(len >> twos).into_iter().flatten();
        let radices = even.chain(odd).chain((len == 1).then_some(1));
        radices.map(|radix| Tile::butterfly(radix, &self.budget)).collect()
    }

    fn step(&self, axis: &Axis, job: Job, padded: usize, passes: Vec<Pass>) -> Step {
        let &Axis { slabs, len, columns, signal, spectrum } = axis;
        let source = if job == Job::Inverse { spectrum } else { signal };
        let target = if job == Job::Forward { spectrum } else { signal };

        let point_bytes = self.budget.precision.complex_bytes();
        let bytes = match self.algorithm {
            Algorithm::Direct => (MAX_DIRECT_TERMS / len).saturating_mul(point_bytes).min(MAX_CHUNK_BYTES),
            Algorithm::Shared if passes.len() > 1 => (self.tuning.chunk_mib as usize) << 20,
            _ => MAX_CHUNK_BYTES,
        };
        let signals_in = |bytes: usize| (bytes.min(self.budget.binding_bytes) / point_bytes / padded).max(1);
        // A strip is as wide as a cache line even if that overfills the cache.
        let strip = (signals_in(bytes) / 16 * 16).max(16).min(signals_in(MAX_CHUNK_BYTES));
        let chunk_columns = if signals_in(bytes) >= columns { columns } else { strip.min(columns) };
        let chunk_slabs = (signals_in(bytes) / columns).max(1);
        Step { slabs, len, columns, padded, source, target, passes, chunk_slabs, chunk_columns }
    }

    fn wish(&self, access: Access) -> Wish<'_> {
        Wish { access, twice: false, most_held: MAX_HELD, budget: &self.budget, tuning: &self.tuning }
    }

    fn pass(&self, tile: Tile) -> Pass {
        Pass {
            layout: Layout::new(&tile, &self.budget, &self.tuning),
            tile,
            span: 1,
            direct: false,
            twice: false,
            shortcut: false,
            chirp_in: false,
            chirp_filter: false,
            chirp_out: false,
            response: false,
            conjugate_in: false,
            conjugate_out: false,
        }
    }
}

/// The prime factors of `len`, if each has a butterfly.
fn small_factors(mut len: usize) -> Option<Vec<u32>> {
    let mut factors = Vec::new();
    for prime in PRIMES {
        while len.is_multiple_of(prime) {
            factors.push(prime as u32);
            len /= prime;
        }
    }
    (len == 1).then_some(factors)
}

#[cfg(test)]
pub mod tests;
