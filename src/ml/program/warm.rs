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
    Compile(&'a Plan, &'a Node),
    Copy(&'a Reordered),
}

/// Compiles the pipelines of the plans' steps, and meanwhile queues the copies.
pub fn prepare<'a>(
    stream: &Stream,
    origins: &Origins,
    plans: impl IntoIterator<Item = &'a Plan>,
    copies: &[Reordered],
) -> Result<()> {
    let mut seen = HashSet::new();
    let steps = plans.into_iter().flat_map(|plan| plan.steps.iter().map(move |step| (plan, step)));
    let distinct = steps.filter(|(_, step)| seen.insert(signature(step)));
    let jobs: Vec<_> =
        distinct.map(|(plan, step)| Job::Compile(plan, step)).chain(copies.iter().map(Job::Copy)).collect();
    parallel::for_each(&jobs, |job| match *job {
        Job::Compile(plan, step) => {
            let work = |stream: &Stream| plan.start(stream, origins, &[], &[]).step(step);
            if stream.is_compiling() { work(stream) } else { stream.compile(work).map(drop) }
        }
        Job::Copy(copy) => copy.enqueue(stream),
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
