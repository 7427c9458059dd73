//! Measures the cost of a dependent step in a decoder, and whether it can be lowered by prefetching into L2 or by
//! replacing the barrier with a counter.
//!
//! A case is named `decode_WORKLOAD_METHOD`. It replays a chain of GEMVs that cycles through 256 MiB of weights, which
//! is more than L2 holds. Its figure is the median time per step, and every timed replay is checked.
//!
//! | Workload | Weights of a step |
//! | --- | --- |
//! | `small`, `large` | 4 MiB, and 16 MiB |
//! | `mixed` | 16 MiB and 1 MiB in turn. The short step leaves memory idle, as attention over a short cache does. |
//!
//! [`Method`] lists the methods, of which `barrier` is the baseline. The methods with a counter also report
//! `…_gave_up`, the share of their replays that needed the fallback.

use crate::common::{self, Options, Outcome};
use crate::shaders::decode_step::{Constants, Kernel, Push};
use lapilli::{Arg, Buffer, Feature, Graph, Stream, raw};
use std::iter::zip;
use std::ops::Range;
use std::time::Instant;

/// These match `decode_step.comp`: the rows of a workgroup, the longest row, the stride between prefetched words, and
/// the stride between counters.
const ROWS: usize = 4;
const MAX_WIDTH: usize = 2048;
const SECTOR_WORDS: usize = 8;
const COUNTER_STRIDE: usize = 32;

/// The number of matrices in the `large` workload.
const LARGE_MATRICES: usize = 16;

/// Each poll is a round trip to L2, so this many take about a millisecond. It is far below lavapipe's limit on loop
/// iterations.
const MAX_POLLS: u32 = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// A barrier follows each step.
    Barrier,
    /// Like `Barrier`, but every step uses the same matrix, which stays in L2. No prefetching can be faster than this.
    Cached,
    /// A second dispatch, concurrent with each step, prefetches the next step's weights.
    Side,
    /// Each workgroup prefetches some of the next step's weights while it reduces its sums.
    Tail,
    /// There are no barriers between the dispatches. A workgroup loads its weights, and then polls the previous step's
    /// counter. If any workgroup gives up, the host replays the chain with barriers, as a decoder could repeat a token.
    Counter,
    /// Like `Counter`, with all the steps in one dispatch.
    CounterOneDispatch,
    /// Like `Counter`, but every wait gives up immediately. This checks the fallback.
    Fallback,
}

impl Method {
    const ALL: [(&str, Self); 7] = [
        ("barrier", Self::Barrier),
        ("cached", Self::Cached),
        ("side", Self::Side),
        ("tail", Self::Tail),
        ("counter", Self::Counter),
        ("counter_one_dispatch", Self::CounterOneDispatch),
        ("fallback", Self::Fallback),
    ];

    fn counts(self) -> bool {
        matches!(self, Self::Counter | Self::CounterOneDispatch | Self::Fallback)
    }
}

/// The sizes of a chain, in words. See the push constants of `decode_step.comp`.
#[derive(Clone, Copy)]
struct Workload {
    steps: usize,
    width: usize,
    odd_k_len: usize,
    matrices: usize,
}

impl Workload {
    fn tiles(self) -> usize {
        self.width / ROWS
    }

    fn k_len(self, step: usize) -> usize {
        if step.is_multiple_of(2) { self.width } else { self.odd_k_len }
    }

    fn matrix(self, step: usize) -> Range<usize> {
        let start = step % self.matrices * self.width * self.width;
        start..start + self.width * self.k_len(step)
    }

    /// Computes the input of each step, followed by the output of the last.
    fn reference(self, weights: &[u32]) -> Vec<u32> {
        let mut vectors = weights[weights.len() - self.width..].to_vec();
        for step in 0..self.steps {
            let x = vectors[step * self.width..].to_vec();
            vectors.extend(zip(weights[self.matrix(step)].chunks(self.k_len(step)), &x).map(|(row, &residual)| {
                let sum = zip(row, &x).fold(residual, |sum, (weight, &x)| sum.wrapping_add(weight.wrapping_mul(x)));
                sum ^ sum >> 15
            }));
        }
        vectors
    }

    /// For each tile of each step, the sum of the words that it prefetches.
    fn checksums(self, weights: &[u32]) -> Vec<u32> {
        let tiles = (1..=self.steps).flat_map(|next| weights[self.matrix(next)].chunks(ROWS * self.k_len(next)));
        tiles.map(|tile| tile.iter().step_by(SECTOR_WORDS).copied().fold(0, u32::wrapping_add)).collect()
    }
}

/// A workload's memory on the device.
struct Chain<'a> {
    stream: &'a Stream,
    workload: Workload,
    weights: &'a Buffer<u32>,
    vectors: Buffer<u32>,
    counters: Buffer<u32>,
    checksums: Buffer<u32>,
}

impl<'a> Chain<'a> {
    fn new(stream: &'a Stream, workload: Workload, weights: &'a Buffer<u32>) -> Outcome<Self> {
        let Workload { steps, width, .. } = workload;
        let (vectors, counters) = (stream.zeros((steps + 1) * width)?, stream.zeros(steps * COUNTER_STRIDE)?);
        Ok(Self { stream, workload, weights, vectors, counters, checksums: stream.zeros(steps * workload.tiles())? })
    }

    /// Only [`replay`](Self::replay) may run the graph, because some of its writes are hidden from the runtime.
    fn record(&mut self, method: Method) -> Outcome<Graph> {
        let workload @ Workload { steps, width, .. } = self.workload;
        let (device, tiles, counts) = (self.stream.device(), workload.tiles(), method.counts());
        let kernel = Kernel::new(device, Constants { multiplies: true, prefetches: method == Method::Tail, counts })?;
        let side = Constants { multiplies: false, prefetches: true, counts: false };
        let side = (method == Method::Side).then(|| Kernel::new(device, side)).transpose()?;
        let buffers = [self.weights, &self.vectors, &self.counters, &self.checksums];
        // SAFETY: each dispatch below declares the views that it accesses.
        let [weights, vectors, counters, checksums] = buffers.map(|buffer| unsafe { raw::address(buffer) });
        let push = Push {
            weights: weights?,
            vectors: vectors?,
            counters: counters?,
            checksums: checksums?,
            width: width as u32,
            matrices: workload.matrices as u32,
            odd_k_len: workload.odd_k_len as u32,
            first_step: 0,
            max_polls: if method == Method::Fallback { 0 } else { MAX_POLLS },
        };

        let (vectors, checksums) = (self.vectors.view_mut(), self.checksums.view_mut());
        let (weights, counters) = (Arg::read(self.weights), Arg::read(&self.counters));
        let steps_at_once = if method == Method::CounterOneDispatch { steps } else { 1 };
        let graph = self.stream.record(|stream| {
            for step in (0..steps).step_by(steps_at_once) {
                let (push, grid) = (Push { first_step: step as u32, ..push }, [tiles as u32, steps_at_once as u32, 1]);
                let bytes = (step..step + steps_at_once).map(|step| 4 * workload.matrix(step).len() as u64).sum();
                let vector = |step: usize| vectors.slice(step * width..(step + 1) * width);
                let (x, y) = (Arg::read(vector(step)?.view()), Arg::write(vector(step + 1)?));
                let checksums = Arg::write(checksums.slice(step * tiles..(step + 1) * tiles)?);
                let reached: &[_] = match method {
                    // The writes are declared as reads, so that the runtime inserts no barrier between the steps.
                    _ if counts => &[weights, Arg::read(vectors.view()), counters],
                    Method::Tail => &[weights, x, y, checksums],
                    _ => &[weights, x, y],
                };
                // SAFETY: the buffers have the workload's sizes, and its width is a whole number of tiles and at most
                // `MAX_WIDTH`. The counters order the writes that are declared as reads, and `replay` waits both before
                // and after the graph.
                unsafe {
                    kernel.launch(stream, push).reaches(reached).work(bytes, 0).dispatch(grid)?;
                    // The prefetch declares a read of `x`, or else the graph would move it to the first level.
                    if let Some(side) = &side {
                        side.launch(stream, push).reaches(&[weights, x, checksums]).work(0, 0).dispatch(grid)?;
                    }
                }
            }
            Ok(())
        })?;
        Ok(graph)
    }

    /// Clears the buffers and runs a graph. Returns the time in seconds, and whether the graph gave up so that
    /// `fallback` ran.
    fn replay(&mut self, input: &[u32], graph: &Graph, fallback: Option<&Graph>) -> Outcome<(f64, bool)> {
        let (stream, workload) = (self.stream, self.workload);
        for buffer in [&mut self.vectors, &mut self.counters, &mut self.checksums] {
            stream.fill(buffer, 0)?;
        }
        stream.write(input, self.vectors.slice_mut(..input.len())?)?;
        stream.finish()?;

        let start = Instant::now();
        stream.replay(graph)?.wait()?;
        // Every method pays for this read, as a decoder must read its token.
        let last = (workload.steps - 1) * COUNTER_STRIDE;
        let is_done = stream.to_vec(self.counters.slice(last..=last)?)? == [workload.tiles() as u32];
        let fallback = fallback.filter(|_| !is_done);
        if let Some(fallback) = fallback {
            stream.replay(fallback)?.wait()?;
        }
        Ok((start.elapsed().as_secs_f64(), fallback.is_some()))
    }

    fn measure(&mut self, case: &str, method: Method, weights: &[u32], repeats: usize) -> Outcome {
        let workload @ Workload { steps, width, .. } = self.workload;
        let graph = self.record(method)?;
        common::check(case, (graph.barrier_count() < steps - 1) == method.counts())?;
        let fallback = method.counts().then(|| self.record(Method::Barrier)).transpose()?;
        let expected = workload.reference(weights);
        let checksums = matches!(method, Method::Side | Method::Tail).then(|| workload.checksums(weights));

        // The GPU was idle while the host computed the reference, and may have lowered its clock.
        for _ in 1..repeats {
            self.replay(&expected[..width], &graph, fallback.as_ref())?;
        }
        let mut fallbacks = 0;
        let seconds = common::median(repeats, || {
            let (seconds, gave_up) = self.replay(&expected[..width], &graph, fallback.as_ref())?;
            fallbacks += usize::from(gave_up);
            common::check(case, self.stream.to_vec(&self.vectors)? == expected)?;
            if let Some(checksums) = &checksums {
                common::check(case, self.stream.to_vec(&self.checksums)? == *checksums)?;
            }
            Ok(seconds)
        })?;
        common::check(case, method != Method::Fallback || fallbacks == repeats + 1)?;
        common::report(case, 1e6 * seconds / steps as f64, "us/step");
        if method.counts() && method != Method::Fallback {
            common::report(&format!("{case}_gave_up"), 100.0 * fallbacks as f64 / (repeats + 1) as f64, "%");
        }
        Ok(())
    }
}

pub fn run(options: &Options, stream: &Stream) -> Outcome {
    let (words, steps, repeats) = (options.sizes.copy / 4, options.sizes.launches / 20, options.sizes.round_trips / 20);
    let width = 1 << (words / LARGE_MATRICES).isqrt().min(MAX_WIDTH).ilog2();
    let workload = |width: usize, odd_k_len| Workload { steps, width, odd_k_len, matrices: words / (width * width) };
    let workloads = [
        ("small", workload(width / 2, width / 2)),
        ("large", workload(width, width)),
        ("mixed", workload(width, width / 16)),
    ];
    let cases = workloads.into_iter().flat_map(|(size, workload)| {
        Method::ALL.map(|(name, method)| (format!("decode_{size}_{name}"), workload, method))
    });
    let cases: Vec<_> = cases.filter(|(case, ..)| options.wants(&[case])).collect();
    if cases.is_empty() {
        return Ok(());
    }
    let needed = [Feature::BufferAddresses, Feature::MemoryModel, Feature::SubgroupArithmetic];
    if let Some(missing) = needed.into_iter().find(|&feature| !stream.device().caps().has(feature)) {
        eprintln!("the `decode` cases need {missing:?}, which the device lacks");
        return Ok(());
    }

    let mut rng = fastrand::Rng::with_seed(1);
    let weights: Vec<_> = (0..words).map(|_| rng.u32(..)).collect();
    let on_device = stream.upload(&weights)?;
    for (case, workload, method) in cases {
        let workload = if method == Method::Cached { Workload { matrices: 1, ..workload } } else { workload };
        Chain::new(stream, workload, &on_device)?.measure(&case, method, &weights, repeats)?;
    }
    Ok(())
}
