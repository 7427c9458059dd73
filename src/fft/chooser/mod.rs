//! Chooses the recipe for a shape, with the fewest passes that the device's limits allow.

#![forbid(unsafe_code)]

use super::banks::Layout;
use super::recipe::{Format, Job, Pass, Recipe, Step};
use super::shaders::MAX_HELD;
use super::tile::{Access, Tile, TileRequest};
use super::tuning::{Budget, Tuning};

/// The primes that have a butterfly. A length with a larger prime factor uses Bluestein's algorithm.
const PRIMES: [usize; 6] = [2, 3, 5, 7, 11, 13];
/// Bluestein's algorithm pads to one of these times a power of two. The list is short so that plans share pipelines.
const PADDED_FACTORS: [usize; 4] = [1, 3, 5, 9];
/// The radix of the first pass, which a [shortcut](Chooser::shortcut) computes as it loads. `signal.glsl` assumes this
/// value.
const SHORTCUT_RADIX: usize = 4;
/// The fewest columns for a shortcut. With fewer, its large tiles leave the GPU underused: on an H100 it is 8% slower
/// at 4,096 × 256, and 5% faster at 4,096 × 1,024.
const MIN_SHORTCUT_COLUMNS: usize = 512;

/// The longest axis that [`Algorithm::Direct`] accepts, since one invocation loops over the whole axis.
pub const MAX_DIRECT_LEN: usize = 1 << 14;
/// Limits that keep each dispatch short: the terms that the direct DFT sums, and the bytes that any pass reads.
const MAX_DIRECT_TERMS: usize = 1 << 30;
const MAX_CHUNK_BYTES: usize = 1 << 30;

/// The algorithm of a plan. All give the same result up to rounding. The default is the fastest, and the others exist
/// for comparison.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// The DFT's definition, evaluated in O(n²) time, for axes of up to 16,384 points.
    Direct,
    /// Radix-2 Stockham passes through global memory. Each odd prime factor takes one more pass.
    Radix2,
    /// Like [`Radix2`](Self::Radix2), with radix 4.
    Radix4,
    /// Like [`Radix2`](Self::Radix2), with radix 8.
    Radix8,
    /// Radices of up to 32 in registers, with exchanges through shared memory, in as few passes over global memory as
    /// possible.
    #[default]
    Shared,
}

/// The axis that a [`Step`] transforms, with the formats of its two sides.
struct Axis {
    slabs: usize,
    len: usize,
    columns: usize,
    signal: Format,
    spectrum: Format,
}

/// Everything that a recipe depends on, apart from the shape and the job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Chooser {
    pub algorithm: Algorithm,
    pub budget: Budget,
    pub tuning: Tuning,
}

impl Chooser {
    /// `shape` must have at least one axis, no axis of length zero, and fewer than 2^32 points.
    pub fn recipe(&self, shape: &[usize], is_real: bool, job: Job) -> Recipe {
        let (signal, spectrum) =
            if is_real { (Format::Real, Format::Half) } else { (Format::Complex, Format::Complex) };

        // Go from the last axis to the first. An axis of length 1 needs no work, but the last is kept so that there is
        // a step.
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
            // Start with the first axis. Only the first step has separate source and target buffers, so only there can
            // its strips of columns run concurrently, and only it can take a shortcut.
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

    /// The step that transforms one axis. The inverse is computed as the conjugate of the forward transform of the
    /// conjugate.
    fn transform(&self, axis: &Axis, job: Job) -> Step {
        let &Axis { len, columns, .. } = axis;
        let (padded, mut passes) = match self.algorithm {
            // Each output depends on every input, so the input is copied first in case the transform is in place.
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

    /// A *shortcut*: a one-pass alternative for columns that are too long for one tile. Four tiles each read the whole
    /// column, and compute a quarter of the output. Three of the four reads hit the cache, which is faster than a
    /// second pass over memory as long as each read covers a few 32-byte sectors of a row.
    fn shortcut(&self, usual: &Step, job: Job) -> Option<Step> {
        let &Step { slabs, len, columns, .. } = usual;
        let is_wanted = self.tuning.shortcut && self.algorithm == Algorithm::Shared && columns >= MIN_SHORTCUT_COLUMNS;
        let is_possible = usual.passes.len() > 1 && usual.padded == len && len.is_multiple_of(SHORTCUT_RADIX);
        let tuning = Tuning { min_columns: 2 * self.tuning.min_columns, ..self.tuning };
        // Each point takes four loads, so holding the usual number of points per invocation would be slow to compile.
        let request = TileRequest { tuning: &tuning, max_held: MAX_HELD / 2, ..self.request(Access::Columns) };
        let pass = self.pass((is_wanted && is_possible).then(|| request.tile(len / SHORTCUT_RADIX))??);
        let (conjugate_in, conjugate_out) = (job == Job::Inverse, job == Job::Inverse);
        let pass = Pass { span: SHORTCUT_RADIX, shortcut: true, conjugate_in, conjugate_out, ..pass };
        let axis = Axis { slabs, len, columns, signal: Format::Complex, spectrum: Format::Complex };
        Some(self.step(&axis, job, len, vec![pass]))
    }

    /// The steps of a convolution along one axis. Both transforms and the multiplication share one pass if they fit.
    /// Otherwise the multiplication is fused into the last pass of the forward transform.
    fn convolution(&self, axis: &Axis) -> Vec<Step> {
        if let Some(pass) = self.double_pass(axis.len, axis.columns) {
            let passes = vec![Pass { response: true, conjugate_out: true, ..pass }];
            return vec![self.step(axis, Job::Convolve, axis.len, passes)];
        }
        let mut forward = self.transform(axis, Job::Forward);
        let last = forward.passes.len() - 1;
        forward.passes[last].response = true;
        vec![forward, self.transform(axis, Job::Inverse)]
    }

    /// Returns the padded length and the passes of Bluestein's algorithm. With `c[j] = exp(-πi·j²/len)`, the transform
    /// of `x` is `c` times the convolution of `c·x` with the conjugate of `c`. That convolution may be padded to any
    /// length of at least `2·len - 1`.
    fn bluestein(&self, len: usize, columns: usize) -> (usize, Vec<Pass>) {
        let mut lengths = PADDED_FACTORS.map(|factor| factor * (2 * len - 1).div_ceil(factor).next_power_of_two());
        lengths.sort_unstable();
        let fused = lengths.into_iter().find_map(|padded| Some((padded, self.double_pass(padded, columns)?)));
        if let Some((padded, pass)) = fused {
            return (padded, vec![Pass { chirp_in: true, chirp_filter: true, chirp_out: true, ..pass }]);
        }
        let (mut forward_passes, mut inverse_passes) =
            (self.passes(lengths[0], columns), self.passes(lengths[0], columns));
        let last = forward_passes.len() - 1;
        forward_passes[0].chirp_in = true;
        (forward_passes[last].chirp_filter, forward_passes[last].conjugate_out) = (true, true);
        inverse_passes[last].chirp_out = true;
        forward_passes.append(&mut inverse_passes);
        (lengths[0], forward_passes)
    }

    /// A single pass that performs two transforms in a row, if its tile fits.
    fn double_pass(&self, len: usize, columns: usize) -> Option<Pass> {
        let request =
            TileRequest { twice: true, ..self.request(if columns == 1 { Access::Rows } else { Access::Columns }) };
        let tile = (self.algorithm == Algorithm::Shared).then(|| request.tile(len))??;
        Some(Pass { twice: true, ..self.pass(tile) })
    }

    /// The passes of one transform whose length has only small prime factors.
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

    /// Factors `len` into `passes` tiles whose lengths are as nearly equal as the limits allow.
    fn split(&self, len: usize, passes: u32, access: Access) -> Option<Vec<Tile>> {
        let request = self.request(access);
        if passes == 1 {
            return Some(vec![request.tile(len)?]);
        }
        let (most, even) = (request.max_points() as usize, (len as f64).powf(f64::from(passes).recip()));
        let leaves_little = |points: usize| len / points <= most.saturating_pow(passes - 1);
        let mut divisors: Vec<_> =
            (2..=most.min(len / 2)).filter(|&d| len.is_multiple_of(d) && leaves_little(d)).collect();
        divisors.sort_by_key(|&points| ((points as f64 / even).ln().abs() * 1e6) as u64);
        divisors.into_iter().find_map(|points| {
            Some([vec![request.tile(points)?], self.split(len / points, passes - 1, Access::Columns)?].concat())
        })
    }

    /// One single-stage tile for each factor of `len`: each `radix`, the remaining power of two, and each odd prime.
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
        // A strip is at least a cache line wide, even if the chunk then exceeds its target size.
        let strip = (signals_in(bytes) / 16 * 16).max(16).min(signals_in(MAX_CHUNK_BYTES));
        let chunk_columns = if signals_in(bytes) >= columns { columns } else { strip.min(columns) };
        let chunk_slabs = (signals_in(bytes) / columns).max(1);
        Step { slabs, len, columns, padded, source, target, passes, chunk_slabs, chunk_columns }
    }

    fn request(&self, access: Access) -> TileRequest<'_> {
        TileRequest { access, twice: false, max_held: MAX_HELD, budget: &self.budget, tuning: &self.tuning }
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

/// The prime factors of `len`, or `None` if any has no butterfly.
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
