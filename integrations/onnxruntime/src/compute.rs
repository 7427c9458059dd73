//! `OrtNodeComputeInfo`: runs one subgraph on the tensors of a run. Several threads may do so at once.

use crate::boundary::{self, guard};
use crate::memory::{Loans, Region};
use crate::ort::api::{self, Status};
use crate::ort::{self, Level, Log, get, tables};
use crate::subgraph::{Argument, Subgraph};
use crate::{gpu::Gpu, transfer};
use lapilli::ml::{Tensor, TensorMut, TensorType};
use lapilli::{Error, Result, Stream};
use std::{ffi::c_void, ptr, sync::Arc};

#[repr(C)]
struct Compute {
    table: tables::Compute,
    subgraph: Subgraph,
    gpu: Arc<Gpu>,
    log: Log,
}

pub fn new(gpu: Arc<Gpu>, log: Log, subgraph: Subgraph) -> *mut tables::Compute {
    let table = tables::Compute { version: api::VERSION, create_state, compute, release_state };
    Box::into_raw(Box::new(Compute { table, subgraph, gpu, log })).cast()
}

/// # Safety
/// The object is null or came from [`new`], and is not used again.
pub unsafe fn release(compute: *mut tables::Compute) {
    // SAFETY: by the caller's promise.
    unsafe { boundary::release(compute.cast::<Compute>()) }
}

impl Compute {
    /// # Safety
    /// The value is null, or a tensor that is alive.
    unsafe fn locate(&self, value: *const api::Value) -> Result<(TensorType, Region)> {
        // SAFETY: by the caller's promise.
        unsafe {
            if value.is_null() || transfer::gpu_index(api::Value_GetMemoryDevice(value)).is_none() {
                return Err(Error::invalid_argument("a run", "a tensor is missing, or is not in lapilli's memory"));
            }
            Ok((ort::tensor_type(value)?, self.gpu.find(ort::extent(value)?)?))
        }
    }

    /// As [`locate`](Self::locate), but it uploads a tensor that is on the host. ONNX Runtime leaves the results of CPU
    /// nodes there, even though it passes them through a `MemcpyFromHost`.
    ///
    /// # Safety
    /// The value is null, or a tensor that is alive.
    unsafe fn fetch(&self, value: *const api::Value, staging: &mut Loans) -> Result<(TensorType, Region)> {
        // SAFETY: by the caller's promise. The elements are read only if they are in host memory.
        let (tensor_type, elements) = unsafe {
            if value.is_null()
                || api::MemoryDevice_GetDeviceType(api::Value_GetMemoryDevice(value)) != api::device_type::CPU
            {
                return self.locate(value);
            }
            (ort::tensor_type(value)?, ort::extent(value).map(|(data, bytes)| ort::array(data, bytes))?)
        };
        let stream = self.gpu.stream()?;
        let mut region = staging.take(stream, elements.len())?;
        stream.write(elements, region.view_mut()?).map(|()| (tensor_type, region))
    }

    /// Queues the work, and waits only for the values that shapes depend on.
    ///
    /// # Safety
    /// The context is that of this subgraph's node, in a run that is in progress.
    unsafe fn run(&self, context: *mut api::KernelContext) -> Result<()> {
        let (stream, mut staging) = (self.gpu.stream()?, Loans::new(&self.gpu.memory));
        // SAFETY: the node has this many inputs.
        let input =
            |index| unsafe { self.fetch(get(|out| api::KernelContext_GetInput(context, index, out))?, &mut staging) };
        let mut inputs = (0..self.subgraph.input_count()).map(input).collect::<Result<Vec<_>>>()?;

        let types: Vec<_> = inputs.iter().map(|(tensor_type, _)| *tensor_type).collect();
        let arguments = inputs.iter().enumerate().map(|(index, (tensor_type, region))| {
            let mut bytes = self.subgraph.reads_on_host(index).then(|| stream.to_vec(region.view()?)).transpose()?;
            bytes.as_mut().and_then(|bytes| self.subgraph.caches.round_length(index, bytes, &types));
            Ok(Argument { tensor_type: *tensor_type, bytes })
        });
        let arguments = arguments.collect::<Result<Vec<_>>>()?;
        let report = |program: &_| self.log.write(Level::Verbose, &format!("lapilli compiled {program}"));
        let mut program = self.subgraph.program(stream, &arguments, &[], report)?;

        let outputs = program.output_types().iter().enumerate().map(|(index, wanted)| {
            let shape: Vec<_> = wanted.shape().iter().map(|&len| len as i64).collect();
            // SAFETY: the node has as many outputs as the program, and the shape is copied.
            unsafe {
                self.locate(get(|out| api::KernelContext_GetOutput(context, index, shape.as_ptr(), shape.len(), out))?)
            }
        });
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;

        // ONNX Runtime shows an output only once it is told the shape, which takes the program that shares no memory.
        let updatable = self.subgraph.caches.updatable.iter().copied();
        let in_place: Vec<_> = updatable.filter(|cache| inputs[cache.input] == outputs[cache.output]).collect();
        if !in_place.is_empty() {
            program = self.subgraph.program(stream, &arguments, &in_place, report)?;
            let caches;
            (caches, inputs) = take_out(inputs, in_place.iter().map(|cache| cache.input));
            let (_, others) = take_out(outputs, in_place.iter().map(|cache| cache.output));
            outputs = caches.into_iter().chain(others).collect();
        }
        separate(stream, &mut inputs, &outputs, &mut staging)?;

        let inputs = inputs.iter().map(|(of, region)| Tensor::from_bytes(region.view()?, of.dtype(), of.shape()));
        let outputs =
            outputs.iter_mut().map(|(of, region)| TensorMut::from_bytes(region.view_mut()?, of.dtype(), of.shape()));
        program.run(stream, &inputs.collect::<Result<Vec<_>>>()?, &outputs.collect::<Result<Vec<_>>>()?)?;
        stream.flush().map(drop)
    }
}

/// The items at some positions, and the others.
fn take_out<T>(items: Vec<T>, positions: impl Iterator<Item = usize>) -> (Vec<T>, Vec<T>) {
    let mut items: Vec<_> = items.into_iter().map(Some).collect();
    (positions.filter_map(|position| items[position].take()).collect(), items.into_iter().flatten().collect())
}

/// Replaces each input that shares memory with an output by a copy.
fn separate(
    stream: &Stream,
    inputs: &mut [(TensorType, Region)],
    outputs: &[(TensorType, Region)],
    staging: &mut Loans,
) -> Result<()> {
    let written = outputs.iter().map(|(_, region)| region.view()).collect::<Result<Vec<_>>>()?;
    for (_, region) in inputs {
        let read = region.view()?;
        if written.iter().any(|&written| written.overlaps(read)) {
            let mut copy = staging.take(stream, read.len())?;
            stream.copy(read, copy.view_mut()?)?;
            *region = copy;
        }
    }
    Ok(())
}

unsafe extern "system" fn create_state(
    _: *mut tables::Compute,
    _context: *mut c_void,
    state: *mut *mut c_void,
) -> Status {
    // SAFETY: the pointer is valid.
    unsafe { *state = ptr::null_mut() };
    api::OK
}

unsafe extern "system" fn compute(
    this: *mut tables::Compute,
    _state: *mut c_void,
    context: *mut api::KernelContext,
) -> Status {
    // SAFETY: the table starts a `Compute`, and the context is that of its node.
    guard(|| unsafe { (*this.cast::<Compute>()).run(context) })
}

extern "system" fn release_state(_: *mut tables::Compute, _state: *mut c_void) {}
