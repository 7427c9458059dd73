//! Layers that carry a state from token to token.

use super::{sigmoid, sum};
use crate::Result;
use crate::check::data::{Data, uniform};
use crate::check::rig::{Finding, Output, Rig};
use crate::ml::{
    self, Activation, DType, DeltaNet, DeltaNetInputs, RecurrentState, Rnn, RnnInputs, RnnOutputs, ScanInputs,
};

pub fn short_conv(rig: &Rig) -> Result<Finding> {
    let (channels, tokens, width) = (45, 19, 4);
    let (x, filters) = (rig.floats(&[1, channels, width - 1 + tokens])?, rig.floats(&[channels, width])?);
    rig.check(
        Output::near([1, tokens, channels], 1e-5),
        |stream, out| ml::short_conv(stream, x.view(), filters.view(), None, out, Activation::Identity),
        |[_, token, channel]| sum(width, |tap| filters.at([channel, tap]) * x.at([0, channel, token + tap])),
    )
}

/// Mamba 2's scan, with one sequence and one group.
pub fn selective_scan(rig: &Rig) -> Result<Finding> {
    let (shape @ [_, tokens, heads, size], state_size) = ([1, 11, 3, 8], 16);
    let (x, dt) = (rig.floats(&shape)?, rig.floats(&[1, tokens, heads])?);
    let a = Data::from_fn(&rig.stream, DType::F32, &[heads, 1], |head| uniform(9, head) - 1.0)?;
    let (b, c) = (rig.floats(&[1, tokens, 1, state_size])?, rig.floats(&[1, tokens, 1, state_size])?);
    let initial = rig.floats(&[1, heads, size, state_size])?;
    rig.check(
        Output::near(shape, 1e-4),
        |stream, out| {
            let inputs = ScanInputs { x: x.view(), dt: dt.view(), a: a.view(), b: b.view(), c: c.view() };
            ml::selective_scan(stream, inputs, RecurrentState::new(initial.view()), out)
        },
        |[_, last, head, channel]| {
            sum(state_size, |i| {
                let state = (0..=last).fold(initial.at([0, head, channel, i]), |state, token| {
                    let step = dt.at([0, token, head]).exp().ln_1p();
                    state * (step * a.flat(head)).exp()
                        + step * x.at([0, token, head, channel]) * b.at([0, token, 0, i])
                });
                state * c.at([0, last, 0, i])
            })
        },
    )
}

/// The gated delta rule, with one sequence and one head.
pub fn delta_net(rig: &Rig) -> Result<Finding> {
    let shape @ [_, tokens, _, size] = [1, 11, 1, 16];
    let (query, value, initial) = (rig.floats(&shape)?, rig.floats(&shape)?, rig.floats(&[1, 1, size, size])?);
    // Short keys and negative gates keep the state from growing.
    let key = Data::from_fn(&rig.stream, DType::F32, &shape, |i| uniform(7, i) / 4.0)?;
    let gate = Data::from_fn(&rig.stream, DType::F32, &[1, tokens, 1, 1], |token| uniform(8, token) / 4.0 - 0.25)?;
    let beta = Data::from_fn(&rig.stream, DType::F32, &[1, tokens, 1], |token| uniform(9, token).abs())?;
    rig.check(
        Output::near(shape, 1e-4),
        |stream, out| {
            let [query, key, value, gate, beta] = [&query, &key, &value, &gate, &beta].map(Data::view);
            let (inputs, state) =
                (DeltaNetInputs { query, key, value, gate, beta }, RecurrentState::new(initial.view()));
            ml::gated_delta_net(stream, inputs, state, out, DeltaNet::new().scale(1.0))
        },
        |[_, last, _, row]| {
            let mut state: Vec<_> = (0..size).map(|i| initial.at([0, 0, row, i])).collect();
            for token in 0..=last {
                let (decay, key) = (gate.flat(token).exp(), |i| key.at([0, token, 0, i]));
                let step = beta.flat(token) * (value.at([0, token, 0, row]) - decay * sum(size, |i| state[i] * key(i)));
                state = (0..size).map(|i| decay * state[i] + step * key(i)).collect();
            }
            sum(size, |i| state[i] * query.at([0, last, 0, i]))
        },
    )
}

pub fn gru(rig: &Rig) -> Result<Finding> {
    let (steps, inputs, hidden) = (3, 5, 9);
    let x = rig.floats(&[steps, 1, inputs])?;
    let (w, r) = (rig.floats(&[1, 3 * hidden, inputs])?, rig.floats(&[1, 3 * hidden, hidden])?);
    let mut states = vec![vec![0.0; hidden]];
    for step in 0..steps {
        let gate = |gate: usize, unit: usize, state: &[f64]| {
            let row = gate * hidden + unit;
            sum(inputs, |i| w.at([0, row, i]) * x.at([step, 0, i])) + sum(hidden, |i| r.at([0, row, i]) * state[i])
        };
        let state = &states[step];
        let reset: Vec<_> = (0..hidden).map(|unit| sigmoid(gate(1, unit, state)) * state[unit]).collect();
        let next = (0..hidden).map(|unit| {
            let update = sigmoid(gate(0, unit, state));
            (1.0 - update) * gate(2, unit, &reset).tanh() + update * state[unit]
        });
        states.push(next.collect());
    }
    rig.check(
        Output::near([steps, 1, 1, hidden], 1e-4),
        |stream, out| ml::gru(stream, RnnInputs::new(x.view(), w.view(), r.view()), RnnOutputs::new(out), Rnn::new()),
        |[step, _, _, unit]| states[step + 1][unit],
    )
}
