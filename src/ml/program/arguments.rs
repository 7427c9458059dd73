//! Checks the tensors that a run is given. Fusion relied on what is checked here.

#![forbid(unsafe_code)]

use super::memory::{Home, Memory};
use crate::ml::{Tensor, TensorMut, TensorType};
use crate::{Error, Result};
use std::collections::HashMap;

/// The buffer and the byte offset of each input, and then of each output.
pub type Addresses = Vec<(u64, u64)>;

pub struct Signature {
    inputs: Vec<TensorType>,
    pub outputs: Vec<TensorType>,
    /// Whether the program writes each buffer that it shares, by the buffer's id.
    shared: HashMap<u64, bool>,
}

impl Signature {
    pub fn new([inputs, outputs]: [Vec<TensorType>; 2], memories: &[Memory]) -> Self {
        let shared = memories.iter().filter_map(|memory| match &memory.home {
            Home::Constant(buffer) | Home::Variable(buffer) => Some((buffer.view().buffer_id(), memory.writes > 0)),
            _ => None,
        });
        let has_arguments = !(inputs.is_empty() && outputs.is_empty());
        Self { inputs, outputs, shared: shared.take_while(|_| has_arguments).collect() }
    }

    /// The size of all the arguments.
    pub fn bytes(&self) -> u64 {
        self.inputs.iter().chain(&self.outputs).map(|argument| argument.bytes() as u64).sum()
    }

    pub fn check(&self, inputs: &[Tensor], outputs: &[TensorMut]) -> Result<Addresses> {
        let refuse = |reason| Err(Error::invalid_argument("ml::Program::run", reason));
        let (given, declared) = ((inputs.len(), outputs.len()), (self.inputs.len(), self.outputs.len()));
        if given != declared {
            return refuse(format!(
                "it takes {} inputs and {} outputs, not {} and {}",
                declared.0, declared.1, given.0, given.1
            ));
        }
        let is_output = |index: usize| index >= inputs.len();
        let name = |index: usize| match index.checked_sub(inputs.len()) {
            Some(number) => format!("output {number}"),
            None => format!("input {index}"),
        };
        let tensors = inputs.iter().copied().chain(outputs.iter().map(|output| output.view()));
        let (mut addresses, mut ranges) = (Addresses::new(), Vec::new());
        for (index, (tensor, wanted)) in tensors.zip(self.inputs.iter().chain(&self.outputs)).enumerate() {
            let (buffer, start) = (tensor.bytes().buffer_id(), tensor.bytes().byte_offset());
            if TensorType::from(tensor) != *wanted || !tensor.is_contiguous() {
                return refuse(format!("{} is a {tensor:?}, and must be a contiguous {wanted}", name(index)));
            } else if self.shared.get(&buffer).is_some_and(|&is_written| is_written || is_output(index)) {
                return refuse(format!("{} lies in a buffer that is also a constant or a variable", name(index)));
            }
            addresses.push((buffer, start));
            ranges.extend((!tensor.is_empty()).then(|| (buffer, start, start + tensor.bytes().len() as u64, index)));
        }

        // In the order of their starts, a range overlaps an earlier one if it starts before the furthest end so far.
        ranges.sort_unstable();
        for ranges in ranges.chunk_by(|a, b| a.0 == b.0) {
            let mut furthest = [(0, 0); 2];
            for &(_, start, end, index) in ranges {
                let [read, written] = furthest;
                let (reach, other) = if is_output(index) { read.max(written) } else { written };
                if start < reach {
                    return refuse(format!("{} overlaps {}", name(index.max(other)), name(index.min(other))));
                }
                let own = &mut furthest[usize::from(is_output(index))];
                *own = (end, index).max(*own);
            }
        }
        Ok(addresses)
    }
}
