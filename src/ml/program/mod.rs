//! Programs: lists of operations that are fused, given memory and replayed.
//!
//! `builder` and `draft` collect the nodes. Compiling then takes four passes over the list, each linear in its length:
//! `fold` takes out the nodes that depend only on constants, `flow` finds who reads each result, `fuse` merges nodes,
//! and `warm` compiles the pipelines. What is left is a `plan` of steps, each of which is one eager call.

mod arguments;
mod builder;
mod cache;
mod contents;
mod draft;
mod flow;
mod fold;
mod fuse;
mod launch;
mod memory;
mod node;
mod parallel;
mod place;
mod plan;
mod precompile;
mod refusal;
mod reordered;
mod text;
mod warm;

pub use builder::{ProgramBuilder, Value};
pub use cache::ProgramCache;
pub use precompile::Precompiler;

use super::{OwnedTensor, Tensor, TensorMut, TensorType};
use crate::{Device, Error, Graph, Result, Stream};
use arguments::{Addresses, Signature};
use memory::Home;
use plan::Plan;
use refusal::Refusal;
use reordered::Reordered;
use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use text::Origins;

/// The sets of arguments that a program remembers: enough for double buffering. Each recording has temporaries of its
/// own.
const MAX_RECORDINGS: usize = 2;

/// The runs that stay eager after a cache has taken a program's recordings. Without them, programs that take turns and do
/// not all fit would record in every round.
const EAGER_RUNS: usize = 16;

/// A list of [operations](super::Op) on tensors of fixed shapes, which lapilli has fused and planned.
///
/// Its text shows each step with the nodes that it stands for, and why other nodes were left apart.
///
/// ```
/// use lapilli::{Device, ml::{Activation, DType, OwnedTensor, Program}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// let weight = OwnedTensor::upload(&stream, &[1.0f32, 1.0, 1.0, -1.0], &[2, 2])?;
///
/// let p = Program::builder(stream.device());
/// let x = p.input(DType::F32, &[1, 2])?;
/// let y = p.unary(p.add(p.linear(x, p.constant(&weight)?)?, x)?, Activation::Relu)?;
/// let program = p.compile(&stream, &[y])?;
/// assert_eq!(program.step_count(), 1, "{program}");
///
/// let x = OwnedTensor::upload(&stream, &[1.0f32, 2.0], &[1, 2])?;
/// let mut y = OwnedTensor::zeros(&stream, DType::F32, &[1, 2])?;
/// program.run(&stream, &[x.view()], &[y.view_mut()])?;
/// assert_eq!(y.to_vec::<f32>(&stream)?, [4.0, 1.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub struct Program {
    device: Device,
    plan: Plan,
    signature: Signature,
    origins: Origins,
    /// The fusions that were refused, sorted, with at most one for each pair of nodes.
    refusals: Vec<Refusal>,
    folded_bytes: u64,
    /// Holding these lets later programs share them.
    _reordered: Vec<Arc<OwnedTensor>>,
    /// The arguments of the most recent runs, the latest first. Arguments that were used twice have a recorded graph.
    recordings: Mutex<VecDeque<(Addresses, Option<Arc<Graph>>)>>,
    /// How many of the [`EAGER_RUNS`] are left.
    eager_runs: AtomicUsize,
}

impl Program {
    /// Starts a program for a device.
    pub fn builder(device: &Device) -> ProgramBuilder {
        ProgramBuilder::new(device)
    }

    /// `types` are those of the inputs and of the outputs.
    fn new(
        stream: &Stream,
        plan: Plan,
        types: [Vec<TensorType>; 2],
        origins: Origins,
        copies: Vec<Reordered>,
        mut refusals: Vec<Refusal>,
    ) -> Self {
        refusals.sort_unstable();
        refusals.dedup_by_key(|refusal| (refusal.consumer, refusal.producer));
        let folded = plan.memories.iter().filter(|memory| memory.is_folded && matches!(memory.home, Home::Constant(_)));
        Self {
            device: stream.device().clone(),
            signature: Signature::new(types, &plan.memories),
            folded_bytes: folded.map(|memory| memory.bytes as u64).sum(),
            _reordered: copies.into_iter().map(|copy| copy.target).collect(),
            plan,
            origins,
            refusals,
            recordings: Mutex::default(),
            eager_runs: AtomicUsize::new(0),
        }
    }

    /// The number of steps that are left after fusion. Most steps are one dispatch.
    pub fn step_count(&self) -> usize {
        self.plan.steps.len()
    }

    /// The types of the tensors that a run writes: the [mutable inputs](ProgramBuilder::mutable_input), and then the
    /// outputs.
    pub fn output_types(&self) -> &[TensorType] {
        &self.signature.outputs
    }

    /// Queues the program, and returns. Several threads may run one program at once.
    ///
    /// The arguments are contiguous, and have the types and shapes that were declared. An output overlaps no other
    /// argument, and no constant or variable.
    ///
    /// The first run with some tensors queues each step as an eager call, so a shape that comes only once is never
    /// recorded. The second records a [`Graph`], and later ones replay it. The program keeps two such graphs, and they
    /// keep their tensors alive. On a recording stream, the steps become part of that recording.
    pub fn run(&self, stream: &Stream, inputs: &[Tensor], outputs: &[TensorMut]) -> Result<()> {
        if *stream.device() != self.device {
            return Err(Error::invalid_argument("ml::Program::run", "the stream belongs to another device"));
        }
        let addresses = self.signature.check(inputs, outputs)?;
        let enqueue = |stream: &Stream| self.plan.enqueue(stream, &self.origins, inputs, outputs);
        if stream.is_recording() || self.eager_runs.fetch_update(Relaxed, Relaxed, |runs| runs.checked_sub(1)).is_ok() {
            return enqueue(stream);
        }
        let known = self.recordings().iter().find(|(known, _)| *known == addresses).map(|(_, graph)| graph.clone());
        // The list is not locked while this records, since a custom operation may use a cache that holds this program.
        let graph = match known {
            None => None,
            Some(Some(graph)) => Some(graph),
            Some(None) => match stream.record(enqueue) {
                // Eager calls need no memory between runs, and no large block.
                Err(Error::OutOfMemory { .. }) => None,
                graph => Some(Arc::new(graph?)),
            },
        };
        let mut recordings = self.recordings();
        recordings.retain(|(known, _)| *known != addresses);
        recordings.truncate(MAX_RECORDINGS - 1);
        recordings.push_front((addresses, graph.clone()));
        drop(recordings);
        graph.map_or_else(|| enqueue(stream), |graph| stream.replay(&graph).map(drop))
    }

    fn recordings(&self) -> MutexGuard<'_, VecDeque<(Addresses, Option<Arc<Graph>>)>> {
        self.recordings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the next run may record a graph, and so take memory.
    fn may_record(&self) -> bool {
        self.eager_runs.load(Relaxed) == 0 && self.recordings().iter().all(|(_, graph)| graph.is_none())
    }

    /// The device memory that the recordings keep alive between runs: their temporaries and their arguments.
    fn recorded_bytes(&self) -> u64 {
        let recordings = self.recordings();
        let graphs = recordings.iter().filter_map(|(_, graph)| graph.as_ref());
        graphs.map(|graph| graph.temporary_bytes() + self.signature.bytes()).sum()
    }

    fn drop_recordings(&self) {
        self.recordings().clear();
        self.eager_runs.store(EAGER_RUNS, Relaxed);
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program").field("nodes", &self.origins.len()).field("steps", &self.step_count()).finish()
    }
}
