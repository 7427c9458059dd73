//! Formulas as straight-line code, which holds their structure and none of their tensors or sizes.

use std::collections::HashMap;
use std::rc::Rc;

use lapilli::{Error, Result};

use super::expr::{Expr, Node};
use super::tensor::{Shape, Tensor};

/// Each step makes one value, which is known by the step's position. The stores come after all the steps.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Program {
    steps: Vec<Step>,
    /// A binding, and the value that goes into it.
    stores: Vec<(usize, usize)>,
}

#[derive(PartialEq, Eq, Hash)]
enum Step {
    Constant { bits: u32 },
    Load { binding: usize, index: &'static str },
    Call(&'static str, Vec<usize>),
    Infix(&'static str, [usize; 2]),
}

impl Program {
    /// The program that gives each target its formula, and the tensor for each of its bindings.
    pub fn new(shape: Shape, assignments: &[(&Tensor, Expr)]) -> Result<(Self, Vec<Tensor>)> {
        let mut builder = Builder { shape, program: Self::default(), tensors: Vec::new(), values: HashMap::new() };
        for (target, formula) in assignments {
            if target.shape() != shape {
                let reason = format!("the targets have the shapes {shape:?} and {:?}", target.shape());
                return Err(Error::invalid_argument("assign", reason));
            }
            let value = builder.value(formula)?;
            let binding = builder.binding(target);
            builder.program.stores.push((binding, value));
        }
        Ok((builder.program, builder.tensors))
    }

    pub fn writes(&self, binding: usize) -> bool {
        self.stores.iter().any(|&(target, _)| target == binding)
    }

    /// GLSL statements, in the terms of `fusion.comp`.
    pub fn statements(&self) -> String {
        let steps = self.steps.iter().enumerate().map(|(value, step)| format!("float v{value} = {};\n", step.glsl()));
        let stores = self.stores.iter().map(|(binding, value)| format!("AT({binding}, i) = v{value};\n"));
        steps.chain(stores).collect()
    }
}

impl Step {
    fn glsl(&self) -> String {
        match self {
            Self::Constant { bits } => format!("uintBitsToFloat({bits:#x}u)"),
            Self::Load { binding, index } => format!("AT({binding}, {index})"),
            Self::Call(function, values) => {
                format!("{function}({})", values.iter().map(|value| format!("v{value}")).collect::<Vec<_>>().join(", "))
            }
            Self::Infix(operator, [left, right]) => format!("v{left} {operator} v{right}"),
        }
    }
}

struct Builder {
    shape: Shape,
    program: Program,
    tensors: Vec<Tensor>,
    /// The nodes seen so far. Without it, a formula that reuses its parts would take exponential time.
    values: HashMap<*const Node, usize>,
}

impl Builder {
    fn value(&mut self, expr: &Expr) -> Result<usize> {
        if let Some(&value) = self.values.get(&Rc::as_ptr(&expr.0)) {
            return Ok(value);
        }
        let step = match &*expr.0 {
            Node::Constant(value) => Step::Constant { bits: value.to_bits() },
            Node::Tensor(tensor) => Step::Load { binding: self.binding(tensor), index: self.index(tensor.shape())? },
            Node::Call(function, arguments) => {
                Step::Call(function, arguments.iter().map(|argument| self.value(argument)).collect::<Result<_>>()?)
            }
            Node::Infix(operator, [left, right]) => Step::Infix(operator, [self.value(left)?, self.value(right)?]),
        };
        let value = find_or_push(&mut self.program.steps, step, Step::eq);
        self.values.insert(Rc::as_ptr(&expr.0), value);
        Ok(value)
    }

    fn binding(&mut self, tensor: &Tensor) -> usize {
        find_or_push(&mut self.tensors, tensor.clone(), |a, b| a.view() == b.view())
    }

    /// Which element of a tensor goes into element `i` of the result.
    fn index(&self, shape: Shape) -> Result<&'static str> {
        match shape {
            _ if shape == self.shape => Ok("i"),
            [1, 1] => Ok("0u"),
            [1, columns] if columns == self.shape[1] => Ok("column"),
            [rows, 1] if rows == self.shape[0] => Ok("row"),
            _ => Err(Error::invalid_argument("assign", format!("{shape:?} cannot be repeated to {:?}", self.shape))),
        }
    }
}

fn find_or_push<T>(list: &mut Vec<T>, item: T, is_same: impl Fn(&T, &T) -> bool) -> usize {
    list.iter().position(|other| is_same(other, &item)).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
