//! Graphs take no more memory and time than their work needs.

use crate::common::{self, TestDevice, device, device_with};
use crate::fixtures::*;
use crate::patterns::Pattern;
use lapilli::{Buffer, Device, DeviceKind, Error, Feature, Limit, Result, Stream};
use std::time::{Duration, Instant};

/// The long jobs take a few seconds in linear time, and many minutes in quadratic time.
const HANG: Duration = Duration::from_secs(60);

fn device_with_heap(mebibytes: usize) -> TestDevice {
    device_with(|builder| builder.limit(Limit::HeapSize, (mebibytes * MIB) as u64).without(Feature::MemoryBudget))
}

/// The validation layer's own checks of a long command buffer take quadratic time.
fn unvalidated_device() -> Device {
    common::builder().allow_software(true).build().unwrap()
}

/// Takes memory away from the heap. Nothing reads it.
fn ballast(stream: &Stream, bytes: usize) -> Result<Buffer<u8>> {
    // SAFETY: it is never read.
    unsafe { stream.uninit(bytes) }
}

/// Each layer puts its weight at the end of a zeroed temporary of `bytes`, and uses it from there. The layers form a
/// chain on the first 64 words of `values`, or else each has its own 64.
fn layers(stream: &Stream, weights: &Buffer<u32>, bytes: usize, values: &mut Buffer<u32>, chained: bool) -> Result<()> {
    for layer in 0..weights.len() / 64 {
        let mut temporary = stream.zeros::<u32>(bytes / 4)?;
        let weight = temporary.slice_mut(bytes / 4 - 64..)?;
        stream.copy(weights.slice(64 * layer..64 * (layer + 1))?, weight)?;
        let value = values.slice_mut(if chained { 0 } else { 64 * layer }..)?.slice(..64)?;
        affine(stream, value.view(), 1, Some(weight.view()), value)?;
    }
    Ok(())
}

/// Checks that 40 layers give the same result eagerly and as a graph. Returns the graph's barriers and temporary bytes.
fn record_layers(stream: &Stream, bytes: usize, chained: bool) -> (usize, usize) {
    let weights = stream.upload(&(0..40 * 64).collect::<Vec<u32>>()).unwrap();
    let [mut eager, mut replayed] = [(); 2].map(|()| stream.zeros::<u32>(40 * 64).unwrap());
    layers(stream, &weights, bytes, &mut eager, chained).unwrap();
    let graph = stream.record(|stream| layers(stream, &weights, bytes, &mut replayed, chained)).unwrap();
    stream.replay(&graph).unwrap();
    assert_eq!(stream.to_vec(&replayed).unwrap(), stream.to_vec(&eager).unwrap());
    (graph.barrier_count(), graph.temporary_bytes() as usize)
}

#[test]
fn forty_layers_with_a_temporary_each_fit_a_heap_of_256_mib_and_keep_the_fewest_barriers() {
    let device = device_with_heap(256);
    assert_eq!(record_layers(&device.stream(), 8 * MIB, true), (41, 24 * MIB));
}

#[test]
fn independent_layers_trade_barriers_for_memory_only_where_memory_is_short() {
    let device = device_with_heap(256);
    let stream = device.stream();
    assert_eq!(record_layers(&stream, MIB / 4, false), (2, 10 * MIB));
    // Four at a time, in three levels each.
    assert_eq!(record_layers(&stream, 8 * MIB, false), (29, 32 * MIB));
    device.trim().unwrap();
    // This leaves a chunk for the small buffers, and room for one temporary.
    let _small = ballast(&stream, 1).unwrap();
    let _large = ballast(&stream, device.memory().free as usize - 12 * MIB).unwrap();
    assert_eq!(record_layers(&stream, 8 * MIB, false).1, 8 * MIB);
}

#[test]
fn a_chain_of_large_and_small_temporaries_fits_where_it_does_eagerly() {
    let device = device_with_heap(256);
    let stream = device.stream();
    let mut result = stream.zeros::<u32>(1).unwrap();
    let mut chain = |stream: &Stream| {
        let mut last = stream.upload(&[7u32])?;
        for mebibytes in [140, 70, 70, 140] {
            // SAFETY: only the first element is read, after the copy below.
            let mut next = unsafe { stream.uninit(mebibytes * MIB / 4) }?;
            stream.copy(last.slice(..1)?, next.slice_mut(..1)?)?;
            last = next;
        }
        stream.copy(last.slice(..1)?, &mut result)
    };
    chain(&stream).unwrap();
    let graph = stream.record(chain).unwrap();
    stream.fill(&mut result, 0).unwrap();
    stream.replay(&graph).unwrap();
    assert_eq!((stream.to_vec(&result).unwrap(), graph.temporary_bytes()), (vec![7], 210 * MIB as u64));
}

#[test]
fn temporaries_fit_in_the_same_holes_as_eager_buffers() {
    const LEN: usize = MIB / 4;
    let device = device_with_heap(64);
    let stream = device.stream();
    let mut result = stream.zeros::<u32>(64).unwrap();
    let mut pins: Vec<_> = std::iter::from_fn(|| ballast(&stream, MIB).ok()).map(Some).collect();
    pins.iter_mut().step_by(2).for_each(|pin| *pin = None);
    assert!(matches!(ballast(&stream, 3 * MIB), Err(Error::OutOfMemory { .. })));

    let mut sum_twenty_live_buffers = |stream: &Stream| {
        let mut parts = (0..20).map(|_| stream.zeros::<u32>(LEN)).collect::<Result<Vec<_>>>()?;
        parts.iter_mut().try_for_each(|part| stream.fill(part, 1))?;
        let sum = result.view_mut();
        parts.iter().try_for_each(|part| affine(stream, part.slice(LEN - 64..)?, 0, Some(sum.view()), sum))
    };
    sum_twenty_live_buffers(&stream).unwrap();
    stream.replay(&stream.record(sum_twenty_live_buffers).unwrap()).unwrap();
    assert_eq!(stream.to_vec(&result).unwrap(), [2 * 20 * 3; 64]);
}

#[test]
fn measuring_saves_only_the_bytes_that_a_graph_writes() {
    let device = device_with_heap(1024);
    let stream = device.stream();
    // SAFETY: only the two ends are read, after they are written.
    let mut buffer = unsafe { stream.uninit::<u8>(600 * MIB) }.unwrap();
    let whole = buffer.view_mut();
    let ends = [whole.slice(..32).unwrap(), whole.slice(600 * MIB - 32..).unwrap()];
    let data = random_bytes(1, 32);
    ends.iter().for_each(|&end| stream.write(&data, end).unwrap());
    // In each end, the ranges overlap, contain one another, touch, and stand apart.
    let fill_end = |stream: &Stream, end: lapilli::ViewMut<u8>| {
        [8..16, 4..12, 9..10, 16..19, 25..26].into_iter().try_for_each(|range| stream.fill(end.slice(range)?, 0))
    };
    let graph = stream.record(|stream| ends.iter().try_for_each(|&end| fill_end(stream, end))).unwrap();
    let held = || device.memory().in_use + device.memory().pooled;
    let before = held();
    assert_eq!(stream.measure(&graph, 2).unwrap().len(), 2);
    assert!(held() - before <= 16 * MIB as u64);
    ends.iter().for_each(|&end| assert_eq!(stream.to_vec(end).unwrap(), data));
}

#[test]
fn every_pattern_of_access_replays_rightly_with_the_fewest_barriers() {
    let device = device();
    let (stream, affine) = (device.stream(), kernel(&device, &AFFINE));
    for (pattern, barriers) in Pattern::ALL.into_iter().zip([599, 599, 1, 0]) {
        let mut job = pattern.job(&stream, &affine, 600).unwrap();
        let graph = stream.record(|stream| job.enqueue(stream)).unwrap();
        stream.replay(&graph).unwrap();
        assert_eq!((graph.barrier_count(), job.has_run(&stream).unwrap()), (barriers, true), "{pattern:?}");
    }
}

/// lavapipe maps memory for each descriptor set, and crashes at Linux's limit of 65,530 mappings. So where the tests turn its push
/// descriptors off, they take a tenth of the commands.
fn commands_for(device: &Device, count: usize) -> usize {
    let maps_sets = device.adapter().kind() == DeviceKind::Software && !device.caps().has(Feature::PushDescriptors);
    if maps_sets { count / 10 } else { count }
}

#[test]
fn recording_300_000_commands_does_not_hang_whatever_their_pattern() {
    let device = unvalidated_device();
    let (stream, affine) = (device.stream(), kernel(&device, &AFFINE));
    let count = commands_for(&device, 300_000);
    for pattern in Pattern::ALL {
        let mut job = pattern.job(&stream, &affine, count).unwrap();
        let start = Instant::now();
        assert_eq!(stream.record(|stream| job.enqueue(stream)).unwrap().command_count(), count);
        assert!(start.elapsed() < HANG, "{pattern:?}");
    }
}

#[cfg(feature = "profile")]
#[test]
fn a_profiled_replay_of_100_000_buffers_does_not_hang() {
    let device = unvalidated_device();
    let stream = device.stream();
    let count = commands_for(&device, 100_000);
    let mut job = Pattern::Buffers.job(&stream, &kernel(&device, &AFFINE), count).unwrap();
    let graph = stream.record(|stream| job.enqueue(stream)).unwrap();
    let (profiler, start) = (device.profile().unwrap(), Instant::now());
    stream.replay(&graph).unwrap();
    assert_eq!(profiler.finish().unwrap().kernels()[0].calls(), count as u64);
    assert!(start.elapsed() < HANG && job.has_run(&stream).unwrap());
}

#[test]
fn each_frame_of_a_graph_orders_its_own_buffers_and_temporaries_between_streams() {
    let device = device_with(|builder| builder.streams(2));
    let streams: Vec<_> = device.streams().collect();
    let increment = kernel(&device, &INCREMENT);
    let [mut input, mut output] = [(); 2].map(|()| streams[0].zeros::<u32>(256).unwrap());
    let graph = streams[0].record(|stream| {
        let mut value = stream.zeros::<u32>(256)?;
        stream.copy(&input, &mut value)?;
        // SAFETY: one workgroup touches 256 words. The cost gives the dispatch a frame of its own.
        unsafe { stream.launch(&increment).args(&[lapilli::Arg::write(&mut value)]).cost(u64::MAX).dispatch(1)? };
        stream.copy(&value, &mut output)
    });
    let graph = graph.unwrap();
    let reads: Vec<_> = (0..20)
        .map(|round| {
            let (own, other) = (&streams[round % 2], &streams[1 - round % 2]);
            other.fill(&mut input, round as u32).unwrap();
            own.replay(&graph).unwrap();
            other.read(&output).unwrap()
        })
        .collect();
    reads.into_iter().zip(1..).for_each(|(read, expected)| assert_eq!(*read.wait().unwrap(), [expected; 256]));
}
