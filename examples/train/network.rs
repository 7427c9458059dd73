//! A network with one hidden layer of ReLU units, and a softmax over the classes.

use lapilli::ml::{self, Activation, DType, Op, OwnedTensor, ProgramBuilder, Random, Reduction, Unary, Value};
use lapilli::{Result, Stream};

/// The weights and the biases of the hidden layer, followed by those of the output layer.
pub struct Network<T>(pub [T; 4]);

impl Network<OwnedTensor> {
    pub fn random(stream: &Stream, [inputs, hidden, classes]: [usize; 3], seed: u64) -> Result<Self> {
        let uniform = |number: u64, shape: [usize; 2], fan_in: usize| {
            let (mut tensor, bound) = (OwnedTensor::zeros(stream, DType::F32, &shape)?, (3.0 / fan_in as f32).sqrt());
            ml::random(stream, None, &mut tensor, Random::uniform(-bound, bound).seed(seed << 2 | number))
                .map(|()| tensor)
        };
        Ok(Self([
            uniform(0, [inputs, hidden], inputs)?,
            uniform(1, [1, hidden], inputs)?,
            uniform(2, [hidden, classes], hidden)?,
            uniform(3, [1, classes], hidden)?,
        ]))
    }

    /// Registers the parameters as variables of a program.
    pub fn within(&mut self, p: &ProgramBuilder) -> Result<Network<Value>> {
        let [a, b, c, d] = self.0.each_mut().map(|tensor| p.variable(tensor));
        Ok(Network([a?, b?, c?, d?]))
    }
}

impl Network<Value> {
    /// Returns the hidden activations, and a row of logits for each row of `inputs`.
    pub fn forward(&self, p: &ProgramBuilder, inputs: Value) -> Result<(Value, Value)> {
        let [hidden_weights, hidden_biases, output_weights, output_biases] = self.0;
        let hidden = p.unary(p.add(p.matmul(inputs, hidden_weights)?, hidden_biases)?, Activation::Relu)?;
        Ok((hidden, p.add(p.matmul(hidden, output_weights)?, output_biases)?))
    }

    /// Returns the mean cross-entropy, and its gradient with respect to each parameter. Each row of `targets` is
    /// one-hot.
    pub fn gradients(&self, p: &ProgramBuilder, inputs: Value, targets: Value) -> Result<(Value, Self)> {
        let sum = |x, axes: &[usize]| p.apply(Op::Reduce { reduction: Reduction::Sum, axes: axes.to_vec() }, [x]);
        let batch = p.type_of(inputs)?.shape()[0] as f32;

        p.label("forward");
        let (hidden, scores) = self.forward(p, inputs)?;
        let log_probabilities = p.apply(Op::LogSoftmax { scale: 1.0 }, [scores])?;
        let loss = sum(p.div(p.mul(log_probabilities, targets)?, p.scalar(-batch))?, &[0, 1])?;

        p.label("backward");
        let d_scores = p.div(p.sub(p.unary(log_probabilities, Unary::Exp)?, targets)?, p.scalar(batch))?;
        let d_hidden = p.mul(p.linear(d_scores, self.0[2])?, p.unary(hidden, Unary::Sign)?)?;
        let gradients = [
            p.matmul(p.transpose(inputs, 0, 1)?, d_hidden)?,
            sum(d_hidden, &[0])?,
            p.matmul(p.transpose(hidden, 0, 1)?, d_scores)?,
            sum(d_scores, &[0])?,
        ];
        Ok((loss, Self(gradients)))
    }
}
