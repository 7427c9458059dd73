//! Measures how the cost of a graph grows with its size, and how much of a heap the allocator can fill. A case's name
//! shows the size that it used.

use crate::common::{self, MIB, Options, Outcome};
use crate::lifetimes::{Lifetimes, fill_heap, percent_of_heap};
use crate::patterns::Pattern;
use crate::{peak, shaders};
use lapilli::{Device, Kernel, Limit, Stream};

/// The number of timed runs of each case, after one warm-up run.
const REPEATS: usize = 3;

pub fn run(options: &Options, stream: &Stream) -> Outcome {
    let (affine, commands) = (stream.device().module(&shaders::AFFINE)?.kernel("main", &[])?, options.sizes.launches);
    for pattern in Pattern::ALL {
        for commands in [commands, 10 * commands] {
            let cases =
                ["record", "replay", "memory"].map(|what| format!("{what}_{pattern:?}_{commands}").to_lowercase());
            let cases = cases.each_ref().map(String::as_str);
            if options.wants(&cases) {
                record_and_replay(stream, &affine, pattern, commands, cases)?;
            }
        }
    }
    #[cfg(feature = "profile")]
    for buffers in [commands / 10, commands] {
        let case = format!("profiled_replay_{buffers}");
        if options.wants(&[&case]) {
            profiled_replay(stream, &affine, buffers, &case)?;
        }
    }
    let heap = 4 * options.sizes.transfer;
    let case = format!("heap_live_{}MiB", heap / MIB);
    if options.wants(&[&case]) {
        heap_live(heap, &case)?;
    }
    Ok(())
}

fn record_and_replay(stream: &Stream, affine: &Kernel, pattern: Pattern, commands: usize, cases: [&str; 3]) -> Outcome {
    let mut job = pattern.job(stream, affine, commands)?;
    stream.finish()?;
    let bytes = peak::peak_bytes(|| stream.replay(&stream.record(|stream| job.enqueue(stream))?)?.wait())?;

    // Use a new job, so that the check sees only the work of the timed replays.
    let mut job = pattern.job(stream, affine, commands)?;
    stream.finish()?;
    // Keeping every graph excludes their destruction from the time, and gives both sizes fresh memory.
    let mut graphs = Vec::new();
    let recording = common::median_seconds(REPEATS, || {
        graphs.push(stream.record(|stream| job.enqueue(stream))?);
        Ok(())
    })?;
    // The GPU has idled for as long as the recordings took, which is ten times as long for the larger size.
    let replay = || Ok(stream.replay(&graphs[0])?.wait()?);
    common::wake(replay)?;
    let replay = common::median_seconds(REPEATS, replay)?;

    let [record_case, replay_case, memory_case] = cases;
    common::check(replay_case, graphs[0].command_count() == commands && job.has_run(stream)?)?;
    common::report(record_case, 1e3 * recording, "ms");
    common::report(replay_case, 1e3 * replay, "ms");
    common::report(memory_case, bytes as f64 / MIB as f64, "MiB");
    Ok(())
}

#[cfg(feature = "profile")]
fn profiled_replay(stream: &Stream, affine: &Kernel, buffers: usize, case: &str) -> Outcome {
    let mut job = Pattern::Buffers.job(stream, affine, buffers)?;
    let graph = stream.record(|stream| job.enqueue(stream))?;
    let profiler = stream.device().profile()?;
    let seconds = common::median_seconds(common::RUNS - 1, || Ok(stream.replay(&graph)?.wait()?))?;
    let calls = profiler.finish()?.kernels()[0].calls();
    common::check(case, calls as usize == common::RUNS * buffers && job.has_run(stream)?)?;
    common::report(case, 1e3 * seconds, "ms");
    Ok(())
}

/// Reports the share of the heap that live buffers can fill, for the worst mix of lifetimes. The largest buffer is a
/// sixty-fourth of the heap.
fn heap_live(heap: usize, case: &str) -> Outcome {
    let device = Device::builder().allow_software(true).limit(Limit::HeapSize, heap as u64).build()?;
    let stream = device.stream();
    let mut least = f64::INFINITY;
    for lifetimes in Lifetimes::ALL {
        let mut live = fill_heap(&device, heap / 64, lifetimes, 1)?;
        least = least.min(percent_of_heap(&device, &live));

        // Check that both ends of every buffer keep what is written to them.
        let ends = |len: usize| [0..4, len - 4..len];
        for (buffer, mark) in live.iter_mut().zip(1u32..) {
            ends(buffer.len())
                .into_iter()
                .try_for_each(|end| stream.write(&mark.to_le_bytes(), buffer.slice_mut(end)?))?;
        }
        for (buffer, mark) in live.iter().zip(1u32..) {
            for end in ends(buffer.len()) {
                common::check(case, stream.to_vec(buffer.slice(end)?)? == mark.to_le_bytes())?;
            }
        }
        drop(live);
        device.trim()?;
    }
    common::report(case, least, "%");
    Ok(())
}
