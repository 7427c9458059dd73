use crate::array::{Form::*, *};
use crate::data::{BIASED, Data};
use crate::harness::*;
use fastrand::Rng;
use lapilli::Stream;
use lapilli::ml::{self, DType::*, Precision, Rnn, RnnDirection, RnnDirection::*, RnnInputs, RnnOutputs};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cell {
    Lstm,
    Gru { linear_before_reset: bool },
}

#[derive(Clone, Copy, Debug)]
struct Case {
    cell: Cell,
    direction: RnnDirection,
    kind: Kind,
    data: Data,
    /// Steps, sequences, inputs and hidden units.
    sizes: [usize; 4],
    /// Whether it has every optional tensor, and clips.
    is_full: bool,
}

const CLIP: f64 = 1.5;

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Case {
    fn check(self, stream: &Stream) {
        let (Self { cell, direction, kind, data, sizes: [steps, batch, width, units], is_full }, rng) =
            (self, &mut Rng::with_seed(1));
        let (directions, is_lstm) = (if direction == Bidirectional { 2 } else { 1 }, cell == Cell::Lstm);
        let (rows, state, extra) =
            (units * if is_lstm { 4 } else { 3 }, [directions, batch, units], f64::from(is_full));
        let mut random = |shape: &[usize], bound| Array::of(stream, data, rng, kind, shape, bound);
        let (x, w) = (random(&[steps, batch, width], 1.0), random(&[directions, rows, width], 1.0));
        let (r, bias) =
            (random(&[directions, rows, units], 1.0 / (units as f64).sqrt()), random(&[directions, 2 * rows], extra));
        let (hidden, memory, peepholes) =
            (random(&state, extra), random(&state, extra), random(&[directions, 3 * units], extra));
        let lengths = Vec::from_iter(
            (0..batch).map(|at| if is_full { [steps + 3, 2, 0, steps, 1][at % 5] } else { steps } as u32),
        );
        let lengths = Array::new(stream, (U32, Sparse), &[batch], &lengths);
        let [mut sequence, mut last_hidden, mut last_memory] =
            [&[steps, directions, batch, units][..], &state, &state].map(|shape| Array::dirty(stream, kind, shape));

        let inputs = RnnInputs {
            bias: is_full.then(|| bias.tensor()),
            lengths: is_full.then(|| lengths.tensor()),
            hidden: is_full.then(|| hidden.tensor()),
            cell: (is_full && is_lstm).then(|| memory.tensor()),
            peepholes: (is_full && is_lstm).then(|| peepholes.tensor()),
            ..RnnInputs::new(x.tensor(), w.tensor(), r.tensor())
        };
        let last = is_lstm.then(|| last_memory.tensor_mut());
        let outputs =
            RnnOutputs { sequence: sequence.tensor_mut(), hidden: Some(last_hidden.tensor_mut()), cell: last };
        let options = Rnn::new().direction(direction).precision(Precision::Exact);
        let (options, bound) = if is_full { (options.clip(CLIP as f32), CLIP) } else { (options, f64::INFINITY) };
        match cell {
            Cell::Lstm => ml::lstm(stream, inputs, outputs, options),
            Cell::Gru { linear_before_reset } => {
                ml::gru(stream, inputs, outputs, options.linear_before_reset(linear_before_reset))
            }
        }
        .unwrap();

        let (sigmoid, tanh) =
            (|x: f64| 1.0 / (1.0 + (-x.clamp(-bound, bound)).exp()), |x: f64| x.clamp(-bound, bound).tanh());
        let (mut all, mut h, mut c) =
            (vec![0.0; steps * hidden.values.len()], hidden.values.clone(), memory.values.clone());
        for (number, (h, c)) in h.chunks_mut(units).zip(c.chunks_mut(units)).enumerate() {
            let (d, b) = (number / batch, number % batch);
            let mut times = Vec::from_iter(0..steps.min(lengths.values[b] as usize));
            if d == 1 || direction == Reverse {
                times.reverse();
            }
            for t in times {
                let of_input = |gate: usize, unit: usize| {
                    let (row, x) = (gate * units + unit, &x.values[(t * batch + b) * width..][..width]);
                    dot(x, &w.values[(d * rows + row) * width..]) + bias.values[2 * d * rows + row]
                };
                let of_state = |gate: usize, unit: usize, h: &[f64]| {
                    let row = gate * units + unit;
                    dot(h, &r.values[(d * rows + row) * units..]) + bias.values[(2 * d + 1) * rows + row]
                };
                let old = h.to_vec();
                let sum = |gate, unit| of_input(gate, unit) + of_state(gate, unit, &old);
                let reset = Vec::from_iter((0..units).map(|unit| sigmoid(sum(1, unit)) * old[unit]));
                for unit in 0..units {
                    h[unit] = if let Cell::Gru { linear_before_reset } = cell {
                        let recurrent = match linear_before_reset {
                            true => sigmoid(sum(1, unit)) * of_state(2, unit, &old),
                            false => of_state(2, unit, &reset),
                        };
                        let update = sigmoid(sum(0, unit));
                        (1.0 - update) * tanh(of_input(2, unit) + recurrent) + update * old[unit]
                    } else {
                        let gate = |gate, c: f64| {
                            sigmoid(sum(gate, unit) + peepholes.values[(3 * d + gate) * units + unit] * c)
                        };
                        c[unit] = gate(2, c[unit]) * c[unit] + gate(0, c[unit]) * tanh(sum(3, unit));
                        gate(1, c[unit]) * c[unit].tanh()
                    };
                }
                all[(t * directions * batch + number) * units..][..units].copy_from_slice(h);
            }
        }
        sequence.assert_close(&all, 0.0, 1e-5, self);
        last_hidden.assert_close(&h, 0.0, 1e-5, self);
        if is_lstm {
            last_memory.assert_close(&c, 0.0, 1e-5, self);
        }
    }
}

#[test]
fn lstm_and_gru_follow_the_onnx_equations() {
    on_the_device(|stream| {
        for cell in [Cell::Lstm, Cell::Gru { linear_before_reset: true }, Cell::Gru { linear_before_reset: false }] {
            let full = Case {
                cell,
                direction: Bidirectional,
                kind: PLAIN,
                data: Data::Noise,
                sizes: [4, 5, 8, 7],
                is_full: true,
            };
            let cases = [
                full,
                Case { sizes: [0, 2, 8, 7], ..full },
                Case { direction: Reverse, sizes: [9, 1, 5, 132], is_full: false, ..full },
                Case { direction: Forward, kind: (F16, Transposed), ..full },
                Case { kind: (Bf16, Sparse), sizes: [3, 2, 1, 1], ..full },
            ];
            cases[..if is_sampling(stream) { 2 } else { cases.len() }].iter().for_each(|case| case.check(stream));
            BIASED.into_iter().for_each(|data| Case { data, ..full }.check(stream));
        }
    });
}

#[test]
fn tensors_that_do_not_fit_the_layer_are_named() {
    on_the_device(|stream| {
        let [x, w, r, state] =
            [[2, 1, 3], [1, 8, 3], [1, 8, 2], [1, 1, 2]].map(|shape| Array::dirty(stream, PLAIN, &shape));
        let mut sequence = Array::dirty(stream, PLAIN, &[2, 1, 1, 2]);
        let (inputs, outputs) =
            (RnnInputs::new(x.tensor(), w.tensor(), r.tensor()), RnnOutputs::new(sequence.tensor_mut()));
        let (plain, first) = (Rnn::new(), outputs.sequence.slice(0, ..1).unwrap().reshape(&[1, 1, 2]).unwrap());
        assert_invalid(ml::gru(stream, inputs, outputs, plain), "must have [1, 6, 3]");
        assert_invalid(
            ml::gru(stream, RnnInputs { cell: Some(state.tensor()), ..inputs }, outputs, plain),
            "has no `cell`",
        );
        assert_invalid(ml::lstm(stream, inputs, outputs, plain.direction(Bidirectional)), "must have [2, 8, 3]");
        assert_invalid(ml::lstm(stream, inputs, outputs, plain.clip(f32::NAN)), "zero or more");
        assert_invalid(ml::lstm(stream, inputs, RnnOutputs::new(first), plain), "must have [2, 1, 1, 2]");
        assert_invalid(ml::lstm(stream, inputs, RnnOutputs { hidden: Some(first), ..outputs }, plain), "overlaps");
    });
}
