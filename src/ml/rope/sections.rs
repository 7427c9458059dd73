//! Which of a token's coordinates rotates each pair, in the embeddings of multimodal models.

#![forbid(unsafe_code)]

/// The number of a token's coordinates: time, height, width and a spare one.
pub const COORDINATES: usize = 4;

/// Multi-section RoPE (M-RoPE). A token has four coordinates instead of one position, and each pair of a head is
/// rotated by one of them.
///
/// Each variant holds the number of pairs for each coordinate. If a head has more pairs than the sum of those numbers,
/// the pattern repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RopeSections {
    /// The sections follow one another, as in Qwen2-VL.
    Consecutive([usize; COORDINATES]),
    /// The first three coordinates alternate from pair to pair, as in Qwen3-VL and Qwen3.5. Once a coordinate has used
    /// up its pairs, the fourth takes its place.
    Interleaved([usize; COORDINATES]),
    /// The sections follow one another, and the frequencies restart in each, as in Qwen2-VL's vision encoder. Pair `i`
    /// of a section is rotated by `base^(−4i / rotated)` radians per position. Empty sections must come last.
    Vision([usize; COORDINATES]),
}

impl RopeSections {
    fn lens(self) -> [usize; COORDINATES] {
        let (Self::Consecutive(lens) | Self::Interleaved(lens) | Self::Vision(lens)) = self;
        lens
    }

    /// The number of pairs after which the pattern repeats.
    fn period(self) -> usize {
        self.lens().into_iter().fold(0, usize::saturating_add)
    }

    pub(super) fn is_vision(self) -> bool {
        matches!(self, Self::Vision(_))
    }

    /// The reason why these sections are invalid for heads of this size, if they are.
    pub(super) fn flaw(self, head_size: usize) -> Option<&'static str> {
        if !(1..=head_size).contains(&self.period()) {
            Some("their sum must be from 1 to the head size")
        } else if self.is_vision() && !self.lens().is_sorted_by_key(|&len| len == 0) {
            Some("empty sections must come last")
        } else {
            None
        }
    }

    /// The coordinate that rotates a pair.
    pub(super) fn coordinate(self, pair: usize) -> usize {
        let place = pair % self.period();
        match self {
            Self::Interleaved(lens) if place / 3 < lens[place % 3] => place % 3,
            Self::Interleaved(_) => COORDINATES - 1,
            _ => (1..COORDINATES).filter(|&section| self.start(section) <= place).count(),
        }
    }

    /// The index of a pair within its section. It is meaningful only if the sections follow one another.
    pub(super) fn index_in_section(self, pair: usize) -> usize {
        pair % self.period() - self.start(self.coordinate(pair))
    }

    fn start(self, section: usize) -> usize {
        self.lens()[..section].iter().sum()
    }
}
