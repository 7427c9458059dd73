//! Gives a graph's temporaries their places. Those whose lives do not overlap may share one.

#![forbid(unsafe_code)]

/// A temporary's size, and the first and last levels that use it.
#[derive(Clone, Copy, Debug)]
pub struct Life {
    pub size: u64,
    pub first: u32,
    pub last: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    pub arena: usize,
    pub offset: u64,
}

pub struct Layout {
    /// One for each life.
    pub spots: Vec<Spot>,
    /// The size of each arena.
    pub arenas: Vec<u64>,
}

/// Places the largest first, each in the lowest gap that is free for its whole life. No size is above `max_arena`.
pub fn plan(lives: &[Life], max_arena: u64) -> Layout {
    let mut order: Vec<usize> = (0..lives.len()).collect();
    order.sort_by_key(|&index| std::cmp::Reverse(lives[index].size));
    let mut layout = Layout { spots: vec![Spot::default(); lives.len()], arenas: Vec::new() };
    // Sorted by spot.
    let mut placed = Vec::<(Spot, Life)>::new();
    for index in order {
        let (life, mut spot) = (lives[index], Spot::default());
        for (taken, other) in placed.iter().filter(|(_, other)| other.first <= life.last && life.first <= other.last) {
            if (Spot { offset: spot.offset + life.size, ..spot }) <= *taken {
                break;
            }
            spot = spot.max(Spot { offset: taken.offset + other.size, ..*taken });
            if spot.offset + life.size > max_arena {
                spot = Spot { arena: spot.arena + 1, offset: 0 };
            }
        }
        placed.insert(placed.partition_point(|(taken, _)| *taken < spot), (spot, life));
        layout.spots[index] = spot;
        layout.arenas.resize(layout.arenas.len().max(spot.arena + 1), 0);
        layout.arenas[spot.arena] = layout.arenas[spot.arena].max(spot.offset + life.size);
    }
    layout
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_live_temporaries_share_a_byte_and_none_leaves_its_arena() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let max_arena = random.u64(20..200);
            let life = |_| {
                let first = random.u32(..20);
                Life { size: random.u64(1..=20), first, last: first + random.u32(..6) }
            };
            let lives: Vec<_> = (0..40).map(life).collect();
            let Layout { spots, arenas } = plan(&lives, max_arena);
            assert!(arenas.iter().all(|size| (1..=max_arena).contains(size)));
            for level in 0..26 {
                let mut taken: Vec<_> = arenas.iter().map(|&size| vec![false; size as usize]).collect();
                for (life, spot) in
                    lives.iter().zip(&spots).filter(|(life, _)| (life.first..=life.last).contains(&level))
                {
                    let bytes = &mut taken[spot.arena][spot.offset as usize..][..life.size as usize];
                    assert!(!bytes.contains(&true), "seed {seed}");
                    bytes.fill(true);
                }
            }
        }
    }

    #[test]
    fn a_chain_of_temporaries_needs_room_for_two() {
        let lives: Vec<_> = (0..100).map(|first| Life { size: 8, first, last: first + 1 }).collect();
        assert_eq!(plan(&lives, 1000).arenas, [16]);
    }
}
