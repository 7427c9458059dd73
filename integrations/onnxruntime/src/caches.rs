//! The KV caches among a subgraph's arguments. Two things make a step of decoding cheap: a cache that is bound as both
//! an input and an output is updated in place, and the length in use is rounded up, so that most steps replay the
//! program of the last.

#![forbid(unsafe_code)]

use crate::graph::{Node, ValueId};
use crate::ops::{Role, Translation};
use lapilli::ml::{DType, TensorType};
use std::collections::HashMap;

/// A length is rounded up to a power of two, and to at least this.
const MIN_ROUNDED_LENGTH: u32 = 256;

/// The axis of a cache that counts its tokens.
const TOKENS: usize = 2;

/// A cache, by its positions among the subgraph's inputs and outputs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Cache {
    pub input: usize,
    pub output: usize,
}

pub struct Caches {
    /// Those whose past nothing else reads, in the order of the inputs.
    pub updatable: Vec<Cache>,
    /// For each input that serves only as a [`Role::CacheLength`], the inputs that are its caches.
    lengths: HashMap<usize, Vec<usize>>,
}

impl Caches {
    pub fn new(nodes: &[(&Node, &Translation)], inputs: &[ValueId], outputs: &[ValueId]) -> Self {
        let positions = |values: &[ValueId]| values.iter().copied().zip(0..).collect::<HashMap<ValueId, usize>>();
        let (inputs, outputs) = (positions(inputs), positions(outputs));
        let mut readers = HashMap::<ValueId, usize>::new();
        for (value, _) in nodes.iter().flat_map(|(node, of)| of.inputs(node)).filter(|&(_, role)| role != Role::Shape) {
            *readers.entry(value).or_default() += 1;
        }

        let (mut updatable, mut lengths) = (Vec::new(), HashMap::<ValueId, (usize, Vec<usize>)>::new());
        for (node, translation) in nodes {
            updatable.extend(translation.caches(node).filter(|(past, _)| readers[past] == 1).filter_map(
                |(past, present)| Some(Cache { input: *inputs.get(&past)?, output: *outputs.get(&present?)? }),
            ));
            let pasts: Option<Vec<_>> = translation.caches(node).map(|(past, _)| inputs.get(&past).copied()).collect();
            let length = translation.inputs(node).find(|&(_, role)| role == Role::CacheLength);
            if let Some(((length, _), pasts)) = length.zip(pasts.filter(|pasts| !pasts.is_empty())) {
                let (uses, caches) = lengths.entry(length).or_default();
                *uses += 1;
                caches.extend(pasts);
            }
        }
        updatable.sort_by_key(|cache| cache.input);
        let lengths = lengths.into_iter().filter(|(length, (uses, _))| readers[length] == *uses);
        let lengths = lengths.filter_map(|(length, (_, caches))| Some((*inputs.get(&length)?, caches))).collect();
        Self { updatable, lengths }
    }

    /// Rounds up the bytes of an input if it is a length that its caches have room for. `types` are those of all
    /// inputs.
    pub fn round_length(&self, input: usize, bytes: &mut [u8], types: &[TensorType]) -> Option<()> {
        let caches = self.lengths.get(&input).filter(|_| types[input].dtype() == DType::I32)?;
        let capacity = caches.iter().map(|&cache| types[cache].shape().get(TOKENS).copied()).min()??;
        let bytes: &mut [u8; 4] = bytes.try_into().ok()?;
        let length = u32::try_from(i32::from_le_bytes(*bytes)).ok()?;
        let rounded = capacity.min(length.next_power_of_two().max(MIN_ROUNDED_LENGTH) as usize).max(length as usize);
        *bytes = i32::try_from(rounded).ok()?.to_le_bytes();
        Some(())
    }
}
