//! Launches `recurrence.comp`. A long recurrence is split into dispatches, each of which starts from the state that the
//! previous one stored.

use super::state::{RecurrentState, Sizes};
use crate::ml::{
    DType, OwnedTensor, Tensor, TensorMut,
    call::{Call, groups, pieces},
    device::{binding_room, has_short_loops},
    lane_group::{LaneGroup, PORTABLE_WORKGROUP, lane_group_kernel, subgroup},
    shaders::recurrence::{Buffers, Push},
    split::Axes,
    strided::{ABSENT, VEC4_LEN, access, element_access, format_of, moved, row_len},
};
use crate::{Caps, Result};
use std::ops::Range;

/// A dispatch processes its tokens serially, so their number bounds its time even if the state is small.
const MAX_TOKENS: usize = 1 << 12;

/// lavapipe ends an invocation's loops after 65,535 iterations in total. Even if no loop is unrolled, a token takes
/// fewer than 100 iterations, and normalizing its query and key adds twice as many.
const MAX_SOFTWARE_TOKENS: usize = 1 << 9;

/// The most updates of state elements in one dispatch: the number of elements times the number of tokens.
const MAX_UPDATES: usize = 1 << 32;

/// The most state elements in one dispatch, unless a single sequence has more.
const MAX_STATE: usize = 1 << 26;

/// The work has three axes: snapshots, sequences and tokens. Two more axes of length 1 pad it to the five axes of the
/// snapshots.
const SNAPSHOTS: Axes<5> = [Some(0), Some(1), None, None, None];
const TOKENS: Axes<5> = [None, Some(1), Some(2), None, None];
const STATES: Axes<5> = [None, Some(1), None, None, None];
const LIST: Axes<5> = [None, None, None, None, Some(1)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule {
    Delta { tiled_heads: bool },
    Scan,
}

#[derive(Clone, Copy, Debug)]
pub struct Recurrence {
    pub rule: Rule,
    pub sizes: Sizes,
    /// The epsilon of the L2 norm of the queries and the keys, if they are normalized.
    pub norm_epsilon: Option<f32>,
    pub scale: f32,
    pub oldest_first: bool,
}

/// The tensors of a call or of one dispatch, with any omitted leading axes restored.
#[derive(Clone, Copy)]
struct Tensors<'a> {
    /// The query, the key, the value, the gate and beta, each `[sequences, tokens, heads, size]`.
    inputs: [Tensor<'a>; 5],
    state: RecurrentState<'a>,
    out: Option<TensorMut<'a>>,
}

/// The largest number of snapshots, sequences and tokens in one dispatch.
#[derive(Clone, Copy)]
struct PieceLens {
    snapshots: usize,
    sequences: usize,
    tokens: usize,
}

impl Recurrence {
    /// Queues the recurrence. The inputs must have been checked against the sizes. They are in the order of
    /// [`Tensors::inputs`], each with its name for error messages.
    pub fn run<'a>(
        self,
        call: Call,
        named: [(&str, Tensor<'a>); 5],
        state: RecurrentState<'a>,
        out: Option<TensorMut<'a>>,
    ) -> Result<()> {
        let state = state.checked(call, self.sizes, out)?;
        check_layouts(call, named, state, out)?;
        let out = out.filter(|out| !out.is_empty()).map(|out| out.reshape(&self.sizes.out_shape())).transpose()?;
        if out.is_none() && state.snapshots.is_none_or(|snapshots| snapshots.is_empty()) {
            return Ok(());
        }
        let mut inputs = named.map(|(_, input)| input);
        for input in &mut inputs {
            *input = input.reshape(&input.layout.dims())?;
        }
        let all = Tensors { inputs, state, out };
        let steps = self.steps(call, all)?;
        for sequences in pieces(self.sizes.sequences, steps.sequences) {
            let mut part = all.of_sequences(sequences.clone())?;
            let mut carry = None;
            if part.state.snapshots.is_none() && steps.tokens < self.sizes.tokens {
                let shape = [1, sequences.len(), self.sizes.heads, self.sizes.rows, self.sizes.columns];
                // SAFETY: the first dispatch writes every element, and only later ones read.
                let scratch = carry.insert(unsafe { OwnedTensor::uninit(call.stream, DType::F32, &shape) }?);
                part.state.snapshots = Some(scratch.view_mut());
            }
            self.run_sequences(call, part, steps)?;
        }
        Ok(())
    }

    /// A row of the state is shared by 4 to 16 invocations, which hold up to four vec4s each. Eight invocations are
    /// preferred, since together they load a whole cache line.
    fn lane_group(self, caps: &Caps) -> LaneGroup {
        let vec4s = self.sizes.columns.div_ceil(VEC4_LEN).next_power_of_two().max(4) as u32;
        let lanes = vec4s.min(8).max(vec4s / 4);
        let subgroup = if lanes <= subgroup(caps) { subgroup(caps) } else { 1 };
        LaneGroup { subgroup, workgroup: PORTABLE_WORKGROUP, lanes, steps: vec4s / lanes }
    }

    /// The grid of one sequence.
    fn grid(self, lane_group: LaneGroup) -> [u32; 2] {
        let Sizes { heads, key_heads, rows, .. } = self.sizes;
        let height = if self.rule == Rule::Scan { key_heads } else { heads };
        [groups(heads / height * rows, lane_group.count()), height as u32]
    }

    fn steps(self, call: Call, all: Tensors) -> Result<PieceLens> {
        let (Sizes { sequences, tokens, .. }, state) = (self.sizes, all.state);
        let by_token = || all.inputs.into_iter().chain(all.out.map(TensorMut::view));
        let lists = || state.indices.into_iter().chain(state.lengths);
        let tensors = (by_token().map(|tensor| (tensor, TOKENS)).chain(lists().map(|list| (list, LIST))))
            .chain([(state.initial, if state.indices.is_some() { [None; 5] } else { STATES })])
            .chain(state.snapshots.map(|snapshots| (snapshots.view(), SNAPSHOTS)));
        let count = state.snapshots.map_or(1, |snapshots| snapshots.shape()[0]);
        let [snapshots, sequences, tokens, ..] =
            call.split([count, sequences, tokens.max(1), 1, 1], tensors)?.piece_lens();

        // The push constants have no room for strides between sequences. So sequences share a dispatch only if, in
        // every operand, each sequence starts one token stride after the last token of the previous one. That holds for
        // any slice of a row-major tensor along its heads or its channels.
        let continues = |tensor: Tensor| token_stride(&tensor).checked_mul(self.pitch()) == Some(tensor.strides()[0]);
        let together = by_token().all(continues) && lists().all(|list| list.is_contiguous());

        let lane_group = self.lane_group(call.device().caps());
        let [blocks, height] = self.grid(lane_group).map(|len| len as usize);
        let held = (blocks * height).saturating_mul((lane_group.workgroup * lane_group.steps) as usize * VEC4_LEN);
        // The scratch memory that carries the state between dispatches must fit in a binding too.
        let most_held = MAX_STATE.min(binding_room(call.device().caps()) as usize / size_of::<f32>());
        let sequences = if together { sequences.min(most_held / held).max(1) } else { 1 };
        let software_tokens = MAX_SOFTWARE_TOKENS / if self.norm_epsilon.is_some() { 4 } else { 1 };
        let most_tokens = if has_short_loops(call.device().caps()) { software_tokens } else { MAX_TOKENS };
        // Updating one element takes up to seven floating-point operations.
        let most_updates = MAX_UPDATES.min((call.device().caps().entry().max_dispatch_flops(false) / 7) as usize);
        Ok(PieceLens {
            snapshots,
            sequences,
            tokens: tokens.min(most_tokens).min(most_updates / (sequences * held)).max(1),
        })
    }

    /// The number of tokens from the start of one sequence to the start of the next.
    fn pitch(self) -> usize {
        self.sizes.tokens.max(1)
    }

    /// Runs some sequences over all their tokens. Each dispatch starts from the newest state that the previous one
    /// stored.
    fn run_sequences(self, call: Call, whole: Tensors, steps: PieceLens) -> Result<()> {
        let tokens = self.sizes.tokens;
        let count = whole.state.snapshots.map_or(1, |snapshots| snapshots.shape()[0]);
        let first_kept = tokens.saturating_sub(count);
        let snapshots_of = |ages: Range<usize>| {
            let places = if self.oldest_first { count - ages.end..count - ages.start } else { ages };
            whole.state.snapshots.map(|snapshots| snapshots.slice(0, places)).transpose()
        };
        let (mut start, mut state) = (0, whole.state);
        loop {
            let kept_from = start.max(first_kept);
            let end = tokens.min(start + steps.tokens).min(kept_from + steps.snapshots);
            // A dispatch whose tokens all precede those that get snapshots passes its state on through the memory of
            // the newest snapshot.
            let ages = if end > kept_from { tokens - end..tokens - kept_from } else { 0..1 };
            state.snapshots = snapshots_of(ages.clone())?;
            self.launch(call, whole, Tensors { state, ..whole.sliced(1, start..end)? }, start)?;
            let Some(newest) = snapshots_of(ages.start..ages.start + 1)?.filter(|_| end < tokens) else {
                return Ok(());
            };
            (state.initial, state.indices) = (newest.view().reshape(&newest.shape()[1..])?, None);
            start = end;
        }
    }

    /// Queues `part`, which is the range of the tokens of `whole` that starts at `first_token`.
    fn launch(self, call: Call, whole: Tensors, part: Tensors, first_token: usize) -> Result<()> {
        let Sizes { heads, key_heads, rows, columns, .. } = self.sizes;
        let Tensors { inputs: [query, key, value, gate, beta], state, out } = part;
        let ([sequences, tokens, ..], snapshots) = (value.layout.dims(), state.snapshots.map(TensorMut::view));
        let snapshot_count = snapshots.map_or(0, |snapshots| snapshots.shape()[0]);
        let lane_group = self.lane_group(call.device().caps());
        // With no tokens the gate is empty, but the scan would still load it if it had an element for each column.
        let wide_gate = row_len(&gate) > 1 && tokens > 0;
        let tiled_heads = self.rule == Rule::Delta { tiled_heads: true };
        let kernel = lane_group_kernel!(
            call,
            lane_group,
            recurrence {
                scan: self.rule == Rule::Scan,
                wide_gate,
                tiled_heads,
                normalizes: self.norm_epsilon.is_some(),
                norm_epsilon: self.norm_epsilon.map_or(0.0, f32::abs),
                several_snapshots: snapshot_count > 1,
                oldest_first: self.oldest_first && snapshot_count > 1,
                query_access: access(&query),
                key_access: access(&key),
                value_format: element_access(&value),
                gate_access: if wide_gate { access(&gate) } else { element_access(&gate) },
                beta_format: element_access(&beta),
                initial_access: access(&state.initial),
                out_format: format_of(out.map(TensorMut::view)),
                snapshot_access: snapshots.as_ref().map_or(ABSENT, access)
            }
        )?;

        // The strides come from `whole`, since a part with a single token has the stride 0 along the tokens.
        let strides = |tensor: Tensor| [token_stride(&tensor) as u32, tensor.strides()[2] as u32];
        let [query_strides, key_strides, value_strides, gate_strides, beta_strides] = whole.inputs.map(strides);
        let push = Push {
            query_strides,
            key_strides,
            value_strides,
            gate_strides,
            beta_strides,
            out_strides: whole.out.map_or([0; 2], |out| strides(out.view())),
            snapshot_strides: snapshots.map_or([0; 2], |all| [0, 1].map(|axis| all.strides()[axis] as u32)),
            initial_stride: state.initial.strides()[0] as u32,
            initial_count: state.initial.shape()[0] as u32,
            snapshot_count: snapshot_count as u32,
            pitch: self.pitch() as u32,
            tokens: tokens as u32,
            skipped: u32::try_from(first_token).unwrap_or(u32::MAX),
            rows: rows as u32,
            columns: columns as u32,
            head_divisor: if tiled_heads { key_heads } else { heads / key_heads } as u32,
            scale: self.scale,
        };
        let buffers = Buffers {
            query: query.bytes(),
            key: key.bytes(),
            value: value.bytes(),
            gate: gate.bytes(),
            beta: beta.bytes(),
            initial: state.initial.bytes(),
            indices: state.indices.as_ref().map(Tensor::bytes),
            lengths: state.lengths.as_ref().map(Tensor::bytes),
            out: out.as_ref().map(TensorMut::bytes),
            snapshots: state.snapshots.as_ref().map(TensorMut::bytes),
        };
        let elements = (sequences * heads * rows * columns) as u64;
        let bytes = 4 * elements + moved(part.inputs.into_iter().chain(out.map(TensorMut::view)).chain(snapshots));
        let flops = elements * tokens as u64 * if self.rule == Rule::Scan { 5 } else { 7 };
        let [blocks, height] = self.grid(lane_group);
        // The kernel runs far below the peak arithmetic rate that the default cost estimate assumes.
        let launch = kernel.launch(call.stream, buffers, push).work(bytes, flops).cost(bytes.max(flops / 2));
        // SAFETY: the kernel accesses the inputs and the output only in the grid's sequences, at tokens below `tokens`,
        // and within the checked numbers of heads, rows and columns. Their last axes are contiguous, and consecutive
        // sequences are `pitch` tokens apart. The indices and the lengths are contiguous, with an element for each
        // sequence. A state is contiguous within a sequence. The kernel checks each index against the table's length,
        // and each snapshot's age against the number of snapshots.
        unsafe { launch.dispatch([blocks, height, sequences as u32]) }
    }
}

impl Tensors<'_> {
    /// Slices the inputs and the output, but not the state.
    fn sliced(mut self, axis: usize, range: Range<usize>) -> Result<Self> {
        for input in &mut self.inputs {
            *input = input.slice(axis, range.clone())?;
        }
        Ok(Self { out: self.out.map(|out| out.slice(axis, range)).transpose()?, ..self })
    }

    fn of_sequences(self, range: Range<usize>) -> Result<Self> {
        let RecurrentState { initial, indices, lengths, snapshots } = self.state;
        let state = RecurrentState {
            initial: if indices.is_some() { initial } else { initial.slice(0, range.clone())? },
            indices: indices.map(|indices| indices.slice(0, range.clone())).transpose()?,
            lengths: lengths.map(|lengths| lengths.slice(0, range.clone())).transpose()?,
            snapshots: snapshots.map(|snapshots| snapshots.slice(1, range.clone())).transpose()?,
        };
        Ok(Self { state, ..self.sliced(0, range)? })
    }
}

/// The stride from one token to the next. If each sequence has only one token, it is the stride between sequences.
fn token_stride(tensor: &Tensor) -> usize {
    tensor.strides()[usize::from(tensor.shape()[1] > 1)]
}

/// Checks strides and overlap. The state's omitted leading axes must have been restored.
fn check_layouts(call: Call, inputs: [(&str, Tensor); 5], state: RecurrentState, out: Option<TensorMut>) -> Result<()> {
    for (name, tensor) in inputs.into_iter().chain(out.map(|out| ("out", out.view()))) {
        call.ensure(tensor.layout.has_dense_rows(), format_args!("`{name}` must have a contiguous last axis"))?;
    }
    let snapshots = state.snapshots.map(TensorMut::view);
    let optional = [("indices", state.indices), ("lengths", state.lengths)];
    let others = inputs.into_iter().chain(optional.into_iter().filter_map(|(name, list)| Some((name, list?))));
    if let Some(out) = out {
        let states = [("initial", state.initial)].into_iter().chain(snapshots.map(|all| ("snapshots", all)));
        others.clone().chain(states).try_for_each(|(name, tensor)| call.ensure_disjoint(name, &tensor, &out))?;
    }
    let Some(snapshots) = snapshots else { return Ok(()) };
    let is_in_place = state.indices.is_none() && state.initial.broadcast_to(snapshots.shape())? == snapshots;
    (others.chain((!is_in_place).then_some(("initial", state.initial)))).try_for_each(|(name, tensor)| {
        call.ensure(!tensor.overlaps(&snapshots), format_args!("`{name}` overlaps `snapshots`"))
    })
}
