//! Quantized blocks on the host: a plain decoder, and random blocks. The benchmarks use these too.

use DType::*;
use fastrand::Rng;
use lapilli::ml::{DType, bf16, f16};
use std::sync::LazyLock;

pub const QUANTIZED: [DType; 25] = [
    Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4K, Q5K, Q6K, Q1_0, Q2_0, Q2K, Q3K, Iq1S, Iq1M, Iq2Xxs, Iq2Xs, Iq2S, Iq3Xxs, Iq3S,
    Iq4Nl, Iq4Xs, Mxfp4, Nvfp4, Tq1_0, Tq2_0,
];

/// GGUF's name for a type, in lower case.
pub fn name(dtype: DType) -> String {
    let name = format!("{dtype:?}").to_lowercase();
    match name.strip_prefix("iq") {
        Some(rest) => format!("iq{}_{}", &rest[..1], &rest[1..]),
        None => name.replace('k', "_k"),
    }
}

/// Whole blocks of `len` weights in all, with random bits, and factors that keep every weight within ±1.
pub fn random_blocks(rng: &mut Rng, dtype: DType, len: usize) -> Vec<u8> {
    assert!(len.is_multiple_of(dtype.block_len()), "{len} weights are not whole blocks of {dtype:?}");
    // Where each f16 factor is, and the most that it is multiplied by.
    let factors: &[(usize, f32)] = match dtype {
        Q4_0 => &[(0, 8.0)],
        Q4_1 => &[(0, 15.0), (2, 1.0)],
        Q5_0 => &[(0, 16.0)],
        Q5_1 => &[(0, 31.0), (2, 1.0)],
        Q8_0 | Iq4Nl => &[(0, 128.0)],
        Q4K => &[(0, 63.0 * 15.0), (2, 63.0)],
        Q5K => &[(0, 63.0 * 31.0), (2, 63.0)],
        Q6K => &[(208, 128.0 * 32.0)],
        Q1_0 => &[(0, 1.0)],
        Q2_0 => &[(0, 2.0)],
        Q2K => &[(80, 15.0 * 3.0), (82, 15.0)],
        Q3K => &[(108, 32.0 * 4.0)],
        Iq1S => &[(0, 15.0 * 1.125)],
        Iq2Xxs | Iq2Xs | Iq2S => &[(0, 31.0 / 8.0 * 43.0)],
        Iq3Xxs | Iq3S => &[(0, 31.0 / 4.0 * 62.0)],
        Iq4Xs => &[(0, 32.0 * 127.0)],
        Tq1_0 => &[(52, 1.0)],
        Tq2_0 => &[(64, 2.0)],
        Iq1M | Mxfp4 | Nvfp4 => &[],
        _ => panic!("{dtype:?} is not quantized"),
    };
    let mut bytes = vec![0; len / dtype.block_len() * dtype.block_bytes()];
    rng.fill(&mut bytes);
    for block in bytes.chunks_mut(dtype.block_bytes()) {
        let mut factor = |most: f32| f16::from_f32((2.0 * rng.f32() - 1.0) / most);
        for &(at, most) in factors {
            block[at..at + 2].copy_from_slice(&factor(most * factors.len() as f32).to_le_bytes());
        }
        match dtype {
            Iq1M => {
                let bits = factor(15.0 * 1.125).to_bits();
                (0..4).for_each(|i| block[49 + 2 * i] = block[49 + 2 * i] & 0xf | ((bits >> (4 * i)) as u8) << 4);
            }
            Mxfp4 => block[0] = 121 + block[0] % 4,
            Nvfp4 => block[..4].iter_mut().for_each(|scale| *scale %= 35),
            _ => {}
        }
    }
    bytes
}

/// `len` weights within ±1 of any type but `U32`: their bytes, and their values.
pub fn random_weights(rng: &mut Rng, dtype: DType, len: usize) -> (Vec<u8>, Vec<f32>) {
    let values = std::iter::repeat_with(|| 2.0 * rng.f32() - 1.0).take(len);
    let bytes = match dtype {
        F32 => values.flat_map(f32::to_le_bytes).collect(),
        F16 => values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
        Bf16 => values.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect(),
        _ => random_blocks(rng, dtype, len),
    };
    let values = dequantize(dtype, &bytes);
    (bytes, values)
}

/// The weights of whole blocks, or of floats.
pub fn dequantize(dtype: DType, bytes: &[u8]) -> Vec<f32> {
    let weights = |block| (0..dtype.block_len()).map(move |index| weight(dtype, Block(block), index));
    bytes.chunks(dtype.block_bytes()).flat_map(weights).collect()
}

#[derive(Clone, Copy)]
struct Block<'a>(&'a [u8]);

impl Block<'_> {
    /// `count` bits from bit `first` of the little-endian number that starts at a byte.
    fn field(self, at: usize, first: usize, count: usize) -> usize {
        let bytes = self.0[at + first / 8..].iter().take(3).rfold(0, |number, &byte| number << 8 | usize::from(byte));
        bytes >> (first % 8) & ((1 << count) - 1)
    }

    fn bits(self, at: usize, first: usize, count: usize) -> f32 {
        self.field(at, first, count) as f32
    }

    fn half(self, at: usize) -> f32 {
        f16::from_bits(self.field(at, 0, 16) as u16).to_f32()
    }

    fn signed(self, at: usize) -> f32 {
        f32::from(self.0[at].cast_signed())
    }

    /// Weight `i` of 32 whose nibbles are the low halves of 16 bytes, and then their high halves.
    fn nibble(self, at: usize, i: usize) -> usize {
        self.field(at + i % 16, i / 16 * 4, 4)
    }

    /// Weight `i` of 256, of which each 32 bytes hold 128.
    fn crumb(self, at: usize, i: usize) -> f32 {
        self.bits(at + i / 128 * 32 + i % 32, i % 128 / 32 * 2, 2)
    }
}

const E2M1: [f32; 16] = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, 0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0];
const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

fn weight(dtype: DType, block: Block, i: usize) -> f32 {
    let low = |at: usize| block.nibble(at, i) as f32;
    // Q4_K and Q5_K have 8 groups of 32, whose scales start at byte 4 and minima at byte 8.
    let (group, run) = (i / 32, i / 16);
    let grouped_low = |at: usize| block.bits(at + group / 2 * 32 + i % 32, group % 2 * 4, 4);
    let six_bits = |at: usize| match group {
        0..4 => block.bits(at + group, 0, 6),
        _ => block.bits(8 + group, at - 4, 4) + 16.0 * block.bits(at + group - 4, 6, 2),
    };
    let grouped = |code: f32| block.half(0) * six_bits(4) * code - block.half(2) * six_bits(8);

    match dtype {
        F32 => bytemuck::pod_read_unaligned(block.0),
        F16 => block.half(0),
        Bf16 => bf16::from_le_bytes([block.0[0], block.0[1]]).to_f32(),
        Q4_0 => block.half(0) * (low(2) - 8.0),
        Q4_1 => block.half(0) * low(4) + block.half(2),
        Q5_0 => block.half(0) * (low(6) + 16.0 * block.bits(2, i, 1) - 16.0),
        Q5_1 => block.half(0) * (low(8) + 16.0 * block.bits(4, i, 1)) + block.half(2),
        Q8_0 => block.half(0) * block.signed(2 + i),
        Q4K => grouped(grouped_low(16)),
        Q5K => grouped(grouped_low(48) + 16.0 * block.bits(16 + i % 32, group, 1)),
        Q6K => {
            let low = block.bits(i / 128 * 64 + i % 64, i % 128 / 64 * 4, 4);
            block.half(208) * block.signed(192 + run) * (low + 16.0 * block.crumb(128, i) - 32.0)
        }
        Q1_0 => block.half(0) * (2.0 * block.bits(2, i, 1) - 1.0),
        Q2_0 => block.half(0) * (block.bits(2, 2 * i, 2) - 1.0),
        Q2K => block.half(80) * block.bits(run, 0, 4) * block.crumb(16, i) - block.half(82) * block.bits(run, 4, 4),
        Q3K => {
            let scale = block.bits(96 + run % 8, run / 8 * 4, 4) + 16.0 * block.bits(104 + run % 4, run / 4 * 2, 2);
            block.half(108) * (scale - 32.0) * (block.crumb(32, i) + 4.0 * block.bits(i % 32, group, 1) - 4.0)
        }
        Iq4Nl => block.half(0) * f32::from(IQ4_LEVELS[block.nibble(2, i)]),
        Iq4Xs => {
            let scale = block.bits(4, 4 * group, 4) + 16.0 * block.bits(2, 2 * group, 2);
            block.half(0) * (scale - 32.0) * f32::from(IQ4_LEVELS[block.nibble(8 + 16 * group, i % 32)])
        }
        Mxfp4 => (2f64.powi(i32::from(block.0[0]) - 127) * f64::from(E2M1[block.nibble(1, i)])) as f32,
        Nvfp4 => {
            let (exponent, mantissa) = (block.field(run, 3, 4) as i32, block.bits(run, 0, 3));
            let scale = if exponent == 0 { mantissa / 512.0 } else { (8.0 + mantissa) * 2f32.powi(exponent - 10) };
            if block.0[run] == 0x7f { 0.0 } else { scale * E2M1[block.field(4 + 8 * run + i % 8, i % 16 / 8 * 4, 4)] }
        }
        Tq1_0 => {
            let (byte, digit) = match i {
                0..160 => (i % 32, i / 32),
                160..240 => (32 + i % 16, (i - 160) / 16),
                _ => (48 + i % 4, (i - 240) / 4),
            };
            let fraction = block.0[byte].wrapping_mul(3u8.pow(digit as u32));
            block.half(52) * (f32::from((3 * u16::from(fraction)) >> 8) - 1.0)
        }
        Tq2_0 => block.half(64) * (block.crumb(0, i) - 1.0),
        _ => lattice_weight(dtype, block, i),
    }
}

/// The words of each table in the shaders' `grids.glsl`, in its order. The digests of ggml's results check every entry.
static GRIDS: LazyLock<Vec<Vec<usize>>> = LazyLock::new(|| {
    let words =
        |table: &str| table.split("0x").skip(1).map(|hex| usize::from_str_radix(&hex[..8], 16).unwrap()).collect();
    include_str!("../../glsl/ml/quant/common/grids.glsl").split("const uint").skip(1).map(words).collect()
});

/// The IQ1, IQ2 and IQ3 formats.
fn lattice_weight(dtype: DType, block: Block, i: usize) -> f32 {
    let (group, vec8, run) = (i / 32, i / 8, i / 16);
    let level_of_8 = |grid: usize, index: usize| GRIDS[grid][index / 2] >> (index % 2 * 16 + i % 8 * 2) & 3;
    let level_of_4 = |grid: usize, index: usize| GRIDS[grid][index / 2] >> (index % 2 * 4 + i % 4 * 8) & 7;
    let iq1 = |index: usize, is_lowered: usize| level_of_8(0, index) as f32 - 1.0 + [0.125, -0.125][is_lowered];
    let iq2 = |grid: usize, index: usize| [8.0, 25.0, 43.0][level_of_8(grid, index)];
    let sign = |bit: usize| [1.0, -1.0][bit];
    let even_sign =
        |seven: usize| sign(if i % 8 == 7 { seven.count_ones() as usize % 2 } else { seven >> (i % 8) & 1 });
    let odd = |at: usize, first: usize, count: usize| 2.0 * block.bits(at, first, count) + 1.0;

    match dtype {
        Iq1S => {
            let (high, low) = (34 + 2 * group, block.field(2 + vec8, 0, 8));
            block.half(0)
                * odd(high, 12, 3)
                * iq1(low | block.field(high, vec8 % 4 * 3, 3) << 8, block.field(high, 15, 1))
        }
        Iq1M => {
            let factor =
                f16::from_bits((0..4).map(|part| block.field(49 + 2 * part, 4, 4) << (4 * part)).sum::<usize>() as u16);
            let index = block.field(vec8, 0, 8) | block.field(32, 4 * vec8, 3) << 8;
            factor.to_f32() * odd(48 + run / 4 * 2, run % 4 * 3, 3) * iq1(index, block.field(32, 4 * vec8 + 3, 1))
        }
        Iq2Xxs => {
            let (first, rest) = (2 + 8 * group, 6 + 8 * group);
            let value = iq2(1, block.field(first + vec8 % 4, 0, 8)) * even_sign(block.field(rest, vec8 % 4 * 7, 7));
            block.half(0) * odd(rest, 28, 4) / 8.0 * value
        }
        Iq2Xs => {
            let value = iq2(2, block.field(2 + 2 * vec8, 0, 9)) * even_sign(block.field(2 + 2 * vec8, 9, 7));
            block.half(0) * odd(66, 4 * run, 4) / 8.0 * value
        }
        Iq2S => {
            let index = block.field(2 + vec8, 0, 8) | block.field(66, 2 * vec8, 2) << 8;
            block.half(0) * odd(74, 4 * run, 4) / 8.0 * iq2(3, index) * sign(block.field(34, i, 1))
        }
        Iq3Xxs => {
            let magnitude =
                [4.0, 12.0, 20.0, 28.0, 36.0, 44.0, 52.0, 62.0][level_of_4(4, block.field(2 + i / 4, 0, 8))];
            let rest = 66 + 4 * group;
            block.half(0) * odd(rest, 28, 4) / 4.0 * magnitude * even_sign(block.field(rest, vec8 % 4 * 7, 7))
        }
        Iq3S => {
            let level = level_of_4(5, block.field(2 + i / 4, 0, 8) | block.field(66, i / 4, 1) << 8);
            block.half(0) * odd(106, 4 * group, 4) * (2 * level + 1) as f32 * sign(block.field(74, i, 1))
        }
        _ => panic!("{dtype:?} is no type of weights"),
    }
}
