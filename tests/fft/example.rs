//! The `fft` example, from file to file.

#[allow(dead_code)]
#[path = "../../examples/fft/main.rs"]
mod fft;

use crate::common::{self, child};
use crate::harness::{C32, assert_close};
use crate::reference::{self, random, widen};
use clap::Parser;
use fft::npy::Array;
use half::f16;
use lapilli::fft::Complex;
use lapilli::{Device, Feature};
use std::{ffi::OsStr, fs};

/// A file as numpy writes it, but for the padding.
fn file(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn run(device: &Device, contents: &[u8], options: &str) -> anyhow::Result<Array> {
    let folder = tempfile::tempdir()?;
    let (input, output) = (folder.path().join("in.npy"), folder.path().join("out.npy"));
    fs::write(&input, contents)?;
    let arguments = ["fft".as_ref(), input.as_os_str(), output.as_os_str()];
    let options =
        fft::Options::try_parse_from(arguments.into_iter().chain(options.split_whitespace().map(OsStr::new)))?;
    fft::run(device, &options).inspect_err(|_| assert!(!output.exists()))?;
    Array::read(&output)
}

fn narrow(array: &Array) -> Vec<C32> {
    array.values.chunks(2).map(|z| C32::new(z[0] as f32, z[1] as f32)).collect()
}

#[test]
fn the_example_transforms_the_last_axes() {
    let device = common::device();
    let check = |contents: &[u8], options, shape: [usize; 3], expected: &[_]| {
        let array = run(&device, contents, options).unwrap();
        assert_eq!((array.dtype.as_str(), &array.shape[..]), ("c8", &shape[..]));
        assert_close(&narrow(&array), expected, options);
    };
    let signals = random::<C32>(1, 12);
    let complex = file("'<c8'", "False", "(3, 2, 2)", bytemuck::cast_slice(&signals));
    check(&complex, "", [3, 2, 2], &reference::forward(&signals, &[2]));
    check(&complex, "--inverse --axes 2", [3, 2, 2], &reference::inverse::<C32>(&widen(&signals), &[2, 2]));

    let reals = random::<f32>(2, 8);
    let transposed: Vec<_> = [0, 4, 1, 5, 2, 6, 3, 7].into_iter().flat_map(|at| reals[at].to_be_bytes()).collect();
    check(&file("'>f4'", "True", "(2, 1, 4)", &transposed), "", [2, 1, 3], &reference::forward(&reals, &[4]));
    assert_eq!(run(&device, &file("'<f4'", "False", "(0, 4)", &[]), "").unwrap().shape, [0, 3]);
}

#[test]
fn the_example_names_what_it_cannot_take() {
    let device = common::device();
    let array = |descr, shape| file(descr, "False", shape, &[0; 64]);
    for (contents, options, cause) in [
        (b"a,b\n1,2\n".to_vec(), "", "NPY file"),
        (array("'<c8'", "(4,)")[..20].to_vec(), "", "cannot read"),
        (array("'<c8'", "(9,)"), "", "too short for the shape [9]"),
        (array("'<c8'", "(4294967296, 4294967296)"), "", "too short"),
        (array("'<f16'", "(4,)"), "", "save it as float64"),
        (array("'<U2'", "(4,)"), "", "'<U2' is not a plain number"),
        (array("[('a', '<f4')]", "(4,)"), "", "not a plain number"),
        (array("'<c8'", "()"), "", "has 0 axes"),
        (array("'<c8'", "(4, 0)"), "", "no points"),
        (array("'<c8'", "(4,)"), "--axes 2", "--axes is 2"),
        (array("'<c8'", "(4,)"), "--axes 0", "at least 1"),
        (array("'<f4'", "(4,)"), "--inverse", "is real"),
    ] {
        let message = format!("{:#}", run(&device, &contents, options).err().unwrap());
        assert!(message.contains(cause), "\"{message}\" does not mention \"{cause}\"");
    }
}

/// `value` as a little-endian number of numpy's type `code`.
fn element(code: &str, value: i8) -> Vec<u8> {
    match code {
        "f2" => f16::from(value).to_le_bytes().to_vec(),
        "f4" => f32::from(value).to_le_bytes().to_vec(),
        "f8" => f64::from(value).to_le_bytes().to_vec(),
        _ => i64::from(value).to_le_bytes()[..code[1..].parse().unwrap()].to_vec(),
    }
}

#[test]
fn the_example_takes_every_real_type_in_either_byte_order_and_either_layout() {
    for device in [common::device(), common::device_with(|builder| builder.without(Feature::Float64))] {
        for code in ["b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"] {
            let values: [i8; 6] = match &code[..1] {
                "b" => [1, 0, 0, 1, 1, 0],
                "u" => [1, 2, 100, 4, 0, 7],
                _ => [1, -2, 100, 4, 0, -7],
            };
            let expected = reference::forward(&values.map(f32::from), &[3]);
            for (mark, is_fortran) in [('<', "False"), ('>', "False"), ('<', "True"), ('>', "True")] {
                let order = if is_fortran == "True" { [0, 3, 1, 4, 2, 5] } else { [0, 1, 2, 3, 4, 5] };
                let mut data = order.map(|at| element(code, values[at]));
                if mark == '>' {
                    data.iter_mut().for_each(|bytes| bytes.reverse());
                }
                let descr = format!("'{}{code}'", if code.ends_with('1') { '|' } else { mark });
                let array = run(&device, &file(&descr, is_fortran, "(2, 3)", &data.concat()), "").unwrap();
                assert_eq!(array.dtype, if matches!(code, "f2" | "f4") { "c8" } else { "c16" }, "{descr}");
                assert_close(&narrow(&array), &expected, format_args!("{descr}, Fortran order {is_fortran}"));
            }
        }
    }
}

#[test]
fn without_float64_the_example_rounds_doubles_and_says_so() {
    let stderr = child::stderr_of(|| {
        let device = common::device_with(|builder| builder.without(Feature::Float64));
        let signal = random::<Complex<f64>>(3, 8);
        let array = run(&device, &file("'<c16'", "False", "(8,)", bytemuck::cast_slice(&signal)), "").unwrap();
        assert_close(&narrow(&array), &reference::forward(&signal, &[8]), "complex128");
        // Neither of these adds a warning: float16 loses nothing, and an overflow is an error.
        run(&device, &file("'<f2'", "False", "(2,)", &[0; 4]), "").unwrap();
        let huge = file("'<f8'", "False", "(2,)", bytemuck::cast_slice(&[1e300f64, 1.0]));
        assert!(run(&device, &huge, "").err().unwrap().to_string().contains("beyond the range of float32"));
    });
    stderr.inspect(|text| assert_eq!(text.matches("precision is lost").count(), 1, "{text}"));
}

#[test]
fn the_example_says_when_it_rounds_large_integers() {
    let stderr = child::stderr_of(|| {
        let contents = file("'<i8'", "False", "(2,)", bytemuck::cast_slice(&[(1i64 << 53) + 1, 0]));
        assert_eq!(run(&common::device(), &contents, "").unwrap().values[0], 2f64.powi(53));
    });
    stderr.inspect(|text| assert!(text.contains("precision is lost"), "{text}"));
}
