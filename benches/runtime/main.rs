//! Measures the runtime's overheads: dispatches, replays, round trips, allocations, transfers, large graphs and a
//! decoder's steps.
//!
//! Run it with `cargo bench --bench runtime -- [--quick] [CASE...]`, or with `scripts/bench` to compare it with its
//! peers.

#[path = "../common/mod.rs"]
mod common;
mod decoding;
mod growth;
#[path = "../../tests/runtime/lifetimes.rs"]
mod lifetimes;
mod overlap;
#[path = "../../tests/runtime/patterns.rs"]
mod patterns;
mod peak;

mod shaders {
    include!(concat!(env!("OUT_DIR"), "/test.rs"));
}

use common::{Allocator, CHAIN, INDEPENDENT, Message, Options, Outcome, RANGE};
use lapilli::{Arg, Buffer, Device, Kernel, Stream, ViewMut};
use std::process::ExitCode;

struct Gpu {
    stream: Stream,
    increment: Kernel,
}

impl Gpu {
    fn open() -> Outcome<Self> {
        let device = Device::builder().allow_software(true).build()?;
        Ok(Self { increment: device.module(&shaders::INCREMENT)?.kernel("main", &[])?, stream: device.stream() })
    }

    fn increment(&self, stream: &Stream, counters: ViewMut<'_, u32>) -> lapilli::Result<()> {
        let groups = (counters.len() / RANGE) as u32;
        // SAFETY: each workgroup accesses its own `RANGE` words, and the view holds that many for each workgroup.
        unsafe { stream.launch(&self.increment).args(&[Arg::write(counters)]).dispatch(groups) }
    }

    fn round_trip(&self, buffer: &mut Buffer<u32>, message: &mut Message) -> Outcome {
        self.stream.write(message, buffer.view_mut())?;
        self.increment(&self.stream, buffer.view_mut())?;
        Ok(self.stream.read_into(buffer.view(), message)?)
    }
}

impl Allocator for Gpu {
    type Buffer = Buffer<u32>;

    fn allocate(&self, words: usize) -> Outcome<Buffer<u32>> {
        // SAFETY: the cases read only the words that they have written.
        Ok(unsafe { self.stream.uninit(words)? })
    }

    fn write_word(&self, buffer: &mut Buffer<u32>, index: usize, word: u32) -> Outcome {
        Ok(self.stream.write(&[word], buffer.slice_mut(index..index + 1)?)?)
    }

    fn read_word(&self, buffer: &Buffer<u32>, index: usize) -> Outcome<u32> {
        Ok(self.stream.to_vec(buffer.slice(index..index + 1)?)?[0])
    }
}

/// Times launches on ranges of one buffer, in the given order: first as eager calls, and then as the replay of a graph.
fn dispatches(gpu: &Gpu, (case, ranges): (&str, usize), order: &[usize]) -> Outcome {
    for replayed in [false, true] {
        let mut counters = gpu.stream.zeros::<u32>(ranges * RANGE)?;
        let whole = counters.view_mut();
        let views = (0..ranges).map(|i| whole.slice(i * RANGE..(i + 1) * RANGE)).collect::<Result<Vec<_>, _>>()?;
        let launch_all = |stream: &Stream| order.iter().try_for_each(|&range| gpu.increment(stream, views[range]));
        let graph = replayed.then(|| gpu.stream.record(launch_all)).transpose()?;
        let time = common::time_launches(order.len(), || {
            match &graph {
                Some(graph) => _ = gpu.stream.replay(graph)?,
                None => launch_all(&gpu.stream)?,
            }
            Ok(gpu.stream.finish()?)
        })?;
        let case = if replayed { format!("{case}_replay") } else { case.to_owned() };
        common::report_launches(&case, time, order.len(), &gpu.stream.to_vec(&counters)?)?;
    }
    Ok(())
}

fn pageable_transfers(stream: &Stream, bytes: usize) -> Outcome {
    let (sent, mut received) = (common::pattern(bytes, 1), vec![0; bytes]);
    let mut buffer = stream.zeros::<u8>(bytes)?;
    let up = common::time_transfer(bytes, || {
        stream.write(&sent, &mut buffer)?;
        Ok(stream.finish()?)
    })?;
    let down = common::time_transfer(bytes, || Ok(stream.read_into(&buffer, &mut received)?))?;
    common::report_transfers("pageable", [up, down], &sent, &received)
}

fn pinned_transfers(stream: &Stream, bytes: usize) -> Outcome {
    let sent = common::pattern(bytes, 2);
    let (mut buffer, mut pinned) = (stream.zeros::<u8>(bytes)?, stream.device().pinned::<u8>(bytes)?);
    pinned.as_mut_slice()?.copy_from_slice(&sent);
    let up = common::time_transfer(bytes, || Ok(stream.write_pinned(&pinned, 0, &mut buffer)?.wait()?))?;
    pinned.as_mut_slice()?.fill(0);
    let down = common::time_transfer(bytes, || Ok(stream.read_pinned(&buffer, &mut pinned, 0)?.wait()?))?;
    common::report_transfers("pinned", [up, down], &sent, pinned.as_slice()?)
}

/// The rate counts both the bytes read and the bytes written.
fn device_copy(stream: &Stream, bytes: usize) -> Outcome {
    // Enough copies that the submission and the wait are a small part of the time.
    const COPIES: usize = 50;
    let sent = common::pattern(bytes, 3);
    let (from, mut to) = (stream.upload(&sent)?, stream.zeros::<u8>(bytes)?);
    let (source, destination) = (from.view().cast::<f32>()?, to.view_mut().cast::<f32>()?);
    let rate = common::time_transfer(2 * bytes * COPIES, || {
        (0..COPIES).try_for_each(|_| stream.copy(source, destination))?;
        Ok(stream.finish()?)
    })?;
    common::check("copy_64M", stream.to_vec(&to)? == sent)?;
    common::report("copy_64M", rate, "GB/s");
    Ok(())
}

/// Allocates `live` zeroed buffers of `RANGE` words, with a free gap after each.
fn fragmented_heap(gpu: &Gpu, live: usize) -> Outcome<Vec<Buffer<u32>>> {
    let pair = |_| Ok((gpu.stream.zeros(RANGE)?, gpu.allocate(RANGE / 4)?));
    let pairs = (0..live).map(pair).collect::<Outcome<Vec<_>>>()?;
    gpu.stream.finish()?;
    Ok(pairs.into_iter().map(|(buffer, _hole)| buffer).collect())
}

/// Times dispatches that cycle through `buffers`, in an order unrelated to their addresses.
fn scattered_dispatches(gpu: &Gpu, case: &str, buffers: &mut [Buffer<u32>], launches: usize) -> Outcome {
    // The stride is prime, so the walk visits every buffer.
    const STRIDE: usize = 7919;
    let live = buffers.len();
    let mut walk = (0..).map(move |launch| launch * STRIDE % live);
    let mut expected = vec![0; live];
    walk.clone().take(common::RUNS * launches).for_each(|i| expected[i] += 1);

    let time = common::time_launches(launches, || {
        walk.by_ref().take(launches).try_for_each(|i| gpu.increment(&gpu.stream, buffers[i].view_mut()))?;
        Ok(gpu.stream.finish()?)
    })?;

    let mut gathered = gpu.stream.zeros::<u32>(live * RANGE)?;
    for (i, buffer) in buffers.iter().enumerate().filter(|&(i, _)| expected[i] > 0) {
        gpu.stream.copy(buffer, gathered.slice_mut(i * RANGE..(i + 1) * RANGE)?)?;
    }
    let counters = gpu.stream.to_vec(&gathered)?;
    common::check(case, counters.chunks(RANGE).zip(expected).all(|(words, count)| words == [count; RANGE]))?;
    common::report(case, time, "us/launch");
    Ok(())
}

fn first_trip(message: &mut Message) -> Outcome<Gpu> {
    let gpu = Gpu::open()?;
    gpu.round_trip(&mut gpu.allocate(message.len())?, message)?;
    Ok(gpu)
}

fn cases(options: &Options) -> Outcome {
    let (gpu, sizes) = (Gpu::open()?, &options.sizes);
    eprintln!("device: {}", gpu.stream.device().adapter().name());
    let in_turn = |case: (&'static str, usize)| (case, (0..case.1).cycle().take(sizes.launches).collect::<Vec<_>>());
    let interleaved = (("interleaved", common::CHAINS), common::chain_after_chain(sizes.launches).collect());
    for (case, order) in [in_turn(CHAIN), in_turn(INDEPENDENT), interleaved] {
        if options.wants(&[&format!("{}_replay", case.0)]) {
            dispatches(&gpu, case, &order)?;
        }
    }
    if options.wants(&["round_trip"]) {
        let mut buffer = gpu.allocate(size_of::<Message>() / 4)?;
        common::round_trips("round_trip", sizes.round_trips, |message| gpu.round_trip(&mut buffer, message))?;
    }
    if options.wants(&["alloc_free"]) {
        common::alloc_free("alloc_free", sizes.launches, &gpu)?;
    }
    if options.wants(&["upload_pageable", "download_pageable"]) {
        pageable_transfers(&gpu.stream, sizes.transfer)?;
    }
    if options.wants(&["upload_pinned", "download_pinned"]) {
        pinned_transfers(&gpu.stream, sizes.transfer)?;
    }
    if options.wants(&["copy_64M"]) {
        device_copy(&gpu.stream, sizes.copy)?;
    }
    if options.wants(&overlap::CASES) {
        overlap::run(options)?;
    }
    decoding::run(options, &gpu.stream)?;
    for live in [1000, 100_000] {
        let (allocation, dispatch) = (format!("alloc_free_live_{live}"), format!("dispatch_live_{live}"));
        if options.wants(&[&allocation, &dispatch]) {
            // Each size gets its own device, so that it inherits no memory from an earlier case.
            let gpu = Gpu::open()?;
            let mut buffers = fragmented_heap(&gpu, live)?;
            common::alloc_free(&allocation, sizes.launches, &gpu)?;
            scattered_dispatches(&gpu, &dispatch, &mut buffers, sizes.launches)?;
        }
    }
    growth::run(options, &gpu.stream)
}

fn main() -> ExitCode {
    common::main(first_trip, cases)
}
