//! A plan as plain data: a step for each axis, and for each step its passes over global memory.

#![forbid(unsafe_code)]

use super::banks::Layout;
use super::tile::Tile;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Job {
    Forward,
    Inverse,
    /// A forward transform, a multiplication by a spectrum, and an inverse transform.
    Convolve,
}

impl Job {
    /// The operation's name in errors.
    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "fft::forward",
            Self::Inverse => "fft::inverse",
            Self::Convolve => "fft::convolve",
        }
    }
}

/// How an axis is stored. The discriminants match the constants in `signal.glsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Complex = 0,
    Real = 1,
    /// The spectrum of a real signal, up to its middle position.
    Half = 2,
}

impl Format {
    /// The number of points that are stored for an axis of length `len`.
    pub fn stored(self, len: usize) -> usize {
        if self == Self::Half { len / 2 + 1 } else { len }
    }
}

/// One dispatch over a chunk. The flags set the constants of `pass.comp` and `signal.glsl`, which explain them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pass {
    pub tile: Tile,
    pub layout: Layout,
    /// The product of the tile lengths of the transform's earlier passes.
    pub span: usize,
    pub direct: bool,
    pub twice: bool,
    pub shortcut: bool,
    pub chirp_in: bool,
    pub chirp_filter: bool,
    pub chirp_out: bool,
    pub response: bool,
    pub conjugate_in: bool,
    pub conjugate_out: bool,
}

/// The transform along the middle axis of an array that is viewed as `slabs` × `len` × `columns`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub slabs: usize,
    pub len: usize,
    pub columns: usize,
    /// The length that the passes transform. It exceeds `len` in Bluestein's algorithm.
    pub padded: usize,
    pub source: Format,
    pub target: Format,
    pub passes: Vec<Pass>,
    /// The size of a *chunk*, which goes through all the passes before the next chunk starts.
    pub chunk_slabs: usize,
    pub chunk_columns: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipe {
    pub signal_len: usize,
    pub spectrum_len: usize,
    pub steps: Vec<Step>,
    /// A one-pass replacement for the first step, for calls that are not in place.
    pub shortcut: Option<Step>,
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(shortcut) = &self.shortcut {
            write!(f, "{shortcut}, or in place ")?;
        }
        f.write_str(&self.steps.iter().map(Step::to_string).collect::<Vec<_>>().join("; "))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.len)?;
        if self.padded > self.len {
            write!(f, " padded to {}", self.padded)?;
        }
        for &Pass { ref tile, layout, direct, twice, shortcut, .. } in &self.passes {
            let notes =
                [(direct, ", direct"), (twice, ", twice"), (shortcut, ", shortcut"), (layout.turns > 1, ", in turns")];
            let notes: String = notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect();
            write!(f, " [{tile}{notes}]")?;
        }
        if self.passes.len() > 1 {
            write!(f, " by {}x{}", self.chunk_slabs, self.chunk_columns)?;
        }
        Ok(())
    }
}
