//! A network with one hidden layer of rectified units, and a logistic output for each class.

use fastrand::Rng;
use lapilli::{Result, Stream};

use super::backend::Backend;
use super::expr::Expr;
use super::tensor::{Shape, Tensor};

pub struct Network {
    /// The weights and the biases of the hidden layer, then those of the output layer.
    pub parameters: [Tensor; 4],
}

pub struct Gradients {
    /// One row: each class's cross-entropy, as a mean over the batch. Their sum is what is minimized.
    pub loss: Tensor,
    /// In the order of [`Network::parameters`].
    pub parameters: [Tensor; 4],
}

impl Network {
    pub fn random(stream: &Stream, [inputs, hidden, classes]: [usize; 3], random: &mut Rng) -> Result<Self> {
        let mut uniform = |shape @ [rows, columns]: Shape, fan_in: usize| {
            let bound = (3.0 / fan_in as f32).sqrt();
            let values: Vec<_> = (0..rows * columns).map(|_| bound * (2.0 * random.f32() - 1.0)).collect();
            Tensor::upload(stream, shape, &values)
        };
        let parameters = [
            uniform([inputs, hidden], inputs)?,
            uniform([1, hidden], inputs)?,
            uniform([hidden, classes], hidden)?,
            uniform([1, classes], hidden)?,
        ];
        Ok(Self { parameters })
    }

    /// A row of scores for each row of `inputs`. The highest is that of the likeliest class.
    pub fn scores(&self, backend: &mut Backend, stream: &Stream, inputs: &Tensor) -> Result<Tensor> {
        let (_, shape, scores) = self.forward(backend, stream, inputs)?;
        backend.evaluate(stream, shape, [scores]).map(|[scores]| scores)
    }

    /// Each row of `targets` has 1 for the right class, and 0 for the others.
    pub fn gradients(
        &self,
        backend: &mut Backend,
        stream: &Stream,
        inputs: &Tensor,
        targets: &Tensor,
    ) -> Result<Gradients> {
        let [_, _, output_weights, _] = &self.parameters;
        let (hidden, shape @ [batch, _], scores) = self.forward(backend, stream, inputs)?;

        // Written so that no exponent is positive, and so none overflows.
        let denominator = (-scores.abs()).exp() + 1.0;
        let loss = (scores.max(0.0) - &scores * targets + denominator.ln()) / batch as f32;
        let d_scores = (scores.min(0.0).exp() / denominator - targets) / batch as f32;
        let [loss, d_scores] = backend.evaluate(stream, shape, [loss, d_scores])?;

        let d_hidden = backend.multiply(stream, &d_scores, output_weights.transposed())?;
        backend.assign(stream, &[(&d_hidden, &d_hidden * Expr::from(&hidden).sign())])?;
        let parameters = [
            backend.multiply(stream, inputs.transposed(), &d_hidden)?,
            backend.sum_rows(stream, &d_hidden)?,
            backend.multiply(stream, hidden.transposed(), &d_scores)?,
            backend.sum_rows(stream, &d_scores)?,
        ];
        Ok(Gradients { loss: backend.sum_rows(stream, &loss)?, parameters })
    }

    /// The hidden layer, then the shape of the scores and their formula, which the caller fuses with its own.
    fn forward(&self, backend: &mut Backend, stream: &Stream, inputs: &Tensor) -> Result<(Tensor, Shape, Expr)> {
        let [hidden_weights, hidden_biases, output_weights, output_biases] = &self.parameters;
        let hidden = backend.multiply(stream, inputs, hidden_weights)?;
        backend.assign(stream, &[(&hidden, (&hidden + hidden_biases).max(0.0))])?;
        let output = backend.multiply(stream, &hidden, output_weights)?;
        Ok((hidden, output.shape(), &output + output_biases))
    }
}
