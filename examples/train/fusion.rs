//! Runs any number of element-wise formulas as one kernel, which is generated at its first use.

use std::collections::HashMap;

use lapilli::glsl::Compiler;
use lapilli::{Arg, Device, Error, Kernel, Result, Stream};

use super::expr::Expr;
use super::program::Program;
use super::tensor::Tensor;

/// The most that every device allows.
const WORKGROUP: u32 = 128;
/// `lapilli_offset` covers this many bindings.
const MAX_TENSORS: usize = lapilli::Launch::OFFSET_BINDINGS;

#[derive(Default)]
pub struct Fusion {
    kernels: HashMap<Program, Kernel>,
}

impl Fusion {
    /// The targets have one shape. Every formula sees them as they were before the call.
    pub fn assign(&mut self, stream: &Stream, assignments: &[(&Tensor, Expr)]) -> Result<()> {
        let Some(shape @ [rows, columns]) = assignments.first().map(|(target, _)| target.shape()) else {
            return Ok(());
        };
        let (program, tensors) = Program::new(shape, assignments)?;
        let mut buffers: Vec<_> = tensors.iter().map(Tensor::buffer).collect();
        let args: Vec<_> = (buffers.iter_mut().enumerate())
            .map(|(binding, buffer)| if program.writes(binding) { Arg::write(buffer) } else { Arg::read(buffer) })
            .collect();

        let kernel = match self.kernels.get(&program) {
            Some(kernel) => kernel,
            None => {
                let kernel = compile(stream.device(), &format!("fused_{}", self.kernels.len()), &program, args.len())?;
                self.kernels.entry(program).or_insert(kernel)
            }
        };
        let len = (rows * columns) as u32;
        // SAFETY: `Program::new` chose for each tensor an index that stays within its shape.
        unsafe { stream.launch(kernel).args(&args).push(&[len, columns as u32]).dispatch(len.div_ceil(WORKGROUP)) }
    }

    /// How many kernels have been generated.
    pub fn kernels(&self) -> usize {
        self.kernels.len()
    }
}

fn compile(device: &Device, name: &str, program: &Program, bindings: usize) -> Result<Kernel> {
    let declare = |binding| {
        // Kernels that only read a tensor need no barrier between them.
        let access = if program.writes(binding) { "" } else { "readonly " };
        format!("layout(binding = {binding}) {access}buffer Tensor{binding} {{ float tensor{binding}[]; }};\n")
    };
    if bindings > MAX_TENSORS {
        return Err(Error::invalid_argument("assign", format!("it takes {MAX_TENSORS} tensors, not {bindings}")));
    }
    let compiler = Compiler::new()
        .constant("WORKGROUP", WORKGROUP)
        .include("bindings", (0..bindings).map(declare).collect::<String>())
        .include("statements", program.statements());
    // SAFETY: the source is plain GLSL, with no specialization constants.
    unsafe { compiler.module(device, name, include_str!("fusion.comp"))? }.kernel("main", &[])
}
