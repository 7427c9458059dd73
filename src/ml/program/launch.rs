//! Runs a step as an eager call.

#![forbid(unsafe_code)]

use super::node::{Kernel, Projection, slot};
use crate::ml::call::Call;
use crate::ml::matmul::heads::Heads;
use crate::ml::op::Inputs;
use crate::ml::{self, Input, Linear, Norm, Rope, Tensor, TensorMut};
use crate::{Result, Stream};

/// `rope` is the table of frequencies, if the kernel applies RoPE.
pub fn launch<'a>(
    stream: &Stream,
    kernel: &Kernel,
    rope: Option<&'a Rope>,
    inputs: &[Option<Tensor<'a>>],
    outputs: &[TensorMut<'a>],
) -> Result<()> {
    let (call, inputs) = (Call::new(stream, "ml::Program"), Inputs(inputs));
    match kernel {
        Kernel::Op(op) => op.run(stream, rope, inputs, outputs),
        Kernel::Chain(chain) => chain.run(call, &inputs.present(), outputs),
        Kernel::Projection(projection) => project(stream, projection, rope, inputs, outputs[0]),
        &Kernel::Heads { epsilon, .. } => Heads {
            x: inputs.at(slot::X),
            norm: inputs.get(slot::NORM).map(|weight| (weight, epsilon)),
            rope: rope.expect("the kernel has settings for RoPE"),
            positions: inputs.at(slot::POSITIONS),
            indices: inputs.get(slot::INDICES),
            out: outputs[0],
        }
        .run(call),
        &Kernel::GatedNorm { epsilon, activation } => {
            let norm = inputs.fold(slot::NORM, Norm::new(epsilon), Norm::weight);
            ml::rms_norm(stream, inputs.at(slot::X), outputs[0], norm.gate(inputs.at(slot::GATE), activation))
        }
    }
}

fn project<'a>(
    stream: &Stream,
    settings: &Projection,
    rope: Option<&'a Rope>,
    inputs: Inputs<'_, 'a>,
    out: TensorMut<'a>,
) -> Result<()> {
    let mut input = Input::new(inputs.at(slot::X)).precision(settings.precision);
    input = inputs.fold(slot::UPDATE, input, |input, update| {
        input.add_normed(update, inputs.at(slot::UPDATE_NORM), settings.update_epsilon)
    });
    input = inputs.fold(slot::NORM, input, |input, weight| input.rms_norm(weight, settings.epsilon));
    input = inputs.fold(slot::EXPERTS, input, Input::experts);
    let linear = |weight, bias| inputs.fold(bias, Linear::new(inputs.at(weight)), Linear::bias);
    if let Some(gating) = settings.gating {
        let (gate, up) = (linear(slot::GATE, slot::GATE_BIAS), linear(slot::WEIGHT, slot::BIAS));
        return ml::project_gated(stream, input, gate, up, out, gating);
    }
    let plain =
        inputs.fold(slot::INDICES, ml::Projection::new().activation(settings.activation), ml::Projection::scatter);
    let projection = rope.map_or(plain, |rope| plain.rope(rope, inputs.at(slot::POSITIONS)));
    ml::project(stream, input, linear(slot::WEIGHT, slot::BIAS), out, projection)
}
