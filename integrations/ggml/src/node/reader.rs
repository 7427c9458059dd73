//! The only way to a node's parameters. It records what is read, and refuses a node of which something was not.
//!
//! ggml extends an operation by giving it another source or parameter, where null or zero keeps the old meaning: RoPE
//! gained an offset that way, and attention its sinks. Code that ignored one would compute wrong numbers.

#![forbid(unsafe_code)]

use super::Node;
use crate::boundary::refuse;
use lapilli::Result;
use std::cell::Cell;

pub struct Reader<'a> {
    node: Node<'a>,
    /// Bit sets of the sources and of the parameters that have been read.
    sources: Cell<u32>,
    parameters: Cell<u32>,
}

impl<'a> Node<'a> {
    /// Gives `body` the sources and parameters. Fails if it leaves a source or a non-zero parameter unread.
    pub fn read<T>(self, body: impl FnOnce(&Reader<'a>) -> Result<T>) -> Result<T> {
        let reader = Reader { node: self, sources: Cell::new(0), parameters: Cell::new(0) };
        let value = body(&reader)?;
        if let Some(index) = first_unread(self.0.src.map(|source| !source.is_null()), reader.sources.get()) {
            return refuse(format!("the source {index} of {} is not supported", self.op_name()));
        }
        if let Some(index) = first_unread(self.0.op_params.map(|parameter| parameter != 0), reader.parameters.get()) {
            return refuse(format!("the parameter {index} of {} is not supported", self.op_name()));
        }
        Ok(value)
    }
}

fn first_unread<const N: usize>(is_set: [bool; N], read: u32) -> Option<usize> {
    (0..N).find(|&index| is_set[index] && read >> index & 1 == 0)
}

impl<'a> Reader<'a> {
    pub fn optional(&self, index: usize) -> Option<Node<'a>> {
        self.sources.set(self.sources.get() | 1 << index);
        self.node.source(index)
    }

    pub fn source(&self, index: usize) -> Result<Node<'a>> {
        self.optional(index).map_or_else(|| refuse(format!("{} has no source {index}", self.node)), Ok)
    }

    pub fn int(&self, index: usize) -> i32 {
        self.parameters.set(self.parameters.get() | 1 << index);
        self.node.0.op_params[index]
    }

    pub fn float(&self, index: usize) -> f32 {
        f32::from_bits(self.int(index) as u32)
    }

    /// A parameter that must not be negative.
    pub fn count(&self, index: usize) -> Result<usize> {
        usize::try_from(self.int(index)).or_else(|_| self.unknown(index))
    }

    /// Refuses the value that a parameter has.
    pub fn unknown<T>(&self, index: usize) -> Result<T> {
        refuse(format!(
            "the value {} of the parameter {index} of {} is not supported",
            self.int(index),
            self.node.op_name()
        ))
    }

    /// Accepts a source that does not affect the result.
    pub fn skip_source(&self, index: usize) {
        self.optional(index);
    }

    /// Accepts a parameter if it has one of these values, with which it does not affect the result.
    pub fn allow(&self, index: usize, is_harmless: impl FnOnce(i32) -> bool) {
        if is_harmless(self.node.0.op_params[index]) {
            self.int(index);
        }
    }
}
