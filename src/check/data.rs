//! Test tensors whose bytes are kept both on the device and on the host, and the host's own decoders for those bytes.

use crate::ml::{DType, OwnedTensor, Tensor, bf16, f16};
use crate::{Result, Stream};

const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

pub struct Data {
    pub tensor: OwnedTensor,
    pub bytes: Vec<u8>,
}

impl Data {
    pub fn new(stream: &Stream, dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        Ok(Self { tensor: OwnedTensor::from_buffer(stream.upload(&bytes)?, dtype, shape)?, bytes })
    }

    /// Element `i` is `value(i)`, rounded to `dtype`, which is a float type or `U32`.
    pub fn from_fn(stream: &Stream, dtype: DType, shape: &[usize], value: impl Fn(usize) -> f32) -> Result<Self> {
        let values = (0..shape.iter().product()).map(value);
        let bytes = match dtype {
            DType::F16 => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
            DType::Bf16 => values.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
            DType::U32 => values.flat_map(|value| (value as u32).to_le_bytes()).collect(),
            _ => values.flat_map(f32::to_le_bytes).collect(),
        };
        Self::new(stream, dtype, shape, bytes)
    }

    /// Pseudo-random values within about ±1.
    pub fn random(stream: &Stream, dtype: DType, shape: &[usize], seed: u64) -> Result<Self> {
        // The offset of each f16 scale in a block, and the base-2 logarithm of the scale's upper bound.
        let scales: &[(usize, i32)] = match dtype {
            DType::Q8_0 | DType::Iq4Nl => &[(0, -7)],
            DType::Q4_0 => &[(0, -3)],
            DType::Q4K => &[(0, -10), (2, -7)],
            DType::Q6K => &[(208, -12)],
            _ => return Self::from_fn(stream, dtype, shape, |index| uniform(seed, index)),
        };
        let len = shape.iter().product::<usize>() / dtype.block_len() * dtype.block_bytes();
        let mut bytes: Vec<_> = (0..len.div_ceil(8)).flat_map(|word| hash(seed, word).to_le_bytes()).collect();
        bytes.truncate(len);
        for (index, block) in bytes.chunks_mut(dtype.block_bytes()).enumerate() {
            for &(offset, exponent) in scales {
                let scale = (0.75 + 0.25 * uniform(!seed, index)) * 2f32.powi(exponent);
                block[offset..][..2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
            }
        }
        Self::new(stream, dtype, shape, bytes)
    }

    pub fn view(&self) -> Tensor<'_> {
        self.tensor.view()
    }

    pub fn at<const N: usize>(&self, position: [usize; N]) -> f64 {
        self.flat(position.iter().zip(self.tensor.shape()).fold(0, |index, (at, len)| index * len + at))
    }

    /// The element at this index in row-major order.
    pub fn flat(&self, index: usize) -> f64 {
        let dtype = self.tensor.dtype();
        decode(dtype, &self.bytes[index / dtype.block_len() * dtype.block_bytes()..], index % dtype.block_len())
    }
}

/// The finalizer of SplitMix64.
pub fn hash(seed: u64, index: usize) -> u64 {
    let mix = |x: u64, shift: u32, factor: u64| (x ^ x >> shift).wrapping_mul(factor);
    let x = (seed << 40 ^ index as u64).wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(x, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
}

/// A pseudo-random number in [−1, 1).
pub fn uniform(seed: u64, index: usize) -> f32 {
    (hash(seed, index) >> 40) as f32 / (1 << 23) as f32 - 1.0
}

/// Element `i` of the block at the start of `block`. The quantized layouts are GGUF's.
fn decode(dtype: DType, block: &[u8], i: usize) -> f64 {
    let half = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f64();
    let word = || [block[0], block[1], block[2], block[3]];
    let bits = |at: usize, shift: usize, count: u32| block[at] >> shift & ((1 << count) - 1);
    match dtype {
        DType::F16 => half(0),
        DType::Bf16 => bf16::from_le_bytes([block[0], block[1]]).to_f64(),
        DType::U32 => u32::from_le_bytes(word()).into(),
        DType::Q8_0 => half(0) * f64::from(block[2 + i] as i8),
        DType::Q4_0 => half(0) * (f64::from(bits(2 + i % 16, i / 16 * 4, 4)) - 8.0),
        DType::Iq4Nl => half(0) * f64::from(IQ4_LEVELS[usize::from(bits(2 + i % 16, i / 16 * 4, 4))]),
        DType::Q4K => {
            // Each group of 32 has a 6-bit scale and a 6-bit minimum, in the 12 bytes from offset 4.
            let group = i / 32;
            let [scale, minimum] = [0, 4].map(|field| match group {
                0..4 => bits(4 + field + group, 0, 6),
                _ => bits(8 + group, field, 4) | bits(field + group, 6, 2) << 4,
            });
            let code = bits(16 + group / 2 * 32 + i % 32, group % 2 * 4, 4);
            half(0) * f64::from(scale) * f64::from(code) - half(2) * f64::from(minimum)
        }
        DType::Q6K => {
            let (part, group) = (i / 128, i / 32 % 4);
            let low = bits(64 * part + i % 64, group / 2 * 4, 4);
            let high = bits(128 + 32 * part + i % 32, 2 * group, 2);
            half(208) * f64::from(block[192 + i / 16] as i8) * (f64::from(low | high << 4) - 32.0)
        }
        _ => f32::from_le_bytes(word()).into(),
    }
}
