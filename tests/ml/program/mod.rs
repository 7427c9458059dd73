//! Programs: fused against unfused and against the CPU, and what becomes of their nodes.

mod aliasing;
mod convolution;
mod decoder;
mod errors;
mod experts;
mod fusions;
mod operations;
mod precompile;
mod random;
mod running;

use crate::harness::{on_the_device, random};
use fastrand::Rng;
use lapilli::ml::{self, DType, Element, OwnedTensor, Program, ProgramBuilder, Value};
use lapilli::{Result, Stream};
use std::cell::RefCell;
use std::ops::Deref;

/// A builder with seeded data for its inputs and its variables.
pub struct Sketch<'a> {
    stream: &'a Stream,
    builder: ProgramBuilder,
    rng: RefCell<Rng>,
    inputs: RefCell<Vec<OwnedTensor>>,
    variables: RefCell<Vec<OwnedTensor>>,
}

impl Deref for Sketch<'_> {
    type Target = ProgramBuilder;

    fn deref(&self) -> &ProgramBuilder {
        &self.builder
    }
}

/// A program that has run once, with its outputs and then its variables.
pub struct Outcome {
    pub program: Program,
    pub results: Vec<Vec<f32>>,
    pub barriers: usize,
}

impl<'a> Sketch<'a> {
    pub fn run(stream: &'a Stream, fuses: bool, nodes: impl Fn(&Self) -> Result<Vec<Value>>) -> Result<Outcome> {
        let (builder, rng) = (Program::builder(stream.device()), Rng::with_seed(1).into());
        let sketch = Self { stream, builder, rng, inputs: RefCell::default(), variables: RefCell::default() };
        sketch.passes(fuses, fuses);
        let values = nodes(&sketch)?;
        let zeros = |&value| sketch.type_of(value).and_then(|own| OwnedTensor::zeros(stream, own.dtype(), own.shape()));
        let mut outputs = values.iter().map(zeros).collect::<Result<Vec<_>>>()?;
        let (program, inputs) = (sketch.builder.compile(stream, &values)?, sketch.inputs.into_inner());
        let inputs: Vec<_> = inputs.iter().map(OwnedTensor::view).collect();
        let targets: Vec<_> = outputs.iter_mut().map(OwnedTensor::view_mut).collect();
        program.run(stream, &inputs, &targets)?;
        let barriers = stream.record(|stream| program.run(stream, &inputs, &targets))?.barrier_count();
        let results = outputs.iter().chain(&*sketch.variables.borrow()).map(|tensor| read(stream, tensor)).collect();
        Ok(Outcome { program, results, barriers })
    }

    /// Values from −1 to 1.
    fn noise(&self, dtype: DType, shape: &[usize]) -> Result<OwnedTensor> {
        let values: Vec<f32> = random(&mut self.rng.borrow_mut(), shape.iter().product(), 1.0);
        let floats = OwnedTensor::upload(self.stream, &values, shape)?;
        if dtype == DType::F32 {
            return Ok(floats);
        }
        let mut tensor = OwnedTensor::zeros(self.stream, dtype, shape)?;
        ml::copy(self.stream, &floats, &mut tensor).map(|()| tensor)
    }

    fn bind(&self, tensor: OwnedTensor) -> Result<Value> {
        let value = self.input(tensor.dtype(), tensor.shape());
        self.inputs.borrow_mut().push(tensor);
        value
    }

    /// An input of noise.
    pub fn typed(&self, dtype: DType, shape: &[usize]) -> Result<Value> {
        self.bind(self.noise(dtype, shape)?)
    }

    pub fn floats(&self, shape: &[usize]) -> Result<Value> {
        self.typed(DType::F32, shape)
    }

    /// An input with these values.
    pub fn given<T: Element>(&self, values: &[T], shape: &[usize]) -> Result<Value> {
        self.bind(OwnedTensor::upload(self.stream, values, shape)?)
    }

    pub fn weight(&self, dtype: DType, shape: &[usize]) -> Result<Value> {
        self.constant(&self.noise(dtype, shape)?)
    }

    /// A variable of noise.
    pub fn state(&self, dtype: DType, shape: &[usize]) -> Result<Value> {
        let mut tensor = self.noise(dtype, shape)?;
        let value = self.variable(&mut tensor);
        self.variables.borrow_mut().push(tensor);
        value
    }
}

pub fn read(stream: &Stream, tensor: &OwnedTensor) -> Vec<f32> {
    if tensor.dtype() == DType::F32 {
        return tensor.to_vec(stream).unwrap();
    }
    let mut floats = OwnedTensor::zeros(stream, DType::F32, tensor.shape()).unwrap();
    ml::copy(stream, tensor, &mut floats).unwrap();
    floats.to_vec(stream).unwrap()
}

/// Runs some nodes fused and unfused. Each result must agree within `tolerance` of its largest magnitude.
#[track_caller]
pub fn compare(stream: &Stream, tolerance: f32, nodes: impl Fn(&Sketch) -> Result<Vec<Value>>) -> Outcome {
    let [plain, fused] = [false, true].map(|fuses| Sketch::run(stream, fuses, &nodes).unwrap());
    for (number, (actual, expected)) in fused.results.iter().zip(&plain.results).enumerate() {
        let largest =
            expected.iter().filter(|value| value.is_finite()).fold(0.0f32, |largest, value| value.abs().max(largest));
        for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
            let is_close = actual == expected || (actual - expected).abs() <= tolerance * largest;
            assert!(is_close, "element {index} of result {number} is {actual}, not {expected}, in\n{}", fused.program);
        }
    }
    fused
}

/// The kernel of each step.
pub fn kernels(program: &Program) -> Vec<String> {
    let text = program.to_string();
    text.lines().filter_map(|line| Some(line.split_once(" = ")?.1.split_once('(')?.0.to_owned())).collect()
}

/// Some nodes must give the results that they give unfused, in just these steps.
#[track_caller]
pub fn assert_fuses_to(steps: &[&str], tolerance: f32, nodes: impl Fn(&Sketch) -> Result<Vec<Value>>) -> String {
    let mut text = String::new();
    on_the_device(|stream| {
        let program = compare(stream, tolerance, nodes).program;
        assert_eq!(kernels(&program), steps, "{program}");
        text = program.to_string();
    });
    text
}
