//! Transforms an array in a `.npy` file, as numpy's `fftn`, `ifftn` or `rfftn` does.
//!
//! ```text
//! scripts/run fft signals.npy spectra.npy
//! scripts/run fft spectrum.npy image.npy --inverse --axes 2
//! ```

#[path = "../common/mod.rs"]
mod common;
// The tests include this file as a module, and use its parts.
#[path = "../common/npy.rs"]
pub(crate) mod npy;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use lapilli::Device;
use lapilli::fft::{Complex, Planner, Sample};

use self::npy::Array;

/// Transforms the last axes of an array: a complex one as numpy's fftn or ifftn, and a real one as rfftn.
#[derive(Parser)]
#[command(name = "fft")]
pub(crate) struct Options {
    /// A .npy file of float32, float64, complex64 or complex128
    input: PathBuf,
    /// The .npy file to write, which is complex and of the same precision
    output: PathBuf,
    /// The inverse transform, of a complex array
    #[arg(long)]
    inverse: bool,
    /// How many of the last axes to transform
    #[arg(long, value_name = "N", default_value_t = 1)]
    axes: usize,
}

fn main() -> ExitCode {
    common::main(|options| run(&Device::builder().allow_software(true).build()?, options))
}

pub(crate) fn run(device: &Device, options: &Options) -> Result<()> {
    let array = Array::read(&options.input)?;
    let (axes, shape) = (options.axes, &array.shape);
    ensure!(axes > 0, "--axes must be at least 1");
    ensure!(axes <= shape.len(), "--axes is {axes}, but the array's shape {shape:?} has {} axes", shape.len());
    match array.dtype.as_str() {
        "float32" | "float64" if options.inverse => bail!("--inverse takes a complex array, and this one is real"),
        "float32" => transform::<f32>(device, options, array),
        "float64" => transform::<f64>(device, options, array),
        "complex64" => transform::<Complex<f32>>(device, options, array),
        "complex128" => transform::<Complex<f64>>(device, options, array),
        other => bail!("the array's dtype is {other}, and must be float32, float64, complex64 or complex128"),
    }
}

fn transform<S: Sample>(device: &Device, options: &Options, array: Array) -> Result<()> {
    let (stream, mut shape) = (device.stream(), array.shape.clone());
    let plan = Planner::new(device).plan::<S>(&shape[shape.len() - options.axes..])?;
    let input = stream.upload(&array.into_vec::<S>())?;
    let mut output = stream.zeros::<S::Spectral>(input.len() / plan.signal_len() * plan.spectrum_len())?;
    if options.inverse {
        // Here `S` is complex, so the casts only tell the compiler that it is its own spectral type.
        plan.inverse(&stream, input.view().cast()?, output.view_mut().cast()?)?;
    } else {
        plan.forward(&stream, &input, &mut output)?;
    }

    if let Some(last) = shape.last_mut().filter(|_| size_of::<S>() < size_of::<S::Spectral>()) {
        *last = *last / 2 + 1;
    }
    let dtype = format!("complex{}", 8 * size_of::<S::Spectral>());
    npy::write(&options.output, &dtype, &shape, &stream.to_vec(&output)?)
}
