//! Random programs must give the same bytes however they are run.

use crate::common::device_with;
use crate::fixtures::*;
use lapilli::{Buffer, Result, Stream};

const LEN: usize = 1500;
/// Buffers that outlive a program. Those after them are made and dropped within it.
const LASTING: usize = 4;
const BUFFERS: usize = 7;

/// A buffer, and the start of a range in it.
type Place = (usize, usize);

#[derive(Clone, Copy, Debug)]
enum Step {
    Affine {
        from: Place,
        bias: Option<Place>,
        to: Place,
        len: usize,
    },
    Copy {
        from: Place,
        to: Place,
        len: usize,
    },
    /// Of bytes, from one past the start of the range.
    Fill {
        to: Place,
        len: usize,
    },
    Write {
        to: Place,
        len: usize,
    },
    Renew(usize),
}

fn program(seed: u64) -> Vec<Step> {
    let mut random = fastrand::Rng::with_seed(seed);
    let step = |_| {
        let len = random.usize(1..[20, 600][seed as usize % 2]);
        let mut place = || (random.usize(..BUFFERS), random.usize(..LEN - len));
        let (to, from, bias) = (place(), place(), place());
        let is_apart = |other: &Place| other.0 != to.0 || other.1.abs_diff(to.1) >= len;
        match random.u32(..12) {
            0 => Step::Renew(random.usize(LASTING..BUFFERS)),
            1 => Step::Fill { to, len },
            2 => Step::Write { to, len },
            3 | 4 if is_apart(&from) => Step::Copy { from, to, len },
            _ => Step::Affine {
                from: Some(from).filter(is_apart).unwrap_or(to),
                bias: Some(bias).filter(is_apart),
                to,
                len,
            },
        }
    };
    (0..150).map(step).collect()
}

fn run_on_cpu(program: &[Step], buffers: &mut Vec<Vec<u32>>) {
    buffers.resize(BUFFERS, vec![0; LEN]);
    for (number, &step) in (0u32..).zip(program) {
        let get = |(buffer, start): Place, len: usize| buffers[buffer][start..][..len].to_vec();
        let (to, words) = match step {
            Step::Affine { from, bias, to, len } => {
                let bias = bias.map_or(vec![0; len], |bias| get(bias, len));
                (
                    to,
                    get(from, len)
                        .into_iter()
                        .zip(bias)
                        .map(|(word, bias)| affine_on_cpu(word, number).wrapping_add(bias))
                        .collect(),
                )
            }
            Step::Copy { from, to, len } => (to, get(from, len)),
            Step::Fill { to, len } => {
                let mut words = get(to, len);
                bytemuck::cast_slice_mut(&mut words)[1..].fill(number as u8);
                (to, words)
            }
            Step::Write { to, len } => (to, (number..).take(len).collect()),
            Step::Renew(buffer) => ((buffer, 0), vec![0; LEN]),
        };
        buffers[to.0][to.1..][..words.len()].copy_from_slice(&words);
    }
    buffers.truncate(LASTING);
}

/// Gives each step to one of the streams, at random.
fn run(program: &[Step], streams: &[Stream], lasting: &[Buffer<u32>]) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut buffers: Vec<_> = lasting.iter().map(Buffer::share).collect();
    for _ in LASTING..BUFFERS {
        buffers.push(streams[0].zeros(LEN)?);
    }
    for (number, &step) in (0u32..).zip(program) {
        let stream = &streams[random.usize(..streams.len())];
        let views: Vec<_> = buffers.iter_mut().map(Buffer::view_mut).collect();
        let view = |(buffer, start): Place, len| views[buffer].slice(start..start + len).unwrap();
        match step {
            Step::Affine { from, bias, to, len } => {
                affine(stream, view(from, len).view(), number, bias.map(|bias| view(bias, len).view()), view(to, len))?;
            }
            Step::Copy { from, to, len } => stream.copy(view(from, len), view(to, len))?,
            Step::Fill { to, len } => stream.fill(view(to, len).cast::<u8>()?.slice(1..)?, number as u8)?,
            Step::Write { to, len } => stream.write(&(number..).take(len).collect::<Vec<_>>(), view(to, len))?,
            Step::Renew(buffer) => buffers[buffer] = stream.zeros(LEN)?,
        }
    }
    Ok(())
}

#[test]
fn a_program_gives_the_same_bytes_eagerly_as_a_graph_over_streams_and_on_the_cpu() {
    const RUNS: usize = 3;
    let device = device_with(|builder| builder.streams(3));
    let streams: Vec<_> = device.streams().collect();
    for seed in 0..12 {
        let program = program(seed);
        let start: Vec<Vec<u32>> =
            (0..LASTING as u64).map(|i| bytemuck::pod_collect_to_vec(&random_bytes(seed + i, 4 * LEN))).collect();
        let mut expected = start.clone();
        (0..RUNS).for_each(|_| run_on_cpu(&program, &mut expected));

        for way in ["eagerly", "over streams", "as a graph", "as a graph over streams"] {
            let streams = if way.ends_with("streams") { &streams[..] } else { &streams[..1] };
            let buffers: Vec<_> = start.iter().map(|words| streams[0].upload(words).unwrap()).collect();
            if way.starts_with("as a graph") {
                let graph =
                    streams[0].record(|recording| run(&program, std::slice::from_ref(recording), &buffers)).unwrap();
                streams.iter().cycle().take(RUNS).for_each(|stream| _ = stream.replay(&graph).unwrap());
            } else {
                (0..RUNS).for_each(|_| run(&program, streams, &buffers).unwrap());
            }
            let found: Vec<_> = buffers.iter().map(|buffer| streams[0].to_vec(buffer).unwrap()).collect();
            assert!(found == expected, "seed {seed}, {way}");
        }
    }
}
