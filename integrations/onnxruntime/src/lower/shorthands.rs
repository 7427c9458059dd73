//! Short names for the operations that many operators are made of.

use super::{Builder, Tensor, host, invalid};
use lapilli::Result;
use lapilli::ml::{Binary, DType, Op, Padding, Reduction, Scalar, TensorType, Unary};

/// A tensor, or a number that stands for one with no axes.
pub trait Operand {
    fn tensor(self, b: &Builder) -> Result<Tensor>;
}

impl Operand for Tensor {
    fn tensor(self, _: &Builder) -> Result<Tensor> {
        Ok(self)
    }
}

impl Operand for f32 {
    fn tensor(self, b: &Builder) -> Result<Tensor> {
        b.tensor(DType::F32, &[], [self])
    }
}

impl Operand for i64 {
    fn tensor(self, b: &Builder) -> Result<Tensor> {
        b.tensor(DType::I64, &[], [self])
    }
}

impl Builder<'_> {
    pub fn integers(&self, x: Tensor) -> Result<Vec<i64>> {
        Ok(self.elements(x)?.into_iter().map(host::integer).collect())
    }

    pub fn floats(&self, x: Tensor) -> Result<Vec<f32>> {
        Ok(self.elements(x)?.into_iter().map(host::float).collect())
    }

    /// The elements of a parameter that holds lengths.
    pub fn lengths(&self, x: Tensor) -> Result<Vec<usize>> {
        let length = |len| usize::try_from(len).or_else(|_| invalid(format!("a length is {len}")));
        self.integers(x)?.into_iter().map(length).collect()
    }

    /// The only element of a parameter.
    pub fn element(&self, x: Tensor) -> Result<Scalar> {
        Ok(self.elements(self.reshape(x, &[])?)?[0])
    }

    pub fn integer(&self, x: Tensor) -> Result<i64> {
        self.element(x).map(host::integer)
    }

    /// The only element of any tensor, if the host happens to have it.
    pub fn known_integer(&self, x: Tensor) -> Option<i64> {
        self.host(x).filter(|_| x.len() == 1).map(|known| host::integer(known.elements[0]))
    }

    pub fn cast(&self, x: Tensor, dtype: DType) -> Result<Tensor> {
        if x.dtype() == dtype { Ok(x) } else { self.apply(Op::Cast(dtype), [x]) }
    }

    /// As `F32`, so that the steps of one operator are not each rounded to 16 bits.
    pub fn widen(&self, x: Tensor) -> Result<Tensor> {
        self.cast(x, DType::F32)
    }

    pub fn fill(&self, dtype: DType, shape: &[usize], value: impl Into<Scalar>) -> Result<Tensor> {
        self.broadcast_to(self.tensor(dtype, &[], [value])?, shape)
    }

    /// `len` integers from `start`, `step` apart.
    pub fn arange(&self, start: i64, step: i64, len: usize) -> Result<Tensor> {
        let result = TensorType::new(DType::I64, &[len])?;
        self.apply(Op::Arange { result, start: start.into(), step: step.into() }, [None; 0])
    }

    /// The position along an axis of this length, as a tensor that broadcasts along the other axes.
    pub fn positions(&self, len: usize, axis: usize, rank: usize) -> Result<Tensor> {
        self.along(self.arange(0, 1, len)?, axis, rank)
    }

    pub fn unary(&self, x: Tensor, function: impl Into<Unary>) -> Result<Tensor> {
        self.apply(Op::Unary(function.into()), [x])
    }

    pub fn binary(&self, a: impl Operand, function: Binary, b: impl Operand) -> Result<Tensor> {
        self.apply(Op::Binary(function), [a.tensor(self)?, b.tensor(self)?])
    }

    pub fn add(&self, a: impl Operand, b: impl Operand) -> Result<Tensor> {
        self.binary(a, Binary::Add, b)
    }

    /// Adds `b` if there is one.
    pub fn add_some(&self, a: Tensor, b: Option<Tensor>) -> Result<Tensor> {
        b.map_or(Ok(a), |b| self.add(a, b))
    }

    pub fn sub(&self, a: impl Operand, b: impl Operand) -> Result<Tensor> {
        self.binary(a, Binary::Sub, b)
    }

    pub fn mul(&self, a: impl Operand, b: impl Operand) -> Result<Tensor> {
        self.binary(a, Binary::Mul, b)
    }

    pub fn div(&self, a: impl Operand, b: impl Operand) -> Result<Tensor> {
        self.binary(a, Binary::Div, b)
    }

    /// `x · factor`, in the type of `x`.
    pub fn scale(&self, x: Tensor, factor: f32) -> Result<Tensor> {
        if factor == 1.0 { Ok(x) } else { self.unary(x, Unary::Scale { factor, bias: -0.0 }) }
    }

    pub fn select(&self, condition: Tensor, a: impl Operand, b: impl Operand) -> Result<Tensor> {
        self.apply(Op::Select, [condition, a.tensor(self)?, b.tensor(self)?])
    }

    /// The reduced axes stay, with the length 1.
    pub fn reduce(&self, x: Tensor, reduction: Reduction, axes: impl IntoIterator<Item = usize>) -> Result<Tensor> {
        self.apply(Op::Reduce { reduction, axes: axes.into_iter().collect() }, [x])
    }

    pub fn gather(&self, table: Tensor, indices: Tensor, axis: usize) -> Result<Tensor> {
        self.apply(Op::GatherSlices { axis }, [table, indices])
    }

    pub fn concat(&self, parts: impl IntoIterator<Item = Tensor>, axis: usize) -> Result<Tensor> {
        self.apply(Op::Concat { axis }, parts)
    }

    /// Adds elements at the end of one axis.
    pub fn extend(&self, x: Tensor, axis: usize, len: usize, value: impl Into<Scalar>) -> Result<Tensor> {
        let Some(amount) = len.checked_sub(x.shape()[axis]) else {
            return invalid(format!("axis {axis} of {} is longer than {len}", x.tensor_type));
        };
        let amounts = (0..x.rank()).map(|own| [0, if own == axis { amount as isize } else { 0 }]).collect();
        if amount == 0 { Ok(x) } else { self.apply(Op::Pad { amounts, padding: Padding::Constant(value.into()) }, [x]) }
    }
}
