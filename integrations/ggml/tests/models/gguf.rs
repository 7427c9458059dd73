//! Writes GGUF files, version 3.

use lapilli::ml::f16;
use std::collections::BTreeMap;

/// The format's default, for the start of each tensor.
const ALIGNMENT: usize = 32;

/// A type that a setting can have.
pub trait Value {
    const TYPE: u32;
    fn put(&self, bytes: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($number:ty = $code:literal),*) => {$(
        impl Value for $number {
            const TYPE: u32 = $code;
            fn put(&self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_le_bytes());
            }
        }
    )*};
}
numbers!(u32 = 4, i32 = 5, f32 = 6, u64 = 10);

impl Value for bool {
    const TYPE: u32 = 7;
    fn put(&self, bytes: &mut Vec<u8>) {
        bytes.push(u8::from(*self));
    }
}

impl Value for &str {
    const TYPE: u32 = 8;
    fn put(&self, bytes: &mut Vec<u8>) {
        (self.len() as u64).put(bytes);
        bytes.extend(self.as_bytes());
    }
}

impl<T: Value> Value for Vec<T> {
    const TYPE: u32 = 9;
    fn put(&self, bytes: &mut Vec<u8>) {
        T::TYPE.put(bytes);
        (self.len() as u64).put(bytes);
        self.iter().for_each(|item| item.put(bytes));
    }
}

#[derive(Clone)]
struct Tensor {
    /// The length of a row comes first.
    shape: Vec<u32>,
    kind: u32,
    bytes: Vec<u8>,
}

/// A setting or a tensor replaces an earlier one of its name.
#[derive(Clone, Default)]
pub struct Gguf {
    settings: BTreeMap<String, Vec<u8>>,
    tensors: BTreeMap<String, Tensor>,
}

impl Gguf {
    pub fn set<T: Value>(&mut self, key: &str, value: T) {
        let mut bytes = T::TYPE.to_le_bytes().to_vec();
        value.put(&mut bytes);
        self.settings.insert(key.to_owned(), bytes);
    }

    pub fn f32_tensor(&mut self, name: &str, shape: &[u32], value: impl FnMut() -> f32) {
        self.tensor(name, shape, 0, value, f32::to_le_bytes);
    }

    pub fn f16_tensor(&mut self, name: &str, shape: &[u32], value: impl FnMut() -> f32) {
        self.tensor(name, shape, 1, value, |value| f16::from_f32(value).to_le_bytes());
    }

    fn tensor<const SIZE: usize>(
        &mut self,
        name: &str,
        shape: &[u32],
        kind: u32,
        mut value: impl FnMut() -> f32,
        encode: fn(f32) -> [u8; SIZE],
    ) {
        let values: Vec<_> = (0..shape.iter().product::<u32>()).map(|_| encode(value())).collect();
        self.tensors.insert(name.to_owned(), Tensor { shape: shape.to_vec(), kind, bytes: values.into_flattened() });
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let pad = |bytes: &mut Vec<u8>| bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        let (mut file, mut data) = (b"GGUF".to_vec(), Vec::new());
        3_u32.put(&mut file);
        (self.tensors.len() as u64).put(&mut file);
        (self.settings.len() as u64).put(&mut file);
        for (key, value) in &self.settings {
            key.as_str().put(&mut file);
            file.extend(value);
        }
        for (name, tensor) in &self.tensors {
            name.as_str().put(&mut file);
            (tensor.shape.len() as u32).put(&mut file);
            tensor.shape.iter().for_each(|&len| u64::from(len).put(&mut file));
            tensor.kind.put(&mut file);
            (data.len() as u64).put(&mut file);
            data.extend(&tensor.bytes);
            pad(&mut data);
        }
        pad(&mut file);
        [file, data].concat()
    }
}
