//! The shape rules of the recurrent layers, which reuse the checks of the eager functions.

use super::{Rule, ensure};
use crate::Result;
use crate::ml::recurrent::short_conv::check_short_conv;
use crate::ml::recurrent::state::{Sizes, StateTypes};
use crate::ml::rnn::{Cell, Rnn};
use crate::ml::{DType, TensorType};

/// The slots after a recurrence's five inputs.
const STATE: usize = 5;
const INDICES: usize = 6;
const LENGTHS: usize = 7;

impl Rule<'_> {
    pub fn rnn(self, cell: Cell, options: Rnn) -> Result<Vec<TensorType>> {
        let shapes = std::array::from_fn(|slot| self.inputs.get(slot)?.as_ref().map(TensorType::shape));
        let shape @ [_, directions, batch, units] = cell.sequence_shape(options, shapes).or_else(super::invalid)?;
        // The input projection binds a whole row of `x`. A step binds its projected inputs, and one direction's weights
        // and biases.
        let (x, width) = (self.at(0), units.saturating_mul(cell as usize));
        self.ensure_binds(x.dtype(), x.dims::<1>()[0])?;
        self.ensure_binds(x.dtype(), width.saturating_mul(batch.saturating_mul(directions).max(units).max(2)))?;
        let (sequence, state) = (TensorType::new(x.dtype(), &shape)?, TensorType::new(x.dtype(), &shape[1..])?);
        Ok(if cell == Cell::Lstm { vec![sequence, state, state] } else { vec![sequence, state] })
    }

    pub fn short_conv(self) -> Result<TensorType> {
        let shape = check_short_conv(self.at(0), self.at(1), self.get(2))?;
        TensorType::new(self.at(0).dtype(), &shape)
    }

    /// The output has the type of the input in the slot `values`.
    pub fn recurrence(
        self,
        check: fn([TensorType; 5]) -> Result<Sizes>,
        values: usize,
        snapshots: usize,
    ) -> Result<Vec<TensorType>> {
        let sizes = check([0, 1, 2, 3, 4].map(|slot| self.at(slot)))?;
        let [indices, lengths] = [INDICES, LENGTHS].map(|slot| self.get(slot));
        let state = StateTypes { initial: self.at(STATE), indices, lengths, snapshots: None };
        sizes.check_state(self.device.caps(), state)?;
        // The kernel writes at most one snapshot for each token, and any others would stay uninitialized.
        let most = if lengths.is_some() { 1 } else { sizes.tokens.max(1) };
        ensure((1..=most).contains(&snapshots), format_args!("it gives from 1 to {most} snapshots, not {snapshots}"))?;
        let states = TensorType::new(DType::F32, &[&[snapshots][..], &sizes.state_shape()].concat())?;
        Ok(vec![TensorType::new(self.at(values).dtype(), &sizes.out_shape())?, states])
    }
}
