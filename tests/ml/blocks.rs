//! Quantized blocks on the host: a plain decoder, and random blocks. The benchmarks use these too.

use fastrand::Rng;
use lapilli::ml::{DType, bf16, f16};

pub const QUANTIZED: [DType; 8] =
    [DType::Q4_0, DType::Q4_1, DType::Q5_0, DType::Q5_1, DType::Q8_0, DType::Q4K, DType::Q5K, DType::Q6K];

/// Whole blocks of `len` weights in all, with random bits, and factors that keep every weight within ±1.
pub fn random_blocks(rng: &mut Rng, dtype: DType, len: usize) -> Vec<u8> {
    assert!(len.is_multiple_of(dtype.block_len()), "{len} weights are not whole blocks of {dtype:?}");
    // Where each f16 factor is, and the most that it is multiplied by.
    let factors: &[(usize, f32)] = match dtype {
        DType::Q4_0 => &[(0, 8.0)],
        DType::Q4_1 => &[(0, 15.0), (2, 1.0)],
        DType::Q5_0 => &[(0, 16.0)],
        DType::Q5_1 => &[(0, 31.0), (2, 1.0)],
        DType::Q8_0 => &[(0, 128.0)],
        DType::Q4K => &[(0, 63.0 * 15.0), (2, 63.0)],
        DType::Q5K => &[(0, 63.0 * 31.0), (2, 63.0)],
        DType::Q6K => &[(208, 128.0 * 32.0)],
        _ => panic!("{dtype:?} is not quantized"),
    };
    let mut bytes = vec![0; len / dtype.block_len() * dtype.block_bytes()];
    rng.fill(&mut bytes);
    for block in bytes.chunks_mut(dtype.block_bytes()) {
        for &(at, most) in factors {
            let factor = (2.0 * rng.f32() - 1.0) / (most * factors.len() as f32);
            block[at..at + 2].copy_from_slice(&f16::from_f32(factor).to_le_bytes());
        }
    }
    bytes
}

/// `len` weights within ±1 of any type but `U32`: their bytes, and their values.
pub fn random_weights(rng: &mut Rng, dtype: DType, len: usize) -> (Vec<u8>, Vec<f32>) {
    let values = std::iter::repeat_with(|| 2.0 * rng.f32() - 1.0).take(len);
    let bytes = match dtype {
        DType::F32 => values.flat_map(f32::to_le_bytes).collect(),
        DType::F16 => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
        DType::Bf16 => values.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
        _ => random_blocks(rng, dtype, len),
    };
    let values = dequantize(dtype, &bytes);
    (bytes, values)
}

/// The weights of whole blocks, or of floats.
pub fn dequantize(dtype: DType, bytes: &[u8]) -> Vec<f32> {
    let weights = |block| (0..dtype.block_len()).map(move |index| weight(dtype, block, index));
    bytes.chunks(dtype.block_bytes()).flat_map(weights).collect()
}

fn weight(dtype: DType, block: &[u8], i: usize) -> f32 {
    let factor = |at: usize| f16::from_le_bytes([block[at], block[at + 1]]).to_f32();
    let bits = |at: usize, first: usize, count: u32| f32::from((block[at] >> first) & ((1 << count) - 1));
    let signed = |at: usize| f32::from(block[at].cast_signed());

    // The formats of 32 weights.
    let low = |at: usize| bits(at + i % 16, i / 16 * 4, 4);
    let fifth = |at: usize| 16.0 * bits(at + i / 8, i % 8, 1);

    // Those of 8 groups of 32, whose scales start at byte 4 and minima at byte 8.
    let group = i / 32;
    let grouped_low = |at: usize| bits(at + group / 2 * 32 + i % 32, group % 2 * 4, 4);
    let six_bits = |at: usize| match group {
        0..4 => bits(at + group, 0, 6),
        _ => bits(8 + group, at - 4, 4) + 16.0 * bits(at + group - 4, 6, 2),
    };
    let grouped = |code: f32| factor(0) * six_bits(4) * code - factor(2) * six_bits(8);

    match dtype {
        DType::F32 => bytemuck::pod_read_unaligned(block),
        DType::F16 => factor(0),
        DType::Bf16 => bf16::from_le_bytes([block[0], block[1]]).to_f32(),
        DType::Q4_0 => factor(0) * (low(2) - 8.0),
        DType::Q4_1 => factor(0) * low(4) + factor(2),
        DType::Q5_0 => factor(0) * (low(6) + fifth(2) - 16.0),
        DType::Q5_1 => factor(0) * (low(8) + fifth(4)) + factor(2),
        DType::Q8_0 => factor(0) * signed(2 + i),
        DType::Q4K => grouped(grouped_low(16)),
        DType::Q5K => grouped(grouped_low(48) + 16.0 * bits(16 + i % 32, group, 1)),
        DType::Q6K => {
            let (half, i_in_half) = (i / 128, i % 128);
            let low = bits(half * 64 + i % 64, i_in_half / 64 * 4, 4);
            let high = bits(128 + half * 32 + i % 32, i_in_half / 32 * 2, 2);
            factor(208) * signed(192 + i / 16) * (low + 16.0 * high - 32.0)
        }
        _ => panic!("{dtype:?} is no type of weights"),
    }
}
