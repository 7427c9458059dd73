//! The shape rules of reductions, of softmax and of the norms.

use super::{Rule, ensure, ensure_implemented};
use crate::Result;
use crate::ml::check::ensure_epsilon;
use crate::ml::{DType, Reduction, TensorType};

impl Rule<'_> {
    pub fn reduce(self, reduction: Reduction, axes: &[usize]) -> Result<TensorType> {
        use Reduction::*;
        self.ensure_axes(0, axes)?;
        let x = self.at(0);
        let (mut shape, len) = (x.shape().to_vec(), axes.iter().map(|&axis| x.shape()[axis]).product::<usize>());
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let finds_index = matches!(reduction, ArgMax | ArgMin);
        let needs_an_element = finds_index || matches!(reduction, Max | Min) && x.dtype() != DType::Bool;
        ensure(
            len > 0 || !needs_an_element || shape.contains(&0),
            format_args!("an axis is empty, so it has no {reduction:?}"),
        )?;
        ensure_implemented(
            !finds_index || u32::try_from(len).is_ok(),
            format_args!("no kernel counts {len} elements"),
        )?;
        let dtype = match (reduction, x.dtype()) {
            (ArgMax | ArgMin, _) | (Sum | Product | L1 | SumOfSquares, DType::Bool) => DType::I64,
            (Mean | Variance | SampleVariance | L2 | LogSumExp, dtype) if dtype.is_integer() => DType::F32,
            (_, dtype) => dtype,
        };
        TensorType::new(dtype, &shape)
    }

    pub fn cumsum(self, axis: usize) -> Result<TensorType> {
        let x = self.axis_len(0, axis).map(|_| self.at(0))?;
        TensorType::new(if x.dtype() == DType::Bool { DType::I64 } else { x.dtype() }, x.shape())
    }

    pub fn softmax(self, scale: f32) -> Result<TensorType> {
        ensure(scale.is_finite(), format_args!("the scale is {scale}, and must be finite"))?;
        self.ensure_broadcasts(1, self.at(0).shape())?;
        self.whole_rows()
    }

    pub fn norm(self, epsilon: f32) -> Result<TensorType> {
        ensure_epsilon(epsilon)?;
        (1..3).try_for_each(|slot| self.ensure_broadcasts(slot, &self.at(0).dims::<1>()))?;
        self.ensure_broadcasts(3, self.at(0).shape())?;
        self.whole_rows()
    }

    pub fn l2_norm(self, epsilon: f32, axis: usize) -> Result<TensorType> {
        ensure_epsilon(epsilon)?;
        let x = self.axis_len(0, axis).map(|_| self.at(0))?;
        self.ensure_binds(x.dtype(), x.shape()[axis..].iter().product()).map(|()| x)
    }

    /// The type of `x`, after checking that one of its rows fits in a binding.
    fn whole_rows(self) -> Result<TensorType> {
        let x = self.at(0);
        self.ensure_binds(x.dtype(), x.dims::<1>()[0]).map(|()| x)
    }

    pub fn channel_norm(self, epsilon: f32, groups: usize) -> Result<TensorType> {
        ensure_epsilon(epsilon)?;
        let channels = self.axis_len(0, 1)?;
        ensure(
            groups > 0 && channels.is_multiple_of(groups),
            format_args!("{channels} channels do not make {groups} equal groups"),
        )?;
        (1..self.inputs.len()).try_for_each(|slot| self.ensure_broadcasts(slot, &[channels]))?;
        Ok(self.at(0))
    }
}
