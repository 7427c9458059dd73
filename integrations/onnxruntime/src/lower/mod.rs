//! Builds a program from tensors that are each on the device or on the host.
//!
//! An operation whose inputs are all on the host, and whose result is small, is computed at once. So an operator is
//! written only once, and the arithmetic on shapes that surrounds a dynamic `Reshape` leaves no trace in the program.

#![forbid(unsafe_code)]

pub mod host;
mod shorthands;
mod views;

pub use views::broadcast_shape;

use host::Host;
use lapilli::ml::{DType, Op, OwnedTensor, Program, ProgramBuilder, Scalar, TensorType, Value, bf16, f16};
use lapilli::{Device, Error, Result, Stream};
use std::cell::{Cell, RefCell};
use std::sync::Arc;

/// The most elements of a tensor that stays on the host by default. It is ample for shapes, axes and pads.
const SMALL: usize = 64;
/// The most elements of a tensor that stays on the host because a later node needs its elements there.
const MAX_PARAMETER: usize = 1 << 20;

pub fn is_small(tensor_type: TensorType) -> bool {
    tensor_type.shape().iter().product::<usize>() <= SMALL && !tensor_type.dtype().is_quantized()
}

/// A node or its inputs are wrong. The caller adds the node's name.
pub fn invalid<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::invalid_argument("", reason))
}

/// A node is right, but cannot run here.
pub fn refuse<T>(reason: impl Into<String>) -> Result<T> {
    Err(Error::unimplemented("", reason))
}

/// A tensor that every program of a subgraph shares.
pub enum Constant {
    Small(Arc<Host>),
    Uploaded(OwnedTensor),
    /// A constant of which only the type is known, while a node is being checked.
    Declared(TensorType),
}

impl Constant {
    /// With no stream, nothing is uploaded.
    pub fn new(stream: Option<&Stream>, tensor_type: TensorType, bytes: &[u8]) -> Result<Self> {
        let dtype = tensor_type.dtype();
        Ok(match stream {
            _ if is_small(tensor_type) => Self::Small(Arc::new(Host::new(tensor_type, host::decode(dtype, bytes)))),
            Some(stream) => {
                Self::Uploaded(OwnedTensor::from_buffer(stream.upload(bytes)?, dtype, tensor_type.shape())?)
            }
            None => Self::Declared(tensor_type),
        })
    }
}

#[derive(Clone, Copy)]
enum Place {
    Device(Value),
    /// A whole input that shares its memory with an output. [`Builder::update`] writes it in place.
    Mutable(Value),
    /// A position in [`Builder::hosts`].
    Host(usize),
}

#[derive(Clone, Copy)]
pub struct Tensor {
    tensor_type: TensorType,
    place: Place,
}

impl Tensor {
    pub fn dtype(&self) -> DType {
        self.tensor_type.dtype()
    }

    pub fn shape(&self) -> &[usize] {
        self.tensor_type.shape()
    }

    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    pub fn len(&self) -> usize {
        self.shape().iter().product()
    }

    pub fn is_mutable(&self) -> bool {
        matches!(self.place, Place::Mutable(_))
    }

    /// Its shape, which must have `N` axes.
    pub fn dims<const N: usize>(&self) -> Result<[usize; N]> {
        self.shape().try_into().or_else(|_| invalid(format!("{} must have {N} axes", self.tensor_type)))
    }

    /// The position of one of its axes. A negative one counts from the end.
    pub fn axis(&self, axis: i64) -> Result<usize> {
        resolve_axis(axis, self.rank())
    }
}

pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize> {
    let signed = rank as i64;
    if (-signed..signed).contains(&axis) {
        Ok(axis.rem_euclid(signed) as usize)
    } else {
        invalid(format!("there is no axis {axis} among {rank}"))
    }
}

pub struct Builder<'a> {
    p: ProgramBuilder,
    device: &'a Device,
    /// `None` while a node is only being checked.
    stream: Option<&'a Stream>,
    hosts: RefCell<Vec<Arc<Host>>>,
    /// The most elements of a result that the host computes.
    fold_limit: Cell<usize>,
}

impl<'a> Builder<'a> {
    pub fn new(device: &'a Device, stream: Option<&'a Stream>) -> Self {
        Self { p: Program::builder(device), device, stream, hosts: RefCell::default(), fold_limit: Cell::new(SMALL) }
    }

    /// Starts a node. `is_parameter` says whether a later one needs its results on the host.
    pub fn begin(&self, label: &str, is_parameter: bool) {
        self.p.label(label);
        self.fold_limit.set(if is_parameter { MAX_PARAMETER } else { SMALL });
    }

    pub fn compile(self, stream: &Stream, outputs: &[Tensor]) -> Result<Program> {
        let outputs = outputs.iter().map(|&output| self.value(output)).collect::<Result<Vec<_>>>()?;
        self.p.compile(stream, &outputs)
    }

    pub fn input(&self, tensor_type: TensorType) -> Result<Tensor> {
        self.on_device(self.p.input(tensor_type.dtype(), tensor_type.shape())?)
    }

    pub fn mutable_input(&self, tensor_type: TensorType) -> Result<Tensor> {
        let value = self.p.mutable_input(tensor_type.dtype(), tensor_type.shape())?;
        Ok(Tensor { tensor_type, place: Place::Mutable(value) })
    }

    pub fn constant(&self, constant: &Constant) -> Result<Tensor> {
        match constant {
            Constant::Small(host) => Ok(self.on_host(host.clone())),
            Constant::Uploaded(tensor) => self.on_device(self.p.constant(tensor)?),
            Constant::Declared(tensor_type) => self.input(*tensor_type),
        }
    }

    pub fn decode(&self, tensor_type: TensorType, bytes: &[u8]) -> Tensor {
        self.on_host(Host::new(tensor_type, host::decode(tensor_type.dtype(), bytes)))
    }

    /// A tensor with these elements, of which there are as many as the shape has.
    pub fn tensor(
        &self,
        dtype: DType,
        shape: &[usize],
        elements: impl IntoIterator<Item: Into<Scalar>>,
    ) -> Result<Tensor> {
        Ok(self.on_host(Host::new(TensorType::new(dtype, shape)?, elements.into_iter().map(Into::into))))
    }

    /// The elements of a [parameter](crate::ops::Role::Parameter).
    pub fn elements(&self, x: Tensor) -> Result<Vec<Scalar>> {
        self.host(x)
            .map_or_else(|| refuse("a shape depends on a tensor that is too large"), |host| Ok(host.elements.clone()))
    }

    /// Adds an operation that has one result.
    pub fn apply(&self, op: Op, inputs: impl IntoIterator<Item: Into<Option<Tensor>>>) -> Result<Tensor> {
        self.apply_many(op, inputs).map(|results| results[0])
    }

    pub fn apply_many(&self, op: Op, inputs: impl IntoIterator<Item: Into<Option<Tensor>>>) -> Result<Vec<Tensor>> {
        let inputs: Vec<Option<Tensor>> = inputs.into_iter().map(Into::into).collect();
        if let Some(host) = self.fold(&op, &inputs)? {
            return Ok(vec![self.on_host(host)]);
        }
        let values = inputs.iter().map(|input| input.map(|input| self.value(input)).transpose());
        let results = self.p.apply_many(op, values.collect::<Result<Vec<_>>>()?)?;
        results.into_iter().map(|result| self.on_device(result)).collect()
    }

    /// Adds a scatter. It changes its first input in place if that is mutable, and otherwise a copy.
    pub fn update(&self, op: Op, inputs: [Tensor; 3]) -> Result<Tensor> {
        let Place::Mutable(table) = inputs[0].place else { return self.apply(op, inputs) };
        self.p.apply_into(op, [table, self.value(inputs[1])?, self.value(inputs[2])?], table)?;
        // The result is an output of the subgraph, so a later scatter must not change it.
        Ok(Tensor { place: Place::Device(table), ..inputs[0] })
    }

    /// Whether the device takes an operation, for an operator that has another way.
    pub fn takes(&self, op: &Op, inputs: &[Option<Tensor>]) -> bool {
        self.check(op, inputs).is_ok()
    }

    fn check(&self, op: &Op, inputs: &[Option<Tensor>]) -> Result<Vec<TensorType>> {
        op.check(self.device, &Vec::from_iter(inputs.iter().map(|input| input.map(|input| input.tensor_type))))
    }

    fn fold(&self, op: &Op, inputs: &[Option<Tensor>]) -> Result<Option<Host>> {
        let hosts: Option<Vec<_>> = inputs.iter().flatten().map(|&input| self.host(input)).collect();
        let Some(hosts) = hosts else { return Ok(None) };
        match self.check(op, inputs)?[..] {
            [result] if self.folds(result.shape()) => {
                host::evaluate(op, &Vec::from_iter(hosts.iter().map(|host| &**host)), result)
            }
            _ => Ok(None),
        }
    }

    fn folds(&self, shape: &[usize]) -> bool {
        shape.iter().fold(1usize, |all, &len| all.saturating_mul(len)) <= self.fold_limit.get()
    }

    fn on_device(&self, value: Value) -> Result<Tensor> {
        Ok(Tensor { tensor_type: self.p.type_of(value)?, place: Place::Device(value) })
    }

    fn on_host(&self, host: impl Into<Arc<Host>>) -> Tensor {
        let (host, mut hosts) = (host.into(), self.hosts.borrow_mut());
        let tensor = Tensor { tensor_type: host.tensor_type, place: Place::Host(hosts.len()) };
        hosts.push(host);
        tensor
    }

    fn host(&self, x: Tensor) -> Option<Arc<Host>> {
        if let Place::Host(position) = x.place { Some(self.hosts.borrow()[position].clone()) } else { None }
    }

    /// The tensor as a value of the program. A single number becomes a scalar, which is the form that the fusions look
    /// for.
    fn value(&self, x: Tensor) -> Result<Value> {
        let host = match x.place {
            Place::Device(value) | Place::Mutable(value) => return Ok(value),
            Place::Host(position) => self.hosts.borrow()[position].clone(),
        };
        let scalar = match (x.dtype(), &host.elements[..], self.stream) {
            (DType::F32, &[Scalar::Float(value)], _) => self.p.scalar(value),
            (DType::F16, &[Scalar::Float(value)], _) => self.p.scalar(f16::from_f32(value)),
            (DType::Bf16, &[Scalar::Float(value)], _) => self.p.scalar(bf16::from_f32(value)),
            (DType::I64, &[Scalar::Integer(value)], _) => self.p.scalar(value),
            (.., Some(stream)) => {
                // A program's cache counts the constants that the program computed, but not those that it was given.
                let table = self.p.constant(host.upload(stream)?)?;
                return if is_small(self.p.type_of(table)?) { Ok(table) } else { self.p.cast(table, x.dtype()) };
            }
            (.., None) => return self.p.input(x.dtype(), x.shape()),
        };
        self.p.reshape(scalar, x.shape())
    }
}
