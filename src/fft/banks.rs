//! Pads a tile's layout in shared memory to minimize bank conflicts.
//!
//! The addresses are those of `exchange.glsl`. No formula suits every radix, so each candidate padding is scored on a
//! model of the banks.

#![forbid(unsafe_code)]

use super::tile::{Access, MAX_STAGES, Tile};
use super::tuning::{Budget, Tuning};

/// The number of 4-byte banks on NVIDIA, AMD and Apple GPUs.
const BANKS: u32 = 32;

/// The strides of a tile, in real numbers: between its rows, and between the lines within a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pitches {
    pub row: u32,
    pub line: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The pitches of the exchange before each stage after the first.
    pub pitches: [Pitches; MAX_STAGES - 1],
    /// 2 if the real and the imaginary parts pass through the tile one after the other, and 1 if both are stored at
    /// once.
    pub turns: u32,
    /// The tile's size, in real numbers.
    pub len: u32,
}

impl Layout {
    pub fn new(tile: &Tile, budget: &Budget, tuning: &Tuning) -> Self {
        let (mut pitches, mut plane) = ([Pitches::default(); MAX_STAGES - 1], 0);
        for stage in 1..tile.radices.len() {
            let exchange = Exchange::new(tile, stage, budget);
            pitches[stage - 1] = exchange.best_pitches(budget.shared_len());
            plane = plane.max(exchange.rows * pitches[stage - 1].row);
        }
        let take_turns = plane > 0 && tuning.take_turns || 2 * plane > budget.shared_len();
        Self { pitches, turns: if take_turns { 2 } else { 1 }, len: if take_turns { plane } else { 2 * plane }.max(1) }
    }
}

struct Exchange<'a> {
    tile: &'a Tile,
    banks: u32,
    /// For the stage that writes: its radix, its butterflies per line, and the product of the radices before it.
    rows: u32,
    butterflies: u32,
    span: u32,
    /// The butterflies per line of the stage that reads.
    readers: u32,
    writes_across: bool,
    reads_across: bool,
}

impl<'a> Exchange<'a> {
    fn new(tile: &'a Tile, stage: usize, budget: &Budget) -> Self {
        let (rows, reads_across) = (tile.radices[stage - 1], tile.access == Access::Columns);
        Self {
            tile,
            banks: budget.in_precision(BANKS),
            rows,
            butterflies: tile.points() / rows,
            span: tile.radices[..stage - 1].iter().product(),
            readers: tile.points() / tile.radices[stage],
            writes_across: reads_across || tile.access == Access::Transpose && stage == 1,
            reads_across,
        }
    }

    /// The conflicts of writes depend only on the line pitch, so that is chosen first.
    fn best_pitches(&self, room: u32) -> Pitches {
        let (lines, longest_row) = (self.tile.lines, room / self.rows);
        let least = |shortest: u32, longest: u32, conflicts: &dyn Fn(u32) -> u32| {
            (shortest..=longest).take(self.banks as usize).min_by_key(|&pitch| conflicts(pitch)).unwrap_or(shortest)
        };
        let (line, shortest_row) = if self.writes_across {
            (1, lines * self.butterflies)
        } else {
            let line = least(self.butterflies, longest_row / lines, &|line| self.write_conflicts(line));
            (line, lines * line)
        };
        Pitches { row: least(shortest_row, longest_row, &|row| self.read_conflicts(Pitches { row, line })), line }
    }

    fn address(&self, pitches: Pitches, row: u32, line: u32, butterfly: u32) -> u32 {
        row * pitches.row + line * pitches.line + butterfly * if self.writes_across { self.tile.lines } else { 1 }
    }

    fn write_conflicts(&self, line_pitch: u32) -> u32 {
        let pitches = Pitches { row: 0, line: line_pitch };
        self.conflicts(self.writes_across, self.butterflies, |line, thread| self.address(pitches, 0, line, thread))
    }

    fn read_conflicts(&self, pitches: Pitches) -> u32 {
        let block = self.span * self.rows;
        self.conflicts(self.reads_across, self.readers, |line, thread| {
            self.address(pitches, thread % block / self.span, line, thread / block * self.span + thread % self.span)
        })
    }

    /// The total extra cycles that the first four subgroups spend on one access each.
    fn conflicts(&self, across: bool, butterflies: u32, address: impl Fn(u32, u32) -> u32) -> u32 {
        let Tile { lines, threads, .. } = *self.tile;
        let of_group = |group: u32| {
            let mut visits = [0; BANKS as usize];
            for lane in group * self.banks..self.tile.invocations().min((group + 1) * self.banks) {
                let (line, thread) =
                    if across { (lane % lines, lane / lines) } else { (lane / threads, lane % threads) };
                visits[(address(line, thread) % self.banks) as usize] += u32::from(thread < butterflies);
            }
            visits.into_iter().fold(1, u32::max) - 1
        };
        (0..4).map(of_group).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fft::{chooser::tests::LARGE, shaders::MAX_HELD, tile::TileRequest};

    #[test]
    fn powers_of_two_have_no_bank_conflicts() {
        // A transposing tile of 2,048 points has only 4 lines, and no padding removes the two-way conflicts of its
        // first exchange.
        for (access, longest) in [(Access::Rows, 13), (Access::Columns, 11), (Access::Transpose, 10)] {
            for len in (8..=longest).map(|bits| 1 << bits) {
                let tile =
                    TileRequest { access, twice: false, max_held: MAX_HELD, budget: &LARGE, tuning: &Tuning::DEFAULT }
                        .tile(len)
                        .unwrap();
                let layout = Layout::new(&tile, &LARGE, &Tuning::DEFAULT);
                for (stage, pitches) in (1..tile.radices.len()).zip(layout.pitches) {
                    let exchange = Exchange::new(&tile, stage, &LARGE);
                    let conflicts = (exchange.write_conflicts(pitches.line), exchange.read_conflicts(pitches));
                    assert_eq!(conflicts, (0, 0), "{tile:?}, before stage {stage}");
                }
            }
        }
    }
}
