//! AdamW, written as element-wise operations. The program fuses them into one kernel for each parameter, which updates
//! the parameter and its two moments in place.

use lapilli::ml::{DType, OwnedTensor, ProgramBuilder, Unary, Value};
use lapilli::{Result, Stream};

const MEAN_DECAY: f32 = 0.9;
const SQUARE_DECAY: f32 = 0.99;
const EPSILON: f32 = 1e-8;
const WEIGHT_DECAY: f32 = 1e-3;

/// The factors that change with each step. Steps count from 1. The factors are passed in a tensor, so that one program
/// serves every step.
pub fn schedule(step: u32, rate: f32) -> [f32; 3] {
    let correction = |decay: f32| 1.0 - decay.powf(step as f32);
    [1.0 - rate * WEIGHT_DECAY, rate / correction(MEAN_DECAY), correction(SQUARE_DECAY).recip()]
}

/// Adds the nodes that update a parameter, and allocates its two moments. `schedule` holds the result of [`schedule`].
pub fn update(p: &ProgramBuilder, stream: &Stream, parameter: Value, gradient: Value, schedule: Value) -> Result<()> {
    let factor = |index| p.slice(schedule, 0, index..=index);
    let (shrink, step_size, square_correction) = (factor(0)?, factor(1)?, factor(2)?);
    let moving_average = |decay: f32, sample: Value| {
        let average = p.variable(&mut OwnedTensor::zeros(stream, DType::F32, p.type_of(parameter)?.shape())?)?;
        p.assign(average, p.add(p.mul(average, p.scalar(decay))?, p.mul(sample, p.scalar(1.0 - decay))?)?)
            .map(|()| average)
    };
    let mean = moving_average(MEAN_DECAY, gradient)?;
    let square = moving_average(SQUARE_DECAY, p.mul(gradient, gradient)?)?;
    let spread = p.add(p.unary(p.mul(square, square_correction)?, Unary::Sqrt)?, p.scalar(EPSILON))?;
    p.assign(parameter, p.sub(p.mul(parameter, shrink)?, p.div(p.mul(mean, step_size)?, spread)?)?)
}
