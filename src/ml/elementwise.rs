//! Operations on each element by itself.

use super::{
    call::{Call, bytes, groups, is_aligned, packet_len, pieces},
    shaders::elementwise::{Buffers, Constants, Kernel, Push},
    team::PORTABLE_WORKGROUP,
};
use crate::{Result, Stream, View, ViewMut};

/// The packets that an invocation loads from each input.
const STEPS: u32 = 2;

/// The `OPERATION` constant of `elementwise.comp`.
#[derive(Clone, Copy)]
enum Operation {
    Add,
    Mul,
    SiluMul,
    Scale,
    Silu,
    Gelu,
}

/// `out = a + b`. `out` may be `a` or `b`.
pub fn add<'a>(
    stream: &Stream,
    a: impl Into<View<'a, f32>>,
    b: impl Into<View<'a, f32>>,
    out: impl Into<ViewMut<'a, f32>>,
) -> Result<()> {
    map(Call::new(stream, "ml::add"), Operation::Add, &[("a", a.into()), ("b", b.into())], out.into(), 1.0)
}

/// `out = a · b`. `out` may be `a` or `b`.
pub fn mul<'a>(
    stream: &Stream,
    a: impl Into<View<'a, f32>>,
    b: impl Into<View<'a, f32>>,
    out: impl Into<ViewMut<'a, f32>>,
) -> Result<()> {
    map(Call::new(stream, "ml::mul"), Operation::Mul, &[("a", a.into()), ("b", b.into())], out.into(), 1.0)
}

/// `out = x · factor`. `out` may be `x`.
pub fn scale<'a>(
    stream: &Stream,
    x: impl Into<View<'a, f32>>,
    out: impl Into<ViewMut<'a, f32>>,
    factor: f32,
) -> Result<()> {
    map(Call::new(stream, "ml::scale"), Operation::Scale, &[("x", x.into())], out.into(), factor)
}

/// `out = x / (1 + exp(−x))`. `out` may be `x`.
pub fn silu<'a>(stream: &Stream, x: impl Into<View<'a, f32>>, out: impl Into<ViewMut<'a, f32>>) -> Result<()> {
    map(Call::new(stream, "ml::silu"), Operation::Silu, &[("x", x.into())], out.into(), 1.0)
}

/// `out = silu(gate) · up`, the activation of a SwiGLU layer, in one dispatch. `out` may be `gate` or `up`.
pub fn silu_mul<'a>(
    stream: &Stream,
    gate: impl Into<View<'a, f32>>,
    up: impl Into<View<'a, f32>>,
    out: impl Into<ViewMut<'a, f32>>,
) -> Result<()> {
    let inputs = [("gate", gate.into()), ("up", up.into())];
    map(Call::new(stream, "ml::silu_mul"), Operation::SiluMul, &inputs, out.into(), 1.0)
}

/// GELU in its tanh form: `out = x/2 · (1 + tanh(√(2/π) · (x + 0.044715 x³)))`. `out` may be `x`.
pub fn gelu<'a>(stream: &Stream, x: impl Into<View<'a, f32>>, out: impl Into<ViewMut<'a, f32>>) -> Result<()> {
    map(Call::new(stream, "ml::gelu"), Operation::Gelu, &[("x", x.into())], out.into(), 1.0)
}

fn map(call: Call, operation: Operation, inputs: &[(&str, View<f32>)], out: ViewMut<f32>, factor: f32) -> Result<()> {
    const PACKET: usize = packet_len::<f32>();
    let mut step = call.rows_that_bind(out.view(), PACKET)?;
    let mut aligned = is_aligned(out.view(), PACKET);
    for &(name, input) in inputs {
        call.ensure_like_output(name, input, out.view())?;
        step = step.min(call.rows_that_bind(input, PACKET)?);
        aligned &= is_aligned(input, PACKET);
    }

    // Part of a packet at the end gets a dispatch of its own, so that the rest keeps its wide loads.
    let body = if aligned { out.len() / PACKET * PACKET } else { out.len() };
    for piece in pieces(body, step * PACKET).chain((body < out.len()).then_some(body..out.len())) {
        let constants = Constants {
            workgroup_size_x: PORTABLE_WORKGROUP,
            steps: STEPS,
            aligned: aligned && piece.end <= body,
            operation: operation as u32,
            ..Constants::DEFAULT
        };
        let kernel = Kernel::new(call.device(), constants)?;
        let b = inputs.get(1).map(|(_, b)| b.slice(piece.clone())).transpose()?;
        let buffers = Buffers { a: inputs[0].1.slice(piece.clone())?, b, out: out.slice(piece.clone())? };
        let moved = bytes(buffers.out) * (1 + inputs.len() as u64);
        let push = Push { len: piece.len() as u32, factor };
        let grid = groups(piece.len(), PORTABLE_WORKGROUP * STEPS * PACKET as u32);
        // SAFETY: the kernel touches `len` elements of each view, and the second input only for the operations that
        // are given one.
        unsafe { kernel.launch(call.stream, buffers, push).work(moved, 0).dispatch(grid)? };
    }
    Ok(())
}
