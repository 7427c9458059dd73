//! numpy's `.npy` files, for arrays of plain numbers. The crates for this bring a parser of Python with them.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Pod;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The mark of this machine's byte order.
const NATIVE: char = if cfg!(target_endian = "little") { '<' } else { '>' };

/// An array with its last axis contiguous, and in this machine's byte order.
pub struct Array {
    /// numpy's name for the type, such as `uint8`, `float32` or `complex64`.
    pub dtype: String,
    pub shape: Vec<usize>,
    bytes: Vec<u8>,
}

/// The letter of each kind of number in a header, and the start of its name.
const KINDS: [(&str, &str); 4] = [("c", "complex"), ("f", "float"), ("i", "int"), ("u", "uint")];

impl Array {
    pub fn read(path: &Path) -> Result<Self> {
        let parse = || Self::parse(fs::read(path)?);
        parse().with_context(|| format!("cannot read {}", path.display()))
    }

    /// The elements. `T` is the Rust type of the `dtype`.
    pub fn into_vec<T: Pod>(self) -> Vec<T> {
        bytemuck::pod_collect_to_vec(&self.bytes)
    }

    fn parse(mut bytes: Vec<u8>) -> Result<Self> {
        let (header, start) = header(&bytes)?;
        let descr = field(&header, "descr")?;
        ensure!(!descr.starts_with('['), "its dtype is structured, and not a plain number");
        let descr = descr.split(['\'', '"']).nth(1).context("the header has no dtype")?;
        let (kind, size) = number_type(descr).with_context(|| format!("its dtype `{descr}` is not a plain number"))?;
        let shape = shape(field(&header, "shape")?).context("the header's shape is not a tuple of lengths")?;

        let len = shape.iter().try_fold(size, |len, &side| len.checked_mul(side));
        let found = bytes.len() - start;
        let Some(len) = len.filter(|&len| len <= found) else {
            bail!("it is cut short: {found} bytes of data are too few for the shape {shape:?}");
        };
        bytes.truncate(start + len);
        bytes.drain(..start);
        if descr.starts_with(['<', '>']) && !descr.starts_with(NATIVE) {
            bytes.chunks_mut(if kind == "complex" { size / 2 } else { size }).for_each(<[u8]>::reverse);
        }
        if field(&header, "fortran_order")?.starts_with("True") {
            bytes = from_fortran_order(&bytes, &shape, size);
        }
        Ok(Self { dtype: format!("{kind}{}", 8 * size), shape, bytes })
    }
}

/// Writes elements of numpy's type `dtype`, such as `complex64`.
pub fn write<T: Pod>(path: &Path, dtype: &str, shape: &[usize], values: &[T]) -> Result<()> {
    let (letter, _) = KINDS.into_iter().find(|(_, kind)| dtype.starts_with(kind)).context("not a plain number")?;
    let (size, sides) = (size_of::<T>(), shape.iter().map(|side| format!("{side}, ")).collect::<String>());
    let header = format!("{{'descr': '{NATIVE}{letter}{size}', 'fortran_order': False, 'shape': ({sides}), }}");
    // The data starts at a multiple of 64 bytes, after the magic, the version and the header's length.
    let len = (10 + header.len() + 1).next_multiple_of(64) - 10;
    let header = format!("{header}{}\n", " ".repeat(len - header.len() - 1));
    let write = || {
        let mut file = File::create(path)?;
        file.write_all(&[MAGIC, &[1, 0], &u16::try_from(len)?.to_le_bytes(), header.as_bytes()].concat())?;
        anyhow::Ok(file.write_all(bytemuck::cast_slice(values))?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// The text of the header, and where the data starts.
fn header(bytes: &[u8]) -> Result<(String, usize)> {
    let (len, rest) = match *bytes.strip_prefix(MAGIC).context("it is not a .npy file")? {
        [1, _, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]), rest),
        [version @ (0 | 4..), ..] => bail!("its format has the unknown version {version}"),
        _ => bail!("its header is cut short"),
    };
    let (text, data) = rest.split_at_checked(len as usize).context("its header is cut short")?;
    Ok((String::from_utf8_lossy(text).into_owned(), bytes.len() - data.len()))
}

/// The header from a key's value on. It is a Python dictionary.
fn field<'a>(header: &'a str, key: &str) -> Result<&'a str> {
    let value = header.split_once(key).and_then(|(_, rest)| rest.split_once(':'));
    Ok(value.with_context(|| format!("the header has no `{key}`"))?.1.trim_start())
}

/// The kind and the bytes of a type such as `<c8`.
fn number_type(descr: &str) -> Option<(&'static str, usize)> {
    let (letter, size) = descr.trim_start_matches(['<', '>', '|', '=']).split_at_checked(1)?;
    let (kind, size) = (KINDS.into_iter().find(|&(known, _)| known == letter)?.1, size.parse().ok()?);
    (if kind == "complex" { 8..=32 } else { 1..=16 }).contains(&size).then_some((kind, size))
}

fn shape(text: &str) -> Option<Vec<usize>> {
    let (sides, _) = text.strip_prefix('(')?.split_once(')')?;
    sides.split(',').map(str::trim).filter(|side| !side.is_empty()).map(|side| side.parse().ok()).collect()
}

/// Reorders elements of `size` bytes whose first axis is contiguous.
fn from_fortran_order(bytes: &[u8], shape: &[usize], size: usize) -> Vec<u8> {
    let element = |index: usize| {
        let (_, from) = shape.iter().rfold((index, 0), |(rest, from), side| (rest / side, from * side + rest % side));
        &bytes[from * size..][..size]
    };
    (0..bytes.len() / size).flat_map(element).copied().collect()
}
