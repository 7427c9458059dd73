//! Successor and predecessor search over the layers of a hierarchical bitset, in constant time.

#![forbid(unsafe_code)]

use hibitset::{BitSet, BitSetLike};

const WORD: u32 = usize::BITS;
const LAYERS: u32 = 4;

/// One more than the highest index that a set can hold.
pub const CAPACITY: u32 = WORD.pow(LAYERS);

#[inline(always)]
fn word(set: &BitSet, layer: u32, index: u32) -> usize {
    match layer {
        0 => set.layer0(index as usize),
        1 => set.layer1(index as usize),
        2 => set.layer2(index as usize),
        _ if index == 0 => set.layer3(),
        _ => 0,
    }
}

/// The lowest member that is at least `from`.
#[inline]
pub fn next(set: &BitSet, from: u32) -> Option<u32> {
    let mut at = from;
    for layer in 0..LAYERS {
        let found = word(set, layer, at / WORD) & (usize::MAX << (at % WORD));
        if found != 0 {
            let top = at - at % WORD + found.trailing_zeros();
            return Some((0..layer).rev().fold(top, |at, layer| at * WORD + word(set, layer, at).trailing_zeros()));
        }
        at = at / WORD + 1;
    }
    None
}

/// The highest member that is below `before`.
#[inline]
pub fn previous(set: &BitSet, before: u32) -> Option<u32> {
    let mut at = before;
    for layer in 0..LAYERS {
        let found = word(set, layer, at / WORD) & !(usize::MAX << (at % WORD));
        if found != 0 {
            let top = at - at % WORD + found.ilog2();
            return Some((0..layer).rev().fold(top, |at, layer| at * WORD + word(set, layer, at).ilog2()));
        }
        at /= WORD;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn searches_agree_with_an_ordered_set_on_every_layer() {
        let mut random = fastrand::Rng::with_seed(1);
        for span in [WORD, WORD.pow(2), WORD.pow(3), CAPACITY] {
            let (mut set, mut model) = (BitSet::new(), BTreeSet::new());
            for _ in 0..2000 {
                let at = [0, span - 1, random.u32(..span), random.u32(..span)][random.usize(..4)];
                assert_eq!(next(&set, at), model.range(at..).next().copied());
                assert_eq!(previous(&set, at), model.range(..at).next_back().copied());
                if model.len() < 6 {
                    assert_eq!(set.add(at), !model.insert(at));
                } else {
                    let member = *model.iter().nth(random.usize(..model.len())).unwrap();
                    assert_eq!(set.remove(member), model.remove(&member));
                }
            }
        }
    }
}
