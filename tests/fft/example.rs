//! The `fft` example, from file to file.

#[allow(dead_code)]
#[path = "../../examples/fft/main.rs"]
mod fft;

use crate::common;
use crate::harness::{C32, assert_close};
use crate::reference::{self, random, widen};
use clap::Parser;
use fft::npy::Array;
use lapilli::Device;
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

#[test]
fn the_example_transforms_the_last_axes() {
    let device = common::device();
    let check = |contents: &[u8], options, shape: [usize; 3], expected: &[_]| {
        let array = run(&device, contents, options).unwrap();
        assert_eq!((array.dtype.as_str(), &array.shape[..]), ("complex64", &shape[..]));
        assert_close(&array.into_vec::<C32>(), expected, options);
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
        (b"a,b\n1,2\n".to_vec(), "", "not a .npy file"),
        (array("'<c8'", "(4,)")[..20].to_vec(), "", "header is cut short"),
        (array("'<c8'", "(9,)"), "", "too few for the shape [9]"),
        (array("'<c8'", "(4294967296, 4294967296)"), "", "too few"),
        (array("'<i4'", "(4,)"), "", "int32"),
        (array("'<U2'", "(4,)"), "", "`<U2`"),
        (array("[('a', '<f4')]", "(4,)"), "", "structured"),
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
