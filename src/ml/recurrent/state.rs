//! The initial and the final state of a recurrence, and the sizes that both kinds of recurrence share.

#![forbid(unsafe_code)]

use crate::ml::check::{ensure, ensure_dtype, ensure_floats, ensure_index_list, float_dims};
use crate::ml::{DType, Tensor, TensorMut, TensorType, call::Call};
use crate::{Caps, Limit, Result};

/// The longest row that a lane group of `recurrence.comp` holds in its registers.
const MAX_COLUMNS: usize = 256;

/// The state of a [`gated_delta_net`](super::gated_delta_net) or a [`selective_scan`](super::selective_scan).
///
/// A state is `F32`, and has the shape `[sequences, heads, rows, columns]`, with 1 to 256 columns. The part for one
/// sequence must be contiguous, and must fit the binding range.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RecurrentState<'a> {
    pub(super) initial: Tensor<'a>,
    pub(super) indices: Option<Tensor<'a>>,
    pub(super) lengths: Option<Tensor<'a>>,
    pub(super) snapshots: Option<TensorMut<'a>>,
}

impl<'a> RecurrentState<'a> {
    /// Starts from the state `initial`. The final state is discarded unless you call [`store`](Self::store).
    pub fn new(initial: impl Into<Tensor<'a>>) -> Self {
        Self { initial: initial.into(), indices: None, lengths: None, snapshots: None }
    }

    /// Stores the state after the last token. Without [`indices`](Self::indices), `snapshots` may be the same tensor as
    /// the initial state.
    ///
    /// If `snapshots` has a fifth axis in front, snapshot `i` is the state `i` tokens before the end, to which
    /// speculative decoding can roll back. With `n` tokens, only the newest `n` snapshots are written. With no tokens,
    /// the newest snapshot still receives the initial state.
    pub fn store(self, snapshots: impl Into<TensorMut<'a>>) -> Self {
        Self { snapshots: Some(snapshots.into()), ..self }
    }

    /// Starts sequence `s` from `initial[indices[s]]`. `initial` is then a table of any number of states, and must fit
    /// in the binding range. An index that is out of range makes that sequence's state and outputs NaN.
    pub fn indices(self, indices: impl Into<Tensor<'a>>) -> Self {
        Self { indices: Some(indices.into()), ..self }
    }

    /// Limits sequence `s` to its first `lengths[s]` tokens. The rest are padding: they are not read, do not change the
    /// state, and give outputs of zero. A length that is negative or too large counts as all the tokens.
    pub fn lengths(self, lengths: impl Into<Tensor<'a>>) -> Self {
        Self { lengths: Some(lengths.into()), ..self }
    }

    /// Checks the state and the output of a call, and returns the state with any omitted leading axes restored.
    pub(super) fn checked(self, call: Call, sizes: Sizes, out: Option<TensorMut>) -> Result<Self> {
        let Self { initial, indices, lengths, snapshots } = self;
        let operands = StateTypes {
            initial: initial.into(),
            indices: indices.map(TensorType::from),
            lengths: lengths.map(TensorType::from),
            snapshots: snapshots.map(|all| all.view().into()),
        };
        sizes.check_state(call.device().caps(), operands)?;
        out.map_or(Ok(()), |out| ensure_floats("out", out.view().into(), sizes.out_shape()))?;

        let initial = initial.reshape(&initial.layout.dims())?;
        let snapshots = snapshots.map(|all| all.reshape(&all.view().layout.last_axes::<5>().0)).transpose()?;
        for (name, state) in [("initial", Some(initial)), ("snapshots", snapshots.map(TensorMut::view))] {
            let Some(state) = state.filter(|state| !state.is_empty()) else { continue };
            let one = (0..state.shape().len() - 3).try_fold(state, |part, axis| part.slice(axis, ..1))?;
            call.ensure(one.is_contiguous(), format_args!("`{name}` must be contiguous within a sequence"))?;
        }
        let [indices, lengths] = [indices, lengths].map(|list| list.map(|list| list.reshape(&[sizes.sequences])));
        Ok(Self { initial, indices: indices.transpose()?, lengths: lengths.transpose()?, snapshots })
    }
}

/// The types and the shapes of a [`RecurrentState`]'s tensors.
#[derive(Clone, Copy, Debug)]
pub(in crate::ml) struct StateTypes {
    pub initial: TensorType,
    pub indices: Option<TensorType>,
    pub lengths: Option<TensorType>,
    pub snapshots: Option<TensorType>,
}

/// The sizes of a recurrence, which follow from the shapes of its inputs.
#[derive(Clone, Copy, Debug)]
pub(in crate::ml) struct Sizes {
    pub sequences: usize,
    pub tokens: usize,
    pub heads: usize,
    /// The number of heads of the keys and the queries, or the number of the scan's groups.
    pub key_heads: usize,
    /// The shape of one head's state: a row for each element of a value, and a column for each element of a key.
    pub rows: usize,
    pub columns: usize,
}

impl Sizes {
    /// Takes the sizes from the values and the keys. Each comes with its name, for errors.
    pub(super) fn new(values: (&str, TensorType), (key_name, keys): (&str, TensorType)) -> Result<Self> {
        let [sequences, tokens, heads, rows] = float_dims(values.0, values.1)?;
        let [_, _, key_heads, columns] = float_dims(key_name, keys)?;
        let sizes = Self { sequences, tokens, heads, key_heads, rows, columns };
        ensure_floats(key_name, keys, sizes.key_shape())?;
        ensure(
            heads.is_multiple_of(key_heads),
            format_args!("`{key_name}` has {key_heads} heads, which must divide the {heads} of `{}`", values.0),
        )?;
        ensure(
            (1..=MAX_COLUMNS).contains(&columns),
            format_args!("`{key_name}` has the size {columns}, which must be from 1 to {MAX_COLUMNS}"),
        )?;
        Ok(sizes)
    }

    pub fn out_shape(self) -> [usize; 4] {
        [self.sequences, self.tokens, self.heads, self.rows]
    }

    pub fn state_shape(self) -> [usize; 4] {
        [self.sequences, self.heads, self.rows, self.columns]
    }

    pub(super) fn key_shape(self) -> [usize; 4] {
        [self.sequences, self.tokens, self.key_heads, self.columns]
    }

    /// The required length of a gate's last axis: 1 if that is its actual length, and otherwise the number of columns.
    pub(super) fn gate_width(self, gate: TensorType) -> usize {
        if gate.shape().last().is_none_or(|&len| len == 1) { 1 } else { self.columns }
    }

    /// Checks the types and the shapes of a state's tensors, and that the state would fit in a binding if it were
    /// contiguous.
    pub fn check_state(self, caps: &Caps, state: StateTypes) -> Result<()> {
        let [sequences, heads, rows, columns] = self.state_shape();
        for (name, operand) in [("initial", Some(state.initial)), ("snapshots", state.snapshots)] {
            let dtype = operand.map_or(DType::F32, |operand| operand.dtype());
            ensure_dtype(name, dtype, DType::F32)?;
        }
        for (name, list) in [("indices", state.indices), ("lengths", state.lengths)] {
            list.map_or(Ok(()), |list| ensure_index_list(name, list, sequences))?;
        }
        let [table_len, ..] = float_dims::<4>("initial", state.initial)?;
        let initial_count = if state.indices.is_some() { table_len } else { sequences };
        ensure_floats("initial", state.initial, [initial_count, heads, rows, columns])?;
        if let Some(snapshots) = state.snapshots {
            let [count, ..] = float_dims::<5>("snapshots", snapshots)?;
            ensure_floats("snapshots", snapshots, [count.max(1), sequences, heads, rows, columns])?;
        }
        let bound_at_once = if state.indices.is_some() { table_len.max(1) } else { 1 };
        let lens = [bound_at_once, heads, rows, columns].map(|len| len as u64);
        let bytes = lens.into_iter().fold(size_of::<f32>() as u64, u64::saturating_mul);
        caps.check(Limit::StorageBufferRange, bytes.saturating_add(caps.limit(Limit::OffsetAlignment)), "")
    }
}
