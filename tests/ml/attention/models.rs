//! What particular models need: sinks, ALiBi, quantized caches and wide heads.
//!
//! lavapipe takes seconds to compile each case, so by default it runs the first few of a list, which combine features.

use super::case::{Case, Values};
use super::{check_on_every_path, on_every_path, token};
use crate::harness::*;
use lapilli::ml::AttentionPlan;
use lapilli::ml::DType::{self, Bf16, F16, F32, Iq4Nl, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0};
use lapilli::{Feature, Stream};

/// Four heads take a geometric series of slopes, and the other two lie between its first terms.
const SIX_SLOPES: &[f64] = &[2.0, 4.0, 6.0, 8.0, 1.0, 3.0];

/// Types of keys and of values. The first three pairs have every quantized format.
const CACHE_TYPES: [(DType, DType); 9] = [
    (Q8_0, Q5_1),
    (Iq4Nl, Q4_0),
    (Q5_0, Q4_1),
    (Q8_0, Q8_0),
    (Q4_0, Iq4Nl),
    (Q4_1, Q5_0),
    (Q5_1, F16),
    (F16, Q8_0),
    (Bf16, F32),
];

impl Case {
    fn with_cache_of(self, (keys, values): (DType, DType)) -> Self {
        Self { dtypes: [F32, keys, F32], values: Values::Of(values), ..self }
    }

    fn with_sinks_and_alibi(self) -> Self {
        let [batch, _, rows] = self.extent;
        let mask = Some((F16, [1, 1, rows]));
        Self { extent: [batch, 6, rows], sinks: Some(F32), mask, alibi: Some(SIX_SLOPES), ..self }
    }
}

/// Checks the first `sample` cases, or else all.
fn check(stream: &Stream, sample: usize, cases: impl IntoIterator<Item = Case>) {
    let count = if is_sampling(stream) { sample } else { usize::MAX };
    in_parallel(stream, cases.into_iter().take(count), |case| case.check(stream));
}

fn prompt() -> Case {
    Case { length: Some(135), is_causal: true, ..Case::new([1, 2, 35], 2, 150, 32) }
}

/// DeepSeek's MLA, with fewer heads.
fn mla(rows: usize, length: usize) -> Case {
    let case = Case { sizes: [576, 512], values: Values::InKeys, ..Case::new([1, 5, rows], 1, length + 9, 0) };
    Case { length: Some(length), is_causal: true, ..case }
}

fn wide_heads(rows: usize, length: usize) -> [Case; 6] {
    let mla = mla(rows, length);
    let apart = |sizes| Case { sizes, values: Values::Alike, ..mla };
    [
        mla,
        Case { dtypes: [F32, Q8_0, F16], ..mla },
        Case { sizes: [320, 256], sinks: Some(F32), ..mla },
        Case { gap: 1, ..apart([257, 575]) },
        Case { is_in_place: true, mask: Some((F16, [1, 1, rows])), ..apart([512, 512]) },
        Case { dtypes: [Bf16; 3], ..apart([576, 576]) },
    ]
}

#[test]
fn decoding_takes_sinks_and_alibi_whether_or_not_it_splits_the_cache() {
    let lengths = [0, 9, 1300].map(|length| Case { sinks: Some(F32), ..token(length, 1400) });
    on_the_device(|stream| check(stream, 3, lengths));
    on_a_full_and_a_weak_device(|stream| {
        let rows = Case { soft_cap: Some(5.0), gap: 1, ..Case::new([2, 6, 3], 2, 300, 16) }.with_sinks_and_alibi();
        check(stream, 0, lengths.into_iter().chain([Case { sinks: Some(F16), ..rows }]));
    });
}

#[test]
fn decoding_reads_keys_and_values_of_any_two_types() {
    on_the_device(|stream| {
        // Rows of an odd number of blocks start at both halves of a word.
        let short = Case { sizes: [96, 32], gap: 2, ..token(37, 40) };
        let long = Case { sizes: [128, 64], gap: 1, ..token(411, 500) };
        check(stream, 2, CACHE_TYPES[1..].iter().map(|&types| short.with_cache_of(types)));
        check(stream, 0, CACHE_TYPES.map(|types| long.with_cache_of(types)));
    });
}

#[test]
fn prefill_takes_sinks_alibi_and_any_two_types() {
    let all = prompt().with_sinks_and_alibi().with_cache_of((Iq4Nl, Q8_0));
    // Some rows of the second see no key.
    let cases = [all, Case { length: Some(20), ..all }, Case { sinks: Some(Bf16), sizes: [8; 2], ..prompt() }];
    on_the_device(|stream| {
        if is_sampling(stream) {
            check(stream, 2, cases)
        } else {
            check_on_every_path(&cases)
        }
        check(stream, 0, CACHE_TYPES.map(|types| Case { gap: 1, sizes: [96, 64], ..prompt() }.with_cache_of(types)));
    });
}

#[test]
fn decoding_takes_wide_heads() {
    on_the_device(|stream| check(stream, 1, [mla(1, 70)]));
    on_a_full_and_a_weak_device(|stream| check(stream, 0, wide_heads(1, 300).into_iter().chain(wide_heads(2, 7))));
}

#[test]
fn prefill_takes_wide_heads() {
    // The most loop iterations that lavapipe is given.
    let longest = Case { extent: [1, 1, 17], sizes: [576; 2], ..mla(0, 2721) };
    on_every_path(|stream| check(stream, 1, wide_heads(35, 70).into_iter().chain([longest])));
}

#[test]
fn subgroups_that_split_a_head_agree_on_its_softmax() {
    on_the_device(|stream| {
        // The heads are narrow, since lavapipe compiles the cooperative matmuls of a wide one for too long.
        let named = |name| AttentionPlan::all().find(|plan| plan.to_string() == name).unwrap();
        let [plan, fewer_rows, for_xe2] =
            ["subgroup(8,32,16)", "subgroup(4,16,16)", "subgroup(16,32,16)"].map(named).map(Some);
        let base = Case { plan, dtypes: [F16; 3], sizes: [32, 24], ..mla(35, 150) };
        let apart = Case { plan: fewer_rows, sizes: [24, 40], values: Values::Alike, ..base };
        if stream.device().caps().matrix_shapes().iter().any(|shape| shape.m == 8) {
            check(stream, 1, [Case { plan: for_xe2, ..apart }]);
        }
        if stream.device().caps().has(Feature::CooperativeMatrix) {
            check(
                stream,
                1,
                [base.with_sinks_and_alibi(), apart, Case { plan, ..prompt().with_cache_of((Q8_0, Q4_0)) }],
            );
        }
    });
}

#[test]
fn each_part_of_a_split_call_gets_its_own_sinks_slopes_and_blocks() {
    on_a_cramped_device(|stream| {
        let cases = [
            token(299, 300).with_sinks_and_alibi().with_cache_of(CACHE_TYPES[0]),
            Case { extent: [1, 6, 150], sizes: [8; 2], ..prompt() }.with_sinks_and_alibi(),
            Case { values: Values::Alike, sizes: [8, 300], ..mla(1, 60) },
            mla(2, 40),
        ];
        check(stream, 1, cases);
    });
}
