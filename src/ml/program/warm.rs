//! Compiles a program's pipelines before its first run, on several threads.

#![forbid(unsafe_code)]

use super::Program;
use super::node::{Kernel, Node};
use super::parallel;
use super::plan::Plan;
use super::reordered::Reordered;
use super::text::Origins;
use crate::{Kernel as Compiled, Result, Stream};
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

impl Program {
    /// The kernels that a run launches, each once, for their [statistics](Compiled::statistics). Nothing is submitted.
    pub fn kernels(&self) -> Result<Vec<Compiled>> {
        self.device.stream().compile(|stream| self.plan.enqueue(stream, &self.origins, &[], &[]))
    }
}

enum Job<'a> {
    Compile(&'a Node),
    Copy(&'a Reordered),
}

/// Compiles the pipelines of the plan's steps, and meanwhile queues the copies.
pub fn prepare(stream: &Stream, plan: &Plan, origins: &Origins, copies: &[Reordered]) -> Result<()> {
    let mut seen = HashSet::new();
    let distinct = plan.steps.iter().filter(|step| seen.insert(signature(step)));
    let jobs: Vec<_> = distinct.map(Job::Compile).chain(copies.iter().map(Job::Copy)).collect();
    parallel::for_each(&jobs, |job| match *job {
        Job::Compile(step) => {
            let work = |stream: &Stream| plan.start(stream, origins, &[], &[]).step(step);
            if stream.is_compiling() { work(stream) } else { stream.compile(work).map(drop) }
        }
        Job::Copy(copy) => copy.enqueue(stream),
    })?;
    // The caller of `Stream::compile` expects every kernel, and no run will follow to compile those that were missed.
    if stream.is_compiling() { plan.enqueue(stream, origins, &[], &[]) } else { Ok(()) }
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
