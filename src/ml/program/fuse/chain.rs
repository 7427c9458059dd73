//! Joins element-wise nodes into chains, each of which is one kernel.

use super::Flow;
use crate::ml::elementwise::Function;
use crate::ml::elementwise::chain::{Chain, Instruction, Register};
use crate::ml::ids::ElementwiseOp as Operation;
use crate::ml::program::node::{Kernel, Node, Operand};
use crate::ml::program::refusal::Obstacle;
use crate::ml::{DType, Op};

/// The most readers of a value that are examined before a join. This keeps fusion linear if a value has thousands of
/// readers.
const MAX_READERS: usize = 64;

/// A chain with its operands, which all have one shape.
struct Group {
    chain: Chain,
    inputs: Vec<Operand>,
    outputs: Vec<Operand>,
}

/// Joins the node at a position with the first element-wise node or chain that feeds it and can be joined.
pub fn join(flow: &mut Flow, position: usize) -> Option<()> {
    let reads = Group::of(flow.node(position)?)?.inputs;
    reads.into_iter().find_map(|read| {
        let (producer, node, written) = flow.source(&read)?;
        let (first, second) = (Group::of(node)?, Group::of(flow.node(position)?)?);
        // A result that is broadcast would be computed again for each of its copies.
        if read.place.layout.len() != written.place.layout.len() {
            return None;
        }
        if let Some(reader) = delayed_reader(flow, (producer, &first), &second) {
            return flow.refuse(position, producer, Obstacle::ReadBy(reader));
        }
        let aligned = match second.reindexed(&read, &written) {
            Some(second) => Some((first, second)),
            None => first.reindexed(&written, &read).map(|first| (first, second)),
        };
        let Some(mut group) = aligned.and_then(|(first, second)| first.then(second)) else {
            return flow.refuse(position, producer, Obstacle::Layout);
        };
        group.keep_outputs(|output| flow.is_needed_beyond(output, &[position]));
        let [inputs, outputs] =
            [&group.inputs, &group.outputs].map(|all| Vec::from_iter(all.iter().map(|operand| operand.place.layout)));
        if outputs.is_empty() || !group.chain.fits(&inputs, &outputs) {
            return flow.refuse(position, producer, Obstacle::Capacity);
        }
        let Group { chain, inputs, outputs } = group;
        let inputs = inputs.into_iter().map(Some).collect();
        flow.fuse(
            position,
            &[producer],
            Node { kernel: Kernel::Chain(chain).into(), inputs, outputs, origins: Vec::new() },
        )
    })
}

/// The origin of a reader of the first group that the join would delay, because the second group depends on a later
/// step.
fn delayed_reader(flow: &Flow, (position, first): (usize, &Group), second: &Group) -> Option<usize> {
    let is_step = |node: &&Node| Group::of(node).is_none();
    let mut sources = second.inputs.iter().filter_map(|read| flow.source(read));
    sources.find(|(source, node, _)| *source > position && is_step(node))?;
    let readers = first.outputs.iter().flat_map(|output| flow.readers(output)).take(MAX_READERS);
    readers.filter_map(|&reader| flow.node(reader)).find(is_step).map(Node::origin)
}

impl Group {
    fn of(node: &Node) -> Option<Self> {
        let (function, slots): (Function, &[usize]) = match &*node.kernel {
            Kernel::Chain(chain) => {
                return Some(Self {
                    chain: chain.clone(),
                    inputs: node.reads().copied().collect(),
                    outputs: node.outputs.clone(),
                });
            }
            Kernel::Op(Op::Cast(_)) => (Operation::Copy.into(), &[0]),
            &Kernel::Op(Op::Unary(function)) => (function.into(), &[0]),
            &Kernel::Op(Op::Binary(function)) => (function.into(), &[0, 1]),
            // An instruction has no room for the bounds of a clamped gate.
            &Kernel::Op(Op::Gated(gating)) if gating.clamp.is_none() => (gating.into(), &[0, 1]),
            Kernel::Op(Op::Select) => (Operation::Select.into(), &[1, 2, 0]),
            _ => return None,
        };
        let inputs: Vec<_> = slots.iter().map(|&slot| node.input(slot)).collect::<Option<_>>()?;
        let (types, result) =
            (Vec::from_iter(inputs.iter().map(|input| input.place.dtype)), node.outputs[0].place.dtype);
        // 0 and 1 are exact in every type, and the chain's registers may not hold values of the result's.
        let is_exact = result == DType::F32 || function.operation == Operation::Copy && types[0] == DType::Bool;
        let instruction = Instruction {
            function: Function { parameters: function.parameters_for(types[0]), ..function },
            arguments: std::array::from_fn(|index| (index < inputs.len()).then_some(Register::Input(index))),
            rounding: (!is_exact).then_some(result),
        };
        let is_integer = arithmetic(function, &types, result)?;
        let chain = Chain { is_integer, instructions: vec![instruction], results: vec![Register::Result(0)] };
        Some(Self { chain, inputs, outputs: node.outputs.clone() })
    }

    fn reindexed(&self, from: &Operand, to: &Operand) -> Option<Self> {
        let all =
            |operands: &[Operand]| operands.iter().map(|operand| operand.reindex(from, to)).collect::<Option<_>>();
        Some(Self { chain: self.chain.clone(), inputs: all(&self.inputs)?, outputs: all(&self.outputs)? })
    }

    /// Appends a group, which may read this group's outputs element by element.
    fn then(mut self, next: Self) -> Option<Self> {
        self.chain.is_integer = match (self.chain.is_integer, next.chain.is_integer) {
            (Some(first), Some(second)) if first != second => return None,
            (first, second) => first.or(second),
        };
        let registers: Vec<_> = next.inputs.iter().map(|&read| self.register_of(read)).collect::<Option<_>>()?;
        let count = self.chain.instructions.len();
        let renamed = |register| match register {
            Register::Input(index) => registers[index],
            Register::Result(index) => Register::Result(count + index),
        };
        let instructions = next.chain.instructions.iter().map(|instruction| Instruction {
            arguments: instruction.arguments.map(|argument| argument.map(renamed)),
            ..*instruction
        });
        self.chain.instructions.extend(instructions);
        self.chain.results.extend(next.chain.results.into_iter().map(renamed));
        self.outputs.extend(next.outputs);
        Some(self)
    }

    /// The register that holds an operand of a later instruction. `None` if the operand is a result of another
    /// invocation.
    fn register_of(&mut self, read: Operand) -> Option<Register> {
        let is_source = |output: &Operand| {
            read.write.map_or(output.place.overlaps(&read.place), |write| output.write == Some(write))
        };
        if let Some(index) = self.outputs.iter().position(is_source) {
            return self.outputs[index].merge(read).map(|_| self.chain.results[index]);
        }
        for (index, input) in self.inputs.iter_mut().enumerate() {
            if let Some(merged) = input.merge(read) {
                *input = merged;
                return Some(Register::Input(index));
            }
        }
        self.inputs.push(read);
        Some(Register::Input(self.inputs.len() - 1))
    }

    fn keep_outputs(&mut self, is_needed: impl Fn(&Operand) -> bool) {
        let pairs = self.outputs.iter().copied().zip(self.chain.results.iter().copied());
        (self.outputs, self.chain.results) = pairs.filter(|(output, _)| is_needed(output)).unzip();
    }
}

/// Whether a node's arithmetic is on integers, as the single operation has it. The inner `None` is for logic on `Bool`,
/// which either arithmetic does alike. The outer one is for a node that no chain can hold.
fn arithmetic(function: Function, inputs: &[DType], result: DType) -> Option<Option<bool>> {
    let (arguments, condition) = inputs.split_at(inputs.len().min(2));
    let is_logic = matches!(
        function.operation,
        Operation::Not | Operation::And | Operation::Or | Operation::Xor | Operation::Copy
    );
    if inputs.iter().chain([&result]).any(|dtype| dtype.is_quantized()) {
        None
    } else if is_logic && arguments.iter().all(|&dtype| dtype == DType::Bool) {
        Some(None)
    } else if function.operation == Operation::Copy && result == DType::F32 {
        // Loading an integer into a float register is that very cast.
        Some(Some(false))
    } else if arguments.iter().all(|dtype| dtype.is_integer()) && function.keeps_integers(result) {
        // Integer registers can hold no float.
        let has_float = condition.iter().chain([&result]).any(|dtype| dtype.is_float());
        (!has_float).then_some(Some(true))
    } else {
        Some(Some(false))
    }
}
