//! The host's side of `elementwise.comp`.

use super::function::Function;
use super::parts::SameShape;
use super::walk::{Walk, input_access, steps_for};
use crate::Result;
use crate::ml::call::{Call, groups};
use crate::ml::lane_group::PORTABLE_WORKGROUP;
use crate::ml::merger::Merger;
use crate::ml::shaders::LAYOUT_WORDS;
use crate::ml::shaders::elementwise::{Buffers, Constants, Domain, Kernel, Push};
use crate::ml::strided::{ABSENT, access, moved, vec4_count};
use crate::ml::{Tensor, TensorMut};

/// The vec4s that an invocation loads from each input. A vec4 of bytes is so small that more of them must be in flight.
const STEPS: u32 = 2;
const BYTE_STEPS: u32 = 8;

/// The inputs and the output of one element-wise function. All have the same shape.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    /// The two arguments of the function, and the condition of a `Select`.
    pub inputs: [Option<Tensor<'a>>; 3],
    pub out: TensorMut<'a>,
}

impl<'a> SameShape<'a> for Operands<'a> {
    fn out(&self) -> Tensor<'a> {
        self.out.view()
    }

    fn tensors(&self) -> impl Iterator<Item = Tensor<'a>> {
        self.inputs.into_iter().flatten().chain([self.out.view()])
    }

    fn part(
        mut self,
        of: impl Fn(Tensor<'a>) -> Result<Tensor<'a>>,
        of_mut: impl Fn(TensorMut<'a>) -> Result<TensorMut<'a>>,
    ) -> Result<Self> {
        for input in self.inputs.iter_mut().flatten() {
            *input = of(*input)?;
        }
        Ok(Self { out: of_mut(self.out)?, ..self })
    }
}

impl Operands<'_> {
    /// Calls `run` for each block of the operands. A block's axes are in the output's memory order, and are few enough
    /// for the push constants to describe.
    pub fn for_each_block(self, run: impl Fn(Self) -> Result<()>) -> Result<()> {
        let out = self.out.view();
        let [a, b, condition] = self.inputs.map(|input| input.unwrap_or(out));
        // The push constants hold the shape, and the strides of each tensor.
        let max_rank = LAYOUT_WORDS as usize / (1 + self.tensors().count());
        let mut blocks = Merger::new(&[&out, &a, &b, &condition], 0).blocks(max_rank);
        blocks.try_for_each(|block| run(self.part(|input| block.of(input), |out| block.of_mut(out))?))
    }

    /// Queues `function` over one block from [`for_each_block`](Self::for_each_block).
    pub fn map(self, call: Call, function: impl Into<Function>) -> Result<()> {
        let function = function.into();
        self.for_each_dispatch(call, |part| part.launch(call, function))
    }

    fn launch(self, call: Call, function: Function) -> Result<()> {
        let (Self { inputs, .. }, out) = (self, self.out.view());
        let [Some(a), b, condition] = inputs else { unreachable!("a function has an argument") };
        let mut push = Push { parameters: function.parameters_for(a.dtype()), words: [0; LAYOUT_WORDS as usize] };
        let layouts = [out].into_iter().chain(inputs.into_iter().flatten()).map(|tensor| tensor.layout);
        let Walk { rank, reciprocals } = Walk::write(&mut push.words, &out, layouts);

        let [a_access, b_access, condition_access] = inputs.map(|input| input.as_ref().map_or(ABSENT, input_access));
        let has_only_bytes = self.tensors().all(|tensor| tensor.dtype().block_bytes() == 1);
        let steps = if has_only_bytes { BYTE_STEPS } else { steps_for(STEPS, &out, self.tensors()) };
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            steps,
            operation: function.operation.id(),
            activation: function.activation.id(),
            rank,
            reciprocals,
            a_access,
            b_access,
            condition_access,
            out_access: access(&out),
        };
        let has_integers = [a].into_iter().chain(b).all(|input| input.dtype().is_integer());
        let domain =
            if has_integers && function.keeps_integers(out.dtype()) { Domain::Integers } else { Domain::Floats };
        let kernel = Kernel::new(call.device(), domain, constants)?;

        let [b, condition] = [b, condition].map(|input| input.as_ref().map(Tensor::bytes));
        let buffers = Buffers { a: a.bytes(), b, condition, out: self.out.bytes() };
        let launch = kernel.launch(call.stream, buffers, push).work(moved(self.tensors()), 0);
        // SAFETY: all the tensors have this shape, and the kernel accesses only their elements, each with its own
        // strides and access constant. `for_each_block` left room in the push constants for the shape and the strides.
        unsafe { launch.dispatch(groups(vec4_count(&out), PORTABLE_WORKGROUP * steps)) }
    }
}
