//! Scaling, overlap, graphs, and what is refused.

use crate::common::assert_invalid;
use crate::harness::{C32, Rig, assert_close};
use crate::reference::{self, random, widen};
use lapilli::fft::{Algorithm, Scaling};
use lapilli::{Error, Limit};

#[test]
fn each_scaling_divides_as_numpys_norm_does() {
    let Rig { planner, stream, .. } = &Rig::new();
    let (ones, mut out) = (stream.upload(&[C32::ONE; 4]).unwrap(), stream.zeros::<C32>(4).unwrap());
    for (scaling, there, back) in [
        (Scaling::Backward, 4.0, 1.0),
        (Scaling::Ortho, 2.0, 2.0),
        (Scaling::Forward, 1.0, 4.0),
        (Scaling::None, 4.0, 4.0),
    ] {
        let plan = planner.builder::<C32>(&[2, 2]).scaling(scaling).build().unwrap();
        plan.forward(stream, &ones, &mut out).unwrap();
        assert_eq!(stream.to_vec(&out).unwrap(), [there, 0.0, 0.0, 0.0].map(C32::from), "{scaling:?}");
        plan.inverse(stream, &ones, &mut out).unwrap();
        assert_eq!(stream.to_vec(&out).unwrap(), [back, 0.0, 0.0, 0.0].map(C32::from), "{scaling:?}");
    }
}

#[test]
fn a_real_transform_may_overwrite_its_input() {
    let Rig { planner, stream, .. } = &Rig::new();
    let (plan, signals) = (planner.plan::<f32>(&[8]).unwrap(), random::<f32>(1, 8 * 1000));
    let mut buffer = stream.zeros::<C32>(5 * 1000).unwrap();
    let spectra = buffer.view_mut();
    let reals = spectra.cast::<f32>().unwrap().slice(..signals.len()).unwrap();
    stream.write(&signals, reals).unwrap();
    plan.forward(stream, reals, spectra).unwrap();
    assert_close(&stream.to_vec(spectra).unwrap(), &reference::forward(&signals, &[8]), "forward");
    plan.inverse(stream, spectra, reals).unwrap();
    assert_close(&stream.to_vec(reals).unwrap(), &widen(&signals), "and back");
}

#[test]
fn a_plan_made_while_recording_runs_in_the_graph_and_outlives_it() {
    let Rig { planner, stream, .. } = &Rig::new();
    let (mut input, mut output) = (stream.zeros::<C32>(34).unwrap(), stream.zeros::<C32>(34).unwrap());
    let plan = || planner.builder::<C32>(&[17]).algorithm(Algorithm::Radix8).build();
    let graph = stream.record(|recording| plan()?.forward(recording, &input, &mut output)).unwrap();
    assert!(graph.temporary_bytes() > 0);
    for seed in 0..2 {
        let signals = random::<C32>(seed, 34);
        stream.write(&signals, &mut input).unwrap();
        stream.replay(&graph).unwrap();
        assert_close(&stream.to_vec(&output).unwrap(), &reference::forward(&signals, &[17]), "replayed");
    }
    drop(graph);
    let both = output.view_mut();
    plan().unwrap().inverse(stream, both, both).unwrap();
    assert_close(&stream.to_vec(both).unwrap(), &widen(&random::<C32>(1, 34)), "and back");
}

#[test]
fn a_shape_that_cannot_be_planned_is_an_error_that_says_why() {
    let Rig { planner, .. } = &Rig::with(|builder| builder.limit(Limit::StorageBufferRange, 1 << 20));
    assert_invalid(planner.plan::<C32>(&[]), "no axis");
    assert_invalid(planner.plan::<f32>(&[4, 0]), "no points");
    assert_invalid(planner.builder::<C32>(&[20_000]).algorithm(Algorithm::Direct).build(), "direct DFT");
    for shape in [&[usize::MAX][..], &[usize::MAX; 3], &[1024, 1024], &[100_003]] {
        assert!(matches!(planner.plan::<C32>(shape), Err(Error::Limit { .. })), "{shape:?}");
    }
}

#[test]
fn views_that_do_not_fit_the_plan_are_refused_with_nothing_written() {
    let Rig { planner, stream, .. } = &Rig::new();
    let (plan, convolution) =
        (planner.plan::<C32>(&[2]).unwrap(), planner.builder::<C32>(&[2]).build_convolution().unwrap());
    let mut buffer = stream.upload(&[C32::ONE; 12]).unwrap();
    let all = buffer.view_mut();
    let part = |start: usize, len: usize| all.slice(start..start + len).unwrap();
    let askew = all.cast::<f32>().unwrap().slice(1..5).unwrap().cast::<C32>().unwrap();

    assert_invalid(plan.forward(stream, part(0, 3), part(4, 3)), "not a whole number of arrays of 2");
    assert_invalid(plan.inverse(stream, part(0, 4), part(4, 2)), "`output` has 2 elements, and must have 4");
    assert_invalid(plan.forward(stream, askew, part(4, 2)), "multiple of 8 bytes");
    assert_invalid(convolution.run(stream, part(0, 4), part(8, 4), part(4, 4)), "`response` has 4 elements");
    assert_invalid(convolution.run(stream, part(0, 4), part(7, 2), part(4, 4)), "`response` overlaps");
    plan.forward(stream, part(0, 0), part(4, 0)).unwrap();
    assert_eq!(stream.to_vec(&buffer).unwrap(), [C32::ONE; 12]);
}
