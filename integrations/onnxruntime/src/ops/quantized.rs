//! Linear quantization of tensors, and matmul with weights in blocks.

use super::matmul::scaled_matmul;
use super::row::{ABSENT, FLOAT, INTEGER, Input, PACKED, Row, microsoft, row};
use super::{Inputs, Lowering, Reader, many, one};
use crate::lower::{Builder, Tensor, host, invalid, refuse};
use lapilli::Result;
use lapilli::ml::{Binary, DType, Matmul, Op, Reduction, TensorType, Unary, f16};

const ZERO: Input = INTEGER.optional();

pub const ROWS: &[Row] = &[
    row("QuantizeLinear", 10..=28, &[FLOAT, FLOAT, ZERO], quantize),
    row("DequantizeLinear", 10..=28, &[INTEGER, FLOAT, ZERO], dequantize),
    row("DynamicQuantizeLinear", 11..=11, &[FLOAT], |_| many(|b, x| quantize_dynamically(b, x[0]))).outputs(3),
    row("MatMulInteger", 10..=10, &[INTEGER, INTEGER, ZERO, ZERO], |_| {
        one(|b, x| integer_product(b, [x[0], x[1]], [x.get(2), x.get(3)]))
    }),
    row("QLinearMatMul", 10..=21, &[INTEGER, FLOAT, INTEGER, INTEGER, FLOAT, INTEGER, FLOAT, INTEGER], |_| one(requantized)),
    microsoft("MatMulNBits", &[FLOAT, PACKED, PACKED, PACKED.optional(), ABSENT, FLOAT.optional()], matmul_bits).limits(
        "2, 4 or 8 bits; `K` and `block_size` are multiples of 32; zero points are packed integers, and not for 8 bits; no `g_idx`",
    ),
];

/// Which elements share a scale.
#[derive(Clone, Copy)]
struct Granularity {
    axis: i64,
    /// The length of a block that shares a scale, or 0 if a whole slice shares one.
    block: usize,
}

impl Granularity {
    fn read(r: &Reader) -> Result<Self> {
        // The first is the declared type, and the second applies only to 8-bit floats.
        r.ignore(&["output_dtype", "saturate"]);
        Ok(Self { axis: r.get("axis", 1)?, block: r.get("block_size", 0)? })
    }

    /// The scales and the zero points, so that they broadcast to the first input.
    fn spread(self, b: &Builder, x: &Inputs) -> Result<(Tensor, Option<Tensor>)> {
        let spread = |factors: Tensor| {
            if factors.len() == 1 {
                return b.reshape(factors, &[]);
            }
            let axis = x[0].axis(self.axis)?;
            let (len, mut blocks) = (x[0].shape()[axis], x[0].shape().to_vec());
            if self.block == 0 {
                return b.along(b.reshape(factors, &[len])?, axis, x[0].rank());
            }
            blocks[axis] = len.div_ceil(self.block);
            b.gather(b.reshape(factors, &blocks)?, b.div(b.arange(0, 1, len)?, self.block as i64)?, axis)
        };
        Ok((spread(x[1])?, x.get(2).map(spread).transpose()?))
    }
}

fn quantize(r: &Reader) -> Result<Lowering> {
    r.only("precision", &[0i64, 1])?;
    let granularity = Granularity::read(r)?;
    if !matches!(r.result_type()?, DType::U8 | DType::I8) {
        return refuse("the result does not have 8 bits");
    }
    one(move |b, x| {
        let (scale, zero) = granularity.spread(b, x)?;
        // The cast to the declared type saturates.
        b.add_some(rounded_quotient(b, b.widen(x[0])?, b.widen(scale)?)?, zero)
    })
}

/// Rounds `x / scale` to the nearest integer, with ties to even.
fn rounded_quotient(b: &Builder, x: Tensor, scale: Tensor) -> Result<Tensor> {
    b.unary(b.div(x, scale)?, Unary::Round)
}

fn dequantize(r: &Reader) -> Result<Lowering> {
    let granularity = Granularity::read(r)?;
    one(move |b, x| {
        let ((scale, zero), codes) = (granularity.spread(b, x)?, b.widen(x[0])?);
        b.mul(zero.map_or(Ok(codes), |zero| b.sub(codes, zero))?, scale)
    })
}

/// Quantizes to `U8`, over a range that includes all the elements and zero.
fn quantize_dynamically(b: &Builder, x: Tensor) -> Result<Vec<Tensor>> {
    let with_zero = b.extend(b.flatten_from(x, 0)?, 0, x.len() + 1, 0)?;
    let [low, high] = [Reduction::Min, Reduction::Max].map(|end| b.reshape(b.reduce(with_zero, end, [0])?, &[]));
    let (low, high) = (low?, high?);
    let scale = b.select(b.binary(low, Binary::Equal, high)?, 1.0, b.div(b.sub(high, low)?, f32::from(u8::MAX))?)?;
    let zero = rounded_quotient(b, b.unary(low, Unary::Abs)?, scale)?;
    Ok(vec![b.add(rounded_quotient(b, x, scale)?, zero)?, scale, zero])
}

/// Factors for each row of a left operand, so that they broadcast along its columns.
fn by_row(b: &Builder, factors: Tensor) -> Result<Tensor> {
    if factors.rank() == 1 && factors.len() > 1 { b.along(factors, 0, 2) } else { Ok(factors) }
}

/// The exact matmul of two matrices of bytes, after their zero points are subtracted.
fn integer_product(b: &Builder, operands: [Tensor; 2], zeros: [Option<Tensor>; 2]) -> Result<Tensor> {
    /// `f32` holds every sum of this many products, since each is within ±255².
    const EXACT_TERMS: usize = 256;
    let centered = |x, zero: Option<Tensor>| b.widen(x).and_then(|x| zero.map_or(Ok(x), |zero| b.sub(x, zero)));
    let left = centered(operands[0], zeros[0].map(|zero| by_row(b, zero)).transpose()?)?;
    let right = centered(operands[1], zeros[1])?;
    let axes = [left.axis(-1)?, right.axis(-1)?.saturating_sub(1)];
    let k = left.shape()[axes[0]];
    if right.shape()[axes[1]] != k {
        return invalid(format!("the inner sizes of {:?} and {:?} differ", left.shape(), right.shape()));
    }
    let part = |start: usize| {
        let terms = start..k.min(start + EXACT_TERMS);
        b.cast(
            scaled_matmul(b, b.slice(left, axes[0], terms.clone())?, b.slice(right, axes[1], terms)?, 1.0)?,
            DType::I32,
        )
    };
    (EXACT_TERMS..k).step_by(EXACT_TERMS).try_fold(part(0)?, |sum, start| b.add(sum, part(start)?))
}

fn requantized(b: &Builder, x: &Inputs) -> Result<Tensor> {
    let sums = b.widen(integer_product(b, [x[0], x[3]], [x.get(2), x.get(5)])?)?;
    let factor = b.div(b.mul(b.widen(by_row(b, x[1])?)?, x[4])?, by_row(b, x[6])?)?;
    b.add(b.unary(b.mul(sums, factor)?, Unary::Round)?, by_row(b, x[7])?)
}

/// The weights of one of ggml's blocks.
const BLOCK: usize = 32;

/// The `index`th number of `bits` bits, where the low bits of a byte come first.
fn unpacked(bytes: &[u8], bits: usize, index: usize) -> i16 {
    i16::from(bytes[index * bits / 8] >> (index * bits % 8)) & ((1 << bits) - 1)
}

/// Appends a block whose weights are `scale` times these integers, which the type can hold.
fn encode(out: &mut Vec<u8>, dtype: DType, scale: f32, codes: [i16; BLOCK]) {
    out.extend(f16::from_f32(scale).to_le_bytes());
    let codes = match dtype {
        DType::Q8_0 => return out.extend(codes.map(|code| code as u8)),
        DType::Q5_0 => {
            let codes = codes.map(|code| (code + 16) as u8);
            out.extend(codes.iter().rev().fold(0u32, |high, code| high << 1 | u32::from(code >> 4)).to_le_bytes());
            codes
        }
        _ => codes.map(|code| (code + 8) as u8),
    };
    out.extend((0..BLOCK / 2).map(|index| codes[index] & 15 | codes[BLOCK / 2 + index] << 4));
}

/// The weights are repacked as the smallest of ggml's types that holds each code less its zero point.
fn matmul_bits(r: &Reader) -> Result<Lowering> {
    r.only("bits", &[2usize, 4, 8]).and(r.only("weight_prepacked", &[0i64]))?;
    // It only permits a lower precision.
    r.ignore(&["accuracy_level"]);
    let (k, columns): (usize, usize) = (r.required("K")?, r.required("N")?);
    let (bits, block): (usize, usize) = (r.get("bits", 4)?, r.required("block_size")?);
    if block == 0 || k == 0 || !block.is_multiple_of(BLOCK) || !k.is_multiple_of(BLOCK) {
        return refuse(format!("`K` or `block_size` is not a multiple of {BLOCK}"));
    }
    let constant = |slot| r.input(slot).and_then(|value| value.constant);
    let dtype = match (bits, r.dtype(3)) {
        (2, None | Some(DType::U8)) | (4, None) => DType::Q4_0,
        (4, Some(DType::U8)) => DType::Q5_0,
        (8, None) => DType::Q8_0,
        _ => return refuse("no block format holds these zero points"),
    };
    let (codes, zeros, blocks) = (constant(1).unwrap_or_default(), constant(3), k.div_ceil(block));
    let scales = host::decode(r.dtype(2).unwrap_or(DType::F32), constant(2).unwrap_or_default());
    let scales: Vec<_> = scales.map(host::float).collect();
    let (code_bytes, zero_bytes) = (blocks * block * bits / 8, (blocks * bits).div_ceil(8));
    let has_rows = |len: usize, row: usize| columns.checked_mul(row) == Some(len);
    if !(has_rows(codes.len(), code_bytes) && has_rows(scales.len(), blocks))
        || zeros.is_some_and(|zeros| !has_rows(zeros.len(), zero_bytes))
        || !scales.iter().all(|scale| scale.is_finite())
    {
        return invalid("the weights do not fit `K`, `N` and `block_size`, or a scale is not finite");
    }
    // The blocks have `f16` scales. A power of two brings wider ones into that range, with the largest near 1.
    let largest = scales.iter().fold(f32::MIN_POSITIVE, |largest, scale| largest.max(scale.abs()));
    let factor = if r.dtype(2) == Some(DType::F16) { 1.0 } else { 2f32.powi(largest.log2().floor() as i32) };
    let weights = r.pack(TensorType::new(dtype, &[columns, k])?, || {
        let mut out = Vec::with_capacity(columns * k / BLOCK * dtype.block_bytes());
        for (row, codes) in codes.chunks(code_bytes).enumerate() {
            for start in (0..k).step_by(BLOCK) {
                let zero =
                    zeros.map_or(1 << (bits - 1), |zeros| unpacked(&zeros[row * zero_bytes..], bits, start / block));
                let codes = std::array::from_fn(|index| unpacked(codes, bits, start + index) - zero);
                encode(&mut out, dtype, scales[row * blocks + start / block] / factor, codes);
            }
        }
        out
    })?;
    one(move |b, x| {
        b.apply(Op::Matmul(Matmul::linear().scale(factor)), [Some(x[0]), Some(b.constant(&weights)?), x.get(5)])
    })
}
