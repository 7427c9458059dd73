//! Quantizes weights to GGUF blocks, each of which holds 32 small integers and one scale.

use clap::ValueEnum;
use lapilli::ml::{DType, f16};

pub const BLOCK_LEN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Quantization {
    /// 8.5 bits per weight
    #[value(name = "q8_0")]
    Q8_0,
    /// 4.5 bits per weight in the layers, and 8.5 in the embedding and the output matrix
    #[value(name = "q4_0")]
    Q4_0,
}

impl Quantization {
    pub fn dtype(self) -> DType {
        match self {
            Self::Q8_0 => DType::Q8_0,
            Self::Q4_0 => DType::Q4_0,
        }
    }

    /// Quantizes `weights`, and appends the encoded blocks to `bytes`.
    pub fn encode(self, weights: &[f32], bytes: &mut Vec<u8>) {
        for (scale, codes) in self.blocks(weights) {
            bytes.extend(scale.to_le_bytes());
            match self {
                Self::Q8_0 => bytes.extend(codes.map(i8::cast_unsigned)),
                Self::Q4_0 => {
                    let nibble = |at: usize| (codes[at] + 8).cast_unsigned();
                    bytes.extend((0..BLOCK_LEN / 2).map(|at| nibble(at) | nibble(at + BLOCK_LEN / 2) << 4));
                }
            }
        }
    }

    /// Quantizes and dequantizes `weights`.
    pub fn round(self, weights: &[f32]) -> Vec<f32> {
        self.blocks(weights).flat_map(|(scale, codes)| codes.map(|code| scale.to_f32() * f32::from(code))).collect()
    }

    fn blocks(self, weights: &[f32]) -> impl Iterator<Item = (f16, [i8; BLOCK_LEN])> {
        let (lowest, highest) = match self {
            Self::Q8_0 => (-127.0, 127.0),
            Self::Q4_0 => (-8.0, 7.0),
        };
        weights.as_chunks::<BLOCK_LEN>().0.iter().map(move |block| {
            // The weight with the largest magnitude maps to the lowest code. If it is NaN, the scale is NaN too.
            let extreme = block.iter().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(&0.0);
            let scale = f16::from_f32(extreme / lowest);
            let unit = scale.to_f32();
            (scale, block.map(|weight| (weight / unit).round().clamp(lowest, highest) as i8))
        })
    }
}
