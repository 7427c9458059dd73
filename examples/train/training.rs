//! Compiles one training step as a program, and runs it for each batch.

use std::io::Write;
use std::iter::repeat_with;
use std::time::Instant;

use anyhow::ensure;
use clap::Parser;
use fastrand::Rng;
use lapilli::ml::{DType, OwnedTensor, Program};
use lapilli::{Device, Result, Stream};

use super::adamw;
use super::network::Network;
use super::spiral::{self, ARMS, Point};

const HIDDEN_UNITS: usize = 64;
const BATCH: usize = 128;
/// The size of the training set, and of the held-out set.
const POINTS: usize = 2000;
/// The initial learning rate, which decays linearly to zero.
const LEARNING_RATE: f32 = 0.1;
const REQUIRED_ACCURACY: f64 = 0.98;
const PROGRESS_LINES: u32 = 10;

/// Trains a two-layer network to classify the arms of a spiral, and fails if its accuracy stays too low.
///
/// LAPILLI_DEVICE chooses the device.
#[derive(Debug, Parser)]
#[command(name = "train")]
pub struct Options {
    /// The number of batches to train on
    #[arg(long, value_name = "N", default_value_t = 1000)]
    pub steps: u32,

    /// The seed for the points, the batches and the initial weights
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,

    /// Print the compiled program of one step
    #[arg(long)]
    pub show: bool,
}

/// The program of a training step, with its input and output tensors.
pub struct Step {
    pub program: Program,
    /// The batch's points, their targets, and the optimizer's schedule.
    inputs: [OwnedTensor; 3],
    loss: OwnedTensor,
}

impl Step {
    /// Compiles the step without running it.
    pub fn compile(stream: &Stream, network: &mut Network<OwnedTensor>, batch: usize) -> Result<Self> {
        let (p, shapes) = (Program::builder(stream.device()), [&[batch, 2][..], &[batch, ARMS], &[3]]);
        let [points, targets, schedule] = shapes.map(|shape| p.input(DType::F32, shape));
        let (parameters, schedule) = (network.within(&p)?, schedule?);
        let (loss, gradients) = parameters.gradients(&p, points?, targets?)?;
        p.label("update");
        for (parameter, gradient) in parameters.0.into_iter().zip(gradients.0) {
            adamw::update(&p, stream, parameter, gradient, schedule)?;
        }
        let zeros = |shape| OwnedTensor::zeros(stream, DType::F32, shape);
        let inputs = [zeros(shapes[0])?, zeros(shapes[1])?, zeros(shapes[2])?];
        Ok(Self { program: p.compile(stream, &[loss])?, inputs, loss: zeros(&[1, 1])? })
    }

    /// Queues a step and returns, so that the next batch is prepared while the device works. Steps count from 1.
    pub fn run(&mut self, stream: &Stream, step: u32, rate: f32, batch: &[Point]) -> Result<()> {
        let values = [&spiral::positions(batch)[..], &spiral::targets(batch), &adamw::schedule(step, rate)];
        for (values, input) in values.into_iter().zip(&mut self.inputs) {
            stream.write(values, input.view_mut().bytes().cast()?)?;
        }
        self.program.run(stream, &self.inputs.each_ref().map(OwnedTensor::view), &[self.loss.view_mut()])
    }

    /// The loss on the last batch, from before that batch's update.
    pub fn loss(&self, stream: &Stream) -> Result<f32> {
        Ok(self.loss.to_vec(stream)?[0])
    }
}

/// The fraction of the points that the network classifies correctly.
fn accuracy(stream: &Stream, network: &mut Network<OwnedTensor>, points: &[Point]) -> Result<f64> {
    let inputs = OwnedTensor::upload(stream, &spiral::positions(points), &[points.len(), 2])?;
    let mut scores = OwnedTensor::zeros(stream, DType::F32, &[points.len(), ARMS])?;
    let p = Program::builder(stream.device());
    let (_, result) = network.within(&p)?.forward(&p, p.constant(&inputs)?)?;
    p.compile(stream, &[result])?.run(stream, &[], &[scores.view_mut()])?;
    Ok(spiral::accuracy(points, &scores.to_vec(stream)?))
}

pub fn train(device: &Device, &Options { steps, seed, show }: &Options, output: &mut impl Write) -> anyhow::Result<()> {
    writeln!(output, "device: {}", device.adapter().name())?;
    let (stream, mut random) = (device.stream(), Rng::with_seed(seed));
    let [training, held_out] =
        [(); 2].map(|()| repeat_with(|| Point::random(&mut random)).take(POINTS).collect::<Vec<_>>());
    let mut network = Network::random(&stream, [2, HIDDEN_UNITS, ARMS], seed)?;

    let start = Instant::now();
    let mut step = Step::compile(&stream, &mut network, BATCH)?;
    writeln!(output, "compiled a program of {} steps in {:.2?}", step.program.step_count(), start.elapsed())?;
    if show {
        writeln!(output, "{}", step.program)?;
    }

    let start = Instant::now();
    for number in 1..=steps {
        let batch: Vec<_> = repeat_with(|| training[random.usize(..POINTS)]).take(BATCH).collect();
        step.run(&stream, number, LEARNING_RATE * (1.0 - (number - 1) as f32 / steps as f32), &batch)?;
        if number == 1 || number == steps || number.is_multiple_of(steps.div_ceil(PROGRESS_LINES)) {
            writeln!(output, "step {number:>5}  loss {:.4}", step.loss(&stream)?)?;
        }
    }
    writeln!(output, "{steps} steps in {:.2?}", start.elapsed())?;

    let (training, held_out) =
        (accuracy(&stream, &mut network, &training)?, accuracy(&stream, &mut network, &held_out)?);
    writeln!(output, "accuracy: {:.1}% in training, {:.1}% held out", 100.0 * training, 100.0 * held_out)?;
    ensure!(
        training.min(held_out) >= REQUIRED_ACCURACY,
        "the network has not learnt the spiral: its accuracy is below {:.0}%",
        100.0 * REQUIRED_ACCURACY
    );
    Ok(())
}
