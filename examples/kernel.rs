//! Adds a custom kernel to a program as a node. The kernel is the Snake activation, `x + sin²(x)`.
//!
//! ```text
//! scripts/run kernel
//! ```

use std::sync::Arc;

use lapilli::ml::{CustomOp, DType, Op, OwnedTensor, Program, Tensor, TensorMut, TensorType};
use lapilli::{Arg, Device, Error, Kernel, Result, Stream, glsl::Compiler};

const WORKGROUP: u32 = 128;

const SOURCE: &str = "#version 460
#include <lapilli.glsl>

layout(local_size_x = WORKGROUP) in;
layout(binding = 0) readonly buffer X { float xs[]; };
layout(binding = 1) writeonly buffer Y { float ys[]; };
layout(push_constant) uniform Push { LapilliLaunch launch; uint len; } push;

void main() {
    uvec3 group;
    if (!lapilli_group(push.launch, group)) return;
    uint i = group.x * WORKGROUP + gl_LocalInvocationIndex;
    if (i >= push.len) return;
    float x = xs[lapilli_offset(push.launch, 0u) / 4u + i];
    ys[lapilli_offset(push.launch, 1u) / 4u + i] = x + sin(x) * sin(x);
}";

#[derive(Debug)]
struct Snake(Kernel);

// SAFETY: the kernel writes every element of its only output.
unsafe impl CustomOp for Snake {
    fn name(&self) -> &str {
        "Snake"
    }

    fn check(&self, _: &Device, inputs: &[TensorType]) -> Result<Vec<TensorType>> {
        match inputs {
            [x] if x.dtype() == DType::F32 => Ok(vec![*x]),
            _ => Err(Error::unimplemented("Snake", format!("it takes one tensor of F32, not {inputs:?}"))),
        }
    }

    fn run(&self, stream: &Stream, inputs: &[Tensor], outputs: &[TensorMut]) -> Result<()> {
        // A tensor whose length overflows a `u32` is too large to bind, so the launch rejects it.
        let (args, len) = ([Arg::read(inputs[0].bytes()), Arg::write(outputs[0].bytes())], inputs[0].len() as u32);
        // SAFETY: the kernel accesses `len` floats of each tensor, and both are contiguous and have that length.
        unsafe { stream.launch(&self.0).args(&args).push(&len).dispatch(len.div_ceil(WORKGROUP)) }
    }
}

fn main() -> Result<()> {
    run(&Device::builder().allow_software(true).build()?)
}

pub(crate) fn run(device: &Device) -> Result<()> {
    // SAFETY: the source is plain GLSL, with no specialization constants of its own.
    let module = unsafe { Compiler::new().constant("WORKGROUP", WORKGROUP).module(device, "snake", SOURCE) }?;
    let (stream, snake) = (device.stream(), Op::Custom(Arc::new(Snake(module.kernel("main", &[])?))));

    let p = Program::builder(device);
    let x = p.input(DType::F32, &[4])?;
    let y = p.apply(snake, [p.mul(x, p.scalar(0.5f32))?])?;
    let program = p.compile(&stream, &[y])?;

    let values = [0.0f32, 1.0, -2.0, 3.0];
    let (x, mut y) = (OwnedTensor::upload(&stream, &values, &[4])?, OwnedTensor::zeros(&stream, DType::F32, &[4])?);
    program.run(&stream, &[x.view()], &[y.view_mut()])?;
    let results = y.to_vec::<f32>(&stream)?;
    println!("{program}\n{results:?}");
    assert!(values.iter().zip(results).all(|(x, y)| (x / 2.0 + (x / 2.0).sin().powi(2) - y).abs() < 1e-3));
    Ok(())
}
