//! The state of a builder. It adds the copies that a node needs if its kernel cannot take the strides or the overlaps
//! of its operands.

#![forbid(unsafe_code)]

use super::flow::Flow;
use super::fold::Folds;
use super::memory::{Home, Memory};
use super::node::{Kernel, Node, Operand};
use super::place::Place;
use super::plan::Plan;
use super::text::Origins;
use super::{Program, Value, fuse, warm};
use crate::ml::{Activation, Binary, Element, Op, OwnedTensor, TensorType, Unary};
use crate::{Buffer, Device, Error, Result, Stream};
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

#[derive(Clone, Copy)]
pub struct View {
    pub place: Place,
    pub is_scratch: bool,
}

pub struct Draft {
    /// Distinguishes this builder's values from another builder's.
    id: u32,
    device: Device,
    views: Vec<View>,
    memories: Vec<Memory>,
    /// The memory of each shared buffer, by the buffer's id.
    shared: HashMap<u64, usize>,
    inputs: Vec<TensorType>,
    /// Until the program is compiled, these are only the mutable inputs.
    outputs: Vec<TensorType>,
    /// Each node, with whether its outputs are scratch.
    nodes: Vec<(Node, bool)>,
    origins: Origins,
    /// Whether scratch values are relocated, and whether nodes are fused. Only tests turn these off.
    pub relocates: bool,
    pub fuses: bool,
}

impl Draft {
    pub fn new(device: &Device) -> Self {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            device: device.clone(),
            views: Vec::new(),
            memories: Vec::new(),
            shared: HashMap::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            nodes: Vec::new(),
            origins: Origins::default(),
            relocates: true,
            fuses: true,
        }
    }

    pub fn view(&self, value: Value) -> Result<&View> {
        let view = self.views.get(value.index).filter(|_| value.builder == self.id);
        view.ok_or_else(|| Error::invalid_argument("ml::Program", "the value belongs to another builder"))
    }

    pub fn value(&mut self, view: View) -> Value {
        self.views.push(view);
        Value { builder: self.id, index: self.views.len() - 1 }
    }

    fn whole(&mut self, memory: usize, tensor_type: TensorType) -> Value {
        self.value(View { place: start_of(memory, tensor_type), is_scratch: false })
    }

    fn new_memory(&mut self, home: Home, bytes: usize) -> usize {
        self.memories.push(Memory::new(home, bytes));
        self.memories.len() - 1
    }

    fn temporary(&mut self, tensor_type: TensorType) -> Place {
        start_of(self.new_memory(Home::Temporary, tensor_type.bytes()), tensor_type)
    }

    pub fn input(&mut self, tensor_type: TensorType) -> Value {
        let memory = self.new_memory(Home::Input(self.inputs.len()), tensor_type.bytes());
        self.inputs.push(tensor_type);
        self.whole(memory, tensor_type)
    }

    pub fn mutable_input(&mut self, tensor_type: TensorType) -> Value {
        let memory = self.new_memory(Home::Output(self.outputs.len()), tensor_type.bytes());
        self.memories[memory].is_mutable_input = true;
        self.outputs.push(tensor_type);
        self.whole(memory, tensor_type)
    }

    pub fn share(&mut self, tensor: &OwnedTensor, home: fn(Buffer<u8>) -> Home) -> Result<Value> {
        let buffer = tensor.buffer();
        if *buffer.device() != self.device {
            return Err(Error::invalid_argument("ml::Program", "the tensor belongs to another device"));
        }
        let (id, home) = (buffer.view().buffer_id(), home(buffer.share()));
        let memory = match self.shared.get(&id) {
            Some(&memory) if matches!(home, Home::Variable(_)) => {
                self.memories[memory].home = home;
                memory
            }
            Some(&memory) => memory,
            None => self.new_memory(home, buffer.len()),
        };
        self.shared.insert(id, memory);
        Ok(self.whole(memory, TensorType::from(tensor.view())))
    }

    pub fn scalar<T: Element>(&mut self, element: T) -> Value {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&element));
        let memory = self.new_memory(Home::Scalar { dtype: T::DTYPE, bytes, value: element.to_f64() }, size_of::<T>());
        self.whole(memory, TensorType::scalar(T::DTYPE))
    }

    pub fn label(&mut self, label: &str) {
        self.origins.set_label(label);
    }

    /// How an error names the node that is being added.
    pub fn next_title(&self, name: &str) -> String {
        self.origins.next_title(name)
    }

    /// A node's inputs, and the types of its results.
    fn check(&self, op: &Op, values: &[Option<Value>]) -> Result<(Vec<Option<Operand>>, Vec<TensorType>)> {
        let (mut inputs, mut types) = (Vec::with_capacity(values.len()), Vec::with_capacity(values.len()));
        for value in values {
            let view = value.map(|value| self.view(value)).transpose()?;
            inputs.push(view.map(|view| Operand::unlinked(view.place)));
            types.push(view.map(|view| view.place.tensor_type()));
        }
        Ok((inputs, op.check(&self.device, &types)?))
    }

    pub fn apply_many(&mut self, op: Op, inputs: &[Option<Value>]) -> Result<Vec<Value>> {
        let (inputs, types) = self.check(&op, inputs).map_err(|error| error.in_call(&self.next_title(op.name())))?;
        self.origins.push(&op);
        let places: Vec<_> = types.into_iter().map(|tensor_type| self.temporary(tensor_type)).collect();
        let node = self.node(op, inputs, places.iter().copied().map(Operand::unlinked).collect());
        self.push(node, false);
        Ok(places.into_iter().map(|place| self.value(View { place, is_scratch: false })).collect())
    }

    pub fn apply(&mut self, op: Op, inputs: &[Option<Value>], target: Option<Value>) -> Result<Value> {
        let checked = self.check(&op, inputs).and_then(|(inputs, types)| {
            let [result] = types[..] else {
                let reason = format!("it has {} results, so use `apply_many`", types.len());
                return Err(Error::invalid_argument("", reason));
            };
            target.map_or(Ok(()), |target| self.check_target(target, result)).map(|()| (inputs, result))
        });
        let (inputs, result) = checked.map_err(|error| error.in_call(&self.next_title(op.name())))?;
        self.origins.push(&op);
        let value = target.unwrap_or_else(|| {
            let memory = self.new_memory(Home::Temporary, result.bytes());
            self.whole(memory, result)
        });
        let target = *self.view(value)?;
        let wanted = target.place.tensor_type();
        let is_direct = op.can_write(result, wanted);
        let node = self.node(op, inputs, vec![Operand::unlinked(target.place)]);
        if is_direct && node.takes_layouts() && node.takes_overlaps() {
            self.push(node, target.is_scratch);
        } else {
            let between = self.temporary(if is_direct { wanted } else { result });
            self.push(node.with_output(Operand::unlinked(between)), false);
            self.copy(between, target);
        }
        Ok(value)
    }

    fn check_target(&self, target: Value, result: TensorType) -> Result<()> {
        let View { place, .. } = self.view(target)?;
        let reason = if !self.memories[place.memory].is_writable() {
            "the target is an input or a constant".to_owned()
        } else if place.shape() != result.shape() {
            format!("the target has the shape {:?}, and the result has {:?}", place.shape(), result.shape())
        } else if !place.layout.is_nested() {
            format!("the target has {:?}, and may overlap itself", place.layout)
        } else if place.dtype != result.dtype() {
            return Op::Cast(place.dtype).check(&self.device, &[Some(result)]).map(drop);
        } else {
            return Ok(());
        };
        Err(Error::invalid_argument("", reason))
    }

    /// Makes a node. An input whose strides the kernel cannot take is copied first.
    fn node(&mut self, mut op: Op, mut inputs: Vec<Option<Operand>>, outputs: Vec<Operand>) -> Node {
        let shape = outputs[0].place.shape();
        let has_scattered_rows = has_scattered_rows(&op, &inputs);
        for (index, input) in inputs.iter_mut().enumerate() {
            let Some(Operand { place, .. }) = input else { continue };
            let slot = op.slot(index);
            if !slot.form.admits(&place.layout) || index == 0 && has_scattered_rows {
                let packed = self.temporary(place.tensor_type());
                self.copy(*place, View { place: packed, is_scratch: false });
                *place = packed;
            }
            // With the output's shape, an input that is the output compares equal to it.
            if slot.is_broadcast && place.shape() != shape {
                place.layout = place.layout.broadcast_to(shape).unwrap_or(place.layout);
            }
        }
        if let Some((function, x)) = self.without_scalar(&op, &inputs) {
            (op, inputs) = (Op::Unary(function), vec![Some(*x)]);
        }
        Node { kernel: Arc::new(Kernel::Op(op)), inputs, outputs, origins: vec![self.origins.len() - 1] }
    }

    /// Rewrites arithmetic with a scalar as a unary function of the other input, which is the form that the fusion
    /// rules match.
    fn without_scalar<'a>(&self, op: &Op, inputs: &'a [Option<Operand>]) -> Option<(Unary, &'a Operand)> {
        let (&Op::Binary(function), [Some(a), Some(b)]) = (op, inputs) else { return None };
        let scalar =
            |Operand { place, .. }: &Operand| self.memories[place.memory].scalar(place).map(|value| value as f32);
        let (x, number, is_first) = scalar(b).map(|b| (a, b, false)).or(scalar(a).map(|a| (b, a, true)))?;
        let function = match (function, is_first) {
            _ if !x.place.dtype.is_float() || number.is_nan() => return None,
            (Binary::Add, _) => Unary::Scale { factor: 1.0, bias: number },
            (Binary::Sub, false) => Unary::Scale { factor: 1.0, bias: -number },
            (Binary::Sub, true) => Unary::Scale { factor: -1.0, bias: number },
            // Adding −0 changes no number, not even −0.
            (Binary::Mul, _) => Unary::Scale { factor: number, bias: -0.0 },
            (Binary::Div, false) => Unary::DivideBy { divisor: number },
            (Binary::Div, true) if number == 1.0 => Unary::Reciprocal,
            (Binary::Pow, false) if number == 2.0 => Unary::Square,
            (Binary::Maximum, _) if number == 0.0 => Activation::Relu.into(),
            (Binary::Maximum, _) => Unary::Clamp { min: number, max: f32::INFINITY },
            (Binary::Minimum, _) => Unary::Clamp { min: f32::NEG_INFINITY, max: number },
            _ => return None,
        };
        Some((function, x))
    }

    fn copy(&mut self, from: Place, to: View) {
        let [input, output] = [from, to.place].map(Operand::unlinked);
        let node = self.node(Op::Cast(to.place.dtype), vec![Some(input)], vec![output]);
        self.push(node, to.is_scratch);
    }

    fn push(&mut self, node: Node, is_scratch: bool) {
        if node.outputs.iter().any(|output| output.place.layout.len() > 0) {
            node.outputs.iter().for_each(|output| self.memories[output.place.memory].writes += 1);
            self.nodes.push((node, is_scratch));
        }
    }

    pub fn compile(mut self, stream: &Stream, outputs: &[Value]) -> Result<Program> {
        if *stream.device() != self.device || stream.is_recording() && !stream.is_compiling() {
            let reason = "the stream must belong to the builder's device, and must not be recording a graph";
            return Err(Error::invalid_argument("ml::Program::compile", reason));
        }
        for &output in outputs {
            self.deliver(self.view(output)?.place)?;
        }
        let Self { mut memories, mut nodes, inputs, outputs, origins, relocates, fuses, .. } = self;
        let folds = Folds::extract(stream, &origins, &mut memories, &mut nodes)?;
        let mut flow = Flow::new(stream, &folds, memories, nodes);
        if relocates {
            flow.relocate_scratch();
        }
        if fuses {
            fuse::all(&mut flow);
        }
        let copies = std::mem::take(&mut flow.copies);
        let (memories, steps, refusals) = flow.finish();
        let plan = Plan::new(stream, memories, steps, &origins)?;
        warm::prepare(stream, &origins, folds.pending().into_iter().chain([&plan]), &copies)?;
        folds.enqueue()?;
        // The caller of `Stream::compile` expects every kernel, and no run will follow to compile any that was missed.
        if stream.is_compiling() {
            plan.enqueue(stream, &origins, &[], &[])?;
        }
        Ok(Program::new(stream, plan, [inputs, outputs], origins, copies, refusals))
    }

    /// Makes a value the next output. A whole temporary is moved there, and any other value is copied.
    fn deliver(&mut self, place: Place) -> Result<()> {
        let (number, tensor_type) = (self.outputs.len(), place.tensor_type());
        self.outputs.push(tensor_type);
        let memory = &mut self.memories[place.memory];
        if matches!(memory.home, Home::Temporary) && place.layout.is_contiguous() && place.bytes() == (0..memory.bytes)
        {
            memory.home = Home::Output(number);
            return Ok(());
        }
        let copy = Op::Cast(place.dtype);
        copy.check(&self.device, &[Some(tensor_type)]).map_err(|error| error.in_call(&format!("output {number}")))?;
        self.origins.push(&copy);
        let output = start_of(self.new_memory(Home::Output(number), tensor_type.bytes()), tensor_type);
        self.copy(place, View { place: output, is_scratch: false });
        Ok(())
    }
}

/// Whether an operation is a matmul with one matrix for B, whose A has leading axes that are permuted, as in PyTorch's
/// multi-head attention. It would run as many short GEMMs. A copy of A makes those one, and the node that gives A can
/// often write that copy.
fn has_scattered_rows(op: &Op, inputs: &[Option<Operand>]) -> bool {
    /// With fewer columns than this, the copy would cost too much beside the GEMM.
    const MIN_COLUMNS: usize = 256;
    let (Op::Matmul(options), [Some(Operand { place: a, .. }), Some(Operand { place: b, .. }), ..]) = (op, inputs)
    else {
        return false;
    };
    let &[first, second] = b.shape() else { return false };
    let is_wide = if options.transpose_b { first } else { second } >= MIN_COLUMNS;
    let is_permuted = || a.layout.has_dense_rows() && a.is_dense() && !a.layout.is_contiguous();
    is_wide && a.dtype.is_float() && is_permuted()
}

fn start_of(memory: usize, tensor_type: TensorType) -> Place {
    Place { memory, offset: 0, dtype: tensor_type.dtype(), layout: tensor_type.layout() }
}
