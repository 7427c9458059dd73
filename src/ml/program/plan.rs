//! A program's steps with their memory, and how they are queued.

use super::launch::launch;
use super::memory::{Home, Memory};
use super::node::{Node, Operand};
use super::place::Place;
use super::text::Origins;
use crate::ml::{Rope, RopeBuilder, Tensor, TensorMut};
use crate::{Buffer, Result, Stream, View};
use std::collections::BTreeMap;

/// The frequencies of rotary embeddings, by their settings and the tensor of their factors.
type Tables = Vec<((RopeBuilder<'static>, Option<Place>), Rope)>;

#[derive(Debug)]
pub struct Plan {
    pub memories: Vec<Memory>,
    pub steps: Vec<Node>,
    /// For each memory, the last step that uses it.
    last_uses: Vec<Option<usize>>,
    /// The RoPE tables that have no factors. The others are computed in each run, since their factors may change.
    tables: Tables,
}

impl Plan {
    pub fn new(stream: &Stream, mut memories: Vec<Memory>, steps: Vec<Node>, origins: &Origins) -> Result<Self> {
        let (mut last_uses, mut tables) = (vec![None; memories.len()], Tables::new());
        for (number, step) in steps.iter().enumerate() {
            step.operands().for_each(|operand| last_uses[operand.place.memory] = Some(number));
            if let Some((settings, None)) = step.rope()
                && !tables.iter().any(|(key, _)| key.0 == settings)
            {
                let table = settings.build(stream).map_err(|error| error.in_call(&origins.title(step.origin())))?;
                tables.push(((settings, None), table));
            }
        }
        for (memory, last_use) in memories.iter_mut().zip(&last_uses) {
            match last_use {
                Some(_) => memory.upload_scalar(stream)?,
                // This frees a constant that only other constants were made from.
                None => memory.home = Home::Temporary,
            }
        }
        Ok(Self { memories, steps, last_uses, tables })
    }

    pub fn start<'a>(
        &'a self,
        stream: &'a Stream,
        origins: &'a Origins,
        inputs: &'a [Tensor<'a>],
        outputs: &'a [TensorMut<'a>],
    ) -> Run<'a> {
        let (memories, fixed_tables) = (&self.memories[..], &self.tables);
        let (temporaries, tables) = Default::default();
        Run { stream, scope: None, memories, origins, inputs, outputs, temporaries, fixed_tables, tables }
    }

    /// Queues every step. A temporary is freed after its last step, so the stream's pool, or a recording's plan, reuses
    /// its memory.
    pub fn enqueue(&self, stream: &Stream, origins: &Origins, inputs: &[Tensor], outputs: &[TensorMut]) -> Result<()> {
        let mut run = self.start(stream, origins, inputs, outputs);
        for (number, step) in self.steps.iter().enumerate() {
            run.step(step)?;
            for memory in step.operands().map(|operand| operand.place.memory) {
                if self.last_uses[memory] == Some(number) {
                    run.temporaries.remove(&memory);
                }
            }
        }
        Ok(())
    }
}

/// The state of one run. A temporary stands in for any argument that is missing, so steps can be compiled without
/// arguments.
pub struct Run<'a> {
    stream: &'a Stream,
    /// The number of the latest label, and the stream with that label as its profiling scope.
    scope: Option<(usize, Stream)>,
    memories: &'a [Memory],
    origins: &'a Origins,
    inputs: &'a [Tensor<'a>],
    outputs: &'a [TensorMut<'a>],
    temporaries: BTreeMap<usize, Buffer<u8>>,
    fixed_tables: &'a Tables,
    tables: Tables,
}

impl Run<'_> {
    pub fn step(&mut self, step: &Node) -> Result<()> {
        self.try_step(step).map_err(|error| error.in_call(&self.origins.title(step.origin())))
    }

    fn try_step(&mut self, step: &Node) -> Result<()> {
        for memory in step.operands().map(|operand| operand.place.memory) {
            if self.bytes(memory).is_none() {
                // SAFETY: a temporary's first step writes all of the bytes that any step reads.
                self.temporaries.insert(memory, unsafe { self.stream.uninit(self.memories[memory].bytes) }?);
            }
        }
        match self.origins.label(step.origin()) {
            Some((number, _)) if self.scope.as_ref().is_some_and(|scope| scope.0 == number) => {}
            label => self.scope = label.map(|(number, label)| (number, self.stream.scope(label))),
        }
        let table = step.rope().map(|(settings, factors)| self.find_table(settings, factors)).transpose()?;
        let rope =
            table.and_then(|table| self.fixed_tables.iter().chain(&self.tables).nth(table)).map(|table| &table.1);

        // A handle of its own for each output, since an input may lie in the same buffer.
        let mut handles: Vec<_> =
            step.outputs.iter().map(|output| self.buffer(output.place.memory).map(Buffer::share)).collect();
        let (mut inputs, mut outputs) = (Vec::with_capacity(step.inputs.len()), Vec::with_capacity(handles.len()));
        for (Operand { place, .. }, handle) in step.outputs.iter().zip(&mut handles) {
            let bytes = match (handle, &self.memories[place.memory].home) {
                (Some(buffer), _) => buffer.view_mut(),
                (None, &Home::Output(number)) => self.outputs[number].bytes(),
                (None, home) => unreachable!("a step writes {home:?}"),
            };
            outputs.push(TensorMut::strided(
                bytes.slice(place.offset..)?,
                place.dtype,
                place.shape(),
                place.layout.strides(),
            )?);
        }
        for input in &step.inputs {
            match input {
                Some(input) => inputs.push(Some(self.tensor(input)?)),
                None => inputs.push(None),
            }
        }
        launch(self.scope.as_ref().map_or(self.stream, |scope| &scope.1), &step.kernel, rope, &inputs, &outputs)?;

        let is_written = |factors: &Place| step.outputs.iter().any(|output| output.place.overlaps(factors));
        self.tables.retain(|((_, factors), _)| !factors.as_ref().is_some_and(is_written));
        Ok(())
    }

    /// The position of a table among the fixed ones and then this run's. It is built if it is not there.
    fn find_table(&mut self, settings: RopeBuilder<'static>, factors: Option<Operand>) -> Result<usize> {
        let key = (settings, factors.map(|read| read.place));
        if let Some(position) = self.fixed_tables.iter().chain(&self.tables).position(|table| table.0 == key) {
            return Ok(position);
        }
        let factors = factors.map(|factors| self.tensor(&factors)).transpose()?;
        let table = factors.map_or(settings, |factors| settings.factors(factors)).build(self.stream)?;
        self.tables.push((key, table));
        Ok(self.fixed_tables.len() + self.tables.len() - 1)
    }

    fn buffer(&self, memory: usize) -> Option<&Buffer<u8>> {
        match &self.memories[memory].home {
            Home::Constant(buffer) | Home::Variable(buffer) => Some(buffer),
            _ => self.temporaries.get(&memory),
        }
    }

    fn bytes(&self, memory: usize) -> Option<View<'_, u8>> {
        let argument = match self.memories[memory].home {
            Home::Input(number) => self.inputs.get(number).map(Tensor::bytes),
            Home::Output(number) => self.outputs.get(number).map(|output| output.bytes().view()),
            _ => None,
        };
        argument.or_else(|| self.buffer(memory).map(Buffer::view))
    }

    fn tensor(&self, Operand { place, .. }: &Operand) -> Result<Tensor<'_>> {
        let bytes = self.bytes(place.memory).expect("the step's memories were allocated");
        Tensor::with_layout(bytes.slice(place.offset..)?, place.dtype, place.layout)
    }
}
