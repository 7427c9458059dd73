//! What generated launchers accept, refuse and pass to their kernels.

#[path = "../../common/mod.rs"]
mod common;

use outside::awkward::{self, bare, match_, padded};
use outside::shaders::{WORKGROUP, saxpy};
use std::{num::Wrapping, process::Command};

#[test]
fn a_launcher_takes_views_at_any_offset_and_leaves_out_an_optional_one() {
    let device = common::device_with(|builder| builder.limit(lapilli::Limit::WorkgroupCount, 3));
    let (stream, len) = (device.stream(), 333);
    let numbers: Vec<_> = (0..len + 2).map(|i| i as f32 - 100.0).collect();
    let source = stream.upload(&numbers).unwrap();
    for (rounding, relu, biased) in [(saxpy::Rounding::Fused, false, true), (saxpy::Rounding::Separate, true, false)] {
        let kernel = saxpy::Kernel::new(&device, rounding, saxpy::Constants { relu }).unwrap();
        let mut y = stream.upload(&vec![7.0; len + 4]).unwrap();
        let (x, bias) = (source.slice(1..=len).unwrap(), biased.then(|| source.slice(2..).unwrap()));
        let buffers = saxpy::Buffers { x, bias, y: y.slice_mut(3..len + 3).unwrap() };
        let launch = kernel.launch(&stream, buffers, saxpy::Push { len: len as u32, factor: 2.0 }).cost(1);
        // SAFETY: each view has `len` elements.
        unsafe { launch.dispatch((len as u32).div_ceil(WORKGROUP)) }.unwrap();

        let sums = (0..len).map(|i| 2.0 * numbers[i + 1] + 7.0 + if biased { numbers[i + 2] } else { 0.0 });
        let sums = sums.map(|sum| if relu { sum.max(0.0) } else { sum });
        assert_eq!(stream.to_vec(&y).unwrap(), [7.0; 3].into_iter().chain(sums).chain([7.0]).collect::<Vec<_>>());
    }
}

#[test]
fn a_launcher_takes_its_grid_from_the_device() {
    let device = common::device();
    let (stream, group) = (device.stream(), WORKGROUP as usize);
    let kernel = saxpy::Kernel::new(&device, saxpy::Rounding::Fused, saxpy::Constants::DEFAULT).unwrap();
    let (mut y, grid) = (stream.upload(&vec![1.0; 3 * group]).unwrap(), stream.upload(&[2, 1, 1]).unwrap());
    let whole = y.view_mut();
    let buffers = saxpy::Buffers { x: whole.view(), bias: None, y: whole };
    let launch = kernel.launch(&stream, buffers, saxpy::Push { len: 3 * WORKGROUP, factor: 4.0 });
    // SAFETY: each view has `len` elements, and the grid is small.
    unsafe { launch.dispatch_indirect(&grid) }.unwrap();
    assert_eq!(stream.to_vec(&y).unwrap(), [vec![5.0; 2 * group], vec![1.0; group]].concat());
}

#[test]
fn keywords_and_clashing_names_reach_the_right_place() {
    use match_::{Buffers, Buffers_, Constants, Device, Kernel, Kernel_, Option, Push};
    let device = common::device();
    let stream = device.stream();
    assert_eq!((Constants::default(), awkward::SELF), (Constants { type_: -2, type__: -0.5 }, -0.5));
    let nested = stream.upload(&[0, 5].map(|fn_| Buffers_ { self_: Option { fn_ } })).unwrap();
    let (bytes, mut seen) = (stream.upload(&6u32.to_ne_bytes()).unwrap(), stream.zeros(8).unwrap());
    for (tile, switch, variant) in [(Kernel_::Self_, Device::Off, 1), (Kernel_::_8x8, Device::On, 10)] {
        let kernel = Kernel::new(&device, tile, switch, Constants { type_: -3, ..Constants::DEFAULT }).unwrap();
        let buffers = Buffers { crate_: nested.view(), mut_: bytes.view(), dyn_: seen.view_mut() };
        // SAFETY: the kernel reads two structs and a word, and writes eight words.
        unsafe { kernel.launch(&stream, buffers, Push { loop_: 7, head_size: 8, head_size_: 9 }).dispatch(1) }.unwrap();
        assert_eq!(stream.to_vec(&seen).unwrap(), [variant, 3, 4, 5, 6, 7, 8, 9].map(Wrapping));
    }
    // SAFETY: it touches nothing.
    unsafe { bare::Kernel::new(&device).unwrap().launch(&stream).dispatch(1) }.unwrap();
}

#[test]
fn padded_structs_have_the_layout_that_the_kernel_reads() {
    use padded::{Buffers, Kernel, Particle, Push, Settings};
    let device = common::device();
    let stream = device.stream();
    let (axis, turn) = ([0.0, 0.0, 2.0], [[0.0, 0.0], [3.0, 0.0]]);
    let push = Push { flag: 1, axis, turn, wide: 4 << 32, tail: -5, ..Push::default() };
    let mut settings = Settings { last: 8, ..Settings::default() };
    (settings.gains[1][0], settings.turns[1][2][1]) = (6.0, 7.0);
    let particle = Particle { place: [0.0, 9.0, 0.0], mass: 10.0, ..Particle::default() };
    let (settings, particles) = (stream.upload(&[settings]), stream.upload(&[Particle::default(), particle]));
    let (settings, particles, mut seen) = (settings.unwrap(), particles.unwrap(), stream.zeros(10).unwrap());

    let buffers = Buffers { settings: settings.view(), particles: particles.view(), seen: seen.view_mut() };
    // SAFETY: the kernel reads the settings and two particles, and writes ten numbers.
    unsafe { Kernel::new(&device).unwrap().launch(&stream, buffers, push).dispatch(1) }.unwrap();
    assert_eq!(stream.to_vec(&seen).unwrap(), [1.0, 2.0, 3.0, 4.0, -5.0, 6.0, 7.0, 8.0, 9.0, 10.0]);
}

#[test]
fn each_mismatch_fails_to_compile() {
    let marked = (1..).zip(include_str!("../examples/mismatches.rs").lines());
    let expected: Vec<_> = marked.filter_map(|(number, line)| Some((number, line.split_once("; // ")?.1))).collect();
    let arguments = ["build", "--offline", "--example=mismatches", "--features=mismatches", "--message-format=short"];
    let log = String::from_utf8(Command::new(env!("CARGO")).args(arguments).output().unwrap().stderr).unwrap();
    let errors = log.lines().filter_map(|line| {
        let (place, rest) = line.split_once(": error[")?;
        Some((place.split(':').nth(1)?.parse::<u32>().ok()?, rest.split_once(']')?.0))
    });
    let mut errors: Vec<_> = errors.collect();
    errors.sort();
    assert!(errors == expected && errors.len() > 10, "{log}");
}

/// The guide's other blocks are doctests.
#[test]
fn the_guide_shows_the_shader_and_the_build_script_of_this_crate() {
    let guide = include_str!("../../../docs/kernels.md").replace('\r', "");
    let block = |kind: &str| guide.split_once(&format!("```{kind}\n")).unwrap().1.split_once("```").unwrap().0;
    assert_eq!(block("glsl"), include_str!("../shaders/saxpy.comp").replace('\r', ""));
    for line in block("rust,no_run").lines().filter(|line| line.trim() != "Ok(())") {
        assert!(include_str!("../build.rs").contains(line), "{line}");
    }
}
