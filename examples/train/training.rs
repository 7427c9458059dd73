//! Records one step of training as a graph, and replays it for each batch.

use std::io::Write;
use std::iter::repeat_with;
use std::time::Instant;

use anyhow::ensure;
use clap::Parser;
use fastrand::Rng;
use lapilli::{Device, Graph, Result, Stream};

use super::adam::Adam;
use super::backend::Backend;
use super::network::Network;
use super::spiral::{self, ARMS, Point};
use super::tensor::Tensor;

const HIDDEN_UNITS: usize = 64;
const BATCH: usize = 128;
/// In the training set, and again in the held-out set.
const POINTS: usize = 2000;
/// It falls in a straight line from this to zero.
const LEARNING_RATE: f32 = 0.1;
const REQUIRED_ACCURACY: f64 = 0.98;
const PROGRESS_LINES: u32 = 10;

/// Trains a two-layer network to tell apart the arms of a spiral, and fails if it does not learn to.
///
/// LAPILLI_DEVICE chooses the device.
#[derive(Debug, Parser)]
#[command(name = "train")]
pub struct Options {
    /// The batches to train on
    #[arg(long, value_name = "N", default_value_t = 1000)]
    pub steps: u32,

    /// Chooses the points, the batches and the first weights
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
}

/// A graph, and the tensors through which its replays differ.
pub struct Step {
    graph: Graph,
    inputs: Tensor,
    targets: Tensor,
    adam: Adam,
    loss: Tensor,
}

impl Step {
    /// Generates and tunes the kernels that it needs. The network is not changed yet.
    pub fn record(backend: &mut Backend, stream: &Stream, network: &Network, batch: usize) -> Result<Self> {
        let (inputs, targets) = (Tensor::zeros(stream, [batch, 2])?, Tensor::zeros(stream, [batch, ARMS])?);
        let (adam, loss) = (Adam::new(stream, &network.parameters)?, Tensor::zeros(stream, [1, ARMS])?);
        let graph = stream.record(|recording| {
            let gradients = network.gradients(backend, recording, &inputs, &targets)?;
            adam.update(backend, recording, &gradients.parameters)?;
            recording.copy(gradients.loss.view(), &mut loss.buffer())
        })?;
        Ok(Self { graph, inputs, targets, adam, loss })
    }

    /// Does not wait: the next batch is made while the device works on this one. Steps count from 1.
    pub fn replay(&self, stream: &Stream, step: u32, rate: f32, batch: &[Point]) -> Result<()> {
        stream.write(&spiral::positions(batch), &mut self.inputs.buffer())?;
        stream.write(&spiral::targets(batch), &mut self.targets.buffer())?;
        self.adam.schedule(stream, step, rate)?;
        stream.replay(&self.graph).map(drop)
    }

    /// The loss of the last batch, before its update.
    pub fn loss(&self, stream: &Stream) -> Result<f32> {
        Ok(stream.to_vec(self.loss.view())?.iter().sum())
    }
}

pub fn train(device: &Device, &Options { steps, seed }: &Options, output: &mut impl Write) -> anyhow::Result<()> {
    writeln!(output, "device: {}", device.adapter().name())?;
    let (stream, mut random) = (device.stream(), Rng::with_seed(seed));
    let [training, held_out] =
        [(); 2].map(|()| repeat_with(|| Point::random(&mut random)).take(POINTS).collect::<Vec<_>>());
    let network = Network::random(&stream, [2, HIDDEN_UNITS, ARMS], &mut random)?;

    let start = Instant::now();
    let mut backend = Backend::new(device)?;
    let step = Step::record(&mut backend, &stream, &network, BATCH)?;
    let (kernels, graph) = (backend.fused_kernels(), &step.graph);
    writeln!(output, "generated {kernels} fused kernels and tuned the products in {:.2?}", start.elapsed())?;
    let (commands, barriers, kib) =
        (graph.command_count(), graph.barrier_count(), graph.temporary_bytes().div_ceil(1024));
    writeln!(output, "one step: {commands} commands, {barriers} barriers, {kib} KiB of temporaries")?;

    let start = Instant::now();
    for number in 1..=steps {
        let batch: Vec<_> = repeat_with(|| training[random.usize(..POINTS)]).take(BATCH).collect();
        step.replay(&stream, number, LEARNING_RATE * (1.0 - (number - 1) as f32 / steps as f32), &batch)?;
        if number == 1 || number == steps || number.is_multiple_of(steps.div_ceil(PROGRESS_LINES)) {
            writeln!(output, "step {number:>5}  loss {:.4}", step.loss(&stream)?)?;
        }
    }
    writeln!(output, "{steps} steps in {:.2?}", start.elapsed())?;

    let mut accuracy = |points: &[Point]| -> Result<f64> {
        let inputs = Tensor::upload(&stream, [points.len(), 2], &spiral::positions(points))?;
        let scores = network.scores(&mut backend, &stream, &inputs)?;
        Ok(spiral::accuracy(points, &stream.to_vec(scores.view())?))
    };
    let (training, held_out) = (accuracy(&training)?, accuracy(&held_out)?);
    writeln!(output, "accuracy: {:.1}% in training, {:.1}% held out", 100.0 * training, 100.0 * held_out)?;
    ensure!(
        training.min(held_out) >= REQUIRED_ACCURACY,
        "the network has not learnt the spiral: its accuracy is below {:.0}%",
        100.0 * REQUIRED_ACCURACY
    );
    Ok(())
}
