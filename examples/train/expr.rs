//! Element-wise formulas over tensors. Building one computes nothing.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::rc::Rc;

use super::tensor::Tensor;

/// A formula. A tensor in it that has one row, or one column, is repeated to the shape of the result.
#[derive(Clone, Debug)]
pub struct Expr(pub Rc<Node>);

/// Operators and functions go by their names in GLSL.
#[derive(Debug)]
pub enum Node {
    Constant(f32),
    Tensor(Tensor),
    Call(&'static str, Vec<Expr>),
    Infix(&'static str, [Expr; 2]),
}

impl Expr {
    pub fn abs(&self) -> Self {
        Node::Call("abs", vec![self.clone()]).into()
    }

    pub fn exp(&self) -> Self {
        Node::Call("exp", vec![self.clone()]).into()
    }

    pub fn ln(&self) -> Self {
        Node::Call("log", vec![self.clone()]).into()
    }

    pub fn sqrt(&self) -> Self {
        Node::Call("sqrt", vec![self.clone()]).into()
    }

    /// -1, 0 or 1.
    pub fn sign(&self) -> Self {
        Node::Call("sign", vec![self.clone()]).into()
    }

    pub fn min(&self, other: impl Into<Self>) -> Self {
        Node::Call("min", vec![self.clone(), other.into()]).into()
    }

    pub fn max(&self, other: impl Into<Self>) -> Self {
        Node::Call("max", vec![self.clone(), other.into()]).into()
    }
}

impl From<Node> for Expr {
    fn from(node: Node) -> Self {
        Self(Rc::new(node))
    }
}

/// The value becomes part of a kernel. One that changes belongs in a tensor of one element.
impl From<f32> for Expr {
    fn from(value: f32) -> Self {
        Node::Constant(value).into()
    }
}

impl From<&Tensor> for Expr {
    fn from(tensor: &Tensor) -> Self {
        Node::Tensor(tensor.clone()).into()
    }
}

impl From<&Self> for Expr {
    fn from(expr: &Self) -> Self {
        expr.clone()
    }
}

impl Neg for Expr {
    type Output = Self;

    fn neg(self) -> Self {
        Node::Call("-", vec![self]).into()
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $symbol:literal) => {
        operator!($trait, $method, $symbol for Expr, &Expr, &Tensor);
    };
    ($trait:ident, $method:ident, $symbol:literal for $($left:ty),*) => {$(
        impl<Right: Into<Expr>> $trait<Right> for $left {
            type Output = Expr;

            fn $method(self, right: Right) -> Expr {
                Node::Infix($symbol, [self.into(), right.into()]).into()
            }
        }
    )*};
}

operator!(Add, add, "+");
operator!(Sub, sub, "-");
operator!(Mul, mul, "*");
operator!(Div, div, "/");
