//! The shape rules of casts and of element-wise functions.

use super::{Rule, ensure, ensure_implemented, invalid};
use crate::Result;
use crate::ml::elementwise::Function;
use crate::ml::ids::ElementwiseOp as Operation;
use crate::ml::layout::MAX_RANK;
use crate::ml::{DType, TensorType};

/// The type to which a pair of types is promoted.
pub fn promoted(a: DType, b: DType) -> DType {
    match (a.is_float(), b.is_float()) {
        _ if a == b || b == DType::Bool => a,
        _ if a == DType::Bool => b,
        (true, true) => DType::F32,
        (true, false) => a,
        (false, true) => b,
        (false, false) => DType::I64,
    }
}

impl Rule<'_> {
    pub fn cast(self, dtype: DType) -> Result<TensorType> {
        let x = self.at(0);
        if x.dtype().is_quantized() || dtype.is_quantized() {
            let converts =
                dtype == x.dtype() || dtype.is_float() || x.dtype().is_float() && dtype.format().is_encodable;
            ensure_implemented(converts, format_args!("no kernel converts {:?} to {dtype:?}", x.dtype()))?;
            self.ensure_four_axes()?;
            self.ensure_binds(DType::F32, x.dims::<1>()[0])?;
        }
        TensorType::new(dtype, x.shape())
    }

    /// `slots` lists the inputs that are the function's arguments.
    pub fn elementwise(self, function: Function, slots: &[usize]) -> Result<TensorType> {
        use Operation::*;
        for &slot in slots {
            let is_defined = self.at(slot).dtype().is_integer() || !function.takes_bits();
            ensure(is_defined, format_args!("{}, and must be integers", self.describe(slot)))?;
        }
        let common = slots.iter().map(|&slot| self.at(slot).dtype()).fold(DType::Bool, promoted);
        self.broadcast_inputs(match function.operation {
            IsNan | IsInfinite | Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual => DType::Bool,
            _ if common.is_float() || function.keeps_integers(common) => common,
            _ => DType::F32,
        })
    }

    pub fn select(self) -> Result<TensorType> {
        self.broadcast_inputs(promoted(self.at(1).dtype(), self.at(2).dtype()))
    }

    /// A result of the type `dtype`, with the shape to which all the inputs broadcast.
    fn broadcast_inputs(self, dtype: DType) -> Result<TensorType> {
        let (mut shape, mut rank) = ([1; MAX_RANK], 0);
        for input in self.inputs.iter().flatten() {
            rank = input.shape().len().max(rank);
            for (common, len) in shape.iter_mut().zip(input.dims::<MAX_RANK>()).filter(|&(_, len)| len != 1) {
                if ![1, len].contains(common) {
                    return invalid(format!(
                        "{:?} do not broadcast to one shape",
                        Vec::from_iter(self.inputs.iter().flatten())
                    ));
                }
                *common = len;
            }
        }
        TensorType::new(dtype, &shape[MAX_RANK - rank..])
    }
}
