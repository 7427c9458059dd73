//! Maps each operation to the eager call that computes it.

#![forbid(unsafe_code)]

use super::Op;
use crate::ml::{
    self, Attention, ChannelNorm, Conv, DeltaNetInputs, Matmul, Norm, RecurrentState, RnnInputs, RnnOutputs, Rope,
    Routing, ScanInputs, Softmax, Tensor, TensorMut,
};
use crate::{Result, Stream};

/// The inputs of an operation that has passed its check, indexed by slot.
#[derive(Clone, Copy)]
pub struct Inputs<'s, 'a>(pub &'s [Option<Tensor<'a>>]);

impl<'a> Inputs<'_, 'a> {
    pub fn get(self, slot: usize) -> Option<Tensor<'a>> {
        self.0.get(slot).copied().flatten()
    }

    /// A required input.
    pub fn at(self, slot: usize) -> Tensor<'a> {
        self.0[slot].expect("the check saw every input that is not optional")
    }

    pub fn present(self) -> Vec<Tensor<'a>> {
        self.0.iter().flatten().copied().collect()
    }

    /// Passes an optional input to a setter of `options`, if the input is present.
    pub fn fold<T>(self, slot: usize, options: T, add: impl FnOnce(T, Tensor<'a>) -> T) -> T {
        match self.get(slot) {
            Some(input) => add(options, input),
            None => options,
        }
    }
}

impl Op {
    /// Queues the operation. For an [`Op::Rope`], `rope` is the table that was built from its settings. A norm may have
    /// a second output, which receives `x + residual`.
    pub(in crate::ml) fn run<'a>(
        &self,
        stream: &Stream,
        rope: Option<&Rope>,
        inputs: Inputs<'_, 'a>,
        outputs: &[TensorMut<'a>],
    ) -> Result<()> {
        let (at, out) = (|slot| inputs.at(slot), outputs[0]);
        let softmax = |scale| inputs.fold(1, Softmax::new().scale(scale), Softmax::mask);
        let norm = |epsilon| {
            let norm = inputs.fold(2, inputs.fold(1, Norm::new(epsilon), Norm::weight), Norm::bias);
            outputs.get(1).into_iter().fold(inputs.fold(3, norm, Norm::residual), |norm, &sum| norm.sum(sum))
        };
        let channel_norm = |epsilon, activation, weight: usize| {
            let norm = ChannelNorm::new(epsilon).activation(activation);
            inputs.fold(weight + 1, inputs.fold(weight, norm, ChannelNorm::weight), ChannelNorm::bias)
        };
        let state = || {
            let state = RecurrentState::new(at(5)).store(outputs[1]);
            inputs.fold(7, inputs.fold(6, state, RecurrentState::indices), RecurrentState::lengths)
        };
        if self.updates_input() && at(0) != out.view() {
            ml::copy(stream, at(0), out)?;
        }
        match *self {
            Self::Cast(_) => ml::copy(stream, at(0), out),
            Self::Unary(function) => ml::unary(stream, at(0), out, function),
            Self::Binary(function) => ml::binary(stream, at(0), at(1), out, function),
            Self::Select => ml::select(stream, at(0), at(1), at(2), out),
            Self::Gated(gating) => ml::gated(stream, at(0), at(1), out, gating),

            Self::Matmul(options) => {
                let [bias, residual, experts, expert_weights] = [2, 3, 4, 5].map(|slot| inputs.get(slot));
                ml::matmul(stream, at(0), at(1), out, Matmul { bias, residual, experts, expert_weights, ..options })
            }
            Self::Conv(options) => {
                ml::conv(stream, at(0), at(1), out, Conv { bias: inputs.get(2), residual: inputs.get(3), ..options })
            }
            Self::Pool2d(options) => ml::pool2d(stream, at(0), out, options),
            Self::Resize { resize, .. } => ml::resize(stream, at(0), out, resize),
            Self::GridSample(options) => ml::grid_sample(stream, at(0), at(1), out, options),
            Self::Attention(options) => {
                let [mask, length, sinks] = [3, 4, 5].map(|slot| inputs.get(slot));
                ml::attention(stream, at(0), at(1), at(2), out, Attention { mask, length, sinks, ..options })
            }
            Self::Rope(_) => ml::rope(stream, at(0), at(1), out, rope.expect("the program has made the table")),
            Self::Route { routing, .. } => {
                ml::route(stream, at(0), out, outputs[1], Routing { bias: inputs.get(1), ..routing })
            }

            Self::ShortConv(activation) => ml::short_conv(stream, at(0), at(1), inputs.get(2), out, activation),
            Self::GatedDeltaNet { delta_net, .. } => {
                let [query, key, value, gate, beta] = [0, 1, 2, 3, 4].map(at);
                ml::gated_delta_net(stream, DeltaNetInputs { query, key, value, gate, beta }, state(), out, delta_net)
            }
            Self::SelectiveScan { .. } => {
                let [x, dt, a, b, c] = [0, 1, 2, 3, 4].map(at);
                ml::selective_scan(stream, ScanInputs { x, dt, a, b, c }, state(), out)
            }
            Self::Lstm(options) | Self::Gru(options) => {
                let [bias, lengths, hidden, cell, peepholes] = [3, 4, 5, 6, 7].map(|slot| inputs.get(slot));
                let inputs =
                    RnnInputs { bias, lengths, hidden, cell, peepholes, ..RnnInputs::new(at(0), at(1), at(2)) };
                let outputs = RnnOutputs { sequence: out, hidden: Some(outputs[1]), cell: outputs.get(2).copied() };
                let layer = if matches!(self, Self::Lstm(_)) { ml::lstm } else { ml::gru };
                layer(stream, inputs, outputs, options)
            }

            Self::Reduce { reduction, ref axes } => ml::reduce_axes(stream, at(0), out, reduction, axes),
            Self::Cumsum(options) => ml::cumsum(stream, at(0), out, options),
            Self::Softmax { scale } => ml::softmax(stream, at(0), out, softmax(scale)),
            Self::LogSoftmax { scale } => ml::log_softmax(stream, at(0), out, softmax(scale)),
            Self::RmsNorm { epsilon } => ml::rms_norm(stream, at(0), out, norm(epsilon)),
            Self::LayerNorm { epsilon } => ml::layer_norm(stream, at(0), out, norm(epsilon)),
            Self::L2Norm { epsilon, axis } => ml::l2_norm(stream, at(0), out, Norm::new(epsilon), axis),
            Self::GroupNorm { groups, epsilon, activation } => {
                ml::group_norm(stream, at(0), out, channel_norm(epsilon, activation, 1), groups)
            }
            Self::BatchNorm { epsilon, activation } => {
                ml::batch_norm(stream, at(0), at(1), at(2), out, channel_norm(epsilon, activation, 3))
            }

            Self::Gather => ml::gather(stream, at(0), at(1), out),
            Self::Scatter => ml::scatter(stream, at(1), at(2), out),
            Self::GatherSlices { axis } => ml::gather_slices(stream, at(0), at(1), out, axis),
            Self::GatherElements { axis } => ml::gather_elements(stream, at(0), at(1), out, axis),
            Self::ScatterSlices { axis, combine } => ml::scatter_slices(stream, at(1), at(2), out, axis, combine),
            Self::ScatterElements { axis, combine } => ml::scatter_elements(stream, at(1), at(2), out, axis, combine),
            Self::TopK { axis, order, .. } => ml::top_k(stream, at(0), Some(out), Some(outputs[1]), axis, order),
            Self::ArgTopK { axis, order, .. } => ml::top_k(stream, at(0), None, Some(out), axis, order),
            Self::Concat { axis } => ml::concat(stream, &inputs.present(), out, axis),
            Self::Pad { ref amounts, padding } => ml::pad(stream, at(0), out, amounts, padding),
            Self::Flip { ref axes } => ml::flip(stream, at(0), out, axes),
            Self::Triu { diagonal } => ml::triu(stream, at(0), out, diagonal),
            Self::Tril { diagonal } => ml::tril(stream, at(0), out, diagonal),

            Self::Fill { value, .. } => ml::fill(stream, out, value),
            Self::Arange { start, step, .. } => ml::arange(stream, out, start, step),
            Self::Random { random, .. } => ml::random(stream, inputs.get(0), out, random),
            Self::Sample(sampling) => ml::sample(stream, at(0), at(1), out, sampling),

            Self::Custom(ref custom) => custom.run(stream, &inputs.present(), outputs),
        }
    }
}
