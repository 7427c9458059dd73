//! The allocations that hold a program's values.

#![forbid(unsafe_code)]

use super::place::Place;
use crate::ml::DType;
use crate::{Buffer, Result, Stream};

/// Where a [`Memory`] comes from.
#[derive(Debug)]
pub enum Home {
    /// An argument of each run, by its position.
    Input(usize),
    Output(usize),
    Constant(Buffer<u8>),
    /// The caller's buffer, which both sides may write.
    Variable(Buffer<u8>),
    /// A single element. It is uploaded only if fusion has not turned all its uses into push constants.
    Scalar {
        dtype: DType,
        bytes: [u8; 8],
        value: f64,
    },
    /// It is allocated for its first step, and freed after its last.
    Temporary,
}

/// A buffer, an argument or a temporary. Two of them never share a byte that is written.
#[derive(Debug)]
pub struct Memory {
    pub home: Home,
    pub bytes: usize,
    /// The number of nodes' outputs that lie in it.
    pub writes: usize,
    /// Whether it is an output whose earlier contents nodes may read.
    pub is_mutable_input: bool,
    /// Whether its contents are computed once, from constants, for this program alone.
    pub is_folded: bool,
}

impl Memory {
    pub fn new(home: Home, bytes: usize) -> Self {
        Self { home, bytes, writes: 0, is_mutable_input: false, is_folded: false }
    }

    /// Another handle to the same memory, for a second plan.
    pub fn share(&self) -> Self {
        let home = match self.home {
            Home::Input(number) => Home::Input(number),
            Home::Output(number) => Home::Output(number),
            Home::Constant(ref buffer) => Home::Constant(buffer.share()),
            Home::Variable(ref buffer) => Home::Variable(buffer.share()),
            Home::Scalar { dtype, bytes, value } => Home::Scalar { dtype, bytes, value },
            Home::Temporary => Home::Temporary,
        };
        Self { home, ..*self }
    }

    pub fn is_constant(&self) -> bool {
        matches!(self.home, Home::Constant(_) | Home::Scalar { .. })
    }

    /// The number that a place in this memory holds, if the memory is a scalar of the place's type.
    pub fn scalar(&self, place: &Place) -> Option<f64> {
        let Home::Scalar { dtype, value, .. } = self.home else { return None };
        (place.dtype == dtype).then_some(value)
    }

    pub fn upload_scalar(&mut self, stream: &Stream) -> Result<()> {
        if let Home::Scalar { bytes, .. } = self.home {
            self.home = Home::Constant(stream.upload(&bytes[..self.bytes])?);
        }
        Ok(())
    }

    pub fn is_writable(&self) -> bool {
        !self.is_constant() && !matches!(self.home, Home::Input(_))
    }

    /// Whether a byte of it may hold several values in one run. The order of accesses then matters beyond the flow of
    /// values.
    pub fn is_reused(&self) -> bool {
        let has_contents = self.is_mutable_input || matches!(self.home, Home::Variable(_));
        self.writes + usize::from(has_contents) > 1
    }
}
