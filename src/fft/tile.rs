//! Chooses a *tile*: the radices with which a workgroup transforms its lines, and the invocations for each line.
//! `pass.comp` defines lines, stages, rounds and legs.

#![forbid(unsafe_code)]

use super::shaders::ODD_ROOTS;
use super::tuning::{Budget, Tuning};
use std::fmt;

pub const MAX_STAGES: usize = 4;
/// The largest odd factor of a radix. Only half of its roots are stored, because the others are their conjugates.
pub const MAX_ODD: u32 = 2 * ODD_ROOTS - 1;

/// The complex `f32` points that a workgroup holds. The maximum fills half of a 256 KiB register file, and the usual
/// size fills an eighth.
const MAX_TILE_POINTS: u32 = 16_384;
const USUAL_TILE_POINTS: u32 = 4096;

/// How a tile's lines are laid out in global memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The points of a line are contiguous.
    Rows,
    /// The same point of consecutive lines is contiguous.
    Columns,
    /// The tile reads as `Columns` and writes as `Rows`.
    Transpose,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tile {
    pub access: Access,
    pub radices: Vec<u32>,
    /// The number of invocations for each line.
    pub threads: u32,
    pub lines: u32,
}

/// The requirements and preferences for a tile.
#[derive(Clone, Copy)]
pub struct TileRequest<'a> {
    pub access: Access,
    /// Whether a second transform starts from the registers that hold the first one's output.
    pub twice: bool,
    /// The most `f32` points that an invocation may hold. It must not exceed `MAX_HELD`.
    pub max_held: u32,
    pub budget: &'a Budget,
    pub tuning: &'a Tuning,
}

impl TileRequest<'_> {
    /// The cheapest tile for lines of `len` points, if any fits.
    pub fn tile(self, len: usize) -> Option<Tile> {
        let points = u32::try_from(len).ok().filter(|&points| points <= self.max_points())?;
        let mut columns = if self.access == Access::Rows { 1 } else { self.budget.in_precision(self.tuning.columns) };
        loop {
            let mut best = None;
            for_each_factoring(points, self.budget.in_precision(self.max_held), &mut Vec::new(), &mut |radices| {
                self.improve(&mut best, radices, columns);
            });
            if best.is_some() || columns <= self.fewest_lines() {
                return best.map(|(_, tile)| tile);
            }
            columns /= 2;
        }
    }

    /// An upper bound on the length of a line that fits a tile.
    pub fn max_points(self) -> u32 {
        (self.budget.shared_len() / self.fewest_lines()).max(self.max_held)
    }

    fn fewest_lines(self) -> u32 {
        if self.access == Access::Rows { 1 } else { self.budget.in_precision(self.tuning.min_columns) }
    }

    /// Updates `best` with the cheapest tile for these radices. It tries each thread count that gives some stage a
    /// whole number of rounds.
    fn improve(self, best: &mut Option<((u32, u32), Tile)>, radices: &[u32], columns: u32) {
        let mut tile = Tile { access: self.access, radices: radices.to_vec(), threads: 1, lines: 1 };
        let (points, max_held) = (tile.points(), self.budget.in_precision(self.max_held));
        for &radix in radices {
            for rounds in 1..=max_held / radix {
                tile.threads = (points / radix).div_ceil(rounds);
                tile.lines = self.lines(points, tile.threads).max(columns);
                if self.fits(&tile) && best.as_ref().is_none_or(|(least, _)| self.cost(&tile) < *least) {
                    *best = Some((self.cost(&tile), tile.clone()));
                }
            }
        }
    }

    /// The number of lines that fills a workgroup.
    fn lines(self, points: u32, threads: u32) -> u32 {
        let room = self.budget.in_precision(USUAL_TILE_POINTS).min(without_padding(self.budget.shared_len()));
        let lines = (self.tuning.invocations.min(self.budget.invocations) / threads).min(room / points).max(1);
        if self.access == Access::Rows { lines } else { 1 << lines.ilog2() }
    }

    fn fits(self, tile: &Tile) -> bool {
        let (budget, held) = (self.budget, tile.held());
        held <= budget.in_precision(self.max_held)
            && tile.invocations() <= budget.invocations
            && tile.invocations() * held <= budget.in_precision(MAX_TILE_POINTS)
            && (tile.radices.len() == 1 || tile.lines * tile.points() <= without_padding(budget.shared_len()))
            && (!self.twice || tile.ends_as_it_starts())
    }

    /// The estimated time per point. The second element breaks ties in favor of fewer threads, each with more loads in
    /// flight.
    fn cost(self, tile: &Tile) -> (u32, u32) {
        // Each stage pays for its exchange and its twiddles, and an odd factor has quadratic cost. Idle invocations
        // cost as much as busy ones.
        let stage = |&radix: &u32| tile.rounds(radix) * radix * tile.threads * (24 + odd_part(radix));
        let work = f64::from(tile.radices.iter().map(stage).sum::<u32>()) / f64::from(tile.points());

        let usual = self.budget.in_precision(self.tuning.held);
        let registers = 1.0 + 0.4 * f64::from(tile.held().saturating_sub(usual)) / f64::from(usual);

        // Along a row, fewer than 8 consecutive invocations use only part of each cache line that they access.
        let coalesced = tile.threads.min(tile.points() / tile.radices[0].max(tile.final_radix()));
        let scatter = if self.access == Access::Rows && coalesced < 8 { 0.7 + 2.4 / f64::from(coalesced) } else { 1.0 };
        ((100.0 * work * registers * scatter) as u32, tile.threads)
    }
}

impl Tile {
    /// A single-stage tile, with one butterfly for each invocation and no shared memory.
    pub fn butterfly(radix: u32, budget: &Budget) -> Self {
        Self { access: Access::Columns, radices: vec![radix], threads: 1, lines: budget.invocations.min(256) }
    }

    pub fn points(&self) -> u32 {
        self.radices.iter().product()
    }

    pub fn invocations(&self) -> u32 {
        self.threads * self.lines
    }

    /// The number of butterflies that one invocation computes in a stage of this radix.
    pub fn rounds(&self, radix: u32) -> u32 {
        (self.points() / radix).div_ceil(self.threads)
    }

    /// The most points that an invocation holds in registers in any stage.
    pub fn held(&self) -> u32 {
        self.radices.iter().map(|&radix| self.rounds(radix) * radix).fold(1, u32::max)
    }

    /// Whether each output point ends up in the register from which the first stage reads the same input point. A
    /// second transform can then start without an exchange.
    pub fn ends_as_it_starts(&self) -> bool {
        let is_even = |radix: u32| (self.points() / radix).is_multiple_of(self.threads);
        self.radices[0] == self.final_radix() || is_even(self.radices[0]) && is_even(self.final_radix())
    }

    fn final_radix(&self) -> u32 {
        self.radices[self.radices.len() - 1]
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let radices: Vec<_> = self.radices.iter().map(u32::to_string).collect();
        write!(f, "{} in {}x{}", radices.join("*"), self.lines, self.threads)
    }
}

pub fn odd_part(number: u32) -> u32 {
    number >> number.trailing_zeros()
}

/// The part of shared memory that points may fill. The rest is reserved for padding.
fn without_padding(shared_len: u32) -> u32 {
    shared_len - shared_len / 17
}

/// Visits each sequence of radices whose product is `rest`. Larger radices come first, because the first stage needs no
/// twiddles.
fn for_each_factoring(rest: u32, largest: u32, radices: &mut Vec<u32>, visit: &mut impl FnMut(&[u32])) {
    if rest == 1 {
        return visit(if radices.is_empty() { &[1] } else { radices });
    }
    if rest > largest.pow((MAX_STAGES - radices.len()) as u32) {
        return;
    }
    for radix in (2..=largest).rev().filter(|&radix| rest.is_multiple_of(radix) && odd_part(radix) <= MAX_ODD) {
        radices.push(radix);
        for_each_factoring(rest / radix, largest, radices, visit);
        radices.pop();
    }
}
