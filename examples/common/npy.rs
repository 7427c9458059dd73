//! Reads and writes numeric arrays in numpy's `.npy` format.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use half::f16;
use npyz::num_complex::Complex;
use npyz::{AutoSerialize, Deserialize, NpyFile, Order, WriteOptions, WriterBuilder};

/// An array of `f64` in C order, converted from whatever order and type its file has.
pub struct Array {
    /// numpy's code for the file's type, without the byte order, such as `u1`, `f4` or `c8`.
    pub dtype: String,
    pub shape: Vec<usize>,
    /// A complex element takes two consecutive values.
    pub values: Vec<f64>,
}

impl Array {
    pub fn read(path: &Path) -> Result<Self> {
        let parse = || Self::parse(NpyFile::new(BufReader::new(File::open(path)?))?);
        parse().with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(file: NpyFile<BufReader<File>>) -> Result<Self> {
        let shape: Vec<_> = file.shape().iter().map(|&side| side as usize).collect();
        let dtype = file.dtype().descr().replace(['\'', '<', '>', '|'], "");
        let values = match dtype.as_str() {
            "b1" => widen(file, |x: bool| [x.into()]),
            "i1" => widen(file, |x: i8| [x.into()]),
            "i2" => widen(file, |x: i16| [x.into()]),
            "i4" => widen(file, |x: i32| [x.into()]),
            "i8" => widen(file, |x: i64| [x as f64]),
            "u1" => widen(file, |x: u8| [x.into()]),
            "u2" => widen(file, |x: u16| [x.into()]),
            "u4" => widen(file, |x: u32| [x.into()]),
            "u8" => widen(file, |x: u64| [x as f64]),
            "f2" => widen(file, |x: f16| [x.into()]),
            "f4" => widen(file, |x: f32| [x.into()]),
            "f8" => widen(file, |x: f64| [x]),
            "c8" => widen(file, |z: Complex<f32>| [z.re.into(), z.im.into()]),
            "c16" => widen(file, |z: Complex<f64>| [z.re, z.im]),
            "f12" | "f16" | "c24" | "c32" => bail!("a long double's layout depends on its machine: save it as float64"),
            _ => bail!("its dtype {} is not a plain number", file.dtype().descr()),
        };
        Ok(Self {
            values: values.with_context(|| format!("its data is too short for the shape {shape:?}"))?,
            dtype,
            shape,
        })
    }
}

pub fn write<T: AutoSerialize>(path: &Path, shape: &[usize], values: impl IntoIterator<Item = T>) -> Result<()> {
    let shape: Vec<_> = shape.iter().map(|&side| side as u64).collect();
    let written = File::create(path).map(BufWriter::new).and_then(|file| {
        let mut writer = WriteOptions::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
        writer.extend(values)?;
        writer.finish()
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// Reads the elements in C order, and converts each to `N` doubles.
fn widen<T: Deserialize + Copy, const N: usize>(
    file: NpyFile<BufReader<File>>,
    convert: impl Fn(T) -> [f64; N],
) -> Result<Vec<f64>> {
    let (shape, order) = (file.shape().to_vec(), file.order());
    ensure!(shape.iter().try_fold(1u64, |len, &side| len.checked_mul(side)).is_some(), "its length overflows");
    let elements = file.into_vec::<T>()?;
    let stored_at = |index: u64| match order {
        Order::C => index,
        Order::Fortran => shape.iter().rfold((index, 0), |(rest, at), side| (rest / side, at * side + rest % side)).1,
    };
    let values: Vec<_> = (0..elements.len() as u64).map(|index| convert(elements[stored_at(index) as usize])).collect();
    Ok(values.into_flattened())
}
