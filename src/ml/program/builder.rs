//! Collects a program's nodes, and checks each one as it is added.

#![forbid(unsafe_code)]

use super::Program;
use super::draft::{Draft, View};
use super::memory::Home;
use super::place::Place;
use crate::ml::layout::{Layout, Outcome};
use crate::ml::{Binary, DType, Element, Matmul, Op, OwnedTensor, TensorType, Unary};
use crate::{Device, Error, Result, Stream};
use std::cell::RefCell;
use std::{fmt, ops::RangeBounds};

/// A tensor in a program that is being built: a view of an input, a constant, a variable or the result of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub(super) builder: u32,
    pub(super) index: usize,
}

/// Builds a [`Program`]. Nodes take effect in the order in which they are added, as the same eager calls would.
///
/// Its methods take `&self`, so that calls can nest. One that fails leaves the program as it was.
pub struct ProgramBuilder(RefCell<Draft>);

impl ProgramBuilder {
    pub(super) fn new(device: &Device) -> Self {
        Self(RefCell::new(Draft::new(device)))
    }

    /// A contiguous tensor that each [run](Program::run) is given. Inputs are passed in the order in which they were
    /// declared.
    pub fn input(&self, dtype: DType, shape: &[usize]) -> Result<Value> {
        Ok(self.0.borrow_mut().input(TensorType::new(dtype, shape)?))
    }

    /// A contiguous tensor that each run is given, and that nodes may both read and write, such as a cache that the
    /// caller owns.
    ///
    /// A run takes these among its *outputs*: first, and in the order in which they were declared. Unlike a
    /// [variable](Self::variable), each run may pass another tensor.
    pub fn mutable_input(&self, dtype: DType, shape: &[usize]) -> Result<Value> {
        Ok(self.0.borrow_mut().mutable_input(TensorType::new(dtype, shape)?))
    }

    /// A tensor that does not change once the program is compiled, such as a weight. The program shares its memory.
    /// Nodes that depend only on constants are computed once, by [`compile`](Self::compile).
    pub fn constant(&self, tensor: &OwnedTensor) -> Result<Value> {
        self.0.borrow_mut().share(tensor, Home::Constant)
    }

    /// A tensor that the caller may write between runs, and that nodes may write too: a cache, an optimizer's state, or
    /// a framework's whole buffer. The program shares its memory.
    pub fn variable(&self, tensor: &mut OwnedTensor) -> Result<Value> {
        self.0.borrow_mut().share(tensor, Home::Variable)
    }

    /// A constant with no axes. In arithmetic it becomes a parameter of the kernel, so a new value compiles no
    /// pipeline.
    pub fn scalar<T: Element>(&self, value: T) -> Value {
        self.0.borrow_mut().scalar(value)
    }

    /// The type and the shape of a value.
    pub fn type_of(&self, value: Value) -> Result<TensorType> {
        Ok(self.0.borrow().view(value)?.place.tensor_type())
    }

    /// Names the nodes that follow, in errors, in the program's text and in [profiles](Stream::scope).
    pub fn label(&self, label: &str) {
        self.0.borrow_mut().label(label);
    }

    /// Adds a node, and returns its result. The program allocates the result, and does not store it at all if it is
    /// fused away.
    ///
    /// [`Op`] lists the inputs of each operation. Pass `None` for an optional input that is omitted before a later one.
    ///
    /// # Errors
    /// As for [`Op::check`], with the node's number and label. An operation with several results needs
    /// [`apply_many`](Self::apply_many).
    pub fn apply(&self, op: Op, inputs: impl IntoIterator<Item: Into<Option<Value>>>) -> Result<Value> {
        let inputs: Vec<_> = inputs.into_iter().map(Into::into).collect();
        self.0.borrow_mut().apply(op, &inputs, None)
    }

    /// As [`apply`](Self::apply), for any number of results.
    pub fn apply_many(&self, op: Op, inputs: impl IntoIterator<Item: Into<Option<Value>>>) -> Result<Vec<Value>> {
        let inputs: Vec<_> = inputs.into_iter().map(Into::into).collect();
        self.0.borrow_mut().apply_many(op, &inputs)
    }

    /// Adds a node that writes its result to `target`, a view of a variable, a mutable input or an earlier result.
    ///
    /// The target has the result's shape and any type. It may overlap the inputs in any way: they are read first.
    pub fn apply_into(
        &self,
        op: Op,
        inputs: impl IntoIterator<Item: Into<Option<Value>>>,
        target: Value,
    ) -> Result<()> {
        let inputs: Vec<_> = inputs.into_iter().map(Into::into).collect();
        self.0.borrow_mut().apply(op, &inputs, Some(target)).map(drop)
    }

    /// Writes `value`, broadcast and converted, to `target`. The node that computes the value usually writes it there
    /// itself.
    pub fn assign(&self, target: Value, value: Value) -> Result<()> {
        let wanted = self.type_of(target)?;
        self.apply_into(Op::Cast(wanted.dtype()), [self.broadcast_to(value, wanted.shape())?], target)
    }

    /// The same view of a variable, marked as memory that is only lent. Later nodes see what is written through it, but
    /// after a run those bytes are unspecified. This lets a framework that places every value itself have them fused.
    pub fn scratch(&self, value: Value) -> Result<Value> {
        let draft = &mut *self.0.borrow_mut();
        Ok(draft.value(View { is_scratch: true, ..*draft.view(value)? }))
    }

    /// The same elements in the same order under another shape. It is a view where strides allow, and otherwise a copy.
    pub fn reshape(&self, value: Value, shape: &[usize]) -> Result<Value> {
        let is_view = match &self.0.borrow().view(value)?.place.layout {
            layout if layout.shape() == shape => return Ok(value),
            layout => {
                let has_len = || Layout::contiguous(shape).is_ok_and(|packed| packed.len() == layout.len());
                layout.is_contiguous() || !has_len() || layout.reshape(shape).is_ok()
            }
        };
        let value = if is_view { value } else { self.cast(value, self.type_of(value)?.dtype())? };
        self.relayout("reshape", value, |layout| layout.reshape(shape))
    }

    /// As [`Tensor::transpose`](crate::ml::Tensor::transpose).
    pub fn transpose(&self, value: Value, a: usize, b: usize) -> Result<Value> {
        self.relayout("transpose", value, |layout| layout.transpose(a, b))
    }

    /// As [`Tensor::permute`](crate::ml::Tensor::permute).
    pub fn permute(&self, value: Value, axes: &[usize]) -> Result<Value> {
        self.relayout("permute", value, |layout| layout.permute(axes))
    }

    /// As [`Tensor::broadcast_to`](crate::ml::Tensor::broadcast_to).
    pub fn broadcast_to(&self, value: Value, shape: &[usize]) -> Result<Value> {
        self.relayout("broadcast_to", value, |layout| layout.broadcast_to(shape))
    }

    /// As [`Tensor::slice`](crate::ml::Tensor::slice).
    pub fn slice(&self, value: Value, axis: usize, range: impl RangeBounds<usize>) -> Result<Value> {
        self.derive("slice", value, |place| place.slice(axis, range))
    }

    /// A tensor of any type and strides within the bytes of a value, `offset` bytes after their start. As in
    /// [`Tensor::strided`](crate::ml::Tensor::strided), strides count elements.
    pub fn strided(
        &self,
        value: Value,
        offset: usize,
        dtype: DType,
        shape: &[usize],
        strides: &[usize],
    ) -> Result<Value> {
        self.derive("strided", value, |whole| {
            let start = Place { offset: whole.offset.saturating_add(offset), dtype, ..whole };
            let (part, alignment) = (start.with_layout(Layout::new(shape, strides))?, dtype.alignment());
            if part.bytes().end > whole.bytes().end {
                let (len, all) = (part.bytes().len(), whole.bytes().len());
                return Err(format!("{len} bytes at {offset} are past the end of a value of {all} bytes"));
            } else if !part.offset.is_multiple_of(alignment) {
                return Err(format!("{dtype:?} must start at a multiple of {alignment} bytes, not at {}", part.offset));
            }
            Ok(part)
        })
    }

    fn relayout(&self, name: &str, value: Value, change: impl FnOnce(&Layout) -> Outcome) -> Result<Value> {
        self.derive(name, value, |place| place.with_layout(change(&place.layout)))
    }

    fn derive(&self, name: &str, value: Value, change: impl FnOnce(Place) -> Result<Place, String>) -> Result<Value> {
        let draft = &mut *self.0.borrow_mut();
        let view = draft.view(value)?;
        let place = change(view.place).map_err(|reason| Error::invalid_argument(&draft.next_title(name), reason))?;
        Ok(draft.value(View { place, is_scratch: view.is_scratch }))
    }

    /// Short for [`Op::Cast`]. The result is contiguous.
    pub fn cast(&self, x: Value, dtype: DType) -> Result<Value> {
        self.apply(Op::Cast(dtype), [x])
    }

    /// Short for [`Op::Unary`].
    pub fn unary(&self, x: Value, function: impl Into<Unary>) -> Result<Value> {
        self.apply(Op::Unary(function.into()), [x])
    }

    /// `a + b`.
    pub fn add(&self, a: Value, b: Value) -> Result<Value> {
        self.apply(Op::Binary(Binary::Add), [a, b])
    }

    /// `a − b`.
    pub fn sub(&self, a: Value, b: Value) -> Result<Value> {
        self.apply(Op::Binary(Binary::Sub), [a, b])
    }

    /// `a · b`.
    pub fn mul(&self, a: Value, b: Value) -> Result<Value> {
        self.apply(Op::Binary(Binary::Mul), [a, b])
    }

    /// `a / b`.
    pub fn div(&self, a: Value, b: Value) -> Result<Value> {
        self.apply(Op::Binary(Binary::Div), [a, b])
    }

    /// `a × b`, with the default [`Matmul`].
    pub fn matmul(&self, a: Value, b: Value) -> Result<Value> {
        self.apply(Op::Matmul(Matmul::new()), [a, b])
    }

    /// `x × weightᵀ`, with [`Matmul::linear`].
    pub fn linear(&self, x: Value, weight: Value) -> Result<Value> {
        self.apply(Op::Matmul(Matmul::linear()), [x, weight])
    }

    /// Turns the relocation of scratch values and fusion on or off, for this crate's tests and benchmarks.
    #[cfg(feature = "unstable")]
    #[doc(hidden)]
    pub fn passes(&self, relocates: bool, fuses: bool) {
        let draft = &mut *self.0.borrow_mut();
        (draft.relocates, draft.fuses) = (relocates, fuses);
    }

    /// Fuses the nodes, computes those that are constant on `stream`, and compiles the pipelines on several threads.
    /// Each [run](Program::run) then writes `outputs`, with their values after the last node, to the tensors that it is
    /// given.
    ///
    /// Within [`Stream::compile`] nothing is submitted, and the weights may be made up on its stream. That call then returns
    /// the program's kernels, and the program is of no further use.
    ///
    /// # Errors
    /// [`Error::Limit`] for a node whose tensors this device cannot bind, and [`Error::InvalidArgument`] for a setting
    /// that is out of range. Both name the node.
    pub fn compile(self, stream: &Stream, outputs: &[Value]) -> Result<Program> {
        self.0.into_inner().compile(stream, outputs)
    }
}

impl fmt::Debug for ProgramBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProgramBuilder").finish_non_exhaustive()
    }
}
