//! LSTM and GRU layers.

use super::row::{FLOAT, INTEGER, Input, Row, row};
use super::{Lowering, Reader, many};
use crate::lower::{invalid, refuse};
use lapilli::Result;
use lapilli::ml::{Binary, Op, Rnn, RnnDirection};

const OPTIONAL: Input = FLOAT.optional();
const INPUTS: &[Input] = &[FLOAT, FLOAT, FLOAT, OPTIONAL, INTEGER.optional(), OPTIONAL, OPTIONAL, OPTIONAL];
/// The slots of the lengths, and of the initial hidden state and cell.
const LENGTHS: usize = 4;
const STATES: [usize; 2] = [5, 6];

pub const ROWS: &[Row] = &[
    row("LSTM", 7..=22, INPUTS, lstm).outputs(3).limits("The default activations; no `input_forget`"),
    row("GRU", 7..=22, INPUTS.split_at(6).0, gru).outputs(2).limits("The default activations"),
];

fn lstm(r: &Reader) -> Result<Lowering> {
    r.only("input_forget", &[false])?;
    layer(r, Op::Lstm(settings(r, &["Sigmoid", "Tanh", "Tanh"])?))
}

fn gru(r: &Reader) -> Result<Lowering> {
    layer(r, Op::Gru(settings(r, &["Sigmoid", "Tanh"])?.linear_before_reset(r.get("linear_before_reset", false)?)))
}

/// `activations` are those of one direction.
fn settings(r: &Reader, activations: &[&str]) -> Result<Rnn> {
    use RnnDirection::*;
    let named: Vec<String> = r.get("activations", Vec::new())?;
    if !named.iter().zip(activations.iter().cycle()).all(|(named, wanted)| named.eq_ignore_ascii_case(wanted)) {
        return refuse(format!("its activations are {named:?}"));
    }
    // Those activations have no parameters.
    r.ignore(&["activation_alpha", "activation_beta"]);
    let directions = [("forward", Forward), ("reverse", Reverse), ("bidirectional", Bidirectional)];
    let options = Rnn::new().direction(r.choice("direction", &directions)?);
    Ok(r.optional("clip")?.map_or(options, |bound| options.clip(bound)))
}

fn layer(r: &Reader, op: Op) -> Result<Lowering> {
    let (units, is_batch_major) = (r.optional::<usize>("hidden_size")?, r.get("layout", false)?);
    many(move |b, x| {
        if units.is_some_and(|units| x[2].shape().last() != Some(&units)) {
            return invalid(format!("weights of {:?} do not fit `hidden_size`", x[2].shape()));
        }
        let swapped = |tensor| if is_batch_major { b.transpose(tensor, 0, 1) } else { Ok(tensor) };
        let inputs = x.0.iter().enumerate().map(|(slot, &input)| {
            if slot == 0 || STATES.contains(&slot) { input.map(swapped).transpose() } else { Ok(input) }
        });
        let mut results = b.apply_many(op.clone(), inputs.collect::<Result<Vec<_>>>()?)?;
        for state in &mut results[1..] {
            // As on the CPU, a sequence of no steps ends in zeros, and not in its initial state.
            if let Some(lengths) = x.get(LENGTHS) {
                *state = b.select(b.binary(b.along(lengths, 1, 3)?, Binary::Equal, 0)?, 0.0, *state)?;
            }
            *state = swapped(*state)?;
        }
        if is_batch_major {
            results[0] = b.permute(results[0], &[2, 0, 1, 3])?;
        }
        Ok(results)
    })
}
