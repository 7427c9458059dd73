//! The kernels of `glsl/test` behind safe calls, and data for them.
//!
//! It is no part of `mod.rs`, which crates that lack these kernels use too.

#![allow(dead_code, reason = "each test executable uses a part of this")]

use lapilli::{Arg, Buffer, Constant, Device, Kernel, Result, Spirv, Stream, View, ViewMut};

mod shaders {
    include!(concat!(env!("OUT_DIR"), "/test.rs"));
}
pub use shaders::*;

pub const MIB: usize = 1 << 20;

pub fn kernel(device: &Device, spirv: &'static Spirv) -> Kernel {
    device.module(spirv).unwrap().kernel("main", &[]).unwrap()
}

/// `result = 3 * source + addend + bias`. A view that overlaps `result` is `result`.
pub fn affine(
    stream: &Stream,
    source: View<u32>,
    addend: u32,
    bias: Option<View<u32>>,
    result: ViewMut<u32>,
) -> Result<()> {
    assert!(source.len() == result.len() && bias.is_none_or(|bias| bias.len() == result.len()));
    let constants = [Constant::new("MULTIPLIER", 3u32), Constant::new("workgroup_size_x", 64u32)];
    let kernel = stream.device().module(&AFFINE)?.kernel("main", &constants)?;
    let args = [Arg::read(source), bias.map_or(Arg::none(), Arg::read), Arg::write(result)];
    let len = result.len() as u32;
    // SAFETY: the kernel touches `len` elements of each view.
    unsafe { stream.launch(&kernel).args(&args).push(&[len, addend]).dispatch(len.div_ceil(64)) }
}

pub fn affine_on_cpu(source: u32, addend: u32) -> u32 {
    source.wrapping_mul(3).wrapping_add(addend)
}

/// Queues `steps` dependent dispatches of a few tenths of a millisecond each, on a state of 1.
pub fn churn(stream: &Stream, steps: usize) -> Buffer<u32> {
    let (kernel, mut state) = (kernel(stream.device(), &CHURN), stream.upload(&[1u32]).unwrap());
    for _ in 0..steps {
        // SAFETY: the kernel touches one word.
        unsafe { stream.launch(&kernel).args(&[Arg::write(&mut state)]).dispatch(1) }.unwrap();
    }
    state
}

pub fn churn_on_cpu(steps: usize) -> u32 {
    (0..50_000 * steps).fold(1, |mut x, _| {
        x ^= x << 13;
        x ^= x >> 17;
        x ^ x << 5
    })
}

pub fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
