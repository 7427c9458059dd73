//! When a program records, what it keeps, and the cache of programs.

use crate::common;
use crate::harness::on_the_device;
use lapilli::ml::{self, CustomOp, DType, Op, OwnedTensor, Program, ProgramCache, Tensor, TensorMut, TensorType};
use lapilli::{Device, Result, Stream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// Doubles its input, and counts how often it is asked to.
#[derive(Debug, Default)]
struct Twice(AtomicUsize);

// SAFETY: the addition writes every element.
unsafe impl CustomOp for Twice {
    fn name(&self) -> &str {
        "Twice"
    }

    fn check(&self, _: &Device, inputs: &[TensorType]) -> Result<Vec<TensorType>> {
        Ok(inputs.to_vec())
    }

    fn run(&self, stream: &Stream, inputs: &[Tensor], outputs: &[TensorMut]) -> Result<()> {
        assert!(inputs[0].is_contiguous());
        self.0.fetch_add(1, Relaxed);
        ml::add(stream, inputs[0], inputs[0], outputs[0])
    }
}

/// Four times a vector, through a temporary.
fn quadruple(stream: &Stream, len: usize, twice: &Arc<Twice>) -> Result<Program> {
    let p = Program::builder(stream.device());
    p.label("first");
    let half = p.apply(Op::Custom(twice.clone()), [p.input(DType::F32, &[len])?])?;
    p.label("second");
    let whole = p.apply(Op::Custom(twice.clone()), [half])?;
    p.compile(stream, &[whole])
}

#[test]
fn tensors_that_come_back_are_replayed_and_others_are_not_recorded() {
    on_the_device(|stream| {
        let twice = Arc::default();
        let (program, mut x) = (quadruple(stream, 1, &twice).unwrap(), stream.zeros::<f32>(1).unwrap());
        let mut outputs = [(); 3].map(|()| stream.zeros::<f32>(1).unwrap());
        let calls = [0, 0, 0, 1, 0, 1, 1, 2, 1, 0].iter().zip(1..).map(|(&output, value): (_, u8)| {
            stream.write(&[f32::from(value)], &mut x).unwrap();
            twice.0.store(0, Relaxed);
            program.run(stream, &[(&x).into()], &[(&mut outputs[output]).into()]).unwrap();
            assert_eq!(stream.to_vec(&outputs[output]).unwrap(), [4.0 * f32::from(value)]);
            twice.0.load(Relaxed)
        });
        assert_eq!(Vec::from_iter(calls), [2, 2, 0, 2, 0, 2, 0, 2, 0, 2]);
    });
}

#[test]
fn a_mutable_input_is_read_and_then_written_in_each_run() {
    on_the_device(|stream| {
        let p = Program::builder(stream.device());
        let (state, x) = (p.mutable_input(DType::F32, &[2]).unwrap(), p.input(DType::F32, &[2]).unwrap());
        // The addition that reads this square comes after the state is overwritten, and must not take the square with
        // it.
        let square = p.mul(state, state).unwrap();
        p.assign(state, p.apply(Op::Cumsum(ml::Cumsum::new(0)), [x]).unwrap()).unwrap();
        let sum = p.add(square, state).unwrap();
        let program = p.compile(stream, &[sum]).unwrap();

        let (x, mut sum) = (stream.upload(&[1.0f32, 2.0]).unwrap(), stream.zeros::<f32>(2).unwrap());
        let mut state = stream.upload(&[4.0f32, 5.0]).unwrap();
        for expected in [[17.0, 28.0], [2.0, 12.0], [2.0, 12.0]] {
            program.run(stream, &[(&x).into()], &[(&mut state).into(), (&mut sum).into()]).unwrap();
            assert_eq!(stream.to_vec(&sum).unwrap(), expected);
        }
    });
}

#[test]
fn threads_run_one_program_at_once() {
    on_the_device(|stream| {
        let program = &quadruple(stream, 100, &Arc::default()).unwrap();
        std::thread::scope(|scope| {
            for value in [1.0f32, 2.0, 3.0] {
                scope.spawn(move || {
                    let (x, mut y) = (stream.upload(&[value; 100]).unwrap(), stream.zeros::<f32>(100).unwrap());
                    for _ in 0..20 {
                        program.run(stream, &[(&x).into()], &[(&mut y).into()]).unwrap();
                        assert_eq!(stream.to_vec(&y).unwrap(), [4.0 * value; 100]);
                    }
                });
            }
        });
    });
}

#[test]
fn a_long_program_keeps_few_temporaries_alive() {
    on_the_device(|stream| {
        let (p, twice) = (Program::builder(stream.device()), Op::Custom(Arc::<Twice>::default()));
        let x = p.input(DType::F32, &[1 << 16]).unwrap();
        let last = (0..100).try_fold(x, |x, _| p.apply(twice.clone(), [x])).unwrap();
        let program = p.compile(stream, &[last]).unwrap();
        let (x, mut y) = (stream.zeros::<f32>(1 << 16).unwrap(), stream.zeros::<f32>(1 << 16).unwrap());
        let graph = stream.record(|stream| program.run(stream, &[(&x).into()], &[(&mut y).into()])).unwrap();
        assert_eq!(graph.temporary_bytes(), (2 * 4) << 16);
    });
}

#[test]
fn the_cache_bounds_its_programs_and_their_memory() {
    let device = common::device();
    let (stream, twice, cache) = (device.stream(), Arc::<Twice>::default(), ProgramCache::new());
    let get = |len| cache.get_or_compile(len, || quadruple(&stream, len, &twice)).unwrap();
    // Once it is recorded, each of these keeps a temporary, an input and an output of 16 MiB alive.
    let lens = (1 << 22)..(1 << 22) + 5;
    let mut tensors = [(); 2].map(|()| OwnedTensor::zeros(&stream, DType::F32, &[lens.end]).unwrap());
    let programs: Vec<_> = lens.clone().map(|len| Arc::downgrade(&get(len))).collect();
    let mut count_replays = || {
        let is_replayed = |&len: &usize| {
            let ([x, y], program, calls) = (&mut tensors, get(len), twice.0.load(Relaxed));
            let (x, y) = (x.view().slice(0, ..len).unwrap(), y.view_mut().slice(0, ..len).unwrap());
            program.run(&stream, &[x], &[y]).unwrap();
            twice.0.load(Relaxed) == calls
        };
        lens.clone().filter(is_replayed).count()
    };
    // Programs that take turns are never compiled again, and the three that fit keep their recordings.
    assert_eq!([(); 4].map(|()| count_replays()), [0, 0, 3, 3]);
    assert!(programs.iter().all(|program| program.strong_count() == 1));

    let (first, shared) = (Arc::downgrade(&get(1)), get(2));
    for key in 10..5000 {
        cache.get_or_compile(key, || Ok::<_, ()>(shared.clone())).unwrap();
    }
    assert_eq!(first.strong_count(), 0);
}

/// ggml may cut one model into hundreds of graphs, which then take turns.
#[test]
fn hundreds_of_small_programs_are_each_recorded_once() {
    let (stream, twice, cache) = (common::device().stream(), Arc::<Twice>::default(), ProgramCache::new());
    let [x, mut y] = [(); 2].map(|()| OwnedTensor::zeros(&stream, DType::F32, &[4]).unwrap());
    let round = |_| {
        let calls = twice.0.load(Relaxed);
        for key in 0..300 {
            let program = cache.get_or_compile(key, || quadruple(&stream, 4, &twice)).unwrap();
            program.run(&stream, &[x.view()], &[y.view_mut()]).unwrap();
        }
        twice.0.load(Relaxed) == calls
    };
    assert_eq!([(); 4].map(round), [false, false, true, true]);
}

#[test]
fn the_cache_drops_an_idle_program_whose_folded_constants_do_not_fit() {
    let (stream, cache) = (common::device().stream(), ProgramCache::new());
    // Each program keeps its own square of this, so two idle ones fit in the cache's 64 MiB, and three do not.
    const LEN: usize = 6 << 20;
    let constant = OwnedTensor::zeros(&stream, DType::F32, &[LEN]).unwrap();
    let compile = || {
        let p = Program::builder(stream.device());
        let (x, constant) = (p.input(DType::F32, &[LEN])?, p.constant(&constant)?);
        let y = p.add(x, p.mul(constant, constant)?)?;
        p.compile(&stream, &[y])
    };
    let programs = [0, 1, 2, 3, 4].map(|key| Arc::downgrade(&cache.get_or_compile(key, compile).unwrap()));
    assert_eq!(programs.map(|program| program.strong_count()), [0, 1, 1, 1, 1]);
}

/// Runs several programs from a cache, as a loop would run its body.
#[derive(Debug)]
struct Nested(Weak<ProgramCache<usize>>);

// SAFETY: each inner program writes every element.
unsafe impl CustomOp for Nested {
    fn name(&self) -> &str {
        "Nested"
    }

    fn check(&self, _: &Device, inputs: &[TensorType]) -> Result<Vec<TensorType>> {
        Ok(inputs.to_vec())
    }

    fn run(&self, stream: &Stream, inputs: &[Tensor], outputs: &[TensorMut]) -> Result<()> {
        let (cache, plain) = (self.0.upgrade().unwrap(), stream.device().stream());
        (1..4).try_for_each(|key| {
            cache.get_or_compile(key, || quadruple(&plain, 4, &Arc::default()))?.run(stream, inputs, outputs)
        })
    }
}

#[test]
fn an_operation_may_use_the_cache_that_holds_its_program() {
    let (stream, cache) = (common::device().stream(), Arc::new(ProgramCache::new()));
    let compile = || {
        let p = Program::builder(stream.device());
        let y = p.apply(Op::Custom(Arc::new(Nested(Arc::downgrade(&cache)))), [p.input(DType::F32, &[4])?])?;
        p.compile(&stream, &[y])
    };
    let x = OwnedTensor::upload(&stream, &[1.0f32; 4], &[4]).unwrap();
    let mut y = OwnedTensor::zeros(&stream, DType::F32, &[4]).unwrap();
    for _ in 0..3 {
        cache.get_or_compile(0, compile).unwrap().run(&stream, &[x.view()], &[y.view_mut()]).unwrap();
    }
    assert_eq!(y.to_vec::<f32>(&stream).unwrap(), [4.0; 4]);
}

#[cfg(feature = "profile")]
#[test]
fn labels_reach_the_profile() {
    let device = common::device();
    let (stream, program) = (device.stream(), quadruple(&device.stream(), 4, &Arc::default()).unwrap());
    let (x, mut y) = (stream.zeros::<f32>(4).unwrap(), stream.zeros::<f32>(4).unwrap());
    for _ in 0..3 {
        let profiler = device.profile().unwrap();
        program.run(&stream, &[(&x).into()], &[(&mut y).into()]).unwrap();
        let text = profiler.finish().unwrap().to_string();
        assert!(text.contains("first") && text.contains("second"), "{text}");
    }
}

#[test]
fn a_program_with_made_up_weights_compiles_the_real_ones_kernels_and_submits_nothing() {
    // It has a folded constant, a scalar, and filters that a batch norm is folded into.
    let build = |stream: &Stream| {
        let p = Program::builder(stream.device());
        let weight = |shape: &[usize]| p.constant(&OwnedTensor::zeros(stream, DType::F32, shape)?);
        let x = p.apply(Op::Conv(ml::Conv::new()), [p.input(DType::F32, &[1, 8, 6, 6])?, weight(&[8, 8, 3, 3])?])?;
        let variance = p.add(weight(&[8])?, p.scalar(1.0f32))?;
        let norm = Op::BatchNorm { epsilon: 1e-5, activation: ml::Activation::Relu };
        let y = p.apply(Op::Softmax { scale: 1.0 }, [p.apply(norm, [x, weight(&[8])?, variance])?])?;
        p.compile(stream, &[y])
    };
    // A device of its own, since other tests submit work to the shared one.
    let device = common::device();
    let stream = device.stream();
    let before = stream.flush().unwrap();
    let compiled = stream.compile(|stream| build(stream).map(drop)).unwrap();
    assert_eq!(format!("{:?}", stream.flush().unwrap()), format!("{before:?}"), "something was submitted");
    assert_eq!(device.memory().in_use, 0);

    let program = build(&stream).unwrap();
    let launched = program.kernels().unwrap();
    assert_eq!(program.step_count(), 2, "{program}");
    assert!(launched.len() >= 2 && launched.iter().all(|kernel| compiled.contains(kernel)), "{launched:?}");
    assert!(stream.record(|stream| build(stream).map(drop)).is_err());
}
