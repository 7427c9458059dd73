use super::*;
use crate::reflect::outline::FOLDED_ID;

const SINGLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/fft/pass_f32.spv"));
const DOUBLE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/fft/pass_f64.spv"));

fn with_ids(words: &Words, named: &[(&str, u32)]) -> Vec<(u32, u32)> {
    let constants = Outline::new(words).unwrap().constants;
    let id = |name| constants.iter().find(|constant| constant.names.iter().any(|known| known == name)).unwrap().spec_id;
    named.iter().map(|&(name, value)| (id(name), value)).collect()
}

/// `tests/fft` checks the results of these kernels, but would not notice if they were not flattened.
#[test]
fn every_kind_of_pass_is_flattened_the_same_way_twice() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let words = Words::new([SINGLE, DOUBLE][seed as usize % 2]).unwrap();
        let stages = random.usize(1..=4);
        let radices: [u32; 4] = std::array::from_fn(|stage| match stage < stages {
            true => random.choice([2, 3, 4, 7, 8, 10, 13, 15, 16, 24, 30, 32]).unwrap(),
            false => 1,
        });
        let points: u32 = radices.iter().product();
        let threads = radices.map(|radix| (points / radix).div_ceil(32 / radix)).into_iter().max().unwrap();
        let mut named = vec![("THREADS", threads), ("LINES", random.u32(1..4))];
        named.extend(["RADIX_0", "RADIX_1", "RADIX_2", "RADIX_3"].into_iter().zip(radices));
        named.extend(["TURNS", "REPEATS"].map(|name| (name, random.u32(1..=2))));
        named.extend(["ORDER", "SOURCE_FORMAT", "TARGET_FORMAT"].map(|name| (name, random.u32(..3))));
        named.extend(
            ["STRIDED", "CHIRP_IN", "CHIRP_FILTER", "CHIRP_OUT", "RESPONSE", "SHORTCUT"]
                .map(|name| (name, random.u32(..2))),
        );
        let constants = [with_ids(&words, &named), vec![(FOLDED_ID, random.u32(..2))]].concat();

        let flat = flatten(&words, &constants).unwrap_or_else(|reason| panic!("{named:?}: {reason}"));
        assert!(flatten(&words, &constants).unwrap() == flat, "a driver's cache would miss");
        let flat = Words::new(bytemuck::cast_slice(&flat)).unwrap();
        let ops: HashSet<_> = flat.instructions().skip(flat.declarations().count()).map(|line| line.op).collect();
        assert!(ops.contains(&Op::Store));
        assert!(ops.is_disjoint(&[Op::LoopMerge, Op::FunctionCall, Op::Variable].into()));
    }
}

#[test]
fn it_gives_up_on_what_the_constants_do_not_decide_and_on_what_is_too_long() {
    let words = Words::new(SINGLE).unwrap();
    let reason = |named| flatten(&words, &with_ids(&words, named)).unwrap_err();
    assert_eq!(reason(&[("DIRECT", 1)]), "the constants do not decide when a loop ends");
    assert_eq!(reason(&[("RADIX_0", 64)]), "an index is past the end of its array");
    assert_eq!(reason(&[("REPEATS", u32::MAX)]), "it is too long");
}
