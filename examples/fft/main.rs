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

use anyhow::{Result, ensure};
use bytemuck::cast_slice;
use clap::Parser;
use lapilli::fft::{Complex, Planner, Sample};
use lapilli::{Device, Feature};

use self::npy::Array;

/// Transforms the last axes of an array: a complex array like numpy's fftn or ifftn, and a real one like rfftn.
#[derive(Parser)]
#[command(name = "fft")]
pub(crate) struct Options {
    /// A .npy file of integers, floats or complex numbers
    input: PathBuf,
    /// The .npy file to write. Its type is complex64 for float16, float32 and complex64 input, and complex128 otherwise
    output: PathBuf,
    /// Compute the inverse transform. The input must be complex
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
    let is_complex = array.dtype.starts_with('c');
    ensure!(is_complex || !options.inverse, "--inverse takes a complex array, and this one is real");
    let mut output_shape = shape.clone();
    if !is_complex {
        output_shape[shape.len() - 1] = shape[shape.len() - 1] / 2 + 1;
    }

    // As in numpy, integers are transformed in double precision.
    let is_single = matches!(array.dtype.as_str(), "f2" | "f4" | "c8");
    if !is_single && device.caps().has(Feature::Float64) {
        if matches!(array.dtype.as_str(), "i8" | "u8") && array.values.iter().any(|x| x.abs() >= 2f64.powi(53)) {
            eprintln!("warning: precision is lost, because integers beyond 2^53 are rounded to float64");
        }
        let spectrum = match is_complex {
            true => transform::<Complex<f64>>(device, options, shape, cast_slice(&array.values))?,
            false => transform::<f64>(device, options, shape, &array.values)?,
        };
        return npy::write(&options.output, &output_shape, spectrum);
    }
    let values: Vec<_> = array.values.iter().map(|&value| value as f32).collect();
    let spectrum = match is_complex {
        true => transform::<Complex<f32>>(device, options, shape, cast_slice(&values))?,
        false => transform::<f32>(device, options, shape, &values)?,
    };
    if is_single {
        return npy::write(&options.output, &output_shape, spectrum);
    }
    let overflows = array.values.iter().all(|x| x.is_finite()) && !spectrum.iter().all(|z| z.is_finite());
    ensure!(!overflows, "the device has no float64, and the result is beyond the range of float32");
    eprintln!("warning: precision is lost, because the device has no float64 and the transform ran in float32");
    npy::write(&options.output, &output_shape, spectrum.iter().map(|z| Complex::<f64>::new(z.re.into(), z.im.into())))
}

fn transform<S: Sample>(device: &Device, options: &Options, shape: &[usize], values: &[S]) -> Result<Vec<S::Spectral>> {
    let stream = device.stream();
    let plan = Planner::new(device).plan::<S>(&shape[shape.len() - options.axes..])?;
    let input = stream.upload(values)?;
    let mut output = stream.zeros::<S::Spectral>(input.len() / plan.signal_len() * plan.spectrum_len())?;
    if options.inverse {
        // `S` is complex here, so it is its own spectral type, and the casts only satisfy the type checker.
        plan.inverse(&stream, input.view().cast()?, output.view_mut().cast()?)?;
    } else {
        plan.forward(&stream, &input, &mut output)?;
    }
    Ok(stream.to_vec(&output)?)
}
