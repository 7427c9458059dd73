//! Recognizes GELU and SiLU in any arrangement of their multiplications and additions.
//!
//! Each has the form `p(x) + q(x) · f(r(x))`, with polynomials `p`, `q` and `r`, and with erf, tanh or the sigmoid for
//! `f`. So the nodes around an `f` are expanded into that form, and the coefficients are compared.

use super::{Flow, Source};
use crate::ml::program::node::{Kernel, Node, Operand};
use crate::ml::{Activation, Binary, DType, Op, Unary};
use std::array;
use std::f64::consts::FRAC_1_SQRT_2;

/// The coefficients of 1, x, x² and x³.
type Polynomial = [f64; 4];

const ZERO: Polynomial = [0.0; 4];
const X: Polynomial = [0.0, 1.0, 0.0, 0.0];
const HALF_X: Polynomial = [0.0, 0.5, 0.0, 0.0];
/// √(2/π)
const GELU_SLOPE: f64 = 0.797_884_560_802_865_4;

/// Each activation with its `f`, `r`, `p` and `q`.
const FORMS: [(Activation, Unary, Polynomial, [Polynomial; 2]); 4] = [
    (Activation::GeluErf, Unary::Erf, [0.0, FRAC_1_SQRT_2, 0.0, 0.0], [HALF_X, HALF_X]),
    (
        Activation::Gelu,
        Unary::Activation(Activation::Tanh),
        [0.0, GELU_SLOPE, 0.0, 0.044715 * GELU_SLOPE],
        [HALF_X, HALF_X],
    ),
    (Activation::Silu, Unary::Activation(Activation::Sigmoid), X, [ZERO, X]),
    (Activation::GeluQuick, Unary::Activation(Activation::Sigmoid), [0.0, 1.702, 0.0, 0.0], [ZERO, X]),
];

/// The most nodes between `x` and `f`, and between `f` and the result.
const MAX_DEPTH: usize = 6;

/// Starts from the node that computes `f`, and replaces a later one.
pub fn recognize(flow: &mut Flow, position: usize) -> Option<()> {
    let node = flow.node(position)?;
    let (function, argument) = (node.unary()?, node.input(0)?);
    let forms = FORMS.iter().filter(|form| form.1 == function);
    let ancestors = || std::iter::successors(Some(argument), |read| flow.direct(read)?.node.input(0)).take(MAX_DEPTH);
    let sole_reader = |&at: &usize| flow.readers(&flow.node(at)?.outputs[0]).first().copied();
    let (last, members, fused) = forms.flat_map(|form| ancestors().map(move |x| (form, x))).find_map(|(form, x)| {
        let (activation, _, inner, outer) = *form;
        let mut expansion = Expansion { flow, x, f: position, members: vec![position] };
        expansion.of(&argument, MAX_DEPTH).filter(|&terms| is_close(terms, [inner, ZERO], x.place.dtype))?;
        std::iter::successors(Some(position), sole_reader).skip(1).take(MAX_DEPTH).find_map(|last| {
            let (mut expansion, node) = (expansion.clone(), flow.node(last)?);
            expansion.of_node(node, MAX_DEPTH).filter(|&terms| is_close(terms, outer, x.place.dtype))?;
            let fused = Node::new(Kernel::Op(Op::Unary(activation.into())), [Some(expansion.x)], node.outputs[0]);
            Some((last, expansion.members, fused))
        })
    })?;
    flow.fuse(last, &members, fused)
}

/// An exporter rounds its constants to the model's type.
fn is_close(found: [Polynomial; 2], wanted: [Polynomial; 2], dtype: DType) -> bool {
    let tolerance = match dtype {
        DType::F16 => 1e-3,
        DType::Bf16 => 8e-3,
        _ => 2e-6,
    };
    let mut pairs = found.as_flattened().iter().zip(wanted.as_flattened());
    pairs.all(|(found, wanted)| (found - wanted).abs() <= tolerance * wanted.abs())
}

#[derive(Clone)]
struct Expansion<'a> {
    flow: &'a Flow<'a>,
    x: Operand,
    /// The position of `f`.
    f: usize,
    /// The nodes that were expanded.
    members: Vec<usize>,
}

impl Expansion<'_> {
    /// Expands an operand into its polynomials `p` and `q`.
    fn of(&mut self, read: &Operand, depth: usize) -> Option<[Polynomial; 2]> {
        if let Some(x) = self.x.merge(*read) {
            self.x = x;
            return Some([X, ZERO]);
        }
        let Source { position, node, .. } = self.flow.direct(read)?;
        if position == self.f {
            return Some([ZERO, [1.0, 0.0, 0.0, 0.0]]);
        } else if !self.members.contains(&position) {
            self.members.push(position);
        }
        self.of_node(node, depth.checked_sub(1)?)
    }

    fn of_node(&mut self, node: &Node, depth: usize) -> Option<[Polynomial; 2]> {
        if let Some(function) = node.unary() {
            let a = self.of(&node.input(0)?, depth)?;
            let constant = |value: f32| [[value.into(), 0.0, 0.0, 0.0], ZERO];
            return match function {
                Unary::Scale { factor, bias } => Some(sum(product(a, constant(factor))?, constant(bias))),
                Unary::Square => product(a, a),
                _ => product(a, constant(function.factor()?)),
            };
        }
        let (function, [a, b]) = node.binary()?;
        let a = self.of(&a, depth)?;
        match function {
            Binary::Add => Some(sum(a, self.of(&b, depth)?)),
            Binary::Mul => product(a, self.of(&b, depth)?),
            Binary::Pow if self.flow.memories[b.place.memory].scalar(&b.place) == Some(3.0) => {
                product(product(a, a)?, a)
            }
            _ => None,
        }
    }
}

fn sum(a: [Polynomial; 2], b: [Polynomial; 2]) -> [Polynomial; 2] {
    array::from_fn(|part| array::from_fn(|power| a[part][power] + b[part][power]))
}

/// `None` if it has a higher power of `x` or of `f` than the form allows.
fn product(a: [Polynomial; 2], b: [Polynomial; 2]) -> Option<[Polynomial; 2]> {
    let terms = |form: [Polynomial; 2]| {
        let all = (0..2).flat_map(move |part| (0..4).map(move |power| (part, power, form[part][power])));
        all.filter(|&(.., coefficient)| coefficient != 0.0)
    };
    let mut result = [ZERO; 2];
    for (part, power, coefficient) in terms(a) {
        for other in terms(b) {
            *result.get_mut(part + other.0)?.get_mut(power + other.1)? += coefficient * other.2;
        }
    }
    Some(result)
}
