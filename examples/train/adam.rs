//! The Adam optimizer.

use lapilli::{Result, Stream};

use super::backend::Backend;
use super::tensor::Tensor;

/// How much of the running means, of the gradient and of its square, is kept at each step.
const MEAN_DECAY: f32 = 0.9;
const SQUARE_DECAY: f32 = 0.99;
const EPSILON: f32 = 1e-8;

pub struct Adam {
    /// Each parameter with its two running means.
    states: Vec<[Tensor; 3]>,
    /// One number. It differs at each step, so a recorded update must read it from a buffer.
    step_size: Tensor,
}

impl Adam {
    pub fn new(stream: &Stream, parameters: &[Tensor]) -> Result<Self> {
        let state = |parameter: &Tensor| {
            let zeros = || Tensor::zeros(stream, parameter.shape());
            Ok([parameter.clone(), zeros()?, zeros()?])
        };
        Ok(Self {
            states: parameters.iter().map(state).collect::<Result<_>>()?,
            step_size: Tensor::zeros(stream, [1, 1])?,
        })
    }

    /// Comes before each update. Steps count from 1.
    pub fn schedule(&self, stream: &Stream, step: u32, rate: f32) -> Result<()> {
        // The means start at zero, and so are too small at first.
        let filled = |decay: f32| 1.0 - decay.powf(step as f32);
        stream.write(&[rate * filled(SQUARE_DECAY).sqrt() / filled(MEAN_DECAY)], &mut self.step_size.buffer())
    }

    /// One dispatch for each parameter.
    pub fn update(&self, backend: &mut Backend, stream: &Stream, gradients: &[Tensor]) -> Result<()> {
        self.states.iter().zip(gradients).try_for_each(|([parameter, mean, square], gradient)| {
            let new_mean = mean * MEAN_DECAY + gradient * (1.0 - MEAN_DECAY);
            let new_square = square * SQUARE_DECAY + gradient * gradient * (1.0 - SQUARE_DECAY);
            let new_parameter = parameter - &self.step_size * &new_mean / (new_square.sqrt() + EPSILON);
            backend.assign(stream, &[(parameter, new_parameter), (mean, new_mean), (square, new_square)])
        })
    }
}
