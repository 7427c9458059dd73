use crate::common::{assert_invalid, device, device_with};
use crate::fixtures::*;
use lapilli::{Arg, Error, Limit, Stream};

#[test]
fn random_dispatches_on_overlapping_views_behave_as_if_in_order() {
    const LEN: usize = 6000;
    for (seed, device) in (0..).zip([device(), device_with(|builder| builder.limit(Limit::OffsetAlignment, 256))]) {
        let (stream, mut random) = (device.stream(), fastrand::Rng::with_seed(seed));
        let mut model: Vec<u32> = (0..LEN as u32).collect();
        let mut buffer = stream.upload(&model).unwrap();
        let whole = buffer.view_mut();
        for addend in 0..3000 {
            let len = random.usize(1..200);
            let to = random.usize(..LEN - len);
            // An input that would overlap the result in part becomes the result itself.
            let [from, bias] =
                [(); 2].map(|()| Some(random.usize(..LEN - len)).filter(|at| at.abs_diff(to) >= len).unwrap_or(to));
            let view = |start: usize| whole.slice(start..start + len).unwrap();
            let has_bias = random.bool();
            affine(&stream, view(from).view(), addend, has_bias.then(|| view(bias).view()), view(to)).unwrap();
            for i in 0..len {
                model[to + i] =
                    affine_on_cpu(model[from + i], addend).wrapping_add(if has_bias { model[bias + i] } else { 0 });
            }
            if addend % 50 == 0 {
                stream.fill(view(from), addend).unwrap();
                model[from..from + len].fill(addend);
            }
        }
        assert_eq!(stream.to_vec(&buffer).unwrap(), model);
    }
}

fn visits_each_cell_once(stream: &Stream, grid @ [width, height, depth]: [u32; 3]) -> bool {
    let (kernel, len) = (kernel(stream.device(), &VISIT), (width * height * depth) as usize);
    // The cells past the grid would show workgroups that a fold has to spare.
    let mut cells = stream.zeros::<u32>(len + 100_000).unwrap();
    // SAFETY: there is a cell for each workgroup, and the view is aligned.
    unsafe { stream.launch(&kernel).args(&[Arg::write(&mut cells)]).push(&[width, height]).dispatch(grid) }.unwrap();
    stream.to_vec(&cells).unwrap().into_iter().enumerate().all(|(i, visits)| visits == u32::from(i < len))
}

#[test]
fn a_grid_past_the_limit_runs_every_workgroup_once() {
    let device = device_with(|builder| builder.limit(Limit::WorkgroupCount, 65_535));
    for grid in [[65_535, 1, 1], [70_000, 1, 1], [3, 70_001, 2], [1, 1, 65_536], [20_000_003, 1, 1], [0, 70_000, 1]] {
        assert!(visits_each_cell_once(&device.stream(), grid), "{grid:?}");
    }
    let device = device_with(|builder| builder.limit(Limit::WorkgroupCount, 11));
    for grid in [[1331, 1, 1], [13, 7, 12], [1, 997, 1]] {
        assert!(visits_each_cell_once(&device.stream(), grid), "{grid:?}");
    }
}

#[test]
fn a_kernel_takes_sixteen_buffers_and_a_uniform_block() {
    let device = device();
    let (stream, kernel) = (device.stream(), kernel(&device, &SIXTEEN));
    let terms: Vec<_> = (0..15u32).map(|i| stream.upload(&[i + 1]).unwrap()).collect();
    let (mut sum, mut weights) = (stream.zeros::<u32>(1).unwrap(), stream.zeros::<u32>(16).unwrap());
    // More bindings than one frame holds.
    for round in 0..300 {
        stream.write(&std::array::from_fn::<_, 16, _>(|i| round + i as u32), &mut weights).unwrap();
        let args: Vec<_> = terms.iter().map(Arg::read).chain([Arg::write(&mut sum), Arg::read(&weights)]).collect();
        // SAFETY: every block has a fixed size, which the dispatch checks.
        unsafe { stream.launch(&kernel).args(&args).dispatch(1) }.unwrap();
    }
    assert_eq!(stream.to_vec(&sum).unwrap(), [(0..15).map(|i| (i + 1) * (299 + i)).sum::<u32>()]);

    let short: Vec<_> = terms.iter().map(Arg::read).chain([Arg::write(&mut sum), Arg::read(&terms[0])]).collect();
    // SAFETY: as above.
    assert_invalid(unsafe { stream.launch(&kernel).args(&short).dispatch(1) }, "`weights` needs 64 bytes, but got 4");
}

#[test]
fn a_kernel_works_on_three_bytes_at_an_odd_offset() {
    let device = device();
    let (stream, kernel) = (device.stream(), kernel(&device, &BYTES));
    let mut bytes = stream.upload(&[10u8; 6]).unwrap();
    // SAFETY: each of three workgroups touches one of three bytes.
    unsafe { stream.launch(&kernel).args(&[Arg::write(bytes.slice_mut(1..4).unwrap())]).dispatch(3) }.unwrap();
    assert_eq!(stream.to_vec(&bytes).unwrap(), [10, 11, 11, 11, 10, 10]);
}

#[test]
fn a_dispatch_that_does_not_match_its_kernel_is_refused_by_name() {
    let device = device();
    let (stream, kernel) = (device.stream(), kernel(&device, &AFFINE));
    let mut buffer = stream.upload(&[1u32]).unwrap();
    let view = buffer.view_mut();
    let (read, write, launch) = (Arg::read(view), Arg::write(view), stream.launch(&kernel).push(&[1u32, 1]));
    // SAFETY: none of these is queued, and each would touch one word of each view.
    unsafe {
        assert_invalid(launch.args(&[read, write]).dispatch(1), "3 buffers (Source, OptionalBias, Result), but got 2");
        assert_invalid(launch.args(&[Arg::none(), read, write]).dispatch(1), "`Source` is not optional");
        assert_invalid(launch.args(&[read, read, read]).dispatch(1), "`Result` is not `readonly`");
        assert_invalid(
            launch.args(&[read, read, write]).push(&1u32).dispatch(1),
            "8 bytes of push constants, but got 4",
        );
        assert_invalid(launch.args(&[read, read, write]).push(&[0u32; 99]).dispatch(0), "but got 396");
    }
    assert_eq!(stream.to_vec(&buffer).unwrap(), [1]);
}

#[test]
fn a_kernel_with_no_launch_header_refuses_what_it_could_not_handle() {
    let device = device_with(|builder| builder.limit(Limit::WorkgroupCount, 4));
    let (stream, kernel) = (device.stream(), kernel(&device, &INCREMENT));
    let mut counters = stream.zeros::<u32>(2048).unwrap();
    // SAFETY: each workgroup touches 256 words, which the views have.
    let (unaligned, large) = unsafe {
        (
            stream.launch(&kernel).args(&[Arg::write(counters.slice_mut(1..).unwrap())]).dispatch(1),
            stream.launch(&kernel).args(&[Arg::write(&mut counters)]).dispatch(5),
        )
    };
    assert_invalid(unaligned, "`Counters` must start at a multiple of");
    assert!(matches!(large, Err(Error::Limit { limit: Limit::WorkgroupCount, asked: 5, allowed: 4, .. })), "{large:?}");
}

#[test]
fn a_plain_kernel_sees_the_length_of_its_view_and_empty_views_conflict_with_nothing() {
    let device = device();
    let (stream, kernel) = (device.stream(), kernel(&device, &LENGTH));
    let (mut words, mut counts) = (stream.zeros::<u32>(9).unwrap(), stream.upload(&[99u32; 192]).unwrap());
    let graph = stream.record(|recording| {
        [0, 5, 0].into_iter().enumerate().try_for_each(|(index, len)| {
            let args = [Arg::write(words.slice_mut(..len)?), Arg::write(counts.slice_mut(64 * index..=64 * index)?)];
            // SAFETY: the kernel writes one word of the second view, and touches nothing else.
            unsafe { recording.launch(&kernel).args(&args).dispatch(1) }
        })
    });
    let graph = graph.unwrap();
    stream.replay(&graph).unwrap();
    assert!(stream.to_vec(&counts).unwrap().into_iter().step_by(64).eq([0, 5, 0]));
    assert_eq!(graph.barrier_count(), 0);
}

#[test]
fn a_view_past_the_binding_range_gives_both_numbers_and_a_part_of_it_binds() {
    let device = device_with(|builder| builder.limit(Limit::StorageBufferRange, 4096));
    let stream = device.stream();
    let mut buffer = stream.zeros::<u32>(2048).unwrap();
    let whole = buffer.view_mut();
    let error = affine(&stream, whole.view(), 1, None, whole).unwrap_err();
    assert!(
        matches!(error, Error::Limit { limit: Limit::StorageBufferRange, asked: 8192, allowed: 4096, .. }),
        "{error:?}"
    );
    let (front, back) = whole.split_at(1024).unwrap();
    affine(&stream, front.view(), 1, None, back).unwrap();
    assert_eq!(stream.to_vec(&buffer).unwrap(), [[0; 1024], [1; 1024]].concat());
}

#[test]
fn a_view_of_the_stated_size_binds_wherever_it_starts() {
    let device =
        device_with(|builder| builder.limit(Limit::StorageBufferRange, 4099).limit(Limit::OffsetAlignment, 256));
    let (stream, len) = (device.stream(), device.caps().max_view_bytes() as usize / 4);
    let mut buffer = stream.zeros::<u32>(len + 63).unwrap();
    let view = buffer.slice_mut(63..).unwrap();
    affine(&stream, view.view(), 1, None, view).unwrap();
    assert_eq!(stream.to_vec(view).unwrap(), [1; 960]);
}
