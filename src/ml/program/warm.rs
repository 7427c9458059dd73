//! Compiles a program's pipelines before its first run, on several threads.

#![forbid(unsafe_code)]

use super::Program;
use super::node::{Kernel, Node};
use super::plan::Plan;
use super::text::Origins;
use crate::{Kernel as Compiled, Result, Stream};
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{panic, thread};

/// A step that takes this long has compiled a pipeline. Until one does, starting threads would cost more than it saves.
const COLD: Duration = Duration::from_millis(1);

const MAX_THREADS: usize = 8;

/// Drivers' compilers are written for a main thread's stack, which is four times that of Rust's threads.
const COMPILER_STACK: usize = 8 << 20;

impl Program {
    /// The kernels that a run launches, each once, for their [statistics](Compiled::statistics). Nothing is submitted.
    pub fn kernels(&self) -> Result<Vec<Compiled>> {
        self.device.stream().compile(|stream| self.plan.enqueue(stream, &self.origins, &[], &[]))
    }
}

pub fn compile_pipelines(stream: &Stream, plan: &Plan, origins: &Origins) -> Result<()> {
    compile_distinct_steps(stream, plan, origins)?;
    // The caller of `Stream::compile` expects every kernel, and no run will follow to compile those that were missed.
    if stream.is_compiling() { plan.enqueue(stream, origins, &[], &[]) } else { Ok(()) }
}

fn compile_distinct_steps(stream: &Stream, plan: &Plan, origins: &Origins) -> Result<()> {
    let mut seen = HashSet::new();
    let distinct: Vec<_> = plan.steps.iter().filter(|step| seen.insert(signature(step))).collect();
    let next = AtomicUsize::new(0);
    let take = || distinct.get(next.fetch_add(1, Ordering::Relaxed));
    let compile = |step: &&Node| {
        let work = |stream: &Stream| plan.start(stream, origins, &[], &[]).step(step);
        if stream.is_compiling() { work(stream) } else { stream.compile(work).map(drop) }
    };

    while let Some(step) = take() {
        let start = Instant::now();
        compile(step)?;
        if start.elapsed() >= COLD {
            break;
        }
    }
    let left = distinct.len().saturating_sub(next.load(Ordering::Relaxed));
    let work = || std::iter::from_fn(take).try_for_each(compile);
    if left <= 1 {
        return work();
    }
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS).min(left);
    thread::scope(|scope| {
        // The steps of a thread that cannot start are left to the others.
        let spawn = |_| thread::Builder::new().stack_size(COMPILER_STACK).spawn_scoped(scope, work);
        let workers: Vec<_> = (1..threads).flat_map(spawn).collect();
        let outcomes = [work()].into_iter().chain(
            workers.into_iter().map(|worker| worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload))),
        );
        outcomes.collect()
    })
}

/// Steps with one signature need the same pipelines, as a model's layers do. Where that is wrong, the first run compiles the rest.
fn signature(step: &Node) -> u64 {
    let mut hasher = DefaultHasher::new();
    step.name().hash(&mut hasher);
    if let Kernel::Chain(chain) = &*step.kernel {
        chain.instructions.iter().for_each(|instruction| instruction.function.operation.hash(&mut hasher));
    }
    for operand in step.inputs.iter().map(Option::as_ref).chain(step.outputs.iter().map(Some)) {
        operand.map(|operand| (operand.place.dtype, operand.place.shape())).hash(&mut hasher);
    }
    hasher.finish()
}
