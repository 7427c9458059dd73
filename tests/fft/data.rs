//! The error bounds on data that is not noise around zero, where rounding errors do not cancel.

use crate::harness::{C32, Rig, assert_close, in_parallel};
use crate::reference::{self, Exact, Number, Signal, random, widen};
use lapilli::Feature;
use lapilli::fft::{Algorithm, Complex, PlanBuilder};

/// Each kind's name, offset and amplitude of noise.
const KINDS: [(&str, f64, f64); 4] =
    [("constant", 0.7, 0.0), ("another constant", 0.1, 0.0), ("one-signed", 0.5, 0.5), ("offset", 1000.0, 1.0)];

fn data<S: Number>(len: usize, offset: f64, amplitude: f64) -> Vec<S> {
    let shifted = |noise: S| S::narrow(noise.widen() * amplitude + Exact::new(offset, offset));
    random::<S>(1, len).into_iter().map(shifted).collect()
}

fn transforms<S: Signal>(rig: &Rig, builder: PlanBuilder<S>, shape: &[usize]) {
    let (stream, plan) = (&rig.stream, builder.build().unwrap());
    for (kind, offset, amplitude) in KINDS {
        let signal = data::<S>(plan.signal_len(), offset, amplitude);
        let spectrum = data::<S::Spectral>(plan.spectrum_len(), offset, amplitude);
        let (mut signal_out, mut spectrum_out) =
            (stream.zeros::<S>(signal.len()).unwrap(), stream.zeros::<S::Spectral>(spectrum.len()).unwrap());
        plan.forward(stream, &stream.upload(&signal).unwrap(), &mut spectrum_out).unwrap();
        plan.inverse(stream, &stream.upload(&spectrum).unwrap(), &mut signal_out).unwrap();
        let expected = reference::forward(&signal, shape);
        assert_close(&stream.to_vec(&spectrum_out).unwrap(), &expected, format_args!("{kind} by {plan}"));
        let expected = reference::inverse::<S>(&widen(&spectrum), shape);
        assert_close(&stream.to_vec(&signal_out).unwrap(), &expected, format_args!("inverse of {kind} by {plan}"));
    }
}

#[test]
fn transforms_keep_their_bound() {
    let rig = Rig::new();
    let mut lengths = vec![17, 143, 1000, 65_537];
    if rig.takes_all() {
        lengths.extend([4096, 4099, 3usize.pow(13), 13usize.pow(5), 1 << 22, 4_194_301]);
    }
    in_parallel(&lengths, |&len| transforms::<C32>(&rig, rig.planner.builder(&[len]), &[len]));
    transforms::<f32>(&rig, rig.planner.builder(&[6, 34]), &[6, 34]);
    if rig.device.caps().has(Feature::Float64) {
        transforms::<Complex<f64>>(&rig, rig.planner.builder(&[19]), &[19]);
    }
}

#[test]
fn the_direct_sum_keeps_the_bound() {
    let rig = Rig::new();
    for len in [63, 4100, if rig.takes_all() { 1 << 14 } else { 600 }] {
        transforms::<C32>(&rig, rig.planner.builder(&[len]).algorithm(Algorithm::Direct), &[len]);
    }
}

#[test]
fn a_convolution_keeps_the_bound() {
    let Rig { planner, stream, .. } = &Rig::new();
    for len in [17, 1000] {
        let convolution = planner.builder::<C32>(&[len]).build_convolution().unwrap();
        for (kind, offset, amplitude) in KINDS {
            let signal = data::<C32>(len, offset, amplitude);
            let response: Vec<_> = reference::forward(&signal, &[len]).into_iter().map(C32::narrow).collect();
            let mut buffer = stream.upload(&signal).unwrap();
            let view = buffer.view_mut();
            convolution.run(stream, view, &stream.upload(&response).unwrap(), view).unwrap();
            let expected = reference::convolve(&signal, &response, &[len]);
            assert_close(&stream.to_vec(view).unwrap(), &expected, format_args!("{kind} by {convolution}"));
        }
    }
}
