//! Measures a device's arithmetic rate and read bandwidth, with kernels whose results are checked.

use crate::adapter::DeviceKind;
use crate::buffer::Buffer;
use crate::cache::Kind;
use crate::caps::Limit;
use crate::device::{Device, Throughput};
use crate::error::{Error, Result};
use crate::graph::Graph;
use crate::process::fork;
use crate::stream::Stream;
use crate::sync::lock;
use shaders::{multiply_add, read};
use std::sync::MutexGuard;
use std::time::{Duration, Instant};

mod shaders {
    include!(concat!(env!("OUT_DIR"), "/throughput.rs"));
}

/// Every device allows a workgroup this wide, even with its limits lowered.
const WIDTH: u32 = 64;
/// The fused multiply-adds that one invocation of `multiply_add.comp` does in each round.
const FMAS_IN_ROUND: u32 = 128;
/// The vectors that one invocation of `read.comp` reads, where the binding range allows it.
const READS: u64 = 32;
/// A run this long hides the launch overhead, and is far from any watchdog's limit.
const LONG_ENOUGH: Duration = Duration::from_millis(4);
/// How long each kernel is kept running, so that an idle GPU reaches its full clock.
const WARM_UP: Duration = Duration::from_millis(100);

impl Device {
    /// The device's speed. The first call for a device and driver [measures](Self::measure_throughput) it. Later calls
    /// return the stored result, which is also kept in the cache on disk.
    pub fn throughput(&self) -> Result<Throughput> {
        let mut known = self.known_throughput()?;
        let cache = self.shared.gpu.cache.as_ref();
        let stored =
            || cache.and_then(|cache| Throughput::decode(&cache.folder().load(cache.key(Kind::Throughput, ()))?));
        let throughput = known.or_else(stored).map_or_else(|| measure(self), Ok)?;
        Ok(*known.insert(throughput))
    }

    /// Measures the device's speed now, and stores the result in place of any earlier one.
    ///
    /// The call blocks for a fraction of a second. It temporarily allocates a buffer of up to 1 GiB or a quarter of the
    /// free memory, whichever is less. Other work on the GPU lowers the result.
    pub fn measure_throughput(&self) -> Result<Throughput> {
        let mut known = self.known_throughput()?;
        Ok(*known.insert(measure(self)?))
    }

    fn known_throughput(&self) -> Result<MutexGuard<'_, Option<Throughput>>> {
        fork::check()?;
        Ok(lock(&self.shared.findings.throughput))
    }
}

fn measure(device: &Device) -> Result<Throughput> {
    let stream = device.stream().scope("throughput");
    let throughput = Throughput { flops_per_second: flops(&stream)?, bytes_per_second: bandwidth(&stream)? };
    let gpu = &device.shared.gpu;
    gpu.log.info(format_args!(
        "measured {:.1} GFLOP/s and {:.1} GB/s",
        throughput.flops_per_second / 1e9,
        throughput.bytes_per_second / 1e9
    ));
    if let Some(cache) = &gpu.cache {
        cache.folder().store(cache.key(Kind::Throughput, ()), &throughput.encode());
    }
    Ok(throughput)
}

/// Measures FLOP/s. The job starts tiny and grows, because devices differ in speed by a factor of ten thousand.
fn flops(stream: &Stream) -> Result<f64> {
    let device = stream.device();
    let kernel = multiply_add::Kernel::new(device, multiply_add::Constants { workgroup_size_x: WIDTH })?;
    let most_groups =
        (room(device).min(device.caps().limit(Limit::StorageBufferRange)) / 4 / u64::from(WIDTH)).min(1 << 15);
    let (mut groups, mut rounds) = (most_groups.clamp(1, 64) as u32, 128);
    loop {
        let mut sums = stream.zeros::<f32>((groups * WIDTH) as usize)?;
        let fmas = u64::from(groups * WIDTH) * u64::from(rounds * FMAS_IN_ROUND);
        let graph = stream.record(|stream| {
            let push = multiply_add::Push { rounds, factor: 1.0, addend: 1.0 };
            // SAFETY: each invocation writes its own element.
            unsafe { kernel.launch(stream, multiply_add::Buffers { sums: sums.view_mut() }, push).dispatch(groups) }
        })?;
        let is_short = best_time(stream, &graph, Duration::ZERO)? < LONG_ENOUGH;
        if is_short && 2 * u64::from(groups) <= most_groups {
            groups *= 2;
        } else if is_short && rounds < 4096 {
            rounds *= 2;
        } else {
            let time = best_time(stream, &graph, WARM_UP)?;
            // The kernel's sixteen accumulators start at a common value plus 0 to 15. Every sum is below 2^24, so it is
            // exact.
            let expected = |index: u32| (16 * (index % 1024) + 120 + rounds * FMAS_IN_ROUND) as f32;
            check(results(stream, &graph, &sums)?.into_iter().eq((0..groups * WIDTH).map(expected)))?;
            return Ok(2.0 * fmas as f64 / time.as_secs_f64());
        }
    }
}

fn bandwidth(stream: &Stream) -> Result<f64> {
    let device = stream.device();
    // 1 GiB is several times a discrete GPU's last-level cache, which can be 128 MiB. Other devices get less, because
    // they use the host's memory.
    let wanted = if device.adapter().kind() == DeviceKind::Discrete { 1 << 30 } else { 256 << 20 };
    // With powers of two, pieces and workgroups divide the buffer evenly, and every piece is aligned.
    let power_of_two = |bytes: u64| 1u64 << bytes.max(16 * u64::from(WIDTH)).ilog2();
    let size = power_of_two(room(device).min(wanted));
    let piece = power_of_two(size.min(device.caps().limit(Limit::StorageBufferRange)));
    let reads = READS.min(piece / 16 / u64::from(WIDTH));
    // Bound the number of dispatches, in case a setting has lowered the binding range.
    let size = size.min(piece * 1024);
    let constants = read::Constants { workgroup_size_x: WIDTH, reads: reads as u32 };
    let kernel = read::Kernel::new(device, constants)?;

    // Some GPUs compress memory, so the words must not repeat.
    let word = |index: usize| (index as u32).wrapping_mul(0x9e37_79b9).rotate_left(13);
    let (vectors, reads) = ((piece / 16) as usize, reads as usize);
    // SAFETY: all of it is written next.
    let mut data = unsafe { stream.uninit::<u32>((size / 4) as usize)? };
    stream.write_with(&mut data, |start, words| {
        words.iter_mut().zip(start..).for_each(|(to, i)| *to = word(i));
        Ok::<_, Error>(())
    })?;
    let mut sums = stream.zeros::<u32>(data.len() / 4 / reads)?;
    let graph = stream.record(|stream| {
        (0..data.len() / 4).step_by(vectors).try_for_each(|first| {
            let data = data.slice(4 * first..4 * (first + vectors))?.cast()?;
            let sums = sums.slice_mut(first / reads..(first + vectors) / reads)?;
            let launch = kernel.launch(stream, read::Buffers { data, sums });
            // SAFETY: each invocation reads `reads` vectors of the piece, and writes its own sum.
            unsafe { launch.dispatch(sums.len() as u32 / WIDTH) }
        })
    })?;
    let time = best_time(stream, &graph, WARM_UP)?;
    let expected = (0..data.len()).map(word).fold(0, u32::wrapping_add);
    check(results(stream, &graph, &sums)?.into_iter().fold(0, u32::wrapping_add) == expected)?;
    Ok(size as f64 / time.as_secs_f64())
}

/// The most bytes that one of the measurement's buffers may take.
fn room(device: &Device) -> u64 {
    let memory = device.memory();
    ((memory.free + memory.pooled) / 4).min(device.caps().limit(Limit::AllocationSize))
}

/// The least time of at least two runs, and as many more as fit in `duration`.
fn best_time(stream: &Stream, graph: &Graph, duration: Duration) -> Result<Duration> {
    let (start, mut best) = (Instant::now(), Duration::MAX);
    while best == Duration::MAX || start.elapsed() < duration {
        best = stream.measure(graph, 2)?.into_iter().fold(best, Duration::min);
    }
    Ok(best)
}

/// `measure` restores what a graph writes, so the graph runs once more to leave its result.
fn results<T: bytemuck::Pod>(stream: &Stream, graph: &Graph, output: &Buffer<T>) -> Result<Vec<T>> {
    stream.replay(graph)?;
    stream.to_vec(output)
}

fn check(is_right: bool) -> Result<()> {
    let wrong = || Error::vulkan("measuring throughput", "the device gave a wrong result");
    is_right.then_some(()).ok_or_else(wrong)
}
