//! The host's side of `elementwise_chain.comp`, which runs several element-wise operations in one dispatch.
//!
//! The kernel interprets a short program over 32 registers. The first eight hold the inputs, and each instruction
//! writes the next free one. The instructions are specialization constants, so the driver compiles the interpreter
//! away. Their parameters are push constants, so changing one, such as a learning rate, does not compile another
//! pipeline.

use super::walk::{Walk, input_access, steps_for};
use super::{Function, SameShape};
use crate::Result;
use crate::ml::call::{Call, groups};
use crate::ml::ids::ElementwiseOp as Operation;
use crate::ml::lane_group::PORTABLE_WORKGROUP;
use crate::ml::layout::Layout;
use crate::ml::merger::Merger;
use crate::ml::shaders::elementwise_chain::{Buffers, Constants, Domain, Kernel, Push};
use crate::ml::strided::{ABSENT, access, moved, vec4_count};
use crate::ml::{DType, Tensor, TensorMut};
use std::array;

const MAX_INPUTS: usize = 8;
const MAX_OUTPUTS: usize = 4;
const MAX_INSTRUCTIONS: usize = 24;

/// The number of push-constant words, which the shape, the strides and the parameters share.
const WORDS: usize = 24;

/// The parameter values that are built into the shader, and so need no push constant.
const LITERALS: [f32; 4] = [0.0, -0.0, 1.0, -1.0];

/// The index that stands for a list of strides that are all zero. That list needs no push constants.
const NO_STRIDES: u32 = 15;

/// With this many inputs or more, loading four elements of each per invocation keeps enough loads in flight.
const MANY_INPUTS: usize = 4;

/// Where an instruction finds an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Register {
    Input(usize),
    /// The result of an earlier instruction.
    Result(usize),
}

impl Register {
    fn number(self) -> u32 {
        match self {
            Self::Input(index) => index as u32,
            Self::Result(index) => (MAX_INPUTS + index) as u32,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub function: Function,
    /// The one or two arguments of the function. A `Select` has its condition as the third.
    pub arguments: [Option<Register>; 3],
    /// The type to which the result is rounded (floats) or wrapped (integers), if any.
    pub rounding: Option<DType>,
}

#[derive(Clone, Debug)]
pub struct Chain {
    /// Whether the chain computes in 64-bit integers rather than in `f32`, or `None` if both give the same results.
    pub is_integer: Option<bool>,
    pub instructions: Vec<Instruction>,
    /// The register that each output stores.
    pub results: Vec<Register>,
}

/// A chain's instructions, encoded for the kernel.
struct Code {
    words: [u32; MAX_INSTRUCTIONS],
    /// The parameters that are not among the [`LITERALS`].
    parameters: Vec<f32>,
}

impl Chain {
    /// Whether the chain fits in one dispatch, given the layouts of its inputs and outputs, which all have one shape.
    pub fn fits(&self, inputs: &[Layout], outputs: &[Layout]) -> bool {
        let layouts = || outputs.iter().chain(inputs);
        let is_short =
            inputs.len() <= MAX_INPUTS && outputs.len() <= MAX_OUTPUTS && self.instructions.len() <= MAX_INSTRUCTIONS;
        is_short && Merger::of_layouts(layouts(), &outputs[0], 0).rank().max(1) <= self.code().max_rank(layouts())
    }

    /// Queues the chain. It must [fit](Self::fits) these tensors. An output may be exactly the same tensor as an input,
    /// and must not overlap any other tensor.
    pub fn run(&self, call: Call, inputs: &[Tensor], outputs: &[TensorMut]) -> Result<()> {
        let all = Tensors {
            inputs: array::from_fn(|index| inputs.get(index).copied()),
            outputs: array::from_fn(|index| outputs.get(index).copied()),
        };
        let (code, layouts) = (self.code(), Vec::from_iter(all.tensors().map(|tensor| tensor.layout)));
        let mut blocks = Merger::of_layouts(layouts.iter(), &layouts[0], 0).blocks(code.max_rank(layouts.iter()));
        blocks.try_for_each(|block| {
            let block = all.part(|input| block.of(input), |output| block.of_mut(output))?;
            block.for_each_dispatch(call, |part| self.launch(call, &code, part))
        })
    }

    /// Encodes the instructions. From its lowest bit, each has 7 bits for the operation, three fields of 5 bits, and
    /// the type to round to. The first field is a register. Each of the other two is a register or the index of a
    /// parameter, and the third may instead be an activation.
    fn code(&self) -> Code {
        let mut code = Code { words: [0; MAX_INSTRUCTIONS], parameters: Vec::new() };
        for (index, &Instruction { function, arguments, rounding }) in self.instructions.iter().enumerate() {
            let [a, b, c] = arguments.map(|argument| argument.map(Register::number));
            let has_activation = matches!(function.operation, Operation::Activate | Operation::Gate);
            let c = c.or(has_activation.then(|| function.activation.id()));
            let [first, second] = function.parameters.map(|parameter| code.index_of(parameter));
            let fields = a.unwrap_or(0) | b.unwrap_or(first) << 5 | c.unwrap_or(second) << 10;
            code.words[index] = function.operation.id() | fields << 7 | rounding.map_or(ABSENT, DType::id) << 22;
        }
        code
    }

    fn launch(&self, call: Call, code: &Code, tensors: Tensors) -> Result<()> {
        let out = tensors.out();
        let lists = stride_lists(Vec::from_iter(tensors.tensors().map(|tensor| tensor.layout)).iter());
        let mut words = [0; WORDS];
        let Walk { rank, reciprocals } =
            Walk::write(&mut words[..WORDS - code.parameters.len()], &out, lists.iter().copied());
        code.parameters.iter().zip(words.iter_mut().rev()).for_each(|(parameter, word)| *word = parameter.to_bits());

        // A tensor's constant holds its access constant, the index of its list of strides from bit 16, and for an
        // output the register to store from bit 24.
        let describe = |tensor: Tensor, access: fn(&Tensor) -> u32| {
            let list = lists.iter().position(|list| *list == tensor.layout);
            access(&tensor) | list.map_or(NO_STRIDES, |list| list as u32 + 1) << 16
        };
        let inputs = tensors.inputs.map(|input| input.map_or(ABSENT, |input| describe(input, input_access)));
        let outputs = array::from_fn(|index| {
            tensors.outputs[index]
                .map_or(ABSENT, |output| describe(output.view(), access) | self.results[index].number() << 24)
        });
        let steps = steps_for(if tensors.inputs[MANY_INPUTS - 1].is_some() { 1 } else { 2 }, &out, tensors.tensors());
        let operations = self.instructions.iter().map(|instruction| 1 << (instruction.function.operation.id() % 32));
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            steps,
            rank,
            reciprocals,
            instructions: self.instructions.len() as u32,
            operations: operations.fold(0, |all, bit| all | bit),
            ..numbered_constants(inputs, outputs, code.words)
        };
        let kernel = Kernel::new(
            call.device(),
            if self.is_integer == Some(true) { Domain::Integers } else { Domain::Floats },
            constants,
        )?;
        let launch = kernel.launch(call.stream, tensors.buffers(), Push { words }).work(moved(tensors.tensors()), 0);
        // SAFETY: all the tensors have this shape, and the kernel accesses only their elements, each with its own
        // strides and access constant. `max_rank` left room in the push constants for the shape, the strides and the
        // parameters.
        unsafe { launch.dispatch(groups(vec4_count(&out), PORTABLE_WORKGROUP * steps)) }
    }
}

impl Code {
    fn index_of(&mut self, parameter: f32) -> u32 {
        let literal = LITERALS.iter().position(|literal| literal.to_bits() == parameter.to_bits());
        literal.unwrap_or_else(|| {
            self.parameters.push(parameter);
            LITERALS.len() + self.parameters.len() - 1
        }) as u32
    }

    /// The most axes for which the push constants have room.
    fn max_rank<'a>(&self, layouts: impl Iterator<Item = &'a Layout>) -> usize {
        WORDS.saturating_sub(self.parameters.len()) / (1 + stride_lists(layouts).len())
    }
}

/// The distinct layouts that need a list of strides. A broadcast scalar needs none.
fn stride_lists<'a>(layouts: impl Iterator<Item = &'a Layout>) -> Vec<Layout> {
    let mut lists = Vec::new();
    for layout in layouts.filter(|layout| layout.span() > 1) {
        if !lists.contains(layout) {
            lists.push(*layout);
        }
    }
    lists
}

#[rustfmt::skip]
fn numbered_constants(inputs: [u32; MAX_INPUTS], outputs: [u32; MAX_OUTPUTS], code: [u32; MAX_INSTRUCTIONS]) -> Constants {
    macro_rules! spread {
        ($($array:ident: $($field:ident)*;)*) => {{
            $(let [$($field),*] = $array;)*
            Constants { $($($field,)*)* ..Constants::DEFAULT }
        }};
    }
    spread! {
        inputs: input_0 input_1 input_2 input_3 input_4 input_5 input_6 input_7;
        outputs: output_0 output_1 output_2 output_3;
        code: code_0 code_1 code_2 code_3 code_4 code_5 code_6 code_7 code_8 code_9 code_10 code_11
            code_12 code_13 code_14 code_15 code_16 code_17 code_18 code_19 code_20 code_21 code_22 code_23;
    }
}

#[derive(Clone, Copy)]
struct Tensors<'a> {
    inputs: [Option<Tensor<'a>>; MAX_INPUTS],
    outputs: [Option<TensorMut<'a>>; MAX_OUTPUTS],
}

impl<'a> Tensors<'a> {
    fn buffers(&self) -> Buffers<'a> {
        let [input_0, input_1, input_2, input_3, input_4, input_5, input_6, input_7] =
            self.inputs.map(|input| input.as_ref().map(Tensor::bytes));
        let [output_0, output_1, output_2, output_3] = self.outputs.map(|output| output.as_ref().map(TensorMut::bytes));
        Buffers {
            input_0,
            input_1,
            input_2,
            input_3,
            input_4,
            input_5,
            input_6,
            input_7,
            output_0,
            output_1,
            output_2,
            output_3,
        }
    }
}

impl<'a> SameShape<'a> for Tensors<'a> {
    fn out(&self) -> Tensor<'a> {
        self.tensors().next().expect("a chain has an output")
    }

    fn tensors(&self) -> impl Iterator<Item = Tensor<'a>> {
        self.outputs.into_iter().flatten().map(TensorMut::view).chain(self.inputs.into_iter().flatten())
    }

    fn part(
        mut self,
        of: impl Fn(Tensor<'a>) -> Result<Tensor<'a>>,
        of_mut: impl Fn(TensorMut<'a>) -> Result<TensorMut<'a>>,
    ) -> Result<Self> {
        for input in self.inputs.iter_mut().flatten() {
            *input = of(*input)?;
        }
        for output in self.outputs.iter_mut().flatten() {
            *output = of_mut(*output)?;
        }
        Ok(self)
    }
}
