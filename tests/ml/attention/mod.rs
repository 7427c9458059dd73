mod case;
mod models;
pub mod reference;

use crate::{common, harness::*};
use case::Case;
use lapilli::ml::DType::{self, Bf16, F16, F32};
use lapilli::ml::{self, Attention, AttentionPlan, Tensor, TensorMut, f16};
use lapilli::{Error, Feature, Limit, Stream};

/// Runs a test for each prefill path that the device has, by taking away the features of the better ones.
fn on_every_path(test: impl Fn(&Stream) + Sync) {
    static SHARED_EXCHANGE: Shared = Shared::new(|builder| builder.without(Feature::CooperativeMatrix2));
    on_the_device(|stream| {
        let others = [(Feature::CooperativeMatrix2, &SHARED_EXCHANGE), (Feature::CooperativeMatrix, &WITHOUT_MATRICES)];
        let differs = |feature| stream.device().caps().has(feature) && !is_software(stream);
        std::thread::scope(|scope| {
            for (_, device) in others.into_iter().filter(|&(feature, _)| differs(feature)) {
                scope.spawn(|| device.run(&test));
            }
            test(stream);
        });
    });
}

/// Checks cases on every path. A software device takes its cooperative matrices only when told to, and compiles each
/// of their matmuls for a long time, so it is given small blocks.
fn check_on_every_path(cases: &[Case]) {
    on_every_path(|stream| {
        let small = AttentionPlan::all().find(|plan| plan.to_string().starts_with("subgroup(4,32,16)"));
        let is_told = is_software(stream) && stream.device().caps().has(Feature::CooperativeMatrix);
        for case in cases {
            case.check(stream);
            if is_told {
                Case { plan: Some(small.unwrap()), ..*case }.check(stream);
            }
        }
    });
}

/// A token of SmolLM2-135M.
fn token(length: usize, capacity: usize) -> Case {
    Case { length: Some(length), is_interleaved: true, ..Case::new([1, 9, 1], 3, capacity, 64) }
}

/// Runs cases on a few threads, since most of the time goes to compiling their pipelines.
fn in_parallel<T: Sync>(cases: &[T], check: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| {
        for some in cases.chunks(cases.len().div_ceil(8)) {
            scope.spawn(|| some.iter().for_each(&check));
        }
    });
}

#[test]
fn the_reference_gives_known_values() {
    let (ln_3, masked) = (3f64.ln(), f64::NEG_INFINITY);
    let rows = [
        reference::row([(0.0, 0.0, [4.0]), (ln_3, 0.0, [8.0]), (9.0, masked, [f64::NAN])], None, 1),
        reference::row([(0.0, ln_3, [4.0]), (1e9, 0.0, [8.0])], Some(ln_3), 1),
        reference::row([(1.0, masked, [4.0])], None, 1),
    ];
    assert_close(&[7.0f32, 6.0, 0.0], &rows.concat(), 1e-12, 0.0, "weights of 1:3, equal ones, and none");
}

#[test]
fn decoding_takes_any_length_whatever_lies_past_it() {
    // The weak device merges in a dispatch of its own.
    on_a_full_and_a_weak_device(|stream| {
        for (length, capacity) in
            [(0, 0), (0, 3000), (1, 1), (37, 200), (300, 300), (5, 3000), (700, 3000), (2999, 3000)]
        {
            token(length, capacity).check(stream);
        }
        Case { is_in_place: true, ..token(1500, 1500) }.check(stream);
    });
}

#[test]
fn decoding_takes_several_rows_with_masks_and_a_soft_cap() {
    // On the weak device, rows share a workgroup even in so small a problem.
    on_a_full_and_a_weak_device(|stream| {
        for (length, capacity) in [(3, 40), (600, 610)] {
            let case = Case { length: Some(length), is_causal: true, ..Case::new([2, 6, 5], 2, capacity, 72) };
            Case { mask: Some((F16, [2, 1, 5])), soft_cap: Some(5.0), sizes: [72, 40], ..case }.check(stream);
        }
    });
}

#[test]
fn decoding_takes_every_type_and_size_at_any_offset() {
    on_the_device(|stream| {
        let cases = [([Bf16, Bf16, F16], [19, 7], 1), ([F16, F32, Bf16], [256, 256], 0)];
        in_parallel(&cases, |&(dtypes, sizes, gap)| {
            for capacity in [45, 700] {
                Case { dtypes, sizes, gap, cache: [1, 2, capacity], ..Case::new([2, 4, 1], 0, 0, 0) }.check(stream);
            }
        });
    });
}

#[test]
fn a_cache_of_a_million_keys_is_read_whole() {
    on_the_device(|stream| Case { scale: Some(0.01), ..Case::new([1, 1, 1], 1, 1_000_000, 8) }.check(stream));
}

#[test]
fn prefill_is_causal_up_to_any_length_whatever_lies_past_it() {
    let base = Case { is_causal: true, dtypes: [F16; 3], sizes: [16, 8], ..Case::new([1, 2, 150], 1, 400, 0) };
    check_on_every_path(&[
        base,
        Case { length: Some(0), ..base },
        Case { length: Some(90), ..base },
        Case { length: Some(333), ..base },
        Case { extent: [2, 10, 17], cache: [1, 5, 70], is_causal: false, is_interleaved: true, ..base },
        Case { cache: [1, 1, 0], ..base },
        Case { scale: Some(0.0), gap: 8, cache: [1, 1, 160], ..base },
    ]);
}

#[test]
fn prefill_adds_masks_that_broadcast_after_a_soft_cap() {
    let base = Case { soft_cap: Some(5.0), is_interleaved: true, ..Case::new([2, 2, 140], 1, 392, 8) };
    let masked = |outer| Case { mask: Some((F16, outer)), ..base };
    check_on_every_path(&[
        masked([1, 1, 140]),
        masked([2, 2, 140]),
        masked([2, 1, 1]),
        Case { length: Some(301), is_causal: true, is_in_place: true, ..masked([1, 2, 140]) },
    ]);
}

#[test]
fn prefill_takes_odd_sizes_at_any_offset() {
    let case = Case { dtypes: [Bf16, F16, Bf16], sizes: [7, 11], gap: 1, ..Case::new([1, 3, 33], 3, 301, 0) };
    check_on_every_path(&[Case { mask: Some((F32, [1, 3, 33])), ..case }]);
}

#[test]
fn prefill_takes_large_heads_and_every_type_of_cache() {
    on_every_path(|stream| {
        let case = |dtypes, sizes| Case { dtypes, sizes, is_causal: true, ..Case::new([1, 2, 70], 1, 201, 0) };
        // The most loop iterations that lavapipe is given.
        let mut cases = vec![Case { extent: [1, 1, 17], cache: [1, 1, 8192], ..case([F32, Bf16, F32], [256; 2]) }];
        // These are for the cooperative paths.
        if !is_software(stream) && stream.device().caps().has(Feature::CooperativeMatrix) {
            cases.extend([40, 64, 256].map(|size| case([F32, F16, F32], [size; 2])));
            cases.extend([case([F16; 3], [192, 128]), case([Bf16; 3], [64; 2]), case([F32; 3], [64; 2])]);
        }
        in_parallel(&cases, |case| case.check(stream));
    });
}

#[test]
fn every_plan_that_suits_the_device_gives_the_same_result() {
    on_the_device(|stream| {
        // lavapipe takes just one, since it compiles slowly.
        let mut plans: Vec<_> = AttentionPlan::all().collect();
        plans.retain(|plan| !is_software(stream) || plan.to_string().starts_with("decode(128,"));
        in_parallel(&plans, |&plan| {
            let name = plan.to_string();
            let base = Case::new([1, 2, if name.starts_with("decode") { 2 } else { 140 }], 1, 601, 128);
            if let Err(error) = (Case { plan: Some(plan), is_causal: true, dtypes: [F16; 3], ..base }).try_check(stream)
            {
                let suits_all = name.starts_with("plain") || name.starts_with("decode(128,");
                assert!(!suits_all && error.to_string().contains("does not suit"), "{name}: {error}");
            }
        });
    });
}

#[test]
fn tensors_larger_than_a_binding_are_split() {
    on_a_cramped_device(|stream| {
        for length in [0, 3, 199] {
            token(length, 200).check(stream);
        }
        let base = Case { is_causal: true, mask: Some((F16, [2, 1, 150])), ..Case::new([2, 4, 150], 2, 400, 8) };
        base.check(stream);
        Case { is_interleaved: true, length: Some(355), ..base }.check(stream);
        // A head of this cache does not bind.
        Case { extent: [1, 4, 18], cache: [1, 2, 1100], mask: Some((F16, [1, 1, 18])), ..base }.check(stream);
    });
}

#[test]
fn a_length_past_the_cache_gives_nan_and_a_huge_score_does_not() {
    on_every_path(|stream| {
        for (rows, capacity) in [(1, 3000), (20, 100)] {
            let (ones, mut cache) = (stream.upload(&vec![f16::ONE; rows * 16]).unwrap(), vec![f16::ONE; capacity * 16]);
            cache[77 * 16..][..16].fill(f16::from_f32(2.0));
            let (cache, mut out) = (stream.upload(&cache).unwrap(), stream.zeros::<f16>(rows * 8).unwrap());
            for length in [capacity as u32, capacity as u32 + 1, u32::MAX] {
                let (on_device, keys) =
                    (stream.upload(&[length]).unwrap(), Tensor::new(&cache, &[capacity, 16]).unwrap());
                let (query, values) = (Tensor::new(&ones, &[rows, 16]).unwrap(), keys.slice(1, 0..8).unwrap());
                let (target, options) = (TensorMut::new(&mut out, &[rows, 8]).unwrap(), Attention::new().scale(1e3));
                stream.finish().unwrap();
                ml::attention(stream, query, keys, values, target, options.length(&on_device)).unwrap();
                let is_right =
                    |x: &f16| if length as usize == capacity { (x.to_f32() - 2.0).abs() < 4e-3 } else { x.is_nan() };
                assert!(stream.to_vec(&out).unwrap().iter().all(is_right), "{rows} rows and the length {length}");
            }
        }
    });
}

#[test]
fn one_graph_serves_every_length_with_no_barrier_of_its_own_and_the_same_bits_each_time() {
    on_the_device(|stream| {
        let (mut rng, capacity, layers) = (fastrand::Rng::with_seed(1), 4096, 3);
        let cache = stream.upload(&random::<f16>(&mut rng, capacity * 3 * 64, 1.0)).unwrap();
        let cache = Tensor::new(&cache, &[capacity, 3, 64]).unwrap().transpose(0, 1).unwrap();
        let (start, mut length) =
            (stream.upload(&random::<f32>(&mut rng, 9 * 64, 4.0)).unwrap(), stream.zeros(1).unwrap());
        let (mut heads, shared_length) = (stream.zeros::<f32>(9 * 64).unwrap(), length.share());
        let heads = heads.view_mut();
        let run = |stream: &Stream| {
            let (both, options) = (TensorMut::new(heads, &[9, 1, 64])?, Attention::new().length(&shared_length));
            stream.copy(&start, heads)?;
            (0..layers).try_for_each(|_| ml::attention(stream, both, cache, cache, both, options))
        };
        let graph = stream.record(run).unwrap();
        let caps = stream.device().caps();
        let hands_over =
            caps.has(Feature::MemoryModel) && !caps.entry().needs(lapilli::Workaround::NoWorkgroupHandover);
        let merges = if hands_over { 0 } else { layers };
        assert_eq!(graph.barrier_count(), layers + merges);

        for used in [1, 600, 4096] {
            stream.write(&[used], &mut length).unwrap();
            run(stream).unwrap();
            let eager = stream.to_vec(heads).unwrap();
            for _ in 0..if is_software(stream) { 2 } else { 200 } {
                stream.replay(&graph).unwrap();
                assert_eq!(stream.to_vec(heads).unwrap(), eager, "{used} keys");
            }
        }
    });
}

#[test]
fn bad_arguments_are_named() {
    on_the_device(|stream| {
        let (mut memory, lengths) = (stream.zeros::<u8>(1 << 16).unwrap(), stream.zeros::<u32>(2).unwrap());
        let (inputs, outputs) = memory.view_mut().split_at(1 << 15).unwrap();
        let bytes =
            |dtype: DType, shape: &[usize]| ..shape.iter().product::<usize>() / dtype.block_len() * dtype.block_bytes();
        let typed = |dtype, shape: &[usize]| {
            Tensor::from_bytes(inputs.slice(bytes(dtype, shape)).unwrap(), dtype, shape).unwrap()
        };
        let of = |shape: &[usize]| typed(F32, shape);
        let out = TensorMut::from_bytes(outputs.slice(bytes(F32, &[4, 3, 8])).unwrap(), F32, &[4, 3, 8]).unwrap();
        let (query, cache, plain) = (of(&[4, 3, 8]), of(&[2, 5, 8]), Attention::new());
        let written = out.view().reshape(&[2, 6, 8]).unwrap();
        let huge = of(&[2, 1, 8]).broadcast_to(&[2, 1 << 31, 8]).unwrap();
        let refusals = [
            ([typed(DType::U32, &[4, 3, 8]), cache, cache], plain, "`query` is U32"),
            ([query, cache, typed(DType::U32, &[2, 5, 8])], plain, "`values` is U32"),
            ([query, typed(DType::Mxfp4, &[2, 5, 32]), cache], plain, "`keys` is Mxfp4"),
            ([query, of(&[2, 8, 5]).transpose(1, 2).unwrap(), cache], plain, "last axis of `keys`"),
            ([query, of(&[2, 5, 7]), cache], plain, "`keys` has the shape"),
            ([query, of(&[2, 2, 5, 8]), cache], plain, "`keys` has the shape"),
            ([query, cache, of(&[2, 4, 8])], plain, "`values` has the shape"),
            ([query, cache, of(&[2, 5, 4])], plain, "`out` has the shape"),
            ([query, of(&[3, 5, 8]), of(&[3, 5, 8])], plain, "cannot share 3"),
            ([query, of(&[0, 5, 8]), of(&[0, 5, 8])], plain, "cannot share 0"),
            ([of(&[4, 3, 577]), of(&[2, 5, 577]), cache], plain, "head size of `keys` is 577"),
            ([query, written, of(&[2, 6, 8])], plain, "`keys` overlaps"),
            ([query, huge, huge], plain, "2147483648 keys"),
            ([query, cache, cache], plain.mask(of(&[3, 4])), "4 columns for 5 keys"),
            ([query, cache, cache], plain.mask(of(&[2, 5])), "`mask` has the shape"),
            ([query, cache, cache], plain.length(&lengths), "`length` has 2"),
            ([query, cache, cache], plain.scale(f32::NAN), "scale"),
            ([query, cache, cache], plain.scale(-1.0), "scale"),
            ([query, cache, cache], plain.soft_cap(0.0), "soft cap"),
            ([query, cache, cache], plain.sinks(of(&[3])), "`sinks` has the shape [3]"),
            ([query, cache, cache], plain.sinks(typed(DType::U32, &[4])), "`sinks` is U32"),
            ([query, cache, cache], plain.alibi(8.0), "needs a mask"),
            ([query, cache, cache], plain.mask(of(&[5])).alibi(f32::NAN), "maximum bias"),
        ];
        for ([query, keys, values], options, cause) in refusals {
            assert_invalid(ml::attention(stream, query, keys, values, out, options), cause);
        }
        ml::attention(stream, of(&[4, 0, 8]), cache, cache, out.slice(1, 0..0).unwrap(), plain).unwrap();
    });

    let tiny = common::device_with(|builder| builder.limit(Limit::StorageBufferRange, 1024));
    let (x, mut out) = (tiny.stream().zeros::<f32>(256).unwrap(), tiny.stream().zeros::<f32>(256).unwrap());
    assert!(matches!(ml::attention(&tiny.stream(), &x, &x, &x, &mut out, Attention::new()), Err(Error::Limit { .. })));
}
