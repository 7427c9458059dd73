//! The nodes that only move elements.

use super::{Lowering, ROW};
use crate::boundary::refuse;
use crate::ffi::triangle;
use lapilli::Result;
use lapilli::ml::{DType, Op, Padding, Value};

/// ggml repeats a tile along each axis to fill a larger tensor. Under the two shapes that this gives, which split such
/// an axis in two, that is a broadcast. Splitting an axis never needs a copy.
pub fn tiles(whole: [usize; 4], tile: [usize; 4]) -> (Vec<usize>, Vec<usize>) {
    let axes = whole.into_iter().zip(tile).flat_map(|(len, own)| {
        let is_repeated = 1 < own && own < len && len.is_multiple_of(own);
        if is_repeated { [Some((len / own, 1)), Some((own, own))] } else { [Some((len, own)), None] }
    });
    axes.flatten().unzip()
}

impl Lowering<'_> {
    /// Copies the elements in row-major order. The shapes may differ, and one side can nearly always be reshaped to the
    /// other.
    pub fn copy(self) -> Result<()> {
        let (Self { p, node, out, .. }, x) = (self, self.source(0)?);
        if node.is_contiguous() {
            p.assign(p.reshape(out, &self.reader.source(0)?.shape())?, x)
        } else {
            p.assign(out, p.reshape(x, &node.shape())?)
        }
    }

    pub fn repeat(self) -> Result<()> {
        let (p, (whole, tile)) = (self.p, tiles(self.node.shape(), self.reader.source(0)?.shape()));
        p.assign(p.reshape(self.out, &whole)?, p.reshape(self.source(0)?, &tile)?)
    }

    /// Makes the result of `SET` or `ACC` a copy of its first source, and gives the part of it that the second changes.
    pub fn window(self) -> Result<Value> {
        let Self { p, reader, out, .. } = self;
        let (dtype, first) = (p.type_of(out)?.dtype(), self.source(0)?);
        if reader.int(4) == 0 {
            p.assign(out, first)?;
        }
        let (size, strides) =
            (dtype.block_bytes(), [reader.count(2)?, reader.count(1)?, reader.count(0)?, dtype.block_bytes()]);
        if dtype.block_len() > 1 || strides.iter().any(|stride| !stride.is_multiple_of(size)) {
            return refuse(format!("{} has a stride that is no whole number of elements", self.node));
        }
        p.strided(out, reader.count(3)?, dtype, &reader.source(1)?.shape(), &strides.map(|stride| stride / size))
    }

    /// The parameters hold a pair of amounts for each of the innermost `axes` axes, starting with the innermost.
    pub fn pad(self, axes: usize, padding: Padding) -> Result<()> {
        let amount = |axis: usize, side| if axis < axes { self.reader.int(2 * axis + side) as isize } else { 0 };
        self.of_first(Op::Pad {
            amounts: (0..=ROW).rev().map(|axis| [amount(axis, 0), amount(axis, 1)]).collect(),
            padding,
        })
    }

    /// Rolls by wrap-around padding on one side, and slicing as much off the other.
    pub fn roll(self) -> Result<()> {
        let (p, shifts) = (self.p, [3, 2, 1, 0].map(|index| self.reader.int(index) as isize));
        let amounts = shifts.map(|shift| [shift.max(0), (-shift).max(0)]);
        let mut rolled = p.apply(Op::Pad { amounts: amounts.to_vec(), padding: Padding::Wrap }, [self.source(0)?])?;
        for (axis, ([_, after], len)) in amounts.into_iter().zip(self.node.shape()).enumerate() {
            rolled = p.slice(rolled, axis, after as usize..after as usize + len)?;
        }
        p.assign(self.out, rolled)
    }

    pub fn set_rows(self) -> Result<()> {
        let Self { p, reader, out, .. } = self;
        // The destination, which the node is a view of.
        reader.skip_source(2);
        // ggml requires the indices to be in range. So 64-bit ones are their low words, which every fused kernel takes.
        let (shape, words) =
            (reader.source(1)?.shape(), reader.source(1)?.strides().map(|stride| stride / size_of::<i32>()));
        let indices = p.strided(self.source(1)?, 0, DType::I32, &shape[1..], &words[1..])?;
        p.apply_into(
            Op::Scatter,
            [out, self.source(0)?, self.broadcastable(indices, &self.reader.source(0)?.shape()[..ROW])?],
            out,
        )
    }

    /// A tile that ggml would repeat to fill this shape, as a value that broadcasts to the shape.
    pub fn broadcastable(self, tile: Value, shape: &[usize]) -> Result<Value> {
        let four_axes =
            |shape: &[usize]| std::array::from_fn(|axis| (axis + shape.len()).checked_sub(4).map_or(1, |at| shape[at]));
        let (p, own) = (self.p, self.p.type_of(tile)?);
        let (whole, split) = tiles(four_axes(shape), four_axes(own.shape()));
        if whole.len() == 4 {
            return Ok(tile);
        }
        p.reshape(p.broadcast_to(p.reshape(tile, &split)?, &whole)?, shape)
    }

    pub fn triangle(self) -> Result<()> {
        self.of_first(match self.reader.int(0) {
            triangle::UPPER_DIAG => Op::Triu { diagonal: 0 },
            triangle::UPPER => Op::Triu { diagonal: 1 },
            triangle::LOWER_DIAG => Op::Tril { diagonal: 0 },
            triangle::LOWER => Op::Tril { diagonal: -1 },
            _ => return self.reader.unknown(0),
        })
    }

    /// Each row becomes the diagonal of a square matrix.
    pub fn diagonal(self) -> Result<()> {
        let (p, rows) = (self.p, self.p.broadcast_to(self.source(0)?, &self.node.shape())?);
        p.apply_into(Op::Triu { diagonal: 0 }, [p.apply(Op::Tril { diagonal: 0 }, [rows])?], self.out)
    }
}
