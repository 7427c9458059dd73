//! LSTM and GRU layers, as ONNX defines them. One matmul projects the inputs of all time steps, and then each step in
//! each direction is a dispatch.

use super::call::{Call, groups};
use super::conv::reshaped;
use super::matmul::pieces::product;
use super::shaders::rnn_step::{Buffers, Constants, Kernel, Push};
use super::split::WHOLE;
use super::strided::{access, element_access, format_of};
use super::{DType, Matmul, OwnedTensor, Precision, Tensor, TensorMut, copy, matmul};
use crate::{Limit, Result, Stream};

/// The size of a workgroup of `rnn_step.comp`, the number of hidden units that a workgroup computes, and the most
/// sequences that it handles.
const INVOCATIONS: u32 = 128;
const UNITS: u32 = 4;
const MAX_ROWS: u32 = 4;

/// A GRU that applies its reset gate before the recurrent matmul takes two dispatches for a step. These are the numbers
/// of gates that the two compute.
const RESET_STEP_GATES: u32 = 2;
const CANDIDATE_STEP_GATES: u32 = 1;

/// The direction in which an [`lstm`] or a [`gru`] processes its sequences.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RnnDirection {
    /// From the first step to the last.
    #[default]
    Forward,
    /// From the last step to the first.
    Reverse,
    /// Both directions, each with its own weights and state. The forward direction has the index 0.
    Bidirectional,
}

/// The settings of an [`lstm`] or a [`gru`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Rnn {
    direction: RnnDirection,
    clip: Option<f32>,
    linear_before_reset: bool,
    precision: Precision,
}

impl Rnn {
    /// The default settings: the forward direction, with no clipping.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the direction. The default is [`RnnDirection::Forward`].
    pub fn direction(self, direction: RnnDirection) -> Self {
        Self { direction, ..self }
    }

    /// Clamps the argument of each gate's activation to ±`bound`.
    pub fn clip(self, bound: f32) -> Self {
        Self { clip: Some(bound), ..self }
    }

    /// Whether a GRU's reset gate is applied after the recurrent matmul and its bias, as in PyTorch. By default it is
    /// applied to the state, before that matmul.
    pub fn linear_before_reset(self, linear_before_reset: bool) -> Self {
        Self { linear_before_reset, ..self }
    }

    /// The precision of the input projection. The default is [`Precision::Mixed`]. The recurrent state always stays in
    /// `f32`.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }
}

/// The inputs of an [`lstm`] or a [`gru`]. There are `T` steps of `B` sequences with `I` features, `D` directions, and
/// `G` gates of `H` hidden units.
#[derive(Clone, Copy, Debug)]
pub struct RnnInputs<'a> {
    /// `[T, B, I]`. For batch-major data, [transpose](Tensor::transpose) the views.
    pub x: Tensor<'a>,
    /// `[D, G · H, I]`.
    pub input_weights: Tensor<'a>,
    /// `[D, G · H, H]`.
    pub recurrent_weights: Tensor<'a>,
    /// `[D, 2 · G · H]`: the biases of the input projection, followed by those of the recurrent one.
    pub bias: Option<Tensor<'a>>,
    /// `[B]` of `U32` or `I32`. Beyond its length, a sequence's outputs are zeros and its state does not change, so the
    /// reverse direction starts at that sequence's last step. A length that exceeds `T`, or is negative, counts as `T`.
    pub lengths: Option<Tensor<'a>>,
    /// `[D, B, H]`: the initial hidden state. The default is zeros.
    pub hidden: Option<Tensor<'a>>,
    /// `[D, B, H]`: an LSTM's initial cell state. The default is zeros.
    pub cell: Option<Tensor<'a>>,
    /// `[D, 3 · H]`: an LSTM's peephole weights, for its input, output and forget gates.
    pub peepholes: Option<Tensor<'a>>,
}

impl<'a> RnnInputs<'a> {
    /// The required inputs, with none of the optional ones.
    pub fn new(
        x: impl Into<Tensor<'a>>,
        input_weights: impl Into<Tensor<'a>>,
        recurrent_weights: impl Into<Tensor<'a>>,
    ) -> Self {
        let (x, input_weights, recurrent_weights) = (x.into(), input_weights.into(), recurrent_weights.into());
        Self {
            x,
            input_weights,
            recurrent_weights,
            bias: None,
            lengths: None,
            hidden: None,
            cell: None,
            peepholes: None,
        }
    }

    /// All the inputs, in the order of [`NAMES`].
    fn all(&self) -> [Option<Tensor<'a>>; 8] {
        let Self { x, input_weights, recurrent_weights, bias, lengths, hidden, cell, peepholes } = *self;
        [Some(x), Some(input_weights), Some(recurrent_weights), bias, lengths, hidden, cell, peepholes]
    }
}

const NAMES: [&str; 8] = ["x", "input_weights", "recurrent_weights", "bias", "lengths", "hidden", "cell", "peepholes"];

/// The outputs of an [`lstm`] or a [`gru`]. A final state may be the same tensor as the initial one.
#[derive(Clone, Copy, Debug)]
pub struct RnnOutputs<'a> {
    /// `[T, D, B, H]`: the hidden state after each step.
    pub sequence: TensorMut<'a>,
    /// `[D, B, H]`: the final hidden state.
    pub hidden: Option<TensorMut<'a>>,
    /// `[D, B, H]`: an LSTM's final cell state.
    pub cell: Option<TensorMut<'a>>,
}

impl<'a> RnnOutputs<'a> {
    /// The output sequence alone, without the final states.
    pub fn new(sequence: impl Into<TensorMut<'a>>) -> Self {
        Self { sequence: sequence.into(), hidden: None, cell: None }
    }
}

/// The kind of layer. The discriminant is its number of gates.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cell {
    Gru = 3,
    Lstm = 4,
}

impl Cell {
    /// The shape of the output sequence, given the inputs' shapes in the order of [`NAMES`], or the reason why they are
    /// invalid.
    pub fn sequence_shape(self, options: Rnn, shapes: [Option<&[usize]>; 8]) -> Result<[usize; 4], String> {
        let [Some(&[steps, batch, inputs]), _, Some(&[_, _, units]), ..] = shapes else {
            return Err("`x` and `recurrent_weights` must have three axes".to_owned());
        };
        if let Some(bound) = options.clip.filter(|bound| bound.is_nan() || *bound < 0.0) {
            return Err(format!("the gates are clipped to ±{bound}, which must be zero or more"));
        } else if self == Self::Gru && shapes[6].or(shapes[7]).is_some() {
            return Err("a GRU has no `cell` and no `peepholes`".to_owned());
        } else if self == Self::Lstm && options.linear_before_reset {
            return Err("an LSTM has no reset gate".to_owned());
        }
        let directions = if options.direction == RnnDirection::Bidirectional { 2 } else { 1 };
        let (gates, state) = (units.saturating_mul(self as usize), [directions, batch, units]);
        let wanted: [&[usize]; 8] = [
            &[steps, batch, inputs],
            &[directions, gates, inputs],
            &[directions, gates, units],
            &[directions, gates.saturating_mul(2)],
            &[batch],
            &state,
            &state,
            &[directions, units.saturating_mul(3)],
        ];
        for ((name, shape), wanted) in NAMES.iter().zip(shapes).zip(wanted) {
            if let Some(shape) = shape.filter(|&shape| shape != wanted) {
                return Err(format!("`{name}` has the shape {shape:?}, and must have {wanted:?}"));
            }
        }
        Ok([steps, directions, batch, units])
    }
}

/// A long short-term memory layer. Its four gates are in ONNX's order: input, output, forget and cell.
///
/// Each tensor has any float type and any strides. The state is kept in `f32`.
///
/// ```
/// use lapilli::{Device, ml::{self, DType, OwnedTensor, Rnn, RnnInputs, RnnOutputs}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// // With all gates open, the cell counts the steps.
/// let x = OwnedTensor::upload(&stream, &[1.0f32; 2], &[2, 1, 1])?;
/// let (open, zeros) = (OwnedTensor::upload(&stream, &[50.0f32; 4], &[1, 4, 1])?, OwnedTensor::zeros(&stream, DType::F32, &[1, 4, 1])?);
/// let mut sequence = OwnedTensor::zeros(&stream, DType::F32, &[2, 1, 1, 1])?;
/// let mut cell = OwnedTensor::zeros(&stream, DType::F32, &[1, 1, 1])?;
///
/// let outputs = RnnOutputs { cell: Some(cell.view_mut()), ..RnnOutputs::new(&mut sequence) };
/// ml::lstm(&stream, RnnInputs::new(&x, &open, &zeros), outputs, Rnn::new())?;
/// assert!((cell.to_vec::<f32>(&stream)?[0] - 2.0).abs() < 1e-5);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn lstm(stream: &Stream, inputs: RnnInputs, outputs: RnnOutputs, options: Rnn) -> Result<()> {
    Call::new(stream, "ml::lstm").run(|call| Layer { call, cell: Cell::Lstm, inputs, outputs, options }.run())
}

/// A gated recurrent unit layer. Its three gates are in ONNX's order: update, reset and candidate.
///
/// Tensors are as for [`lstm`]. A step takes two dispatches, or one with [`Rnn::linear_before_reset`].
///
/// ```
/// use lapilli::{Device, ml::{self, DType, OwnedTensor, Rnn, RnnInputs, RnnOutputs}};
///
/// let stream = Device::builder().allow_software(true).build()?.stream();
/// // With no weights, each step halves the state.
/// let (x, zeros) = (OwnedTensor::zeros(&stream, DType::F32, &[2, 1, 1])?, OwnedTensor::zeros(&stream, DType::F32, &[1, 3, 1])?);
/// let state = OwnedTensor::upload(&stream, &[8.0f32], &[1, 1, 1])?;
/// let mut sequence = OwnedTensor::zeros(&stream, DType::F32, &[2, 1, 1, 1])?;
///
/// let inputs = RnnInputs { hidden: Some(state.view()), ..RnnInputs::new(&x, &zeros, &zeros) };
/// ml::gru(&stream, inputs, RnnOutputs::new(&mut sequence), Rnn::new())?;
/// assert_eq!(sequence.to_vec::<f32>(&stream)?, [4.0, 2.0]);
/// # Ok::<(), lapilli::Error>(())
/// ```
pub fn gru(stream: &Stream, inputs: RnnInputs, outputs: RnnOutputs, options: Rnn) -> Result<()> {
    Call::new(stream, "ml::gru").run(|call| Layer { call, cell: Cell::Gru, inputs, outputs, options }.run())
}

struct Layer<'a> {
    call: Call<'a>,
    cell: Cell,
    inputs: RnnInputs<'a>,
    outputs: RnnOutputs<'a>,
    options: Rnn,
}

/// The state of one direction. Each tensor is `[1, B, H]` of `f32`, and `rnn_step.comp` says what it holds.
struct State {
    hidden: OwnedTensor,
    next: OwnedTensor,
    reset: OwnedTensor,
    memory: OwnedTensor,
}

/// The arguments of one dispatch, apart from the layer's weights.
struct Step<'a> {
    /// The number of gates that the dispatch computes.
    gates: u32,
    direction: usize,
    time: usize,
    /// The projected inputs, as `[T, B, D, G · H]`.
    projected: Tensor<'a>,
    operand: Tensor<'a>,
    previous: Tensor<'a>,
    next: TensorMut<'a>,
    memory: TensorMut<'a>,
}

impl Layer<'_> {
    fn check(&self) -> Result<[usize; 4]> {
        let (call, RnnOutputs { sequence, hidden, cell }, inputs) = (self.call, self.outputs, self.inputs.all());
        let shapes = inputs.each_ref().map(|input| input.as_ref().map(Tensor::shape));
        let shape @ [_, directions, batch, units] =
            self.cell.sequence_shape(self.options, shapes).map_err(|reason| call.invalid(reason))?;
        for (name, input) in NAMES.into_iter().zip(inputs).filter_map(|(name, input)| Some((name, input?))) {
            if name == "lengths" { call.ensure_indices(name, &input) } else { call.ensure_float(name, &input) }?;
            call.ensure_disjoint(name, &input, &sequence)?;
        }
        call.ensure(self.cell == Cell::Lstm || cell.is_none(), format_args!("a GRU has no `cell`"))?;
        let outputs =
            [("sequence", Some(sequence), &shape[..]), ("hidden", hidden, &shape[1..]), ("cell", cell, &shape[1..])];
        for (number, &(name, output, wanted)) in outputs.iter().enumerate() {
            let Some(output) = output.map(TensorMut::view) else { continue };
            call.ensure_float(name, &output)?;
            let own = output.shape();
            call.ensure(
                own == wanted,
                format_args!("the output `{name}` has the shape {own:?}, and must have {wanted:?}"),
            )?;
            outputs[..number]
                .iter()
                .filter_map(|other| other.1)
                .try_for_each(|other| call.ensure_disjoint(name, &output, &other))?;
        }
        if !sequence.is_empty() {
            let one_step = sequence.view().slice(0, ..1)?.slice(1, ..1)?;
            let weights = inputs[2..4].iter().chain(&inputs[7..]).flatten().map(|all| all.slice(0, ..1));
            let bound = weights.chain(self.inputs.lengths.map(Ok)).chain([Ok(one_step)]).collect::<Result<Vec<_>>>()?;
            call.split([1; 4], bound.into_iter().map(|tensor| (tensor, WHOLE)))?;
            let projected = [4, batch, directions, self.cell as usize, units];
            call.device().caps().check(Limit::StorageBufferRange, product(projected), call.name)?;
        }
        Ok(shape)
    }

    fn run(&self) -> Result<()> {
        let ([steps, directions, batch, units], Self { call, inputs, outputs, options, .. }) = (self.check()?, self);
        if batch == 0 || units == 0 {
            return Ok(());
        }
        let (width, mut merged) = (self.cell as usize * units, None);
        let weights = reshaped(*call, inputs.input_weights, &[directions * width, inputs.x.shape()[2]], &mut merged)?;
        // SAFETY: the matmul writes every element.
        let mut projected =
            unsafe { OwnedTensor::uninit(call.stream, DType::F32, &[steps, batch, directions * width]) }?;
        matmul(call.stream, inputs.x, weights, &mut projected, Matmul::linear().precision(options.precision))?;
        let projected = projected.view().reshape(&[steps, batch, directions, width])?;

        let start = |direction: usize| -> Result<State> {
            let state = |initial: Option<Tensor>| {
                let mut state = OwnedTensor::zeros(call.stream, DType::F32, &[1, batch, units])?;
                initial
                    .map_or(Ok(()), |all| copy(call.stream, all.slice(0, direction..=direction)?, &mut state))
                    .map(|()| state)
            };
            Ok(State {
                hidden: state(inputs.hidden)?,
                next: state(None)?,
                reset: state(None)?,
                memory: state(inputs.cell)?,
            })
        };
        let mut states = (0..directions).map(start).collect::<Result<Vec<_>>>()?;
        // The directions are interleaved, so that their steps share a barrier.
        for count in 0..steps {
            for (direction, state) in states.iter_mut().enumerate() {
                let is_reverse = direction == 1 || options.direction == RnnDirection::Reverse;
                self.advance(state, direction, if is_reverse { steps - 1 - count } else { count }, projected)?;
            }
        }
        for (direction, state) in states.iter().enumerate() {
            for (last, output) in [(&state.hidden, outputs.hidden), (&state.memory, outputs.cell)] {
                output.map_or(Ok(()), |all| copy(call.stream, last, all.slice(0, direction..=direction)?))?;
            }
        }
        Ok(())
    }

    fn advance(&self, state: &mut State, direction: usize, time: usize, projected: Tensor) -> Result<()> {
        let (previous, next, memory) = (state.hidden.view(), state.next.view_mut(), state.memory.view_mut());
        let whole =
            Step { gates: self.cell as u32, direction, time, projected, operand: previous, previous, next, memory };
        if self.cell == Cell::Gru && !self.options.linear_before_reset {
            let reset = state.reset.view_mut();
            self.launch(&Step { gates: RESET_STEP_GATES, next: reset, ..whole })?;
            self.launch(&Step { gates: CANDIDATE_STEP_GATES, operand: reset.view(), ..whole })?;
        } else {
            self.launch(&whole)?;
        }
        std::mem::swap(&mut state.hidden, &mut state.next);
        Ok(())
    }

    fn launch(&self, step: &Step) -> Result<()> {
        let (RnnInputs { recurrent_weights, bias, lengths, peepholes, .. }, &Step { direction, time, .. }) =
            (self.inputs, step);
        let [bias, peepholes] =
            [bias, peepholes].map(|all| all.map(|all| all.slice(0, direction..=direction)).transpose());
        let (weights, bias, peepholes) = (recurrent_weights.slice(0, direction..=direction)?, bias?, peepholes?);
        let projected = step.projected.slice(0, time..=time)?.slice(2, direction..=direction)?;
        let out = self.outputs.sequence.slice(0, time..=time)?.slice(1, direction..=direction)?;
        let [.., sequences, units] = out.view().layout.dims();
        let constants = Constants {
            workgroup_size_x: INVOCATIONS,
            gates: step.gates,
            rows: if sequences == 1 { 1 } else { MAX_ROWS },
            weights_access: access(&weights),
            operand_access: access(&step.operand),
            bias_access: format_of(bias),
            peepholes_access: format_of(peepholes),
            lengths_access: format_of(lengths),
            out_access: element_access(&out.view()),
            ..Constants::DEFAULT
        };
        let stride = |tensor: Option<Tensor>| tensor.map_or(0, |tensor| tensor.layout.steps()[3] as u32);
        let strides = |tensor: Tensor| tensor.layout.last_axes().1.map(|step| step as u32);
        let push = Push {
            weight_strides: strides(weights),
            out_strides: strides(out.view()),
            sequences: sequences as u32,
            units: units as u32,
            time: time as u32,
            projected_stride: projected.strides()[1] as u32,
            bias_stride: stride(bias),
            peephole_stride: stride(peepholes),
            length_stride: stride(lengths),
            clip: self.options.clip.unwrap_or(f32::MAX),
        };
        let [bias, peepholes, lengths] = [bias, peepholes, lengths].map(|tensor| tensor.map(|tensor| tensor.bytes()));
        let buffers = Buffers {
            weights: weights.bytes(),
            operand: step.operand.bytes(),
            projected: projected.bytes(),
            bias,
            peepholes,
            lengths,
            out: out.bytes(),
            previous: step.previous.bytes(),
            next: step.next.bytes(),
            memory: step.memory.bytes(),
        };
        let kernel = Kernel::new(self.call.device(), constants)?;
        let flops = 2 * u64::from(step.gates) * (sequences * units) as u64 * units as u64;
        let launch = kernel.launch(self.call.stream, buffers, push).work(weights.bytes().len() as u64, flops);
        // SAFETY: `check` verified that the tensors have the shapes that the kernel indexes, and that they fit in their
        // bindings. The states are whole buffers of `[sequences, units]`.
        unsafe { launch.dispatch([groups(units, UNITS), groups(sequences, constants.rows)]) }
    }
}
