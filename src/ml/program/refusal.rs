//! The reasons why nodes were not fused, which a program's text shows.

#![forbid(unsafe_code)]

use std::fmt;

/// The most nodes that an access to reused memory may pass. It keeps fusion linear in the length of the program.
pub const MAX_DISTANCE: usize = 256;

/// Why two nodes were not fused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    IsKept,
    /// This variant and the next hold the number of one of the caller's nodes.
    ReadBy(usize),
    Conflict(usize),
    Distance,
    Overlap,
    Layout,
    Capacity,
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IsKept => write!(f, "a value between them must be stored"),
            Self::ReadBy(node) => write!(f, "node {node} also reads a value between them"),
            Self::Conflict(node) => write!(f, "node {node} runs between them and uses the same memory"),
            Self::Distance => write!(f, "they are more than {MAX_DISTANCE} nodes apart"),
            Self::Overlap => write!(f, "an output would overlap another operand"),
            Self::Layout => write!(f, "no fused kernel takes their shapes, types and strides"),
            Self::Capacity => write!(f, "one kernel cannot hold so many operands or operations"),
        }
    }
}

/// A fusion that was tried and refused, by the numbers of two of the caller's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Refusal {
    pub consumer: usize,
    pub producer: usize,
    pub obstacle: Obstacle,
}
