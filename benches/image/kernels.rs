//! The cases that time a single operation.

use crate::case::{Case, Inputs, pixels};
use crate::kernel::{Bench, Outcome};
use crate::reference;
use lapilli::image::{self, Channels, Filter, Orientation, sweep::Candidate};

const GRAY: Channels = Channels::Gray;
const FOUR: Channels = Channels::Premultiplied;

pub fn run(bench: &Bench, inputs: &Inputs) -> Outcome {
    resize(bench, inputs)?;
    blurs(bench, inputs)?;
    maps(bench, inputs)?;
    orientations(bench, inputs)
}

fn resize(bench: &Bench, inputs: &Inputs) -> Outcome {
    let (from, to, filter) = (inputs.size, inputs.size.map(|side| side / 2), Filter::Bicubic);
    let case = Case {
        name: format!("resize_{}_to_{}_bicubic", pixels(from), pixels(to)),
        source: FOUR,
        target: (to, FOUR),
        is_rate: false,
        candidates: Candidate::resamplings(),
        prepare: &|candidate| {
            let resize = candidate.plan_resize(&bench.stream, from, to, filter)?;
            Ok(Box::new(move |stream, source, target| candidate.resize(stream, &resize, source, target)))
        },
        expected: &|source, x, y| reference::resize(source, to, filter, x, y),
    };
    case.run(bench, inputs)
}

fn blurs(bench: &Bench, inputs: &Inputs) -> Outcome {
    let cases = [("", GRAY, 16, true), ("", GRAY, 128, true), ("", GRAY, 2, false), ("", GRAY, 400, false)];
    for (kind, channels, radius, is_swept) in cases.into_iter().chain([("rgba_", FOUR, 32, true)]) {
        let case = Case {
            name: format!("box_blur_{kind}{}_r{radius}", pixels(inputs.size)),
            source: channels,
            target: (inputs.size, channels),
            is_rate: false,
            candidates: if is_swept { Candidate::windows(channels.count() as u32) } else { Vec::new() },
            prepare: &|candidate| Ok(Box::new(move |stream, from, to| candidate.box_blur(stream, from, to, radius))),
            expected: &|source, x, y| reference::box_blur(source, radius, x, y),
        };
        case.run(bench, inputs)?;
    }
    Ok(())
}

fn maps(bench: &Bench, inputs: &Inputs) -> Outcome {
    let (name, gains) = (|name: &str| format!("{name}_{}", pixels(inputs.size)), [1.9, 1.0, 1.4]);
    let white_balance = Case {
        name: name("white_balance"),
        source: FOUR,
        target: (inputs.size, FOUR),
        is_rate: true,
        candidates: Candidate::maps(),
        prepare: &|candidate| Ok(Box::new(move |stream, from, to| candidate.white_balance(stream, from, to, gains))),
        expected: &|source, x, y| reference::white_balance(source.at(x, y), gains),
    };
    let log_luminance = Case {
        name: name("log_luminance"),
        target: (inputs.size, GRAY),
        candidates: Vec::new(),
        prepare: &|_| Ok(Box::new(|stream, source, target| image::log_luminance(stream, source, target))),
        expected: &|source, x, y| reference::log_luminance(source.at(x, y)),
        ..white_balance
    };
    let chroma = Case {
        name: name("chroma"),
        candidates: Vec::new(),
        prepare: &|_| Ok(Box::new(|stream, source, target| image::chroma(stream, source, target))),
        expected: &|source, x, y| reference::chroma(source.at(x, y)),
        ..log_luminance
    };
    [white_balance, log_luminance, chroma].into_iter().try_for_each(|case| case.run(bench, inputs))
}

fn orientations(bench: &Bench, inputs: &Inputs) -> Outcome {
    for (name, turn) in [("rotate90", Orientation::Rotate90), ("rotate180", Orientation::Rotate180)] {
        let case = Case {
            name: format!("{name}_{}", pixels(inputs.size)),
            source: FOUR,
            target: (turn.size(inputs.size), FOUR),
            is_rate: true,
            candidates: Candidate::blocks(),
            prepare: &|candidate| Ok(Box::new(move |stream, from, to| candidate.orient(stream, from, to, turn))),
            expected: &|source, x, y| reference::orient(source, turn, x, y),
        };
        case.run(bench, inputs)?;
    }
    Ok(())
}
