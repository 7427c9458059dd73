//! What wgpu costs for the cases of the runtime benchmark. Where wgpu offers two ways, each has a
//! case, and `table.py` takes the better.

mod gpu;

use gpu::Gpu;
use lapilli_peers::{
    MESSAGE_BYTES, PIECES, RANGE_BYTES, SLOTS,
    common::{self, CHAIN, INDEPENDENT, Message, Options, Outcome, RANGE},
};
use std::process::ExitCode;
use wgpu::{BindGroup, Buffer};

/// Times `submit` on a zeroed buffer, which it gets with a bind group over its first range.
fn dispatches(
    gpu: &Gpu,
    (case, ranges): (&str, usize),
    launches: usize,
    submit: impl Fn(&Buffer, &BindGroup),
) -> Outcome {
    let (counters, readback) = (gpu.storage(ranges * RANGE_BYTES), gpu.readback(ranges * RANGE_BYTES));
    let group = gpu.bind(&counters, RANGE_BYTES);
    let time = common::time_launches(launches, || {
        submit(&counters, &group);
        gpu.wait(None)
    })?;
    let mut result = vec![0; ranges * RANGE];
    let submission = gpu.begin_read(gpu.encoder(), &counters, 0, &readback);
    gpu.end_read(submission, &readback, bytemuck::cast_slice_mut(&mut result))?;
    common::report_launches(case, time, launches, &result)
}

fn chains(gpu: &Gpu, launches: usize) -> Outcome {
    dispatches(gpu, CHAIN, launches, |_, group| {
        gpu.submit(gpu.pass(|pass| {
            pass.set_bind_group(0, group, &[0]);
            (0..launches).for_each(|_| pass.dispatch_workgroups(1, 1, 1));
        }));
    })?;
    // As a framework does it: a bind group for each launch, and short submissions.
    dispatches(gpu, ("chain_fresh", 1), launches, |counters, _| {
        for first in (0..launches).step_by(64) {
            gpu.submit(gpu.pass(|pass| {
                for _ in first..launches.min(first + 64) {
                    pass.set_bind_group(0, &gpu.bind(counters, RANGE_BYTES), &[0]);
                    pass.dispatch_workgroups(1, 1, 1);
                }
            }));
        }
    })
}

fn independent(gpu: &Gpu, launches: usize) -> Outcome {
    dispatches(gpu, INDEPENDENT, launches, |_, group| {
        gpu.submit(gpu.pass(|pass| {
            for range in (0..INDEPENDENT.1).cycle().take(launches) {
                pass.set_bind_group(0, group, &[(range * RANGE_BYTES) as u32]);
                pass.dispatch_workgroups(1, 1, 1);
            }
        }));
    })
}

fn interleaved(gpu: &Gpu, launches: usize) -> Outcome {
    let ranges = common::chain_after_chain(launches);
    dispatches(gpu, ("interleaved", common::CHAINS), ranges.len(), |_, group| {
        gpu.submit(gpu.pass(|pass| {
            for range in ranges.clone() {
                pass.set_bind_group(0, group, &[(range * RANGE_BYTES) as u32]);
                pass.dispatch_workgroups(1, 1, 1);
            }
        }));
    })
}

/// Makes the buffers for a round trip, and returns the trip.
fn round_trip(gpu: &Gpu) -> impl Fn(&mut Message) -> Outcome {
    let (buffer, readback) = (gpu.storage(MESSAGE_BYTES), gpu.readback(MESSAGE_BYTES));
    let group = gpu.bind(&buffer, MESSAGE_BYTES);
    move |message| {
        let message = bytemuck::cast_slice_mut(message);
        gpu.queue.write_buffer(&buffer, 0, message);
        let encoder = gpu.pass(|pass| {
            pass.set_bind_group(0, &group, &[0]);
            pass.dispatch_workgroups((MESSAGE_BYTES / RANGE_BYTES) as u32, 1, 1);
        });
        gpu.end_read(gpu.begin_read(encoder, &buffer, 0, &readback), &readback, message)
    }
}

/// Moves `bytes` each way in `pieces` submissions. The readback buffers are reused.
fn transfers(gpu: &Gpu, kind: &str, bytes: usize, pieces: usize) -> Outcome {
    let (sent, mut received) = (common::pattern(bytes, pieces as u32), vec![0; bytes]);
    let (buffer, piece) = (gpu.storage(bytes), bytes / pieces);
    let up = common::time_transfer(bytes, || {
        for (i, data) in sent.chunks(piece).enumerate() {
            gpu.queue.write_buffer(&buffer, (i * piece) as u64, data);
            gpu.queue.submit([]);
        }
        gpu.wait(None)
    })?;

    let ring: Vec<_> = (0..pieces.min(SLOTS)).map(|_| gpu.readback(piece)).collect();
    let begin = |i: usize| gpu.begin_read(gpu.encoder(), &buffer, i * piece, &ring[i % ring.len()]);
    let down = common::time_transfer(bytes, || {
        let mut submissions: Vec<_> = (0..ring.len()).map(begin).collect();
        for (i, to) in received.chunks_mut(piece).enumerate() {
            gpu.end_read(submissions[i].take(), &ring[i % ring.len()], to)?;
            if i + ring.len() < pieces {
                submissions.push(begin(i + ring.len()));
            }
        }
        Ok(())
    })?;
    common::report_transfers(kind, [up, down], &sent, &received)
}

fn first_trip(message: &mut Message) -> Outcome<Gpu> {
    let gpu = Gpu::open()?;
    round_trip(&gpu)(message)?;
    Ok(gpu)
}

fn cases(options: &Options) -> Outcome {
    let (gpu, sizes) = (Gpu::open()?, &options.sizes);
    eprintln!("device: {}", gpu.name);
    if options.wants(&["chain_fresh"]) {
        chains(&gpu, sizes.launches)?;
    }
    if options.wants(&["independent"]) {
        independent(&gpu, sizes.launches)?;
    }
    if options.wants(&["interleaved"]) {
        interleaved(&gpu, sizes.launches)?;
    }
    if options.wants(&["round_trip"]) {
        common::round_trips("round_trip", sizes.round_trips, round_trip(&gpu))?;
    }
    if options.wants(&["alloc_free"]) {
        common::alloc_free("alloc_free", sizes.launches, &gpu)?;
    }
    if options.wants(&["upload_pageable_pieces", "download_pageable_pieces"]) {
        transfers(&gpu, "pageable", sizes.transfer, 1)?;
        transfers(&gpu, "pageable_pieces", sizes.transfer, PIECES)?;
    }
    Ok(())
}

fn main() -> ExitCode {
    common::main(first_trip, cases)
}
